"""`data check` and `evaluate` decode a dataset identically, in every mask encoding and bit depth."""

import copy
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import surgzoo
from support.builders import TINY_SETTINGS, create_scene, save_image, write_dataset
from surgzoo import SurgzooError, check_data
from surgzoo.classes import Class, ClassTable
from surgzoo.data import open_dataset
from surgzoo.evaluation.predictors import open_dataset_for_model

CLASS_NAMES = ["background", "liver", "hook"]

BIT_DEPTHS = st.sampled_from([None, 8, 10, 12, 14, 16])

ENCODINGS = st.sampled_from(["gray", "rgb", "palette", "16-bit", "widened"])


def train_model(directory, names):
    root = write_dataset(directory / "data", videos=4, length=3, values=range(len(names)))
    (root / "dataset.yaml").write_text(f"classes: {names}")
    return surgzoo.load(surgzoo.train(data=root, out=directory / "run", **TINY_SETTINGS | {"epochs": 5, "lr": 0.01}))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_model(tmp_path_factory.mktemp("named"), CLASS_NAMES)


@pytest.fixture(scope="module")
def binary_model(tmp_path_factory):
    return train_model(tmp_path_factory.mktemp("binary"), CLASS_NAMES[:2])


def encode_mask(values, encoding):
    if encoding in ("16-bit", "widened"):
        return values.astype(np.uint16) * (257 if encoding == "widened" else 1)
    image = Image.fromarray(values)
    if encoding == "palette":
        image.putpalette([level for index in range(256) for level in (index, 255 - index, 7)])
    return image.convert("RGB") if encoding == "rgb" else image


def write_test_set(root, values, encoding="gray", bit_depth=None, manifest=None):
    write_dataset(root, values=values, encode=lambda ids: encode_mask(np.uint8(values)[ids], encoding), seed=9)
    if bit_depth:
        for path in (root / "images").iterdir():
            cv2.imwrite(str(path), cv2.imread(str(path)).astype(np.uint16) << bit_depth - 8)
    if manifest:
        (root / "dataset.yaml").write_text(yaml.safe_dump(manifest))
    return root


def compute_scores(model, root):
    scores = surgzoo.evaluate(model, root)
    return {key: scores[key] for key in ("confusion", "foreground_iou", "foreground_hd95", "ignored_pixels")}


@pytest.mark.slow
@given(
    values=st.lists(st.sampled_from([0, 1, 2, 7, 128, 254, 255]), min_size=3, max_size=3, unique=True),
    order=st.permutations(range(3)),
    encoding=ENCODINGS,
    bit_depth=BIT_DEPTHS,
)
def test_named_test_set_scores_equally_in_any_encoding(model, tmp_path_factory, values, order, encoding, bit_depth):
    expected = compute_scores(model, write_test_set(tmp_path_factory.mktemp("plain"), (0, 1, 2)))
    assert expected["foreground_iou"] > 0.3
    manifest = {"classes": [{"name": CLASS_NAMES[index], "value": values[index]} for index in order]}
    root = write_test_set(tmp_path_factory.mktemp("encoded"), values, encoding, bit_depth, manifest)
    assert compute_scores(model, root) == expected


@pytest.mark.slow
@given(value=st.sampled_from([1, 2, 100, 255]), encoding=ENCODINGS, bit_depth=BIT_DEPTHS)
def test_binary_test_set_scores_equally_in_any_encoding(binary_model, tmp_path_factory, value, encoding, bit_depth):
    expected = compute_scores(binary_model, write_test_set(tmp_path_factory.mktemp("plain"), (0, 1)))
    assert expected["foreground_iou"] > 0.3
    root = write_test_set(tmp_path_factory.mktemp("encoded"), (0, value), encoding, bit_depth)
    assert compute_scores(binary_model, root) == expected


@pytest.mark.slow
@given(
    values=st.sampled_from([(0, 1, 2), (0, 2, 1), (0, 1, 255), (0, 1, 2, 255), (0, 2, 2), (0, 1, 2, 9)]),
    ignored_values=st.sampled_from([None, [2], [9, 255]]),
    has_names=st.booleans(),
    encoding=ENCODINGS,
)
def test_check_and_evaluate_agree_on_each_pixel(model, tmp_path_factory, values, ignored_values, has_names, encoding):
    manifest = {"ignore": ignored_values, "classes": CLASS_NAMES if has_names else None}
    root = write_test_set(tmp_path_factory.mktemp("data"), values, encoding, manifest=manifest)
    try:
        checked_dataset = open_dataset(root)
        evaluated_dataset = open_dataset_for_model(model.config.classes, root, None)
    except SurgzooError:
        assert not {*values} <= {0, 1, 2, 255} or ignored_values or (has_names and values == (0, 2, 2))
        return
    # Without names, a class is identified by its mask value, which here equals the model's class id.
    model_ids = [
        CLASS_NAMES.index(entry.name) if has_names else entry.labels[0] for entry in checked_dataset.table.classes
    ]
    lookup = np.array([*model_ids, *[255] * (256 - len(model_ids))])
    for frame in checked_dataset.frames:
        assert np.array_equal(lookup[checked_dataset.read_mask(frame)], evaluated_dataset.read_mask(frame))
    assert check_data(root)["ignored_pixels"] == surgzoo.evaluate(model, root)["ignored_pixels"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "classes", [[("background", 1), ("tool", 0)], [("Instrument", 255), ("Hintergrund", 0)]], ids=str
)
def test_binary_classes_are_matched_by_background(binary_model, classes, tmp_path):
    expected = compute_scores(binary_model, write_test_set(tmp_path / "plain", (0, 1)))
    unnamed_model = copy.deepcopy(binary_model)
    table = ClassTable((Class("background", (0,)), Class("foreground", (1,))))
    unnamed_model.config = replace(binary_model.config, class_table=table)
    values = (1, 0) if classes[0][0] == "background" else (0, 255)
    manifest = {"classes": [{"name": name, "value": value} for name, value in classes]}
    assert compute_scores(unnamed_model, write_test_set(tmp_path / "data", values, manifest=manifest)) == expected


@pytest.mark.parametrize(
    "manifest",
    [{"classes": CLASS_NAMES, "ignore": ["hook"]}, {"classes": CLASS_NAMES, "ignore": [2]}, {"ignore": [2]}],
    ids=str,
)
def test_class_ignored_by_test_set_has_no_score(model, manifest, tmp_path):
    root = write_test_set(tmp_path, (0, 1, 2), manifest=manifest)
    save_image(create_scene([9, 0, 0])[1] % 2, root / "masks" / "v0_000.png")
    scores = surgzoo.evaluate(model, root)
    assert np.sum(scores["confusion"], 0)[2] > 0  # it is predicted outside the ignored pixels too
    assert scores["classes"][2]["iou"] is None
    assert scores["foreground_iou"] == scores["classes"][1]["iou"]


@pytest.mark.slow
def test_class_name_unknown_to_model_raises(model, binary_model, tmp_path):
    for tested_model, names in ((model, ["background", "liver", "kidney"]), (binary_model, ["background", "kidney"])):
        root = write_test_set(tmp_path / str(len(names)), range(len(names)), manifest={"classes": names})
        with pytest.raises(SurgzooError, match="kidney"):
            surgzoo.evaluate(tested_model, root)


@pytest.mark.parametrize("values", [(0, 255), (0, 128, 255)])
def test_255_as_a_class_raises_instead_of_being_ignored(model, values, tmp_path):
    with pytest.raises(SurgzooError, match="do not match the dataset's"):
        surgzoo.evaluate(model, write_test_set(tmp_path, values))


def test_background_only_test_set_is_evaluated(model, tmp_path):
    scores = surgzoo.evaluate(model, write_test_set(tmp_path, (0, 0)))
    assert [entry["pixels"] for entry in scores["classes"]] == [4 * 48 * 64, 0, 0]


@pytest.mark.slow
def test_fine_tuning_and_compare_align_reordered_classes(model, tmp_path):
    model.save(tmp_path / "model")
    root = write_test_set(tmp_path / "data", (0, 2, 1), manifest={"classes": ["background", "hook", "liver"]})
    options = {"data": root, "epochs": 1, "device": "cpu", "precision": "fp32", "augment": None}
    run = surgzoo.train(tmp_path / "model", out=tmp_path / "run", lr=1e-9, **options)
    surgzoo.train(out=run, resume=True, epochs=2)
    classes = surgzoo.load(run / "last").config.classes.classes
    assert [(entry.name, *entry.labels) for entry in classes] == [("background", 0), ("liver", 2), ("hook", 1)]
    assert run.history[-1]["foreground_iou"] > 0.3
    other_run = surgzoo.train(out=tmp_path / "other", **TINY_SETTINGS | options)
    results = [surgzoo.evaluate(run, root), surgzoo.evaluate(other_run, root)]
    expected = [{entry["name"]: entry["iou"] for entry in result["classes"]} for result in results]
    for entry in surgzoo.compare(run, other_run, root)["classes"]:
        assert entry["iou"]["scores"] == [ious[entry["name"]] for ious in expected]


def write_gray_frames(root, maxima):
    paths = sorted((write_dataset(root) / "images").iterdir())
    for path, maximum in zip(paths, maxima, strict=True):
        gray = np.array(Image.open(path))[..., 1].astype(np.uint32)
        save_image((gray * maximum // gray.max()).astype(np.uint16), path)
    return paths


@pytest.mark.slow
def test_model_stores_and_applies_dataset_bit_depth(tmp_path):
    paths = write_gray_frames(tmp_path / "data", [1023, 1024, 1023, 1023])
    assert [frame.read_image().max() for frame in open_dataset(tmp_path / "data").frames] == [63, 64, 63, 63]
    model = surgzoo.load(surgzoo.train(data=tmp_path / "data", out=tmp_path / "run", **TINY_SETTINGS))
    assert model.config.bit_depth == 12
    inputs = []
    model.encoder.register_forward_pre_hook(lambda module, arguments: inputs.append(arguments[0]))
    model.predict(paths[0])
    model.predict((np.array(Image.open(paths[0])) >> 4).astype(np.uint8))
    assert inputs[0].equal(inputs[1])

    write_gray_frames(tmp_path / "dark", [1023] * 4)
    with pytest.raises(SurgzooError, match=r"bit_depth: 12.*\n.*bit_depth: 10"):
        surgzoo.evaluate(model, tmp_path / "dark")
    (tmp_path / "dark" / "dataset.yaml").write_text("bit_depth: 12")
    assert open_dataset_for_model(model.config.classes, tmp_path / "dark", None, 12).frames[0].read_image().max() == 63


def test_check_data_reports_mixed_bit_depths(tmp_path):
    write_gray_frames(tmp_path, [1023, 1023, 65535, 65535])
    assert "v0_000.png has 10-bit values and is black" in check_data(tmp_path)["problems"][0]
    save_image(create_scene(0)[1] * 0, tmp_path / "masks" / "v0_000.png")
    save_image(create_scene(0)[1] * 0, tmp_path / "masks" / "v0_001.png")
    assert check_data(tmp_path)["bit_depth"] == 16
