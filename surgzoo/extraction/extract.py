"""`extract_frames`: distinct frames that are spread evenly over videos and time."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import cv2
import numpy as np
from PIL import Image

from surgzoo import schema
from surgzoo.data.dataset import MAX_BLANK_RANGE
from surgzoo.data.duplicates import DuplicateIndex, create_thumbnail
from surgzoo.data.frame_names import format_extracted_name, parse_extracted_name
from surgzoo.errors import ConfigError, MultipleErrors, SurgzooError
from surgzoo.extraction.inputs import find_videos, list_images, name_videos, read_excluded_frames, read_thumbnails
from surgzoo.extraction.sampling import allocate_frames, choose_indices
from surgzoo.schema import Range
from surgzoo.utils.console import track_progress
from surgzoo.utils.files import PathLike, write_files
from surgzoo.utils.parallel import map_threaded
from surgzoo.video.seeking import SeekableVideo

FrameCount = Annotated[int, Range(1, 100_000)]
ImageFormat = Literal["png", "jpg"]

# A video is dropped once it has this many unusable frames, plus as many per usable one as the next constant.
_MAX_FAILURES = 16
_MAX_FAILURES_PER_FRAME = 3
_KEYFRAME_TOLERANCE = 0.25  # of the distance between two frames


class ExtractionResult(TypedDict):
    """The result of `extract_frames`.

    Attributes:
        paths: The frames of these videos in `out`, in order of name. There are fewer than `count` if the videos have
            no more distinct frames.
        videos: The number of videos that they come from.
        skipped: The number of sampled frames that were `"blank"`, `"duplicate"` or `"undecodable"`.
    """

    paths: list[Path]
    videos: int
    skipped: dict[str, int]


@dataclass(frozen=True)
class ExtractionOptions:
    count: FrameCount
    format: ImageFormat


@dataclass
class _Source:
    """A video, and what has been taken from it."""

    name: str
    video: SeekableVideo
    used_indices: set[int] = field(default_factory=set)  # extracted, skipped or excluded
    frame_count: int = 0  # extracted or excluded
    failure_count: int = 0
    is_complete: bool = False  # every index is used

    @property
    def is_exhausted(self) -> bool:
        max_failures = _MAX_FAILURES + _MAX_FAILURES_PER_FRAME * self.frame_count
        return self.is_complete or self.failure_count >= max_failures


@schema.check_keywords
def extract_frames(
    videos: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    count: int = 50,
    exclude: PathLike | Sequence[PathLike] | None = None,
    format: ImageFormat = "png",
) -> ExtractionResult:
    """Extract frames to label, spread evenly over videos and time, without blank frames and near-duplicates.

    A frame is named `<video>__frame<index>`, from which a dataset infers its video. No file is overwritten.

    Args:
        videos: One or more video files, or directories that are searched recursively.
        out: The output directory. Its earlier frames of these videos count toward `count`.
        count: The number of frames, up to 100,000.
        exclude: One or more datasets or directories of frames, whose frames are not extracted again. Videos that have
            fewer frames there get more.
        format: `"png"`, which is lossless, or `"jpg"`.

    Returns:
        An `ExtractionResult` dictionary, with the `paths` of the frames.

    Raises:
        ConfigError: An argument is unknown or invalid.
        SurgzooError: A video or an excluded frame cannot be read, or the videos have no usable frame.
    """
    options = schema.parse(ExtractionOptions, {"count": count, "format": format}, "extract_frames")
    excluded_data = [] if exclude is None else _list_paths(exclude, "exclude")
    return write_frames(find_videos(_list_paths(videos, "videos")), Path(out).expanduser(), options, excluded_data)


def write_frames(
    videos: dict[Path, str], output_directory: Path, options: ExtractionOptions, exclude: Sequence[PathLike] = ()
) -> ExtractionResult:
    """Extract the frames of `videos`, which maps each file to the relative path that names its frames."""
    sources = _open_sources(name_videos(videos))
    existing_paths = list_images(output_directory)
    thumbnails = read_thumbnails(existing_paths)
    for data in exclude:
        thumbnails |= read_excluded_frames(data)
    _record_known_frames(sources, thumbnails)

    def write_frame(item: tuple[str, np.ndarray]) -> Path:
        name, pixels = item
        path = output_directory / f"{name}.{options.format}"
        _, content = cv2.imencode(path.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        write_files({path: content.tobytes()}, durable=False)
        return path

    paths = [path for path in existing_paths if parse_extracted_name(path.name)[0] in sources]
    missing_count = max(0, options.count - len(paths))
    sampler = _FrameSampler(DuplicateIndex(list(thumbnails.values()), missing_count))
    frames = sampler.generate_frames(list(sources.values()), missing_count)
    paths += track_progress(map_threaded(write_frame, frames), missing_count, "Extracting")
    if not paths:
        causes = ", ".join(f"{skipped_count:,} {cause}" for cause, skipped_count in sampler.skipped.items())
        raise SurgzooError(f"The videos have no new frame to extract. Skipped: {causes or 'every frame is excluded'}.")
    video_count = len({parse_extracted_name(path.name)[0] for path in paths})
    return ExtractionResult(paths=sorted(paths), videos=video_count, skipped=dict(sampler.skipped))


def _list_paths(value: PathLike | Sequence[PathLike], parameter: str) -> list[PathLike]:
    paths: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not (paths and all(isinstance(path, str | os.PathLike) for path in paths)):
        raise ConfigError(f"{parameter}: expected a path or a list of paths, got {value!r:.100}.")
    return paths


def _open_sources(paths: dict[str, Path]) -> dict[str, _Source]:
    sources = {}
    problems = []
    for name, path in paths.items():
        try:
            sources[name] = _Source(name, SeekableVideo(str(path)))
        except SurgzooError as error:
            problems.append(str(error))
    if problems:
        raise MultipleErrors(f"{len(problems):,} of {len(paths):,} videos cannot be read:", problems)
    return sources


def _record_known_frames(sources: dict[str, _Source], paths: Iterable[Path]) -> None:
    for video_name, index in {parse_extracted_name(path.name) for path in paths}:
        if source := sources.get(video_name):
            source.used_indices.add(index)
            source.frame_count += 1


class _FrameSampler:
    def __init__(self, duplicates: DuplicateIndex) -> None:
        self._duplicates = duplicates
        self.skipped = Counter[str]()

    def generate_frames(self, sources: list[_Source], count: int) -> Iterator[tuple[str, np.ndarray]]:
        """Yield up to `count` frames with their names. Each round replaces the frames that the previous one skipped."""
        while count and (sources := [source for source in sources if not source.is_exhausted]):
            quotas = allocate_frames([source.frame_count for source in sources], count)
            for source_index, quota in sorted(quotas.items()):
                for frame in self._sample_source(sources[source_index], quota):
                    count -= 1
                    yield frame

    def _sample_source(self, source: _Source, quota: int) -> Iterator[tuple[str, np.ndarray]]:
        indices, min_distance = choose_indices(source.video.frame_count, source.used_indices, quota)
        outcomes = Counter(undecodable=len(indices))
        for frame in source.video.read_frames(indices, tolerance=int(_KEYFRAME_TOLERANCE * min_distance)):
            pixels = frame.load_pixels()
            outcome = "duplicate" if frame.index in source.used_indices else self._classify_frame(pixels)
            source.used_indices.add(frame.index)
            outcomes.update({outcome: 1, "undecodable": -1})
            if outcome == "new":
                yield format_extracted_name(source.name, frame.index), pixels
        source.used_indices.update(indices)
        source.is_complete = len(indices) < quota
        source.frame_count += outcomes.pop("new", 0)
        source.failure_count += outcomes.total()
        self.skipped += outcomes

    def _classify_frame(self, pixels: np.ndarray) -> str:
        thumbnail = create_thumbnail(Image.fromarray(pixels))
        if max(thumbnail) - min(thumbnail) <= MAX_BLANK_RANGE:  # a thumbnail averages out the sensor's noise
            return "blank"
        return "new" if self._duplicates.add_if_distinct(thumbnail) else "duplicate"
