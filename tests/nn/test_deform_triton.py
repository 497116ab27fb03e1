"""Compares the Triton kernels with torchvision, on CUDA if it is available and otherwise in Triton's interpreter."""

import importlib

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torchvision.ops import deform_conv2d

import surgzoo
from surgzoo.nn import project_taps

deform_triton = pytest.importorskip("surgzoo.nn.deform_triton")
# The attribute `surgzoo.nn.deform_conv` is the function, which shadows its module.
deform_conv_module = importlib.import_module("surgzoo.nn.deform_conv")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# With a GPU, `-m cuda` selects every test here. Without one, the kernels run in Triton's interpreter.
pytestmark = [pytest.mark.cuda] if DEVICE == "cuda" else []


def compute_relative_errors(batch_size, out_channels, height, width, dilation, dtype=torch.float32):
    """Return the relative errors of the output and of all four gradients."""
    shapes = (batch_size, 3, height, width), (batch_size, 18, height, width), (out_channels, 3, 3, 3), (out_channels,)
    x, offsets, weight, bias = (torch.randn(shape, device=DEVICE).to(dtype).double() for shape in shapes)
    offsets = offsets.clamp(-1, 1) * (torch.rand_like(offsets) > 0.1)  # many are exactly -1, 0 or 1
    inputs = [tensor.requires_grad_() for tensor in (x, offsets, weight, bias)]
    output = deform_triton.sum_taps(project_taps(x, weight).to(dtype), offsets.to(dtype), bias.float(), dilation)
    expected_output = deform_conv2d(*inputs, padding=dilation, dilation=dilation)
    output_grad = torch.randn_like(output)
    gradients = torch.autograd.grad(output, inputs, output_grad)
    expected_gradients = torch.autograd.grad(expected_output, inputs, output_grad.to(expected_output))
    pairs = zip([output, *gradients], [expected_output, *expected_gradients], strict=True)
    return [((actual - expected).norm() / expected.norm().clamp(min=1e-9)).item() for actual, expected in pairs]


def test_sum_taps_matches_torchvision():
    assert all(error < 1e-5 for error in compute_relative_errors(1, 3, 5, 7, dilation=3))


@pytest.mark.slow
@settings(max_examples=8)
@given(st.integers(1, 2), st.integers(1, 9), st.integers(1, 14), st.integers(1, 14), st.sampled_from([1, 3, 6]))
@example(2, 16, 15, 17, 6)
def test_sum_taps_matches_torchvision_for_any_shape(batch_size, out_channels, height, width, dilation):
    assert all(error < 1e-5 for error in compute_relative_errors(batch_size, out_channels, height, width, dilation))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float16, 1e-3), pytest.param(torch.bfloat16, 8e-3, marks=pytest.mark.cuda)]
)
def test_sum_taps_keeps_coordinates_precise_in_half_precision(dtype, tolerance):
    assert all(error < tolerance for error in compute_relative_errors(1, 2, 4, 1024, 3, dtype))


@pytest.mark.slow
def test_sum_taps_passes_opcheck():
    tensors = [torch.rand(shape, device=DEVICE, requires_grad=True) for shape in ((1, 18, 3, 4), (1, 18, 3, 4), (2,))]
    assert set(torch.library.opcheck(deform_triton.sum_taps, (*tensors, 1)).values()) == {"SUCCESS"}


@pytest.mark.cuda
@pytest.mark.parametrize("decoder", ["deeppyram", "deeppyramidplus", "dunet"])
def test_models_use_the_kernels_and_match_the_fallback(decoder, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = surgzoo.create(f"{decoder}_test_resnet").cuda().eval()
    image = torch.randn(2, 3, 70, 90, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        triton_logits = model(image)
    operator_names = {event.name for event in profile.events()}
    assert "surgzoo::sum_taps" in operator_names
    assert "aten::grid_sampler" not in operator_names
    monkeypatch.setattr(deform_conv_module, "_is_triton_available", lambda: False)
    torch.testing.assert_close(triton_logits, model(image), rtol=1e-3, atol=1e-4)


@pytest.mark.cuda
def test_deeppyram_decoder_compiles_without_graph_breaks():
    model = surgzoo.create("deeppyram_test_resnet").cuda().eval()
    compiled_decoder = torch.compile(model.decoder, fullgraph=True, backend="aot_eager")
    features = model.encoder(torch.randn(2, 3, 64, 64, device="cuda"))
    torch.testing.assert_close(compiled_decoder(features), model.decoder(features))
