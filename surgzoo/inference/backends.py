"""Opens a model, an ensemble or an ONNX file as backends, which map resized frames to logits."""

import importlib.util
import os
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from surgzoo.checkpoint.directory import parse_config
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.model import Model, load
from surgzoo.model.optimization import OptimizedModel
from surgzoo.model.segmentation_model import TorchBackend
from surgzoo.model.segmenter import Backend, Segmenter
from surgzoo.runtime.devices import select_device
from surgzoo.schema import to_list
from surgzoo.utils.files import PathLike, read_bytes
from surgzoo.utils.parallel import CPU_COUNT
from surgzoo.utils.text import get_first_line

ModelLike = Model | PathLike | list[Model | PathLike]

ONNX_INPUT = "image"
ONNX_OUTPUT = "mask"
ONNX_PROBABILITIES = "probabilities"  # an optional second output
ONNX_LOGITS = "logits"  # the intermediate value between the network and the upsampling
CONFIG_KEY = "surgzoo.config"  # the metadata entry that contains config.json
MAX_ONNX_BYTES = 2 << 30  # protobuf's limit

_CUDA_PROVIDER = "CUDAExecutionProvider"
_CPU_PROVIDER = "CPUExecutionProvider"
_LOG_LEVEL_FATAL = 4


class OptimizedBackend(OptimizedModel):
    """Runs a snapshot of the model, with BatchNorm folded and the weights cast to `precision`."""

    def __init__(self, model: Model, precision: str, device: torch.device | None = None) -> None:
        super().__init__(model, precision, device)
        self.config = model.get_current_config()


class OnnxBackend:
    """Runs an exported graph up to its logits, so that TTA, ensembles and smoothing work as they do in torch."""

    device = torch.device("cpu")  # of the input and output tensors, whichever provider runs the graph
    precision = "fp32 in onnxruntime"

    def __init__(self, file: PathLike, device: str | None) -> None:
        require_onnxruntime()
        device = str(device or "auto").lower()
        cuda_index = _select_cuda_index(device)
        path = Path(file).expanduser()
        content = read_bytes(path, MAX_ONNX_BYTES)
        try:
            network, config_json = _extract_network(content)
            self._session = create_session(network, cuda_index)
        except Exception as error:  # protobuf, onnx and onnxruntime have no common exception class
            raise SurgzooError(
                f"{path} is corrupt, or was not written by `surgzoo export` ({get_first_line(error)})."
            ) from error
        # onnxruntime silently falls back to the CPU, both when it loads a graph and when it runs one.
        if device.startswith("cuda"):
            if _CUDA_PROVIDER not in self._session.get_providers():
                raise SurgzooError(
                    f"onnxruntime cannot start on {device}: the GPU, or the CUDA and cuDNN versions that "
                    'onnxruntime-gpu requires, are missing. Install them, or use `device="cpu"`.'
                )
            self._session.disable_fallback()
        self.config, _ = parse_config(config_json.encode(), path)

    def __call__(self, frames: Tensor) -> Tensor:
        (logits,) = self._session.run([ONNX_LOGITS], {ONNX_INPUT: frames.contiguous().numpy()})
        return torch.from_numpy(logits)


def open_segmenter(model: ModelLike, device: str | None, flip: bool = False, precision: str | None = None) -> Segmenter:
    models = to_list(model)
    if not (models and all(isinstance(member, Model | str | os.PathLike) for member in models)):
        type_names = "none" if not models else ", ".join(type(member).__name__ for member in models)
        raise ConfigError(
            "model: expected a Model, a run, a model directory, an .onnx file, hf-hub:ORG/NAME or a list of those, "
            f"got {type_names}."
        )
    return Segmenter([open_backend(member, device, precision) for member in models], flip)


def open_backend(model: Model | PathLike, device: str | None, precision: str | None) -> Backend:
    """Return the backend for `model`. With `precision=None`, a torch model runs without optimization."""
    if not isinstance(model, Model) and is_onnx(model):
        if precision not in (None, "auto", "fp32"):
            raise ConfigError(
                f'`precision="{precision}"` does not apply to {model}: an ONNX file runs in fp32. Omit it.'
            )
        return OnnxBackend(model, device)
    if precision and isinstance(model, Model):
        model.require_trained()
        return OptimizedBackend(model, precision, select_device(device) if device else None)  # moves only the copy
    torch_model = prepare_model(model, device)
    if precision:
        return OptimizedBackend(torch_model, precision)
    return TorchBackend(torch_model, config=torch_model.get_current_config())


def prepare_model(model: Model | PathLike, device: str | None) -> Model:
    """Return a trained model on `device`. By default a saved model uses the best device, and a `Model` its own."""
    if not isinstance(model, Model):
        return prepare_model(load(model), device or "auto")
    model.require_trained()
    return model.to(select_device(device)) if device else model


def is_onnx(model: PathLike) -> bool:
    path = Path(model)
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def require_onnxruntime() -> None:
    if not importlib.util.find_spec("onnxruntime"):
        raise SurgzooError("ONNX requires onnxruntime, which has no build for this Python yet. Use Python 3.14.")


def create_session(content: bytes, cuda_index: int | None = None) -> Any:
    """Return an onnxruntime session for a serialized graph, on the GPU `cuda_index` or else on the CPU."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CPU_COUNT
    options.log_severity_level = _LOG_LEVEL_FATAL
    # Spinning worker threads would starve video decoding and encoding.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    cuda_providers = [] if cuda_index is None else [(_CUDA_PROVIDER, {"device_id": cuda_index})]
    return onnxruntime.InferenceSession(content, options, [*cuda_providers, _CPU_PROVIDER])


def _extract_network(content: bytes) -> tuple[bytes, str]:
    """Return the serialized subgraph from the input to the logits, and the model's config as JSON."""
    import onnx
    from onnx import external_data_helper

    proto = onnx.load_from_string(content)
    if any(map(external_data_helper.uses_external_data, external_data_helper._get_all_tensors(proto))):
        raise ValueError("it refers to external data files")
    config_json = next((entry.value for entry in proto.metadata_props if entry.key == CONFIG_KEY), None)
    if not config_json:
        raise ValueError(f"its metadata lacks {CONFIG_KEY!r}")
    network = onnx.utils.Extractor(proto).extract_model([ONNX_INPUT], [ONNX_LOGITS])
    return network.SerializeToString(), config_json


def _select_cuda_index(device: str) -> int | None:
    """Return the index of the GPU that `device` selects, or None for the CPU."""
    import onnxruntime

    if not re.fullmatch(r"auto|cpu(:0)?|cuda(:[0-9]{1,4})?", device):
        raise ConfigError(f"device: expected auto, cpu, cuda or cuda:N for an ONNX model, got {device!r}.")
    device_type, _, index = device.partition(":")
    has_cuda = _CUDA_PROVIDER in onnxruntime.get_available_providers()
    if device_type == "cuda" and not has_cuda:
        raise SurgzooError(
            f'This onnxruntime build cannot run on {device}. Use `device="cpu"`, or replace it with the GPU build, '
            "which conflicts with it: `pip uninstall onnxruntime`, then `pip install onnxruntime-gpu`."
        )
    return int(index or 0) if has_cuda and device_type != "cpu" else None
