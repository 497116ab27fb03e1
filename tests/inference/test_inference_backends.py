"""The optimized backend against the plain one, and device selection for ONNX with a mocked onnxruntime."""

import copy
from unittest.mock import Mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper
from torch import nn
from torch.nn import functional as F

import surgzoo
from support.builders import DEVICES, create_scene, create_trained_model
from support.videos import create_frames
from surgzoo import SurgzooError
from surgzoo.checkpoint.config import ModelConfig
from surgzoo.checkpoint.directory import encode_config
from surgzoo.errors import ConfigError
from surgzoo.inference.backends import CONFIG_KEY, ONNX_INPUT, ONNX_LOGITS, OnnxBackend, OptimizedBackend
from surgzoo.model.optimization import fold_batch_norms
from surgzoo.model.segmentation_model import TorchBackend
from surgzoo.nn import Decoder

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

MODEL_NAMES = [
    *(f"{decoder}_test_resnet" for decoder in surgzoo.list_plugins("decoder")),
    "unet_test_efficientnet",
    "unet_test_vit",
]
QUICK_MODEL_NAME = "linknet_test_resnet"


def list_batch_norms(model):
    return [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]


def randomize_batch_norms(model):
    for norm in list_batch_norms(model):
        for values in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
            values.add_(0.2 * torch.rand_like(values))
    return model


@pytest.mark.parametrize(
    "name", [name if name == QUICK_MODEL_NAME else pytest.param(name, marks=pytest.mark.slow) for name in MODEL_NAMES]
)
def test_optimized_backend_matches_torch_backend(name):
    model = randomize_batch_norms(create_trained_model(name, num_classes=3))
    frames = torch.from_numpy(create_scene(0)[0])[None]
    initial_state = copy.deepcopy(model.state_dict())
    expected = TorchBackend(model)(frames)

    backend = OptimizedBackend(model, "fp32")
    torch.testing.assert_close(backend(frames), expected, atol=1e-4, rtol=1e-3)
    assert (OptimizedBackend(model, "bf16")(frames) - expected).norm() < 0.1 * expected.norm()
    torch.testing.assert_close(model.state_dict(), initial_state)
    if name.startswith(("linknet", "unet_")):
        assert not list_batch_norms(backend.model)


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_changes_few_pixels_compared_with_fp32(run, device, monkeypatch):
    model = surgzoo.load(run)
    frames = create_frames(5, (135, 241))
    expected = [model.predict(frame, precision="fp32") for frame in frames]

    # Both precisions are explicit and the dtype is checked, since "auto" means fp32 on many CPUs.
    dtypes = set()
    convolve = nn.Conv2d._conv_forward

    def record_dtype(*arguments):
        output = convolve(*arguments)
        dtypes.add(output.dtype)
        return output

    monkeypatch.setattr(nn.Conv2d, "_conv_forward", record_dtype)
    masks = [prediction.mask for prediction in surgzoo.stream(run, frames, device=device, precision="bf16")]
    assert torch.bfloat16 in dtypes
    assert np.equal(masks, expected).mean() > 0.995


def test_fold_batch_norms_skips_convolutions_with_other_uses():
    @surgzoo.register("decoder", "reusing")
    class ReusingDecoder(Decoder):
        def __init__(self, channels, strides):
            super().__init__()
            self.convs = nn.ModuleList(nn.Conv2d(channels[0], 4, 1) for _ in range(3))
            self.norms = nn.ModuleList(nn.BatchNorm2d(4) for _ in range(3))
            self.channels = [4]
            self.strides = strides[:1]

        def forward(self, features):
            x = features[0]
            output = self.convs[0](x)
            reused_output = self.norms[0](output) + output
            reused_weight = self.norms[1](self.convs[1](x)) + F.conv2d(x, self.convs[1].weight)
            modified_in_place = self.norms[2](self.convs[2](x).relu_())
            return [reused_output + reused_weight + modified_in_place]

    model = randomize_batch_norms(create_trained_model("reusing_test_resnet"))
    images = torch.randn(1, 3, 32, 32)
    expected = model(images)
    fold_batch_norms(model)
    torch.testing.assert_close(model(images), expected)


@pytest.fixture
def onnx_path(tmp_path):
    image = helper.make_tensor_value_info(ONNX_INPUT, TensorProto.FLOAT, [1])
    logits = helper.make_tensor_value_info(ONNX_LOGITS, TensorProto.FLOAT, [1])
    node = helper.make_node("Identity", [ONNX_INPUT], [ONNX_LOGITS])
    proto = helper.make_model(helper.make_graph([node], "identity", [image], [logits]))
    config = ModelConfig(decoder="unet", encoder="resnet18", head="plain", num_classes=2)
    helper.set_model_props(proto, {CONFIG_KEY: encode_config(config, True).decode()})
    onnx.save(proto, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def mock_runtime(monkeypatch, available_providers, session_providers):
    session_type = Mock(return_value=Mock(get_providers=lambda: session_providers))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available_providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", session_type)
    return session_type


def test_onnx_backend_explains_how_to_replace_the_cpu_build(onnx_path, monkeypatch):
    mock_runtime(monkeypatch, [CPU], [CPU])
    with pytest.raises(SurgzooError, match=r"uninstall onnxruntime`.*install onnxruntime-gpu"):
        OnnxBackend(onnx_path, "cuda")


@pytest.mark.parametrize("device", ["mps", "cuda:x", "cpu:3", "auto:1"])
def test_onnx_backend_rejects_unsupported_device(onnx_path, monkeypatch, device):
    mock_runtime(monkeypatch, [CUDA, CPU], [CUDA, CPU])
    with pytest.raises(ConfigError, match="expected auto, cpu, cuda or cuda:N"):
        OnnxBackend(onnx_path, device)


def test_onnx_backend_never_falls_back_from_a_requested_gpu(onnx_path, monkeypatch):
    mock_runtime(monkeypatch, [CUDA, CPU], [CPU])
    OnnxBackend(onnx_path, "auto")
    with pytest.raises(SurgzooError, match="cannot start on cuda:1"):
        OnnxBackend(onnx_path, "cuda:1")

    session_type = mock_runtime(monkeypatch, [CUDA, CPU], [CUDA, CPU])
    OnnxBackend(onnx_path, "cuda:1")
    assert session_type.call_args.args[2][0] == (CUDA, {"device_id": 1})
    session_type.return_value.disable_fallback.assert_called_once()


def test_onnx_backend_rejects_half_precision(tmp_path):
    with pytest.raises(ConfigError, match='`precision="fp16"` does not apply'):
        surgzoo.bench(tmp_path / "model.onnx", precision="fp16")
