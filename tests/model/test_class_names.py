"""The `class_names` and `size` of `create`."""

import re

import numpy as np
import pytest
import torch

import surgzoo
from support.builders import create_trained_model, write_dataset
from surgzoo.errors import ConfigError

MODEL = "unet_test_resnet"
NAMES = ["background", "liver", "tool"]


@pytest.fixture(scope="module")
def named_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("named")
    create_trained_model(class_names=NAMES, head="superlabel", head_args={"groups": "auto"}).save(directory)
    return directory


def test_saved_model_predicts_at_its_size_and_keeps_its_class_names(tmp_path):
    create_trained_model(class_names=tuple(NAMES), size=(32, 64)).save(tmp_path)
    model = surgzoo.load(tmp_path)
    input_shapes = []
    model.encoder.register_forward_pre_hook(lambda module, inputs: input_shapes.append(inputs[0].shape))
    assert model.predict(np.zeros((90, 150, 3), np.uint8), precision="fp32").shape == (90, 150)
    assert input_shapes == [(1, 3, 32, 64)]
    assert model.config.classes.names == NAMES
    assert model.config.num_classes == 3


@pytest.mark.parametrize(("num_classes", "expected"), [(None, 1), (1, 1), (2, 2)])
def test_two_class_names_default_to_one_output(num_classes, expected):
    model = surgzoo.create(MODEL, class_names=NAMES[:2], num_classes=num_classes)
    assert model.head.classifier.out_channels == expected


@pytest.mark.parametrize(
    ("manifest", "tool_value"),
    [
        ("", 2),
        ("classes: [{name: background, value: 0}, {name: Tool, value: 1}, {name: liver, value: 2}]", 1),
    ],
)
def test_evaluate_matches_classes_by_name_or_else_by_mask_value(tmp_path, manifest, tool_value):
    mask = np.zeros((48, 64), np.uint8)
    mask[:12] = 1
    mask[12:36] = 2
    data = write_dataset(tmp_path, encode=lambda ids: mask)
    if manifest:
        (data / "dataset.yaml").write_text(manifest)
    model = surgzoo.create(MODEL, class_names=NAMES, size=(32, 32))
    with torch.no_grad():
        model.head.classifier.bias[NAMES.index("tool")] = 1e3
    result = surgzoo.evaluate(model, data, device="cpu")
    assert result["classes"][NAMES.index("tool")]["iou"] == pytest.approx((mask == tool_value).mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_names": "liver"}, "class_names: expected a list, got 'liver'"),
        ({"class_names": {"liver", "tool"}}, "class_names: expected a list"),
        ({"class_names": ["liver", None]}, "class_names: [1]: expected a string"),
        ({"class_names": []}, "expected 2 to 255 names, background included, got 0"),
        ({"class_names": [f"organ {index}" for index in range(256)]}, "got 256"),
        ({"class_names": ["liver", " "]}, "expected non-blank names"),
        ({"class_names": ["cystic duct", "Cystic_Duct"]}, "expected unique names, got 'cystic duct' 2 times"),
        ({"class_names": NAMES, "num_classes": 4}, "num_classes: expected 3 for the 3 class_names, got 4"),
        ({"class_names": NAMES[:2], "num_classes": 3}, "num_classes: expected 1 or 2"),
        ({"size": 256}, "size: expected a list of 2 values, got 256"),
        ({"size": (0, 64)}, "size[0]: expected a value between 1 and 8192, got 0"),
    ],
)
def test_create_raises_for_invalid_class_names_or_size(options, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        surgzoo.create(MODEL, **options)


def test_superlabel_groups_accept_class_names():
    head_args = {"groups": [["tool"], ["background", "liver"]]}
    model = surgzoo.create(MODEL, class_names=NAMES, head="superlabel", head_args=head_args)
    assert model.config.head_args == {"groups": [[2], [0, 1]]}


def test_naming_the_classes_of_a_run_keeps_its_head_scores_and_mask_values(run):
    saved = surgzoo.load(run)
    model = surgzoo.create(run, class_names=NAMES, size=saved.config.size)
    assert torch.equal(model.head.classifier.weight, saved.head.classifier.weight)
    assert model.config.classes.names == NAMES
    assert model.config.classes.ids == saved.config.classes.ids
    assert model.get_current_config().training == saved.config.training


def test_another_size_keeps_the_weights_and_drops_the_scores(run):
    model = surgzoo.create(run, size=(96, 96))
    assert model.trained
    assert model.config.size == (96, 96)
    assert model.config.classes == surgzoo.load(run).config.classes
    assert model.config.training is None


@pytest.mark.parametrize(
    ("class_names", "keeps_head", "expected_groups"),
    [
        (["Background", "Liver", "Tool"], True, [[0], [1, 2]]),
        (["liver", "background", "tool"], False, [[1], [0, 2]]),
        (["background", "iris", "pupil"], False, [[0], [1, 2]]),
        (["background", "tool"], False, [[0], [1]]),
    ],
)
def test_saved_model_gets_a_new_head_for_other_classes(named_directory, class_names, keeps_head, expected_groups):
    model = surgzoo.create(named_directory, class_names=class_names, head_args={"groups": "auto"})
    assert model.trained == keeps_head
    assert model.config.classes.names == class_names
    assert model.config.head_args == {"groups": expected_groups}


def test_saved_groups_apply_only_to_the_saved_classes(named_directory):
    assert surgzoo.create(named_directory, class_names=NAMES).trained
    with pytest.raises(ConfigError, match=r"head_args\.groups"):
        surgzoo.create(named_directory, class_names=["background", "iris", "pupil"])
