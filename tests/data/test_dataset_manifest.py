"""Parsing and applying `dataset.yaml`."""

import numpy as np
import pytest

from support.builders import create_scene, write_dataset
from surgzoo import SurgzooError
from surgzoo.data import open_dataset

MANIFEST = """\
classes:
  - {name: background, value: 0}
  - {name: No, value: [10, 11], group: tool}
  - {name: Vésicule, color: [20, 20, 20]}
ignore: [255]
video: '^v(\\d+)_'
license: cc-by-4.0
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_manifest_is_applied_in_any_text_encoding(encoding, tmp_path):
    write_dataset(tmp_path, values=(0, 11, 20))
    (tmp_path / "dataset.yaml").write_text(MANIFEST, encoding=encoding, newline="\r\n")
    dataset = open_dataset(tmp_path / "dataset.yaml")
    assert dataset.table.names == ["background", "No", "Vésicule"]
    assert dataset.table.classes[1].group == "tool"
    assert [frame.video for frame in dataset.frames] == ["0", "0", "1", "1"]
    assert np.array_equal(dataset.read_mask(dataset.frames[0]), create_scene([0, 0, 0])[1])
    assert dataset.listing.license == "cc-by-4.0"


@pytest.mark.parametrize(
    ("values", "names", "labels"),
    [((0, 255), "[bg, tool]", [0, 255]), ((0, 10, 20), "[bg, a, b]", [0, 10, 20]), ((0, 2), "[bg, a, b]", [0, 1, 2])],
)
def test_class_names_without_values_follow_mask_value_order(values, names, labels, tmp_path):
    (write_dataset(tmp_path, values=values) / "dataset.yaml").write_text(f"classes: {names}")
    assert [entry.labels for entry in open_dataset(tmp_path).table.classes] == [(label,) for label in labels]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clases: [a, b]", "Did you mean 'classes'"),
        ("classes: [{name: a, value: 0}, {name: b, vaule: 1}]", "Did you mean 'value'"),
        ("classes: [{name: a, value: 0}, {name: b, value: 0}]", "used twice"),
        ("classes: [{name: a, value: 0}, {name: b}]", "'b' needs a `value`"),
        ("classes: [{name: a, color: [1, 2]}, b]", "[Cc]olou?r"),
        ("classes: [a, b]", "names 2 classes"),
        ("video: 'v\\d'", "first group"),
        ("video: '^(x)'", "does not match"),
        ('video: "^(\\d+)"', "single quotes"),
        ("video: '^((.*)*)*x$'", "timed out|does not match"),
        ("video: '^(.|..|.?.)+(?<=x)$'", "timed out"),
        ("video: '(((a{999}){999}){999})'", "over the limit"),
        ("on_top: a", "`on_top` in dataset.yaml has no effect"),
        ("bit_depth: 10", "no frame is 16-bit"),
        ("split_lists: images", "contains no split list"),
        ("masks: nowhere", "no directory 'nowhere'"),
        ("ignore: [1]\nignore: [2]", "line 2.*twice"),
        ("- a", "key: value"),
        ("a: " + "[" * 5000 + "]" * 5000, "over the limit"),
        ("a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)), "over the limit"),
        ("#" * 2_000_000, "over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_open_dataset_raises_for_invalid_manifest(text, message, tmp_path):
    (write_dataset(tmp_path, name="v{video}_{index:030}") / "dataset.yaml").write_text(text)
    with pytest.raises(SurgzooError, match=message):
        open_dataset(tmp_path)
