"""SAR-RARP50: instruments in the suturing phase of 50 robot-assisted radical prostatectomies."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from surgzoo.classes import Class
from surgzoo.data import Listing, Tree, assign_splits_by_directory, get_relative_name, pair_files
from surgzoo.errors import DatasetError
from surgzoo.utils import format_count
from surgzoo_plugins.datasets.common import create_layout_error, find_child_directories

CITATION = (
    'Psychogyios et al., "SAR-RARP50: Segmentation of surgical instrumentation and Action Recognition on '
    'Robot-Assisted Radical Prostatectomy Challenge", arXiv:2401.00496'
)

INSTRUMENT_NAMES = (
    "tool clasper", "tool wrist", "tool shaft", "suturing needle", "thread", "suction tool", "needle holder", "clamps",
    "catheter",
)  # fmt: skip
CLASSES = (
    Class("background", (0,)),
    *(Class(name, (value,), group="instrument") for value, name in enumerate(INSTRUMENT_NAMES, 1)),
)

TEST_OPERATIONS = range(41, 51)
MASK_INTERVAL = 60  # frames: the videos have 60 FPS, and one frame per second is labeled

_VIDEO_DIRECTORY_PATTERN = r"video_\d\d(?:_\d)?"  # the operation, and the part of a recording that has two
_MASK_NAME_PATTERN = re.compile(r"(\d{9})\.png")


class SarRarp50:
    """Reads `video_NN/rgb` and `video_NN/segmentation`. The parts of an operation are one video."""

    @staticmethod
    def recognises(tree: Tree) -> bool:
        mask_names = [name for directory in _find_mask_directories(tree) for name in tree.list_images(directory)[:3]]
        return bool(mask_names) and all(map(_is_mask_name, mask_names))

    def read(self, tree: Tree) -> Listing:
        mask_directories = _find_mask_directories(tree)
        if not mask_directories:
            raise create_layout_error(tree.root, "SAR-RARP50", "masks such as video_01/segmentation/000000000.png")
        _check_frames_extracted(tree, mask_directories)
        listing = Listing(
            classes=CLASSES, ignore=(), public=True, name="SAR-RARP50", license="cc-by-nc-sa-4.0", credit=CITATION
        )
        for mask_directory in mask_directories:
            listing.include(_read_video(tree, mask_directory))
        listing.frames = assign_splits_by_directory(listing.frames)
        if listing.unlabelled:
            frames = format_count(len(listing.unlabelled), "frame")
            listing.notes.append(f"Not used: {frames} without a mask, since one frame per second is labeled.")
            listing.unlabelled.clear()
        return listing


def _find_mask_directories(tree: Tree) -> list[Path]:
    return find_child_directories(tree, _VIDEO_DIRECTORY_PATTERN, "segmentation")


def _is_mask_name(name: str) -> bool:
    match = _MASK_NAME_PATTERN.fullmatch(name)
    return match is not None and int(match[1]) % MASK_INTERVAL == 0


def _check_frames_extracted(tree: Tree, mask_directories: list[Path]) -> None:
    video_directories = [directory.parent for directory in mask_directories]
    missing_directories = [directory for directory in video_directories if not tree.files.get(directory / "rgb")]
    if missing_directories:
        raise DatasetError(
            f"SAR-RARP50 has no frames in rgb/ for {format_count(len(missing_directories), 'video')}, such as "
            f"{missing_directories[0]}. Extract the labeled frames from each video_left.avi with the dataset's toolkit:"
            "\n      pip install git+https://github.com/surgical-vision/SAR_RARP50-evaluation"
            f"\n      rarptk unpack {shlex.quote(str(tree.root))} --recursive --frequency 1"
        )


def _read_video(tree: Tree, mask_directory: Path) -> Listing:
    """List one video with its official split, which a split directory above it may override."""
    video_directory = mask_directory.parent
    operation = int(tree.get_name(video_directory).split("_")[1])
    video = f"video_{operation:02}"
    split = "test" if operation in TEST_OPERATIONS else "train"
    prefix = get_relative_name(video_directory, tree.root)
    listing = pair_files(tree.root, video_directory / "rgb", mask_directory, tree=tree)
    listing.frames = [
        replace(frame, video=video, split=split, local_path=f"{prefix}/{frame.local_path}") for frame in listing.frames
    ]
    return listing
