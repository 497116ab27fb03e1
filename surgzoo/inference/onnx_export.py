"""`export`: one ONNX file from frames to masks, which is written only after it is verified against torch."""

import contextlib
import copy
import io
import json
import logging
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo import schema
from surgzoo._version import __version__
from surgzoo.checkpoint.config import ModelConfig
from surgzoo.checkpoint.directory import encode_config
from surgzoo.checkpoint.model_card import get_model_license
from surgzoo.data.phantom import create_sample_frame
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.inference.backends import (
    CONFIG_KEY,
    MAX_ONNX_BYTES,
    ONNX_INPUT,
    ONNX_LOGITS,
    ONNX_OUTPUT,
    ONNX_PROBABILITIES,
    create_session,
    prepare_model,
    require_onnxruntime,
)
from surgzoo.model import Model
from surgzoo.model.processing import add_background_logit, resize_frame
from surgzoo.model.segmentation_model import TorchBackend
from surgzoo.nn import resize
from surgzoo.utils.files import PathLike
from surgzoo.utils.overwrite import OutputFile
from surgzoo.utils.text import get_first_line

_ONNX_RESIZED = "fitted"  # the intermediate value between the resizing and the network

_VERIFIED_SHAPES = ((1, 135, 241), (3, 230, 172))  # batch size, height and width; both differ from the traced shape
_MAX_RESIZE_ERROR = 2  # intensity levels
_MAX_LOGIT_ERROR = 0.01  # relative to the logits' standard deviation
_MAX_PROBABILITY_ERROR = 0.001
_MAX_CAUSE_LENGTH = 200


class ExportCheck(TypedDict):
    """The verification of an exported file on one batch.

    Attributes:
        shape: The batch size, height and width.
        agreement: The fraction of pixels, from 0 to 1, whose class equals that from `Model.predict`.
    """

    shape: list[int]
    agreement: float


class ExportResult(TypedDict):
    """The result of `export`.

    Attributes:
        path: The ONNX file.
        checks: One `ExportCheck` per verified batch.
    """

    path: Path
    checks: list[ExportCheck]


@schema.check_keywords
def export(model: Model | PathLike, out: PathLike, *, probabilities: bool = False) -> ExportResult:
    """Export a model to one ONNX file, and verify it against torch.

    The graph maps `image` (NxHxWx3 uint8 RGB, any batch size and frame size) to `mask` (NxHxW uint8 class ids), and
    includes resizing and normalization. Its metadata has `classes`, `colors` and `license`.

    Args:
        model: A trained `Model`, a run, a model directory, `"hf-hub:ORG/NAME"` or a name from `list_weights`.
        out: The output file, with the suffix `.onnx`.
        probabilities: Whether to add the output `probabilities` (NxKxHxW float32), as from `Model.predict_proba`.

    Returns:
        An `ExportResult` dictionary, with the `path` and the `checks`.

    Raises:
        ConfigError: `out` has another suffix.
        SurgzooError: The model is untrained, is over 2 GB, cannot be traced or does not match torch; `out` would
            overwrite another file; or onnxruntime is not installed. No file is written.
    """
    require_onnxruntime()
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise ConfigError(f"`out=` must end in .onnx, got {path}.")
    output_file = OutputFile(path, "`out=`", "export", model)
    source_model = prepare_model(model, None if isinstance(model, Model) else "cpu")
    config = source_model.get_current_config().sanitize_for_sharing()
    cpu_model = copy.deepcopy(source_model).cpu().float().eval().requires_grad_(False)
    weight_bytes = sum(tensor.nbytes for tensor in cpu_model.state_dict().values())
    if weight_bytes > 0.95 * MAX_ONNX_BYTES:
        raise SurgzooError(f"{config.name} is over the limit of 2 GB for one ONNX file. Choose a smaller model.")

    proto = _trace_model(cpu_model, probabilities)
    for key, value in _create_metadata(config).items():
        proto.metadata_props.add(key=key, value=value)
    content = proto.SerializeToString()
    checks = _ExportVerifier(content, cpu_model).run_checks()
    output_file.write_bytes(content)
    return ExportResult(path=path, checks=checks)


class _EndToEndModel(nn.Module):
    """Maps uint8 frames of any size to their masks, optionally probabilities, their logits and the resized frames."""

    def __init__(self, model: Model, probabilities: bool) -> None:
        super().__init__()
        self.model = model
        self.probabilities = probabilities

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        input_size = self.model.config.size
        frames = image.float()
        if input_size:
            frames = frames.permute(0, 3, 1, 2)
            # `resize_frame` resizes the width and then the height, and rounds after each.
            for step_size in ((image.shape[1], input_size[1]), input_size):
                frames = (F.interpolate(frames, step_size, mode="bilinear", antialias=True) + 0.5).floor()
            frames = frames.permute(0, 2, 3, 1)
        logits = self.model(self.model.normalize(frames))
        scores = F.interpolate(logits, image.shape[1:3], mode="bilinear") if input_size else logits
        masks = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(1)
        probabilities = [add_background_logit(scores).softmax(1)] if self.probabilities else []
        return masks.to(torch.uint8), *probabilities, logits, frames


def _trace_model(model: Model, probabilities: bool) -> Any:
    """Return the ONNX `ModelProto`, with a dynamic batch size, height and width."""
    max_stride = model.encoder.strides[-1]
    # Large, unequal sides that need padding take the branches that are valid for every size.
    example = torch.zeros(2, 7 * max_stride - 3, 11 * max_stride - 5, 3, dtype=torch.uint8)
    output_names = [ONNX_OUTPUT, ONNX_PROBABILITIES] if probabilities else [ONNX_OUTPUT]
    try:
        with _suppress_output():
            program = torch.onnx.export(
                _EndToEndModel(model, probabilities).eval(),
                (example,),
                input_names=[ONNX_INPUT],
                output_names=[*output_names, ONNX_LOGITS, _ONNX_RESIZED],
                dynamic_shapes=[dict.fromkeys((0, 1, 2), torch.export.Dim.DYNAMIC)],
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        cause = get_first_line(error.__cause__ or error)[:_MAX_CAUSE_LENGTH]
        raise SurgzooError(
            f"{model.config.name} cannot be exported to ONNX ({cause}). Choose another encoder, decoder or head."
        ) from error
    assert program
    proto = program.model_proto
    proto.producer_name = "surgzoo"
    proto.producer_version = __version__
    graph = proto.graph
    graph.value_info.extend([graph.output.pop(), graph.output.pop()])  # these two become intermediate values
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del element.metadata_props[:]  # stack traces, which contain local paths
    for value in (graph.input[0], *graph.output):
        axes = list(value.type.tensor_type.shape.dim)
        if value.name == ONNX_PROBABILITIES:
            del axes[1]  # the class axis has a fixed length
        for axis, name in zip(axes, ("batch", "height", "width"), strict=False):
            axis.dim_param = name
    return proto


def _create_metadata(config: ModelConfig) -> dict[str, str]:
    return {
        "classes": json.dumps(config.classes.names),
        "colors": json.dumps(config.classes.colors),
        "license": get_model_license(config),
        CONFIG_KEY: encode_config(config, trained=True).decode(),
    }


class _ExportVerifier:
    """Compares a serialized graph with torch, one stage at a time.

    Each stage is checked on the graph's own input to it, since one intensity level can change SegNet's unpooling.
    """

    def __init__(self, content: bytes, model: Model) -> None:
        self._content = content
        self._model = model

    def run_checks(self) -> list[ExportCheck]:
        checks = []
        for batch_size, height, width in _VERIFIED_SHAPES:
            frames = np.stack([create_sample_frame(index, (height, width)) for index in range(batch_size)])
            try:
                agreement = self._verify_batch(frames)
            except Exception as error:  # onnxruntime's exceptions have no common base class
                cause = get_first_line(error)[:_MAX_CAUSE_LENGTH]
                raise SurgzooError(
                    f"The export of {self._model.config.name} does not match torch on frames of {height}x{width} "
                    f"({cause}), so nothing was written. Check for control flow that depends on the input size."
                ) from error
            checks.append(ExportCheck(shape=[batch_size, height, width], agreement=agreement))
        return checks

    @cached_property
    def _output_session(self) -> Any:
        return create_session(self._content)

    @cached_property
    def _intermediate_session(self) -> Any:
        import onnx

        extractor = onnx.utils.Extractor(onnx.load_from_string(self._content))
        subgraph = extractor.extract_model([ONNX_INPUT], [_ONNX_RESIZED, ONNX_LOGITS])
        return create_session(subgraph.SerializeToString())

    def _verify_batch(self, frames: np.ndarray) -> float:
        """Raise `ValueError` if a stage deviates, and return the fraction of pixels that equal `Model.predict`'s."""
        model = self._model
        masks, *optional_outputs = self._output_session.run(None, {ONNX_INPUT: frames})
        resized_frames, logits = map(torch.from_numpy, self._intermediate_session.run(None, {ONNX_INPUT: frames}))

        expected_frames = torch.stack([resize_frame(frame, model.config.size) for frame in frames])
        if (resized_frames - expected_frames).abs().max() > _MAX_RESIZE_ERROR:
            raise ValueError("the resized frames differ")

        expected_logits = TorchBackend(model)(resized_frames)
        logit_std = expected_logits.std((0, 2, 3)).mean().clamp(min=1e-3)  # per class, which excludes the biases
        relative_error = (logits - expected_logits).abs().mean() / logit_std
        if not relative_error <= _MAX_LOGIT_ERROR:  # also catches NaN
            raise ValueError(f"the logits differ by {relative_error:.1%}")

        scores = resize(add_background_logit(logits), frames.shape[1:3])
        selected_scores = scores.gather(1, torch.from_numpy(masks).long()[:, None])[:, 0]
        if (scores.amax(1) - selected_scores).max() > _MAX_LOGIT_ERROR * logit_std:  # a near tie allows either class
            raise ValueError("the masks are not the argmax of the logits")
        for probabilities in optional_outputs:
            if not np.abs(probabilities - scores.softmax(1).numpy()).max() <= _MAX_PROBABILITY_ERROR:
                raise ValueError("the probabilities are not the softmax of the logits")

        return float(np.equal(masks, model.predict(frames)).mean())


@contextlib.contextmanager
def _suppress_output() -> Iterator[None]:
    """Silence the exporter, which logs and warns even on success."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous_level)
