"""m2caiSeg: laparoscopic cholecystectomy. Its file names do not distinguish its two videos."""

from pathlib import Path

from surgzoo.classes import Class, Color, encode_label
from surgzoo.data import Listing, Mask, Tree, pair_files
from surgzoo.errors import SurgzooError
from surgzoo_plugins.datasets.common import find_child_directories

CITATION = (
    'Maqbool, Riaz, Sajid and Hasan, "m2caiSeg: Semantic Segmentation of Laparoscopic Images using Convolutional '
    'Neural Networks", 2020, arXiv:2008.10134'
)

# In order of class id. Black is the last class, not the background.
COLORS_BY_GROUP: dict[str, dict[str, Color]] = {
    "unknown": {"unknown": (170, 0, 85)},
    "instrument": {
        "grasper": (0, 85, 170), "bipolar": (0, 85, 255), "hook": (0, 170, 85), "scissors": (0, 255, 85),
        "clipper": (0, 255, 170), "irrigator": (85, 0, 170), "specimen-bag": (85, 0, 255), "trocars": (170, 85, 85),
        "clip": (170, 170, 170),
    },
    "anatomy": {
        "liver": (85, 170, 0), "gall-bladder": (85, 170, 255), "fat": (85, 255, 0), "upperwall": (85, 255, 170),
        "artery": (170, 0, 255), "intestine": (255, 0, 255),
    },
    "fluid": {"bile": (255, 255, 0), "blood": (255, 0, 0)},
    "black": {"black": (0, 0, 0)},
}  # fmt: skip

# Sources disagree on the color of the hook, and no other class has this one.
ALTERNATIVE_COLORS: dict[str, tuple[Color]] = {"hook": ((0, 170, 255),)}

CLASSES = tuple(
    Class(name, (color, *ALTERNATIVE_COLORS.get(name, ())), color, group)
    for group, color_by_name in COLORS_BY_GROUP.items()
    for name, color in color_by_name.items()
)

# Colors such as black and pure red occur in any dataset, but a channel value of 85 or 170 is specific to this one.
_DISTINCTIVE_CODES = {encode_label(entry.color) for entry in CLASSES if entry.color and {85, 170} & set(entry.color)}


class M2caiSeg:
    """Reads `images/` and the color masks in `groundtruth/`, with the official test set."""

    @staticmethod
    def recognises(tree: Tree) -> bool:
        """Check the mask colors too, because a user's own dataset may have the same layout."""
        for directory in _find_mask_directories(tree):
            for name in tree.list_images(directory)[:3]:
                if "_gt." in name and _has_distinctive_color(directory / name):
                    return True
        return False

    def read(self, tree: Tree) -> Listing:
        listing = Listing(classes=CLASSES, ignore=(), public=True, any_mask_size=True, name="m2caiSeg", credit=CITATION)
        for mask_directory in _find_mask_directories(tree):
            split_directory = mask_directory.parent
            image_directory = tree.find_child(split_directory, "images") or split_directory / "images"
            split = tree.get_name(split_directory).lower()
            listing.include(pair_files(tree.root, image_directory, mask_directory), split=split)
        return listing


def _find_mask_directories(tree: Tree) -> list[Path]:
    return find_child_directories(tree, "train|test", "groundtruth")  # trainval/ duplicates frames of train/


def _has_distinctive_color(mask_path: Path) -> bool:
    try:
        codes = Mask.open(mask_path).compute_statistics().get_codes(palette_by_color=True)
    except SurgzooError:  # dataset validation reports an unreadable mask
        return False
    return not _DISTINCTIVE_CODES.isdisjoint(codes)
