"""`stream`: an iterator of predictions for a video, a network stream, a camera or an iterable of frames."""

import os
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from surgzoo import schema
from surgzoo.classes import ClassTable
from surgzoo.imaging.io import BitDepth, ImageSource, infer_bit_depth, read_frame, read_pages
from surgzoo.imaging.legend import render_legend
from surgzoo.imaging.visualization import draw_overlay
from surgzoo.inference.backends import ModelLike, open_segmenter
from surgzoo.inference.inputs import is_video_file
from surgzoo.inference.options import OUT_OF_MEMORY_HINT, InferenceOptions
from surgzoo.model.processing import split_output
from surgzoo.model.segmenter import Postprocessor, Segmenter, run_in_batches
from surgzoo.model.tiling import segment_tiled
from surgzoo.runtime.devices import Precision, translate_out_of_memory
from surgzoo.utils.files import PathLike
from surgzoo.utils.parallel import prefetch_items
from surgzoo.video import FrameSource, VideoFrame, is_live, open_source
from surgzoo.video.sources import read_latest_frames

_MIN_PROBABILITY = 1e-7  # keeps smoothed logits finite


@dataclass(frozen=True)
class Prediction:
    """The result of `stream` for one frame.

    Attributes:
        frame: The upright HxWx3 uint8 RGB frame.
        mask: The HxW uint8 class ids, at the frame's size.
        classes: The model's class table.
        video_frame: The source's record of the frame, with its exact timestamp and duration.
        latency: The seconds from the frame's decoding to its mask.
        dropped: The number of frames dropped so far because the model was busy. It is 0 unless the source is live.
        probabilities: The KxHxW float32 class probabilities, or None without `probabilities=True`.
    """

    frame: np.ndarray = field(repr=False)
    mask: np.ndarray = field(repr=False)
    classes: ClassTable = field(repr=False)
    video_frame: VideoFrame = field(repr=False)
    latency: float
    dropped: int
    probabilities: np.ndarray | None = field(default=None, repr=False)

    @property
    def index(self) -> int:
        """The zero-based index of the frame in the source, including dropped frames."""
        return self.video_frame.index

    @property
    def seconds(self) -> float:
        """The timestamp in seconds, relative to the first frame."""
        return float(self.video_frame.seconds)

    def overlay(self, remark: str = "", *, legend: bool = False) -> np.ndarray:
        """Draw the mask over the frame, with each class tinted and outlined.

        Args:
            remark: A line of text to show below the legend. It implies `legend=True`.
            legend: Whether to append a band below the frame that names all classes, as in the videos of `predict`.

        Returns:
            A new uint8 RGB array: HxWx3, or taller by the height of the band.
        """
        legend_band = render_legend(self.classes, self.mask.shape, remark=remark) if legend or remark else None
        return draw_overlay(self.frame, self.mask, self.classes, legend_band)


@schema.check_keywords
def stream(
    model: ModelLike,
    source: PathLike | int | Iterable[ImageSource],
    *,
    live: bool | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    flip: bool = False,
    smooth: float = 0,
    tile: tuple[int, int] | str | None = None,
    probabilities: bool = False,
) -> Iterator[Prediction]:
    """Segment a video, a network stream, a camera or an iterable of frames, one frame at a time.

    A file yields every frame. A live source yields the latest frame, and drops those that arrive while the model is
    busy.

    Args:
        model: A trained `Model`, a run, a model directory, `"hf-hub:ORG/NAME"`, a name from `list_weights` or an
            `.onnx` file. A list is an ensemble.
        source: A video or multi-page image file, a stream URL, a camera (an index or `"camera:N"`), or an iterable of
            paths, PIL images or HxWx3 uint8 RGB arrays.
        live: Whether to treat the source as live. By default, cameras and streams without a duration are.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`. By default a saved model uses the best device, and
            a `Model` stays on its own.
        precision: `"auto"`, `"fp32"`, `"bf16"` or `"fp16"`. The default is `"auto"`: mixed precision where the hardware
            supports it.
        flip: Whether to use test-time augmentation (TTA), which averages with the horizontally flipped frame.
        smooth: The half-life in seconds of an exponential moving average of the probabilities. 0 disables it.
        tile: The (height, width) or `"HxW"` of the tiles for sliding-window inference, each from 32 to 8192.
        probabilities: Whether each prediction also has the class probabilities.

    Returns:
        An iterator of `Prediction`s in source order.

    Raises:
        ConfigError: An option is unknown or invalid, or both `smooth` and `tile` are set.
        CorruptVideoError: The video is truncated or cannot be decoded. If it can be opened, the iterator raises this
            after the last decodable frame.
        SurgzooError: The model or the source cannot be opened, or the model is untrained.
    """
    arguments = {"device": device, "precision": precision, "flip": flip, "smooth": smooth, "tile": tile}
    options = schema.parse(InferenceOptions, arguments | {"probabilities": probabilities}, "stream")
    segmenter = open_segmenter(model, options.device, options.flip, options.precision or "auto")
    frame_source = open_source(_decode_images(source, segmenter.bit_depth), live)
    return generate_predictions(segmenter, frame_source, options)


def _decode_images(source: Any, bit_depth: BitDepth | None) -> Any:
    """Return the frames of an image file or an iterable at one bit depth, and any other source unchanged."""
    if isinstance(source, str | os.PathLike) and not is_live(source):
        path = Path(source).expanduser()
        # FFmpeg keeps a GIF's timestamps, but reads only the first page of a TIFF.
        if path.suffix.lower() == ".gif" or is_video_file(path):
            return source
        return read_pages(path, bit_depth or infer_bit_depth([path]))
    if isinstance(source, str | np.ndarray) or not isinstance(source, Iterable):
        return source
    if bit_depth is None and isinstance(source, Sequence):
        bit_depth = infer_bit_depth(item for item in source if isinstance(item, str | os.PathLike))
    return source if bit_depth is None else (read_frame(item, bit_depth) for item in source)


class _DecodedFrame(NamedTuple):
    video_frame: VideoFrame
    pixels: np.ndarray


_SegmentedFrames = Iterator[tuple[_DecodedFrame, np.ndarray]]


def generate_predictions(
    segmenter: Segmenter, source: FrameSource, options: InferenceOptions
) -> Generator[Prediction, None, None]:
    """Yield the predictions for `source` and close it. Its `decode_error`, if any, is raised after the last frame."""
    with ExitStack() as stack, translate_out_of_memory(OUT_OF_MEMORY_HINT):

        def prefetch_unless_live[T](items: Iterator[T]) -> Iterator[T]:
            """Run a pipeline stage on its own thread. Its queue would add latency to a live source."""
            return items if source.is_live else stack.enter_context(closing(prefetch_items(items)))

        video_frames: Iterable[VideoFrame] = source
        if source.is_live:
            video_frames = stack.enter_context(closing(read_latest_frames(source)))
        else:
            stack.callback(source.close)
        frames = (_DecodedFrame(video_frame, video_frame.load_pixels()) for video_frame in video_frames)

        results: _SegmentedFrames
        if tile_size := options.tile:
            results = (
                (frame, segment_tiled(segmenter, frame.pixels, tile_size, probabilities=options.probabilities))
                for frame in prefetch_unless_live(frames)
            )
        else:
            inputs = prefetch_unless_live(_prepare_input(segmenter, frame, options.probabilities) for frame in frames)
            results = _segment_inputs(segmenter, inputs, options.smooth, is_batched=not source.is_live)

        for yielded_count, (frame, output) in enumerate(prefetch_unless_live(results)):
            mask, probabilities = split_output(output)
            yield Prediction(
                frame=frame.pixels,
                mask=mask,
                classes=segmenter.class_table,
                video_frame=frame.video_frame,
                latency=time.perf_counter() - frame.video_frame.arrival_time,
                dropped=frame.video_frame.index - yielded_count,
                probabilities=probabilities,
            )
    if source.decode_error:
        raise source.decode_error


_TaggedTensor = tuple[Tensor, tuple[_DecodedFrame, Postprocessor]]


def _prepare_input(segmenter: Segmenter, frame: _DecodedFrame, probabilities: bool) -> _TaggedTensor:
    pixels = frame.pixels
    network_input, postprocess = segmenter.prepare_frame(pixels, pixels.shape[:2], probabilities=probabilities)
    return network_input, (frame, postprocess)


def _segment_inputs(
    segmenter: Segmenter, inputs: Iterable[_TaggedTensor], half_life: float, *, is_batched: bool
) -> _SegmentedFrames:
    if is_batched:
        outputs = run_in_batches(segmenter, inputs)
    else:
        outputs = ((segmenter.compute_logits(network_input[None])[0], tag) for network_input, tag in inputs)
    smoother = _TemporalSmoother(half_life)
    for logits, (frame, postprocess) in outputs:
        scores = smoother.smooth_logits(logits, float(frame.video_frame.seconds)) if half_life else logits
        yield frame, postprocess(scores)


class _TemporalSmoother:
    """A causal exponential moving average. It decays by timestamp, so dropped frames do not extend its memory."""

    def __init__(self, half_life: float) -> None:
        self._half_life = half_life
        self._last_seconds = 0.0
        self._average: Tensor | None = None

    def smooth_logits(self, logits: Tensor, seconds: float) -> Tensor:
        """Return the KxHxW logits of the averaged probabilities."""
        logits = logits.float()
        scores = logits.softmax(0) if len(logits) > 1 else logits.sigmoid()
        if self._average is not None and self._average.shape == scores.shape:
            decay = 0.5 ** ((seconds - self._last_seconds) / self._half_life)
            scores = scores.lerp(self._average, decay)
        self._average = scores
        self._last_seconds = seconds
        return scores.clamp(min=_MIN_PROBABILITY).log() if len(scores) > 1 else scores.logit(_MIN_PROBABILITY)
