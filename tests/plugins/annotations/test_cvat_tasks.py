import pytest

from support.annotation_files import read_video_indices, write_cvat_project


@pytest.mark.parametrize(
    ("stems_by_task", "expected"),
    [
        pytest.param(["a_00 a_01", "a_00_1 a_01_1", "a_00_2 a_02"], [0, 0, 1, 1, 2, 2], id="duplicate names"),
        pytest.param(["frame_1 frame_2", "frame_3 frame_4"], [0, 0, 1, 1], id="names without a video"),
        pytest.param(["case1_0 case1_1 case2_0"], [0, 0, 1], id="one task with two videos"),
        pytest.param(["case1_0 case2_0", "case1_1 case2_1"], [0, 1, 0, 1], id="every video in every task"),
        pytest.param(["case1_0", "case1_1", "case2_0"], [0, 0, 1], id="one video in two tasks"),
        pytest.param(["liver_0", "liver_1 colon_0", "colon_1", "spleen_0"], [0, 0, 0, 0, 1], id="transitive"),
        pytest.param(["case1_0", "case1_0_1", "case2_0"], [0, 0, 1], id="duplicate names in one video"),
    ],
)
def test_assign_videos_groups_image_tasks(stems_by_task, expected, tmp_path):
    image_names = [[f"{stem}.png" for stem in stems.split()] for stems in stems_by_task]
    write_cvat_project(tmp_path, dict(enumerate(image_names, 1)))
    assert read_video_indices(tmp_path) == expected


@pytest.mark.parametrize(
    ("source", "start_frame", "expected"), [("video.mp4", 0, [0, 1]), ("video.mp4", 50, [0, 0]), ("op7.mp4", 0, [0, 0])]
)
def test_assign_videos_merges_equal_sources_except_default_names(source, start_frame, expected, tmp_path):
    common_elements = f"<name>same</name><source>{source}</source>"
    elements_by_task = {
        1: f"{common_elements}<start_frame>0</start_frame>",
        2: f"{common_elements}<start_frame>{start_frame}</start_frame>",
    }
    write_cvat_project(tmp_path, {1: ["frame_000000"], 2: ["frame_000050"]}, elements_by_task)
    assert read_video_indices(tmp_path) == expected


def test_assign_videos_merges_tasks_across_export_directories(tmp_path):
    for task_id, name in enumerate(["case1_0.png", "case1_1.png", "case2_0.png"]):
        write_cvat_project(tmp_path / f"export{task_id}", {task_id: [name]})
    assert read_video_indices(tmp_path) == [0, 0, 1]
