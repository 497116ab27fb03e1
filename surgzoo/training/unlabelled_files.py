"""Lists the images of `unlabelled=`, and extracts the frames of its videos into the private cache."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from surgzoo.data import Dataset, Tree, get_relative_name
from surgzoo.data.cache import DIRECTORY_SUFFIX, get_cache_path, remove_cached_directory, wait_for_cache_key
from surgzoo.data.directory_names import is_below_mask_directory
from surgzoo.errors import ConfigError
from surgzoo.extraction.extract import ExtractionOptions, write_frames
from surgzoo.inference.inputs import is_video_file, list_media_files
from surgzoo.video import VIDEO_SUFFIXES


def list_unlabelled_files(sources: Sequence[str], dataset: Dataset) -> tuple[dict[Path, str], dict[Path, str]]:
    """Return the images and the videos in `sources`, each with the relative path that identifies its video."""
    mask_paths = {frame.mask for frame in dataset.frames}
    images: dict[Path, str] = {}
    videos: dict[Path, str] = {}
    for source in map(Path, sources):
        if not source.exists():
            raise ConfigError(f"`unlabelled=` {source} does not exist. Expected an image, a video or a directory.")
        # The source's own name is kept, since it may be that of a video.
        if not source.is_dir():
            (videos if is_video_file(source) else images)[source] = f"{source.parent.name}/{source.name}"
            continue
        for path in list_media_files(source):
            # Masks are skipped, so that a dataset can be passed as it is.
            if path not in mask_paths and not is_below_mask_directory(get_relative_name(path, source)):
                files = videos if path.suffix.lower() in VIDEO_SUFFIXES else images
                files[path] = get_relative_name(path, source.parent)
    return images, videos


def extract_to_cache(videos: dict[Path, str], frame_count: int) -> dict[Path, str]:
    """Return `frame_count` frames that are spread over `videos`, each with its relative path."""
    # Without the source's own name, the frames have the video ids that `extract_frames` gives a labelled batch.
    videos = {path: name.partition("/")[2] for path, name in videos.items()}
    directory = get_cache_path(
        Path("/"), wait_for_cache_key([*videos, *videos.values(), str(frame_count)]), DIRECTORY_SUFFIX
    )
    marker_path = directory / ".complete"
    with FileLock(directory.with_suffix(".lock")):
        if not marker_path.exists():
            remove_cached_directory(directory)  # completing it would give other frames than a resumed run expects
            write_frames(videos, directory, ExtractionOptions(frame_count, "jpg"))
            marker_path.touch()
    return {path: name for name, path in Tree(directory).iterate_images()}
