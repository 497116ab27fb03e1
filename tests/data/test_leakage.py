"""Videos that occur in two of a dataset's predefined splits."""

from support.builders import write_dataset
from surgzoo import check_data


def test_check_data_finds_shared_prefix_if_videos_are_unknown(tmp_path):
    for seed, procedure in enumerate(("chole", "hernia")):
        write_dataset(tmp_path / "train", name=f"{procedure}/0{{video}}/{{index:03}}", seed=seed)
    write_dataset(tmp_path / "test", videos=1, name="chole/00/1{index:02}", seed=2)
    assert "train and test share 1 video, such as chole_00" in check_data(tmp_path)["problems"][-1]


def test_shared_video_is_a_problem_that_each_suggested_line_resolves(tmp_path):
    write_dataset(tmp_path / "train", name="case{video}_{index}")
    write_dataset(tmp_path / "val", videos=1, name="case{video}_1{index}", seed=1)
    (problem,) = check_data(tmp_path)["problems"]
    assert "train and val share 1 video, such as case0" in problem
    assert not check_data(tmp_path, split="video")["problems"]
    suggested_lines = problem.splitlines()[1:]
    for line, (video_count, warning_count) in zip(suggested_lines, [(3, 0), (2, 1)], strict=True):
        (tmp_path / "dataset.yaml").write_text(line.strip())
        report = check_data(tmp_path)
        assert (report["videos"], len(report["warnings"]), report["problems"]) == (video_count, warning_count, [])


def test_check_data_accepts_different_frames_with_equal_names_in_two_splits(tmp_path):
    for seed, split in enumerate(("train", "val")):
        write_dataset(tmp_path / split, seed=seed)
    assert check_data(tmp_path)["problems"] == []
