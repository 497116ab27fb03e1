"""Parquet datasets, written with the schema and the metadata of `datasets` 5.3."""

import io
import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import surgzoo
from support.archives import read_members, summarize_dataset, write_archive
from support.builders import TINY_SETTINGS, create_scene, write_dataset
from surgzoo import SurgzooError, check_data
from surgzoo.checkpoint.provenance import UNKNOWN_VIDEOS_CAVEAT
from surgzoo.data import open_dataset
from surgzoo.data.containers import budget
from surgzoo_plugins.parquet.extraction import sanitize_path

IMAGE_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
NAMES = [f"case{video}_{index}.png" for video in range(2) for index in range(2)]


def encode_cell(pixels, path=None, format_name="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format_name)
    return {"bytes": buffer.getvalue(), "path": path}


def create_columns(names=NAMES, seed=0):
    scenes = [create_scene([seed, index]) for index in range(len(names))]
    return {
        "image": [encode_cell(image, name) for (image, _), name in zip(scenes, names, strict=True)],
        "label": [encode_cell(mask) for _, mask in scenes],
    }


def write_shard(path, columns, features=None):
    image_names = [name for name, values in columns.items() if isinstance(values[0], dict)]
    arrays = {name: pa.array(values, IMAGE_TYPE if name in image_names else None) for name, values in columns.items()}
    features = {name: {"_type": "Image"} for name in image_names} | (features or {})
    table = pa.table(arrays, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=3)
    return path


def write_shards(root, names):
    for seed, name in enumerate(names):
        write_shard(root / name, create_columns([f"case{seed}_0.png"], seed))


def write_card(root, configs):
    text = f"---\n{yaml.safe_dump({'configs': configs})}---\n# Card\n"
    (root / "README.md").write_text(text, encoding="utf-8-sig", newline="\r\n")


def get_splits(data):
    return {frame.key.partition("/row_")[0]: frame.split for frame in open_dataset(data).frames}


def list_suggested_lines(data):
    return [line.strip() for line in check_data(data)["problems"][0].splitlines()[1:]]


def test_file_is_read_without_its_neighbors(tmp_path):
    write_shard(tmp_path / "other.parquet", create_columns(seed=1))
    other_frame = open_dataset(tmp_path / "other.parquet").frames[0]
    columns = create_columns()
    # `datasets` stores an int64 array as a 32-bit TIFF.
    columns["label"][0] = encode_cell(create_scene([0, 0])[1].astype(np.int32), format_name="TIFF")
    dataset = open_dataset(write_shard(tmp_path / "frames.parquet", columns))
    assert [(frame.video, frame.split) for frame in dataset.frames] == [(name[:5], None) for name in NAMES]
    for index, frame in enumerate(dataset.frames):
        image, mask = create_scene([0, index])
        np.testing.assert_array_equal(frame.read_image(), image)
        np.testing.assert_array_equal(dataset.read_mask(frame), mask)
    assert other_frame.image.exists()


def test_binary_columns_in_a_file_without_metadata_or_suffix(tmp_path):
    columns = {name: [cell["bytes"] for cell in cells] for name, cells in create_columns().items()}
    pq.write_table(pa.table(columns | {"file_name": NAMES}), tmp_path / "0123abcd")
    assert check_data(tmp_path / "0123abcd")["video_names"] == ["case0", "case1"]


@pytest.mark.parametrize(
    "expected",
    [
        {"data/train-00000-of-00002.parquet": None, "data/train-00001-of-00002.parquet": None},
        {"data/train-00000-of-00001-0a1b.parquet": "train", "data/validation-00000-of-00001.parquet": "val"},
        {"a/train/0000.parquet": "train", "a/dev/0000.parquet": "val", "a/test/0000.parquet": "test"},
        {"my_train.PARQUET": "train", "eval.parquet": "test"},
        {"a/0.parquet": None, "b/0.parquet": None},
    ],
)
def test_splits_come_from_file_names(tmp_path, expected):
    write_shards(tmp_path, expected)
    assert get_splits(tmp_path) == expected


def test_missing_shards_are_noted(tmp_path):
    write_shards(tmp_path, ["data/train-00000-of-00003.parquet", "data/train-00002-of-00003.parquet"])
    assert open_dataset(tmp_path).notes == ["Only 2 of the 3 Parquet files of data/train were found."]


def test_card_defines_splits_and_unused_files_are_noted(tmp_path):
    write_shards(tmp_path, ["a.parquet", "old/a.parquet", "x/y/test.parquet", "x/b.parquet", "c.parquet"])
    patterns = {"train": "a*", "validation": ["x/**/*.parquet"], "extra": "c.parquet", "test": "missing/*"}
    data_files = [{"split": split, "path": pattern} for split, pattern in patterns.items()]
    write_card(tmp_path, [{"config_name": "only", "data_files": data_files}])
    assert get_splits(tmp_path) == {"a.parquet": "train", "x/b.parquet": "val", "x/y/test.parquet": "val"}
    missing_note, unused_note = open_dataset(tmp_path).notes
    assert "'missing/*', which matches no" in missing_note
    assert "2 Parquet files" in unused_note


@pytest.mark.parametrize("has_card", [True, False])
def test_several_configs_require_a_choice(tmp_path, has_card):
    names = [f"{config}/train-00000-of-00001.parquet" for config in ("large", "small")]
    write_shards(tmp_path, names)
    configs = [{"config_name": "large", "data_files": "large/*"}, {"config_name": "small", "data_dir": "small"}]
    if has_card:
        write_card(tmp_path, [configs[0], configs[1] | {"default": True}])
        assert list(get_splits(tmp_path)) == names[1:]
        write_card(tmp_path, configs)
    for line, name in zip(list_suggested_lines(tmp_path), names, strict=True):
        (tmp_path / "dataset.yaml").write_text(line)
        assert list(get_splits(tmp_path)) == [name]
    (tmp_path / "dataset.yaml").write_text("config: smal")
    assert "Did you mean 'small'" in check_data(tmp_path)["problems"][0]


@pytest.mark.parametrize(
    "configs", ["text", [{"data_files": "*"}], [{"config_name": "a", "data_files": [{"split": "x"}]}]]
)
def test_invalid_card_is_reported(tmp_path, configs):
    write_shards(tmp_path, ["a.parquet"])
    write_card(tmp_path, configs)
    assert "README.md: expected" in check_data(tmp_path)["problems"][0]


@pytest.mark.parametrize(
    ("image_name", "mask_name", "other_names"),
    [("pixel_values", "label", []), ("endoscope", "gt_mask", []), ("image", "annotation", ["depth"])],
)
def test_columns_are_selected_by_name(tmp_path, image_name, mask_name, other_names):
    images, masks = create_columns().values()
    columns = dict.fromkeys(other_names, masks) | {mask_name: masks, image_name: images, "label_audio": masks}
    dataset = open_dataset(write_shard(tmp_path / "a.parquet", columns, {"label_audio": {"_type": "Audio"}}))
    np.testing.assert_array_equal(dataset.frames[0].read_image(), create_scene([0, 0])[0])


@pytest.mark.parametrize(
    ("names", "expected_pairs"),
    [
        (["image", "mask", "mask: 'b' #1"], [("image", "mask"), ("image", "mask: 'b' #1")]),
        (["a", "b"], [("a", "b"), ("b", "a")]),
        (["left", "right", "mask"], [("left", "mask"), ("right", "mask")]),
    ],
)
def test_ambiguous_columns_show_a_working_line_for_each(tmp_path, names, expected_pairs):
    write_shard(tmp_path / "a.parquet", dict.fromkeys(names, create_columns()["label"]))
    lines = list_suggested_lines(tmp_path)
    assert [tuple(yaml.safe_load(line)["columns"].values()) for line in lines] == expected_pairs
    for line in lines:
        (tmp_path / "dataset.yaml").write_text(line)
        assert len(open_dataset(tmp_path).frames) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("columns: {mask: labl}", "Did you mean 'label'"),
        ("columns: {image: label, mask: label}", "expected different columns"),
        ("columns: {video: image}", "Unknown video column"),
        ("masks: label", "select them with `columns`"),
        ("images: frames", "has no effect"),
    ],
)
def test_invalid_manifest_is_reported(tmp_path, line, message):
    write_shard(tmp_path / "a.parquet", create_columns())
    (tmp_path / "dataset.yaml").write_text(f"path: a.parquet\n{line}")
    assert message in check_data(tmp_path)["problems"][0]


def test_invalid_tables_are_reported(tmp_path):
    path = write_shard(tmp_path / "a.parquet", create_columns() | {"label": [0, 1, 0, 1]})
    assert "got ['image'] among the columns ['image', 'label']" in check_data(path)["problems"][0]
    write_shard(tmp_path / "0.parquet", create_columns())
    assert "a.parquet: expected the columns" in check_data(tmp_path)["problems"][0]
    path.write_bytes(path.read_bytes()[:-100])
    assert "a.parquet as a Parquet file" in check_data(path)["problems"][0]


def test_problems_name_the_row(tmp_path):
    columns = create_columns() | {"video": ["a", "a", "b", None]}
    columns["image"][0]["bytes"] = b"corrupt"
    columns["image"][1] = columns["label"][2] = None
    write_shard(tmp_path / "data" / "a.parquet", columns)
    archive = write_archive(tmp_path / "a.zip", read_members(tmp_path / "data"))
    problems = "\n".join(check_data(archive)["problems"])
    assert f"{archive}/a.parquet/image/row_0_case0_0.png is corrupt" in problems
    assert "Row 1 of a.parquet has no 'image'" in problems
    assert "row_2_case1_0.png has no mask in the column 'label'" in problems
    assert "Row 3 of a.parquet has no 'video'" in problems


def test_id2label_names_the_mask_values(tmp_path):
    write_shard(tmp_path / "data" / "a.parquet", create_columns())
    (tmp_path / "id2label.json").write_text(json.dumps({2: "tool", 0: "other", 1: "liver", 255: "void"}))
    assert open_dataset(tmp_path).table.names == ["other", "liver", "tool"]
    (tmp_path / "id2label.json").write_text(json.dumps({"other": 0}))
    assert "expected class names by mask value" in check_data(tmp_path)["problems"][0]


@pytest.mark.parametrize(("names", "is_used"), [(["background", "liver", "tool"], True), (["clip", "cut", "x"], False)])
def test_class_label_is_used_only_if_it_has_a_background(tmp_path, names, is_used):
    features = {"classes": {"feature": {"names": names, "_type": "ClassLabel"}, "_type": "List"}}
    dataset = open_dataset(write_shard(tmp_path / "a.parquet", create_columns() | {"classes": [[0]] * 4}, features))
    assert (dataset.table.names == names) == is_used
    assert any("Not used: the class names" in note for note in dataset.notes) != is_used


@pytest.mark.parametrize(
    ("ids", "manifest", "expected"),
    [
        ({"Video_ID": [0, 0, 1, 1]}, "", [("0", None), ("1", None)]),
        ({"video": list("abcd"), "case": list("xxyy")}, "", [("x", None), ("y", None)]),
        ({"patient": list("ppqq")}, "", [("p", "p"), ("q", "q")]),
        ({"clip": list("aabb"), "subject": list("ppqq")}, "columns: {video: clip}", [("a", "p"), ("b", "q")]),
    ],
)
def test_columns_identify_videos_and_patients(tmp_path, ids, manifest, expected):
    write_shard(tmp_path / "a.parquet", create_columns([None] * 4) | ids)
    (tmp_path / "dataset.yaml").write_text(manifest)
    assert [(frame.video, frame.patient) for frame in open_dataset(tmp_path).frames[1:3]] == expected


@pytest.mark.parametrize("name", [None, "image.png"])
def test_rows_and_shards_are_not_taken_for_videos(tmp_path, name):
    for seed in range(2):
        write_shard(tmp_path / f"train-0000{seed}-of-00002.parquet", create_columns([name] * 4, seed))
    report = check_data(tmp_path)
    assert (report["frames"], report["videos"]) == (8, 0)
    assert "Cannot split by video" in report["problems"][0]
    assert "columns: {video: NAME}" in report["notes"][0]


def test_stored_names_cannot_leave_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SURGZOO_CACHE", str(tmp_path / "cache"))
    names = ["../../../../../a.png", str(tmp_path / "b.png"), "..\\c\0\x1b.png", "é" * 2000]
    for frame in open_dataset(write_shard(tmp_path / "a.parquet", create_columns(names))).frames:
        assert frame.image.resolve().parent.parts[-2:] == ("a.parquet", "image")
        assert frame.key.isprintable()
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "a.parquet"}


@given(st.text("./\\: a\0\n"))
def test_sanitized_path_is_relative_and_printable(text):
    path = sanitize_path(text)
    assert path.isprintable()
    assert not path or {"", ".", ".."}.isdisjoint(path.split("/"))
    assert not {"\\", ":"} & set(path)


def test_files_that_are_not_embedded_are_found_only_inside(tmp_path):
    source = write_dataset(tmp_path / "source")
    columns = {
        name: [{"bytes": None, "path": str(path)} for path in sorted((source / f"{name}s").iterdir())]
        for name in ("image", "mask")
    }
    path = write_shard(tmp_path / "data" / "a.parquet", columns)
    assert "stores paths instead of images" in check_data(path)["problems"][0]
    (path.parent / "dataset.yaml").write_text("images: ../source/masks")
    assert "stores paths instead of images" in check_data(path.parent)["problems"][0]
    (path.parent / "dataset.yaml").write_text("images: ../source")
    frames = open_dataset(path.parent).frames
    assert [(frame.image.resolve(), frame.mask.resolve(), frame.video) for frame in frames] == [
        (frame.image, frame.mask, frame.video) for frame in open_dataset(source).frames
    ]


def test_metadata_table_beside_frames_is_not_the_dataset(tmp_path):
    pq.write_table(pa.table({"file_name": NAMES}), write_dataset(tmp_path) / "metadata.parquet")
    assert open_dataset(tmp_path).listing.format == "folders"


def test_repeated_values_count_toward_the_compression_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "RATIO_EXEMPT_BYTES", 0)
    pq.write_table(pa.table(dict.fromkeys(["image", "mask"], [bytes(10_000)] * 1000)), tmp_path / "a.parquet")
    with pytest.raises(SurgzooError, match="100 times its compressed size"):
        open_dataset(tmp_path / "a.parquet")


def test_missing_pyarrow_names_the_extra(tmp_path, monkeypatch):
    write_shards(tmp_path, ["a.parquet"])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "`parquet` extra" in check_data(tmp_path)["problems"][0]


def test_parquet_on_the_hub(hub):
    repository = hub.dataset_directory / "lab" / "frames"
    write_shards(repository, ["data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet"])
    write_card(repository, [{"config_name": "default", "data_dir": "data"}])
    assert summarize_dataset("hf://datasets/lab/frames") == summarize_dataset(repository)
    assert len(open_dataset("hf://datasets/lab/frames/data/test-00000-of-00001.parquet").frames) == 1


@pytest.mark.slow
def test_score_without_videos_has_a_caveat(tmp_path):
    for seed, split in enumerate(("train", "validation")):
        write_shard(tmp_path / "data" / f"{split}.parquet", create_columns([None] * 4, seed))
    run = surgzoo.train(data=tmp_path / "data", out=tmp_path / "run", **TINY_SETTINGS)
    surgzoo.clear_cache()
    assert UNKNOWN_VIDEOS_CAVEAT in surgzoo.evaluate(run, tmp_path / "data")["caveats"]
