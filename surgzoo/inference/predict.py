"""`predict`: masks and overlays for images, directories, videos and live sources."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surgzoo import registry, schema
from surgzoo.data.phantom import PHANTOM_NAME, create_phantom_listing
from surgzoo.errors import ConfigError, CorruptVideoError, MultipleErrors, SurgzooError, create_unknown_name_error
from surgzoo.imaging.io import infer_bit_depth, read_frame, read_pages
from surgzoo.inference.backends import ModelLike, open_segmenter
from surgzoo.inference.inputs import ImageInput, VideoInput, make_live_input, resolve_inputs
from surgzoo.inference.options import OUT_OF_MEMORY_HINT, InferenceOptions
from surgzoo.inference.prelabels import PrelabelWriter
from surgzoo.inference.recording import record_predictions
from surgzoo.inference.stream import generate_predictions
from surgzoo.inference.writers import MAX_IMAGE_SIDE, PredictionWriter
from surgzoo.model.processing import split_output
from surgzoo.model.segmenter import Segmenter, segment_frames
from surgzoo.model.tiling import segment_tiled
from surgzoo.runtime.devices import Precision, translate_out_of_memory
from surgzoo.utils.console import console, track_progress
from surgzoo.utils.files import PathLike
from surgzoo.utils.parallel import map_threaded
from surgzoo.utils.text import format_count
from surgzoo.video import is_live, open_source
from surgzoo.video.preview import PreviewServer


class MultipleCorruptVideoErrors(MultipleErrors, CorruptVideoError):
    """Every input that failed is a truncated or undecodable video."""


class _Page(NamedTuple):
    image: ImageInput
    number: int
    frame: np.ndarray


class _Failure(NamedTuple):
    """A failed input. The exception itself is not kept, since its traceback references frames."""

    message: str
    is_corrupt_video: bool = False


@schema.check_keywords
def predict(
    model: ModelLike,
    inputs: PathLike | int | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    format: str | None = None,
    masks: bool = False,
    probabilities: bool = False,
    preview: bool = False,
    device: str | None = None,
    precision: Precision | None = None,
    flip: bool = False,
    smooth: float = 0,
    tile: tuple[int, int] | str | None = None,
) -> list[Path]:
    """Segment images, videos or a live source, and write the masks and overlays.

    An unreadable file does not stop the others. It is reported after all inputs are processed.

    Args:
        model: A trained `Model`, a run, a model directory, `"hf-hub:ORG/NAME"`, a name from `list_weights` or an
            `.onnx` file. A list is an ensemble.
        inputs: One or more images, videos, directories or `"phantom"`; or a single camera or stream URL.
        out: The output directory. It is optional only for a live source, which is not recorded without it.
        format: The annotation format for pre-labels: `"cvat"`, `"coco"`, `"labelme"`, `"label_studio"` or another
            writer plugin. `out` then receives the frames and their annotations, instead of masks and overlays. The
            inputs must be images.
        masks: Whether to also write the mask of every frame of a video.
        probabilities: Whether to also write the class probabilities of every image and every frame of a video, as
            KxHxW float32 `.npy` files.
        preview: Whether to show a video or a live source in a browser on this machine.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`. By default a saved model uses the best device, and
            a `Model` stays on its own.
        precision: `"auto"`, `"fp32"`, `"bf16"` or `"fp16"`. The default is `"fp32"` if any input is an image, and
            otherwise `"auto"`: mixed precision where the hardware supports it.
        flip: Whether to use test-time augmentation (TTA), which averages with the horizontally flipped frame.
        smooth: The half-life in seconds of an exponential moving average of a video's probabilities. 0 disables it.
        tile: The (height, width) or `"HxW"` of the tiles for sliding-window inference, each from 32 to 8192.

    Returns:
        The mask path of each image or page, followed by the overlay path of each video. Empty without `out`.
        With `format`, the path of each frame in `out`.

    Raises:
        ConfigError: An option is unknown or invalid, or does not apply to the inputs.
        CorruptVideoError: Videos are truncated or cannot be decoded, and no other input failed. The outputs contain
            their decodable frames.
        SurgzooError: The model is untrained or cannot be loaded, an input cannot be read, or an output would
            overwrite another file.
    """
    arguments = {"device": device, "precision": precision, "flip": flip, "smooth": smooth, "tile": tile}
    options = schema.parse(InferenceOptions, arguments | {"probabilities": probabilities}, "predict")
    sources: list[Any] = [inputs] if isinstance(inputs, str | os.PathLike | int) else list(inputs)
    if not sources:
        raise ConfigError("inputs is empty. Expected images, videos, directories or a live source.")
    has_live_source = any(map(is_live, sources))
    if has_live_source and len(sources) > 1:
        raise ConfigError(f"A camera or a stream must be the only input, got {len(sources)}. Predict each separately.")
    if format is not None:
        _check_format(format, {"masks": masks, "probabilities": probabilities})
    if out is None and (masks or probabilities or not has_live_source):
        raise ConfigError("`out=` is missing. Set it to the output directory.")
    output_directory = Path(out or "").expanduser()

    images: list[ImageInput] = []
    if has_live_source:
        videos = [make_live_input(sources[0])]
    else:
        # The listing owns a temporary directory, so it must stay referenced until the images are read.
        listing = create_phantom_listing() if PHANTOM_NAME in sources else None
        phantom_paths = [frame.image for frame in listing.frames if frame.split == "test"] if listing else []
        paths = [Path(source).expanduser() for source in sources if source != PHANTOM_NAME]
        images, videos = resolve_inputs(paths, phantom_paths, output_directory, masks or probabilities)
    if format and videos:
        source_name = "a live source" if has_live_source else f"the video {videos[0].source}"
        raise ConfigError(
            f"`format=` applies to images, got {source_name}. Select the frames to label with `surgzoo data extract`."
        )
    for name, value in {"smooth": options.smooth, "preview": preview}.items():
        if value and not videos:
            raise ConfigError(f"`{name}=` applies to videos and live sources, but every input is an image. Omit it.")

    # Images default to the most accurate precision, and videos to the fastest.
    default_precision = "fp32" if images else "auto"
    segmenter = open_segmenter(model, options.device, options.flip, options.precision or default_precision)
    if format:
        prelabel_writer = PrelabelWriter(output_directory, format, segmenter.class_table, sources, images)
        return _write_prelabels(segmenter, images, prelabel_writer, options)

    writer = None if out is None else PredictionWriter(output_directory, segmenter.class_table, masks, probabilities)
    output_paths: list[Path] = []
    failures: list[_Failure] = []
    if writer:
        writer.check_overwrite(images, videos)
        writer.write_class_table()
        output_paths, failures = _predict_images(segmenter, images, writer, options)
        output_paths += [writer.get_video_paths(video.name).overlay for video in videos]

    with PreviewServer() if preview else nullcontext() as preview_server:
        if preview_server:
            console.print(f"Preview: {preview_server.url}")
        try:
            for video in videos:
                if failure := _predict_video(segmenter, video, writer, options, preview_server):
                    failures.append(failure)
        except KeyboardInterrupt:
            console.print(f"Interrupted. The partial results are in {out}." if writer else "Interrupted.")
            if not has_live_source:  # an interrupt is the normal end of a live source
                raise
    if failures:
        raise _combine_failures(failures, len(images) + len(videos))
    return output_paths


def _check_format(format_name: str, exclusive_options: Mapping[str, bool]) -> None:
    format_names = registry.list_plugins("writer")
    if format_name not in format_names:
        raise create_unknown_name_error("`format=`", str(format_name), format_names)
    for name, is_set in exclusive_options.items():
        if is_set:
            raise ConfigError(f"`{name}=` cannot be combined with `format=`, which writes only a dataset. Omit one.")


def _write_prelabels(
    segmenter: Segmenter, images: Sequence[ImageInput], writer: PrelabelWriter, options: InferenceOptions
) -> list[Path]:
    writer.check_overwrite()
    frame_paths, failures = _predict_images(segmenter, images, writer, options)
    writer.write_annotations()
    if failures:
        raise _combine_failures(failures, len(images))
    return frame_paths


def _combine_failures(failures: Sequence[_Failure], input_count: int) -> MultipleErrors:
    error_type = MultipleCorruptVideoErrors if all(failure.is_corrupt_video for failure in failures) else MultipleErrors
    headline = f"{len(failures):,} of {format_count(input_count, 'input')} failed:"
    return error_type(headline, [failure.message for failure in failures])


def _predict_images(
    segmenter: Segmenter,
    images: Sequence[ImageInput],
    writer: PredictionWriter | PrelabelWriter,
    options: InferenceOptions,
) -> tuple[list[Path], list[_Failure]]:
    """Return the path that `writer` reports for each page, and a failure for each unreadable file."""
    bit_depth = segmenter.bit_depth or infer_bit_depth(image.path for image in images)
    failures = []

    def decode_pages(image: ImageInput) -> Iterator[_Page]:
        try:
            if image.page_count > 1 and isinstance(writer, PredictionWriter):
                writer.delete_pages(image)
            frames = read_pages(image.path, bit_depth) if image.page_count > 1 else [read_frame(image.path, bit_depth)]
            for number, frame in enumerate(frames):
                _check_image_size(image.path, frame)
                yield _Page(image, number, frame)
        except SurgzooError as error:
            failures.append(_Failure(str(error)))

    def prefetch_pages(image: ImageInput) -> Iterator[_Page]:
        # A multi-page file is decoded on demand, so that memory does not grow with its page count.
        return decode_pages(image) if image.page_count > 1 else iter(list(decode_pages(image)))

    def write_result(result: tuple[_Page, np.ndarray]) -> Path:
        page, output = result
        return writer.write_page(page.image, page.number, page.frame, *split_output(output))

    probabilities = options.probabilities
    results: Iterator[tuple[_Page, np.ndarray]]
    if tile_size := options.tile:  # frames that need tiling are too large to prefetch
        pages = chain.from_iterable(map(decode_pages, images))
        results = (
            (page, segment_tiled(segmenter, page.frame, tile_size, probabilities=probabilities)) for page in pages
        )
    else:
        pages = chain.from_iterable(map_threaded(prefetch_pages, images))
        results = segment_frames(
            segmenter, pages, lambda page: (page.frame, page.frame.shape[:2]), probabilities=probabilities
        )
    page_count = sum(image.page_count for image in images)
    with translate_out_of_memory(OUT_OF_MEMORY_HINT):
        output_paths = list(track_progress(map_threaded(write_result, results), page_count, "Predicting"))
    return output_paths, sorted(failures)


def _check_image_size(path: Path, frame: np.ndarray) -> None:
    height, width = frame.shape[:2]
    if max(height, width) > MAX_IMAGE_SIDE:
        raise SurgzooError(
            f"{path} is {height}x{width}, over the limit of {MAX_IMAGE_SIDE:,} pixels per side for a JPEG overlay. "
            "Downscale or split it."
        )


def _predict_video(
    segmenter: Segmenter,
    video: VideoInput,
    writer: PredictionWriter | None,
    options: InferenceOptions,
    preview_server: PreviewServer | None,
) -> _Failure | None:
    source = None
    try:
        source = open_source(video.source)
        with closing(generate_predictions(segmenter, source, options)) as predictions:
            record_predictions(predictions, source, video, writer, preview_server)
    except SurgzooError as error:
        message = str(error)
        if writer and source and error is source.decode_error:
            message += " The outputs contain every decodable frame."
        return _Failure(message, isinstance(error, CorruptVideoError))
    return None
