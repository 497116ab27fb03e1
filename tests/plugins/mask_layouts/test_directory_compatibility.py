"""`format: folders` reads VOC and Roboflow datasets too, and runs and manifests from that reading stay valid."""

from pathlib import Path

import pytest

import surgzoo
from support.builders import TINY_SETTINGS
from support.mask_layouts import write_roboflow_export, write_text, write_voc_export
from support.public_datasets import read_videos_by_split
from surgzoo.data import Frame, open_dataset
from surgzoo.data.fingerprint import compute_fingerprint
from surgzoo.data.splits import SplitOptions, make_split


@pytest.fixture(params=["voc", "roboflow_masks"])
def export_directory(request, tmp_path):
    root = tmp_path / "data"
    if request.param == "roboflow_masks":
        return write_roboflow_export(root, "0, background\n1, grasper\n2, liver\n3, unused")
    write_text(write_voc_export(root) / "class_names.txt", "_background_\ngrasper\nliver\nunused")
    return root


@pytest.mark.parametrize(
    "manifest",
    [
        "classes: [background, tool, organ]",
        "classes: [{name: background, value: [0, 1]}, {name: organ, value: 2}]",
        "merge: {tool: [class_1]}\nkeep: [tool]",
        "ignore: [2, 255]",
    ],
)
def test_manifest_for_inferred_classes_gives_the_same_dataset(export_directory, manifest):
    datasets = []
    for format_line in ("", "format: folders"):
        write_text(export_directory / "dataset.yaml", f"{manifest}\n{format_line}")
        datasets.append(open_dataset(export_directory))
    dataset, expected_dataset = datasets
    assert dataset.listing.format != expected_dataset.listing.format
    assert dataset.frames == expected_dataset.frames
    assert compute_fingerprint(dataset) == compute_fingerprint(expected_dataset)


def test_manifest_may_refer_to_the_names_of_the_export(export_directory):
    write_text(export_directory / "dataset.yaml", "classes: [background, unused, liver, grasper]\nkeep: [liver]")
    dataset = open_dataset(export_directory)
    assert dataset.table.names == ["background", "liver"]
    assert dataset.table.classes[1].labels == (2,)


def test_split_list_subdivides_the_training_directory(tmp_path):
    (write_roboflow_export(tmp_path) / "valid").rename(tmp_path / "test")
    write_text(tmp_path / "val.txt", "case2")
    assert read_videos_by_split(tmp_path) == {"train": ["case1"], "val": ["case2"], "test": ["case3"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("export_directory", "keep"), [("voc", None), ("roboflow_masks", "class_2")], indirect=["export_directory"]
)
def test_run_with_inferred_classes_resumes_and_is_evaluated(export_directory, tmp_path, keep):
    manifest_path = write_text(export_directory / "dataset.yaml", "format: folders")
    run = surgzoo.train(data=export_directory, out=tmp_path / "run", keep=keep, **TINY_SETTINGS)
    expected_scores = surgzoo.evaluate(run, export_directory)
    write_text(manifest_path, "ignore: [255]")
    assert surgzoo.evaluate(run, export_directory)["classes"] == expected_scores["classes"]
    assert len(surgzoo.train(out=tmp_path / "run", resume=True, epochs=2).history) == 2


@pytest.mark.parametrize("split", ["random", "mini-data"])
def test_frame_level_split_keeps_augmented_copies_together(split):
    keys = [f"train/case1_{index:04}_jpg.rf.{copy}f{index}.jpg" for index in range(20) for copy in range(3)]
    frames = [Frame(key, Path(key), Path(key), video="case1") for key in keys]
    result = make_split(frames, SplitOptions(split=split))
    train_names, val_names = ({frame.key.partition(".rf.")[0] for frame in part} for part in (result.train, result.val))
    assert len(val_names) == (4 if split == "random" else 16)
    assert train_names.isdisjoint(val_names)
