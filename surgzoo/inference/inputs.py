"""Resolves the inputs of `predict` to images and videos, each with a unique output name."""

import os
import secrets
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from surgzoo.checkpoint.directory import CONFIG_NAME, WEIGHTS_NAME, find_named_weights
from surgzoo.data.file_index import Tree, get_relative_name
from surgzoo.errors import ConfigError, MultipleErrors, SurgzooError
from surgzoo.hub.client import is_model_address
from surgzoo.imaging.io import IMAGE_SUFFIXES, count_pages
from surgzoo.inference.backends import is_onnx
from surgzoo.utils.console import console
from surgzoo.utils.overwrite import OutputDirectory, compute_input_id
from surgzoo.utils.parallel import map_threaded
from surgzoo.utils.text import format_count
from surgzoo.video import VIDEO_SUFFIXES, open_source

_RUN_FILE_NAMES = ("settings.yaml", "split.json")

_MAX_LISTED_SUFFIXES = 10


@dataclass(frozen=True)
class ImageInput:
    path: Path
    name: str
    input_id: str
    page_count: int
    is_synthetic: bool

    def get_page_name(self, page_index: int) -> str:
        return self.name if self.page_count == 1 else f"{self.name}/{page_index:06}"


@dataclass(frozen=True)
class VideoInput:
    source: Path | str | int
    name: str
    input_id: str


def make_live_input(source: str | int) -> VideoInput:
    """Name a recording after its start time. Its input id is random, so that no recording overwrites another."""
    return VideoInput(source, time.strftime("live-%Y%m%d-%H%M%S"), secrets.token_hex(12))


def resolve_inputs(
    paths: Sequence[Path], phantom_paths: Sequence[Path], output_directory: Path, video_frames: bool
) -> tuple[list[ImageInput], list[VideoInput]]:
    """Expand directories and classify each file. `video_frames` is whether a video gets a file per frame."""
    relative_names: dict[Path, str] = {}
    video_paths = set()
    for path in map(_make_absolute, [*paths, *phantom_paths]):
        if not path.exists():
            raise SurgzooError(f"The input {path} does not exist. Expected an image, a video or a directory.")
        if is_model(path):
            raise ConfigError(
                f"The input {path} is a run or a model, expected an image, a video or a directory of them. "
                "For an ensemble, list all models before the inputs."
            )
        if path.is_dir():
            for file in list_media_files(path, _make_absolute(output_directory)):
                relative_names.setdefault(file, get_relative_name(file, path))
                if file.suffix.lower() in VIDEO_SUFFIXES:
                    video_paths.add(file)
        else:
            relative_names.setdefault(path, get_relative_name(path, path.parent))
            if is_video_file(path):
                video_paths.add(path)

    image_paths = [path for path in relative_names if path not in video_paths]
    page_counts = dict(zip(image_paths, map_threaded(_try_count_pages, image_paths), strict=True))
    sequence_paths = {path for path, page_count in page_counts.items() if page_count > 1}
    if video_frames:
        sequence_paths |= video_paths
    output_names = _make_output_names(relative_names, sequence_paths)

    image_inputs = []
    video_inputs = []
    for path, name in sorted(output_names.items()):
        is_synthetic = path in phantom_paths  # these are in a temporary directory, which differs in each call
        input_id = compute_input_id("predict", f"phantom:{path.name}" if is_synthetic else path)
        if path in video_paths:
            video_inputs.append(VideoInput(path, name, input_id))
        else:
            # An unreadable file counts as one page, and decoding it reports the cause.
            image_inputs.append(ImageInput(path, name, input_id, page_counts[path] or 1, is_synthetic))
    return image_inputs, video_inputs


def is_model(argument: str | Path) -> bool:
    """Return whether `argument` names a trained model, and not an input."""
    path = Path(argument).expanduser()
    if is_model_address(argument) or is_onnx(path) or _is_run_or_model(path):
        return True
    return not path.exists() and find_named_weights(argument) is not None


def is_video_file(path: Path) -> bool:
    """Classify an explicitly named file. Its content overrides a missing or wrong suffix."""
    if path.suffix.lower() in VIDEO_SUFFIXES or not path.is_file():
        return True
    has_image_suffix = path.suffix.lower() in IMAGE_SUFFIXES
    if _try_count_pages(path):
        # Pillow also opens a raw MJPEG stream, as its first frame.
        return not has_image_suffix and _has_several_video_frames(path)
    return not has_image_suffix or _has_several_video_frames(path)


def _has_several_video_frames(path: Path) -> bool:
    try:
        with closing(open_source(path)) as source:
            return len(list(islice(source, 2))) == 2
    except SurgzooError:
        return False


def _try_count_pages(path: Path) -> int:
    """Return 0 for a file that cannot be opened as an image."""
    try:
        return count_pages(path)
    except SurgzooError:
        return 0


def _is_run_or_model(directory: Path) -> bool:
    is_run = all((directory / name).is_file() for name in _RUN_FILE_NAMES)
    return is_run or all((directory / name).is_file() for name in (CONFIG_NAME, WEIGHTS_NAME))


def list_media_files(root: Path, output_directory: Path | None = None) -> list[Path]:
    """Return the images and videos below `root`, and report the number of other files."""
    media_files = []
    other_suffixes = Counter[str]()
    output_count = 0
    # Directories are listed before their subdirectories, which inherit these two properties.
    run_directories = set()
    manifests: dict[Path, list[OutputDirectory]] = {root.parent: []}
    if output_directory and root.parent.is_relative_to(output_directory):
        manifests[root.parent].append(OutputDirectory(output_directory, "`out=`"))
    for directory, file_names in Tree(root).files.items():
        if directory.parent in run_directories or _is_run_or_model(directory):
            run_directories.add(directory)
            output_count += len(file_names)
            continue
        manifests[directory] = manifests[directory.parent]
        candidate = OutputDirectory(directory, "`out=`")
        if candidate.has_manifest():
            manifests[directory] = [*manifests[directory], candidate]
        for path in map(directory.joinpath, file_names):
            if any(manifest.is_recorded(path) for manifest in manifests[directory]):
                output_count += 1
            elif path.suffix.lower() in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES):
                media_files.append(path)
            else:
                other_suffixes[path.suffix.lower() or "no suffix"] += 1

    summary = _format_skipped_files(root, other_suffixes, output_count)
    if not media_files:
        raise SurgzooError(f"{root} contains no images or videos. {summary}".strip())
    if summary:
        console.print(summary)
    return media_files


def _format_skipped_files(root: Path, suffix_counts: Counter[str], output_count: int) -> str:
    groups = []
    if suffix_counts:
        details = ", ".join(f"{suffix}: {count:,}" for suffix, count in suffix_counts.most_common(_MAX_LISTED_SUFFIXES))
        groups.append(f"{format_count(suffix_counts.total(), 'file')} without an image or video suffix ({details})")
    if output_count:
        groups.append(f"{format_count(output_count, 'file')} of surgzoo's runs, models and earlier outputs")
    return f"Skipped {' and '.join(groups)} in {root}." if groups else ""


def _make_output_names(relative_names: Mapping[Path, str], sequence_paths: set[Path]) -> dict[Path, str]:
    """Return each file's relative stem, extended where two collide. Each sequence gets a directory of that name."""
    if _find_collisions(relative_names):  # the same name in two inputs
        common_root = Path(os.path.commonpath(list(relative_names)))
        relative_names = {path: get_relative_name(path, common_root) for path in relative_names}
    stems = {path: os.path.splitext(name)[0] for path, name in relative_names.items()}  # noqa: PTH122
    for path in _find_collisions(stems):  # frame.jpg and frame.png
        stems[path] = relative_names[path]
    directory_names = {name.rpartition("/")[0].casefold() for name in relative_names.values()}
    for path in sequence_paths:
        if stems[path].casefold() in directory_names:  # clip.mp4 and clip/000001.png
            stems[path] = relative_names[path]
    if collisions := _find_collisions(stems):
        raise MultipleErrors("These inputs have the same output name. Rename all but one:", list(map(str, collisions)))
    return stems


def _find_collisions(names: Mapping[Path, str]) -> list[Path]:
    name_counts = Counter(name.casefold() for name in names.values())  # macOS and Windows ignore case
    return [path for path, name in names.items() if name_counts[name.casefold()] > 1]


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a symlink keeps its own name)
