"""Resolves the videos of `extract_frames`, and the frames that it must not repeat."""

import base64
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from surgzoo.data import Tree, find_cache_path, get_relative_name, map_cached
from surgzoo.data.directory_names import is_below_mask_directory
from surgzoo.data.discovery import discover_dataset
from surgzoo.data.duplicates import create_thumbnail
from surgzoo.errors import ConfigError, MultipleErrors
from surgzoo.imaging.io import IMAGE_SUFFIXES, open_frame
from surgzoo.utils.files import PathLike
from surgzoo.utils.overwrite import MANIFEST_NAME
from surgzoo.video import VIDEO_SUFFIXES

_UNSAFE_CHARACTERS = re.compile(r"[^\w.-]+")  # annotation tools rename files that have these


def find_videos(sources: Sequence[PathLike]) -> dict[Path, str]:
    """Return the videos in `sources`, each with its path relative to its source."""
    relative_names: dict[Path, str] = {}
    for source in sources:
        path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100 (a symlink keeps its own name)
        root = path if path.is_dir() else path.parent
        for video in _list_videos(path):
            relative_names.setdefault(video, get_relative_name(video, root))
    return relative_names


def name_videos(relative_names: dict[Path, str]) -> dict[str, Path]:
    """Return the videos by name: the relative path as one file name, without the suffix."""
    if _find_collisions(relative_names):
        common_root = Path(os.path.commonpath(list(relative_names)))
        relative_names = {path: get_relative_name(path, common_root) for path in relative_names}
    if collisions := _find_collisions(relative_names):
        raise MultipleErrors("These videos give their frames the same names. Rename all but one:", collisions)
    return dict(sorted((_flatten_name(name), path) for path, name in relative_names.items()))


def _list_videos(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.is_file() or path.suffix.lower() in IMAGE_SUFFIXES:
            cause = "is an image" if path.is_file() else "does not exist"
            raise ConfigError(f"videos: expected a video file or a directory of them, but {path} {cause}.")
        return [path]
    videos = [
        directory / name
        for directory, names in Tree(path).files.items()
        if not (directory.name == "overlays" and (directory.parent / MANIFEST_NAME).exists())  # written by `predict`
        for name in names
        if name.lower().endswith(VIDEO_SUFFIXES)
    ]
    if not videos:
        raise ConfigError(f"videos: {path} contains no file with a video suffix, such as .mp4.")
    return videos


def _flatten_name(relative_name: str) -> str:
    return _UNSAFE_CHARACTERS.sub("_", os.path.splitext(relative_name)[0])  # noqa: PTH122


def _find_collisions(relative_names: dict[Path, str]) -> list[str]:
    keys = {path: _flatten_name(name).casefold() for path, name in relative_names.items()}
    key_counts = Counter(keys.values())
    return [str(path) for path, key in keys.items() if key_counts[key] > 1]


def list_images(directory: Path) -> list[Path]:
    """Return the images below `directory` that are not in a mask directory."""
    files = Tree(directory).iterate_images() if directory.is_dir() else ()
    return [path for name, path in files if not is_below_mask_directory(name)]


def read_excluded_frames(data: PathLike) -> dict[Path, bytes]:
    """Return the thumbnail of each frame of a dataset, or of a directory of frames that have no labels yet."""
    if paths := list_images(Path(data).expanduser()):
        return read_thumbnails(paths)
    listing = discover_dataset(data)  # it must stay referenced, since it may own a temporary directory
    return read_thumbnails([*(frame.image for frame in listing.frames), *listing.unlabelled])


def read_thumbnails(paths: Sequence[Path]) -> dict[Path, bytes]:
    def encode_thumbnail(path: Path) -> str:
        return base64.b64encode(create_thumbnail(open_frame(path))).decode()

    cache_path = find_cache_path(paths[0].parent, "thumbnails", ".json") if paths else None
    results = map_cached(encode_thumbnail, paths, lambda path: [path], cache_path, "Reading frames")
    if problems := [problem for result in results if isinstance(result, MultipleErrors) for problem in result.problems]:
        raise MultipleErrors("These frames cannot be compared with the new ones:", problems)
    return dict(zip(paths, map(base64.b64decode, results), strict=True))
