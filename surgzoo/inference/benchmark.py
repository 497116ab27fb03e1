"""`bench`: the latency from a frame in memory to its mask in memory, and the throughput."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
import torch

from surgzoo import schema
from surgzoo.data.phantom import create_sample_frame
from surgzoo.errors import ConfigError
from surgzoo.imaging.io import read_frame
from surgzoo.inference.backends import OptimizedBackend, is_onnx, open_backend
from surgzoo.model import Model, create
from surgzoo.model.names import is_saved_model
from surgzoo.model.processing import logits_to_mask
from surgzoo.model.segmentation_model import DEFAULT_SIZE
from surgzoo.model.segmenter import Backend, Segmenter, segment_frames
from surgzoo.runtime.devices import Precision, select_device, translate_out_of_memory
from surgzoo.schema import Count, Positive, Size
from surgzoo.utils.files import PathLike, encode_json
from surgzoo.utils.overwrite import OutputFile

_DEFAULT_FRAME_SIZE = (1080, 1920)
_SYNTHETIC_FRAME_COUNT = 4
_WARMUP_FRAME_COUNT = 4

# Without `frames=`, timing stops at the default count, or at the time limit once it has the minimum count.
_DEFAULT_FRAME_COUNT = 200
_MIN_FRAME_COUNT = 20
_TIME_LIMIT_SECONDS = 10


class LatencySummary(TypedDict):
    """The median and the 95th percentile of a latency, in milliseconds."""

    median: float
    p95: float


class BenchResult(TypedDict):
    """The result of `bench`.

    Attributes:
        model: The model's name.
        trained: Whether the weights are trained. The time of the `mask` stage depends on the mask.
        device: The device, or the GPU's product name.
        threads: The number of torch's CPU threads.
        precision: The precision that ran.
        size: The network's input (height, width).
        frame: The frames' (height, width).
        frames: The number of timed frames.
        first_ms: The latency of the first frame, before warm-up.
        latency_ms: The latency from frame to mask, at batch size 1.
        stages_ms: The latency of the stages `resize`, `network` and `mask`.
        frames_per_second: The throughput (FPS) with batching.
        peak_memory_mb: The peak resident memory since the process started, or None on Windows.
        peak_gpu_memory_mb: The peak reserved CUDA memory, or None on another device.
        budget_ms: The latency budget.
        within_budget: Whether the p95 latency is at most `budget_ms`.
    """

    model: str
    trained: bool
    device: str
    threads: int
    precision: str
    size: tuple[int, int]
    frame: tuple[int, int]
    frames: int
    first_ms: float
    latency_ms: LatencySummary
    stages_ms: dict[str, LatencySummary]
    frames_per_second: float
    peak_memory_mb: float | None
    peak_gpu_memory_mb: float | None
    budget_ms: float
    within_budget: bool


@dataclass(frozen=True, kw_only=True)
class _BenchOptions:
    budget: Positive
    frame: Size | None
    image: str | None
    frames: Count | None
    device: str | None
    precision: Precision
    size: Size | None
    num_classes: int | None


class _StageTimes(NamedTuple):
    """The milliseconds of each stage. The field names are the keys of `stages_ms`."""

    resize: float
    network: float
    mask: float


@schema.check_keywords
def bench(
    model: Model | PathLike,
    *,
    json: PathLike | None = None,
    budget: float = 40,
    frame: tuple[int, int] | str | None = None,
    image: PathLike | None = None,
    frames: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    size: tuple[int, int] | str | None = None,
    num_classes: int | None = None,
) -> BenchResult:
    """Measure a model's latency, throughput (FPS) and peak memory on this machine.

    Args:
        model: A model name such as `"linknet_resnet18"`, a `Model`, a run, a model directory, `"hf-hub:ORG/NAME"`, a
            name from `list_weights` or an `.onnx` file. It may be untrained.
        json: A file to write the result to.
        budget: The budget for the p95 latency, in milliseconds.
        frame: The (height, width) or `"HxW"` of the synthetic frames. The default is 1080x1920.
        image: An image file to time instead of synthetic frames.
        frames: The number of frames to time. The default is 200, or as few as 20 if they take over 10 s.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`. The default is the best device, or a `Model`'s own.
        precision: `"auto"`, `"fp32"`, `"bf16"` or `"fp16"`. `"auto"` is mixed precision where the hardware supports it.
        size: The input (height, width) or `"HxW"`, only for a model name. The default is 512x512.
        num_classes: The number of output channels, only for a model name. The default is 1.

    Returns:
        A `BenchResult` dictionary, with the median and p95 latency in total and by stage.

    Raises:
        ConfigError: An option is unknown or invalid, both `image` and `frame` are set, or `size` or `num_classes` is
            set for an existing model.
        SurgzooError: The model or the image cannot be loaded, the device runs out of memory, or `json` would overwrite
            another file.
    """
    arguments = {
        "budget": budget,
        "frame": frame,
        "image": image,
        "frames": frames,
        "device": device,
        "precision": precision,
        "size": size,
        "num_classes": num_classes,
    }
    options = schema.parse(_BenchOptions, arguments, "bench")
    json_file = None if json is None else OutputFile(json, "`json=`", "bench", model, options.image)
    if options.image is not None and options.frame:
        raise ConfigError("`image=` and `frame=` are mutually exclusive, since an image has its own size. Omit one.")
    backend, is_trained = _create_backend(model, options)
    segmenter = Segmenter([backend])
    input_frames = _load_frames(segmenter, options)

    is_cuda = segmenter.device.type == "cuda"
    if is_cuda:
        torch.cuda.reset_peak_memory_stats(segmenter.device)
    with translate_out_of_memory("Choose a smaller `size=`, or another `device=`."):
        warmup_timings = _measure_latency(segmenter, input_frames, _WARMUP_FRAME_COUNT)
        timings = _measure_latency(segmenter, input_frames, options.frames)
        _measure_throughput(segmenter, input_frames, len(timings))  # warms up the batched shapes
        throughput = _measure_throughput(segmenter, input_frames, len(timings))

    latency = _summarize_latencies([sum(timing) for timing in timings])
    times_by_stage = dict(zip(_StageTimes._fields, zip(*timings, strict=True), strict=True))
    frame_size = input_frames[0].shape[:2]
    result = BenchResult(
        model=segmenter.name,
        trained=is_trained,
        device=torch.cuda.get_device_name(segmenter.device) if is_cuda else str(segmenter.device),
        threads=torch.get_num_threads(),
        precision=backend.precision,
        size=segmenter.size or frame_size,
        frame=frame_size,
        frames=len(timings),
        first_ms=sum(warmup_timings[0]),
        latency_ms=latency,
        stages_ms={stage: _summarize_latencies(times) for stage, times in times_by_stage.items()},
        frames_per_second=throughput,
        peak_memory_mb=_get_peak_memory_mb(),
        peak_gpu_memory_mb=torch.cuda.max_memory_reserved(segmenter.device) / 2**20 if is_cuda else None,
        budget_ms=options.budget,
        within_budget=latency["p95"] <= options.budget,
    )
    if json_file:
        json_file.write_bytes(encode_json(result))
    return result


def _create_backend(model: Model | PathLike, options: _BenchOptions) -> tuple[Backend, bool]:
    """Return the backend, and whether its weights are trained."""
    if not (isinstance(model, Model) or is_onnx(model) or is_saved_model(model)):
        new_model = create(model, num_classes=options.num_classes).to(select_device(options.device or "auto"))
        new_model.config = replace(new_model.config, size=options.size or DEFAULT_SIZE)
        return OptimizedBackend(new_model, options.precision), False
    if options.size is not None or options.num_classes is not None:
        raise ConfigError(
            "`size=` and `num_classes=` apply only to a model name; an existing model keeps its own. "
            "To set the frame size, use `frame=`."
        )
    if isinstance(model, Model) and not model.trained:
        if options.device is not None:
            model = model.to(select_device(options.device))
        return OptimizedBackend(model, options.precision), False
    return open_backend(model, options.device, options.precision), True


def _load_frames(segmenter: Segmenter, options: _BenchOptions) -> list[np.ndarray]:
    if options.image is not None:
        return [read_frame(Path(options.image).expanduser(), segmenter.bit_depth)]
    frame_size = options.frame or _DEFAULT_FRAME_SIZE
    return [create_sample_frame(index, frame_size) for index in range(_SYNTHETIC_FRAME_COUNT)]


def _measure_latency(segmenter: Segmenter, frames: Sequence[np.ndarray], frame_count: int | None) -> list[_StageTimes]:
    timings = []
    deadline = time.perf_counter() + _TIME_LIMIT_SECONDS
    for frame in islice(cycle(frames), frame_count or _DEFAULT_FRAME_COUNT):
        timings.append(_time_stages(segmenter, frame))
        if frame_count is None and len(timings) >= _MIN_FRAME_COUNT and time.perf_counter() > deadline:
            break
    return timings


def _time_stages(segmenter: Segmenter, frame: np.ndarray) -> _StageTimes:
    def read_clock_ms() -> float:
        if segmenter.device.type != "cpu":
            torch.accelerator.synchronize(segmenter.device)
        return 1000 * time.perf_counter()

    start = read_clock_ms()
    network_input = segmenter.resize_frame(frame)
    resize_end = read_clock_ms()
    logits = segmenter.compute_logits(network_input[None])
    network_end = read_clock_ms()
    logits_to_mask(logits[0], frame.shape[:2])
    mask_end = read_clock_ms()
    return _StageTimes(resize=resize_end - start, network=network_end - resize_end, mask=mask_end - network_end)


def _measure_throughput(segmenter: Segmenter, frames: Sequence[np.ndarray], frame_count: int) -> float:
    """Return the FPS of batched inference."""
    start = time.perf_counter()
    for _ in segment_frames(segmenter, islice(cycle(frames), frame_count), lambda frame: (frame, frame.shape[:2])):
        pass
    return frame_count / (time.perf_counter() - start)


def _summarize_latencies(latencies: Sequence[float]) -> LatencySummary:
    return LatencySummary(median=float(np.median(latencies)), p95=float(np.percentile(latencies, 95)))


def _get_peak_memory_mb() -> float | None:
    """Return the peak resident memory since the process started."""
    if sys.platform == "win32":
        return None
    import resource

    units_per_megabyte = 2**20 if sys.platform == "darwin" else 2**10  # macOS reports bytes, and Linux kilobytes
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_per_megabyte
