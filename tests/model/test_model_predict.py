"""`Model.predict`."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import surgzoo
from support.builders import DEVICES, create_scene, create_trained_model, save_image
from support.references import compute_reference_probabilities
from surgzoo import SurgzooError

TIMEOUT_SECONDS = 30


def predict_reference_mask(model, frame):
    return compute_reference_probabilities(model, frame).argmax(0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "min_agreement"), [("fp32", 0.999), ("bf16", 0.995), ("auto", 0.995)])
def test_predict_matches_the_float32_reference(run, device, precision, min_agreement):
    model = surgzoo.load(run).to(device)
    frames = [create_scene(seed, size=(135, 241))[0] for seed in range(5)]
    matches = [model.predict(frame, precision=precision) == predict_reference_mask(model, frame) for frame in frames]
    assert np.mean(matches) > min_agreement


def run_fused_optimizer_step(model):
    model(torch.randn(2, 3, 32, 32)).square().mean().backward()
    torch.optim.AdamW(model.parameters(), 0.1, fused=True).step()


def update_batch_norm_statistics(model):
    for _ in range(3):
        model.train()(9 * torch.randn(2, 3, 32, 32))


def increase_batch_norm_eps(model):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eps = 99


def append_layer(model):
    model.head.classifier = nn.Sequential(model.head.classifier, nn.Hardtanh(-99, -98))


MODEL_EDITS = {
    "fused_optimizer": run_fused_optimizer_step,
    "batch_norm_statistics": update_batch_norm_statistics,
    "batch_norm_eps": increase_batch_norm_eps,
    "bias_data": lambda model: model.head.classifier.bias.data[2].add_(9),
    "filter_data": lambda model: model.head.classifier.weight.data[2].add_(9),
    "weight_slice_data": lambda model: model.head.classifier.weight.data[1:, 1:].neg_(),
    "new_storage": lambda model: setattr(model.head.classifier.bias, "data", torch.tensor([0.0, 0, 9])),
    "new_layer": append_layer,
    "normalization": lambda model: setattr(model, "config", replace(model.config, mean=(1, 0, 1))),
    "forward_hook": lambda model: model.head.register_forward_hook(lambda module, inputs, logits: -logits),
}


@pytest.mark.parametrize("edit_name", MODEL_EDITS)
def test_predict_reflects_an_edit_of_the_model(run, edit_name):
    model = surgzoo.load(run)
    frame = create_scene(0)[0]
    original_mask = model.predict(frame, precision="fp32")
    MODEL_EDITS[edit_name](model)
    mask = model.predict(frame, precision="fp32")
    assert (mask == original_mask).mean() < 0.99
    assert (mask == predict_reference_mask(model, frame)).mean() > 0.99


@pytest.mark.parametrize("weight_dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize(("precision", "expected"), [("fp32", torch.float32), ("bf16", torch.bfloat16)])
def test_predict_runs_in_the_requested_precision(weight_dtype, precision, expected):
    class DtypeRecorder(list):
        def record_dtype(self, module, inputs, output):
            self.append(output.dtype)

    model = create_trained_model().to(weight_dtype)
    dtypes = DtypeRecorder()
    model.head.classifier.register_forward_hook(dtypes.record_dtype)
    with torch.autocast("cpu", torch.float16):
        model.predict(create_scene(0)[0], precision=precision)
    assert dtypes == [expected]
    assert {parameter.dtype for parameter in model.parameters()} == {weight_dtype}


@pytest.mark.parametrize("encoder", ["test_resnet", "mobileone_s0"])  # surgzoo adds a forward hook to MobileOne
def test_predict_raises_for_an_unknown_precision(encoder):
    with pytest.raises(SurgzooError, match=r"'bf61'\. Did you mean 'bf16'"):
        create_trained_model(f"linknet_{encoder}").predict(create_scene(0)[0], precision="bf61")


def test_concurrent_predictions_stay_in_eval_mode(run):
    model = surgzoo.load(run)
    frame = create_scene(0)[0]
    expected = model.predict(frame)
    first_started = threading.Event()
    second_started = threading.Event()

    def interleave_calls(module, inputs):
        """Make the first call return just before the second runs the encoder."""
        if not first_started.is_set():
            first_started.set()
            assert second_started.wait(TIMEOUT_SECONDS)
        else:
            second_started.set()
            first_call.result(TIMEOUT_SECONDS)

    model.train().encoder.register_forward_pre_hook(interleave_calls)
    with ThreadPoolExecutor(1) as pool:
        first_call = pool.submit(model.predict, frame)
        assert first_started.wait(TIMEOUT_SECONDS)
        assert np.array_equal(model.predict(frame), expected)
    assert all(module.training for module in model.modules())
    assert model.get_current_config().training


def test_predict_supports_a_model_loaded_in_inference_mode(run):
    frame = create_scene(0)[0]
    with torch.inference_mode():
        mask = surgzoo.load(run).predict(frame)
    assert np.array_equal(mask, surgzoo.load(run).predict(frame))


def test_predict_raises_until_the_weights_are_trained(tmp_path):
    frame = create_scene(0)[0]
    model = surgzoo.create("unet_test_resnet")
    model(torch.randn(2, 3, 32, 32))  # updating BatchNorm statistics does not count as training
    model.save(tmp_path)
    for untrained_model in (model, copy.deepcopy(model).half().float(), surgzoo.load(tmp_path)):
        with pytest.raises(SurgzooError, match="untrained"):
            untrained_model.predict(frame)

    other_model = surgzoo.create("unet_test_resnet")
    model(torch.randn(2, 3, 32, 32)).mean().backward()
    torch.optim.SGD(model.parameters(), 1e-5).step()
    other_model.load_state_dict(model.state_dict())
    assert np.array_equal(model.predict(frame), other_model.predict(frame))


def test_predict_preserves_training_modes_and_state():
    model = create_trained_model().train()
    model.encoder.eval()
    expected_state = copy.deepcopy(model.state_dict())
    model.predict(create_scene(0)[0])
    assert (model.training, model.decoder.training, model.encoder.training) == (True, True, False)
    assert all(torch.equal(tensor, expected_state[key]) for key, tensor in model.state_dict().items())


def test_predict_accepts_paths_images_and_arrays(run, tmp_path):
    model = surgzoo.load(run)
    frame, ground_truth = create_scene(99)
    path = save_image(frame, tmp_path / "frame.png")
    negative_stride_frame = frame[:, ::-1].copy()[:, ::-1]
    masks = [model.predict(source) for source in (path, str(path), Image.open(path), frame, negative_stride_frame)]
    assert all(np.array_equal(mask, masks[0]) for mask in masks)
    assert masks[0].dtype == np.uint8
    assert (masks[0] == ground_truth).mean() > 0.85


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("num_classes", [1, 2, 5])
@pytest.mark.parametrize("size", [None, (32, 64)])
def test_predict_proba_matches_the_reference_and_the_mask(num_classes, size, device):
    model = create_trained_model(num_classes=num_classes).to(device)
    model.config = replace(model.config, size=size)
    frame = create_scene(0, size=(70, 101))[0]
    probabilities = model.predict_proba(frame, precision="fp32")
    assert (probabilities.dtype, probabilities.shape) == (np.float32, (max(2, num_classes), 70, 101))
    np.testing.assert_allclose(probabilities, compute_reference_probabilities(model, frame), atol=0.01)
    assert (probabilities.argmax(0) == model.predict(frame, precision="fp32")).mean() > 0.999
