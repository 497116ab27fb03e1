"""Grad-CAM and `explain`."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import surgzoo
from support.builders import create_scene, create_trained_model, save_image
from surgzoo.inference.gradcam import compute_activation_maps


def test_finest_activation_map_equals_class_logits_for_a_linear_head():
    model = create_trained_model(num_classes=3)
    image, _ = create_scene(0, size=(64, 96))
    torch.nn.init.zeros_(model.head.classifier.bias)
    logits = model(model.normalize(torch.from_numpy(image)[None]))[0].detach()
    class_id = int(logits.mean((1, 2)).argmax())
    (stages,) = compute_activation_maps(model, image, [class_id])
    assert [stride for stride, _ in stages] == [32, 16, 8, 4, 2]
    np.testing.assert_allclose(stages[-1][1], logits[class_id].relu() / logits[class_id].max(), atol=0.02)
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["deeppyram", "linknet", "fcn8s", "unetpp"])
def test_explain_accepts_binary_models_and_odd_sizes(decoder, tmp_path):
    image_path = save_image(create_scene(0, size=(37, 70))[0], tmp_path / "frame.png")
    (output_path,) = surgzoo.explain(
        create_trained_model(f"{decoder}_test_resnet"), image_path, tmp_path, classes=["foreground"]
    )
    assert Image.open(output_path).width >= 2 * 320


def test_explain_writes_each_predicted_class_and_overwrites_only_its_outputs(run, cli, tmp_path):
    image_path = save_image(create_scene(7)[0], tmp_path / "frame.png")
    arguments = ["explain", run.path, image_path, "--out", tmp_path]
    for _ in range(2):
        cli(*arguments)
    assert sorted(path.name for path in (tmp_path / "frame").iterdir()) == ["1_class_10.png", "2_class_20.png"]
    shutil.copy(image_path, tmp_path / "frame" / "1_class_10.png")
    assert "would be overwritten" in cli(*arguments, fails=True)
    assert "Did you mean" in cli(*arguments, "--class", "clas_10", fails=True)
