"""CaDIS: cataract surgery. Every pixel is labeled, so there is no background class."""

import re

from surgzoo.classes import Class
from surgzoo.data import Listing, Tree, pair_files
from surgzoo_plugins.datasets.common import find_child_directories, get_split, parse_last_number

CITATION = (
    'Grammatikopoulou et al., "CaDIS: Cataract dataset for surgical RGB-image segmentation", Medical Image Analysis'
    " 71, 102053, 2021, doi:10.1016/j.media.2021.102053"
)

MASK_VALUE_COUNT = 36

# Mask values 0 to 6, which are the same in every task.
COMMON_CLASSES = (
    Class("Pupil", (0,), group="anatomy"),
    Class("Surgical Tape", (1,), group="other"),
    Class("Hand", (2,), group="other"),
    Class("Eye Retractors", (3,), group="other"),
    Class("Iris", (4,), group="anatomy"),
    Class("Skin", (5,), group="anatomy"),
    Class("Cornea", (6,), group="anatomy"),
)

FIRST_INSTRUMENT_VALUE = len(COMMON_CLASSES)

# Mask values 7 to 24. The higher values are rare instruments, which task 3 ignores.
INSTRUMENT_NAMES = (
    "Hydrodissection Cannula", "Viscoelastic Cannula", "Capsulorhexis Cystotome", "Rycroft Cannula", "Bonn Forceps",
    "Primary Knife", "Phacoemulsifier Handpiece", "Lens Injector", "I/A Handpiece", "Secondary Knife",
    "Micromanipulator", "I/A Handpiece Handle", "Capsulorhexis Forceps", "Rycroft Cannula Handle",
    "Phacoemulsifier Handpiece Handle", "Capsulorhexis Cystotome Handle", "Secondary Knife Handle",
    "Lens Injector Handle",
)  # fmt: skip

# The mask values of each instrument class.
INSTRUMENTS_BY_TASK: dict[str, dict[str, tuple[int, ...]]] = {
    "1": {"Instrument": tuple(range(FIRST_INSTRUMENT_VALUE, MASK_VALUE_COUNT))},
    "2": {
        "Cannula": (7, 8, 10, 20, 27, 32),
        "Capsulorhexis Cystotome": (9, 22),
        "Tissue Forceps": (11, 33),
        "Primary Knife": (12, 28),
        "Phacoemulsifier Handpiece": (13, 21),
        "Lens Injector": (14, 24),
        "I/A Handpiece": (15, 18),
        "Secondary Knife": (16, 23),
        "Micromanipulator": (17,),
        "Capsulorhexis Forceps": (19,),
    },
    "3": {name: (value,) for value, name in enumerate(INSTRUMENT_NAMES, FIRST_INSTRUMENT_VALUE)},
}

VAL_VIDEOS = (5, 7, 16)
TEST_VIDEOS = (2, 12, 22)

_VIDEO_DIRECTORY_PATTERN = r"video\d\d"
_IMAGE_NAME_PATTERN = re.compile(r"Video\d+_frame\d+\.")


class CaDIS:
    """Reads `VideoNN/Images` and `VideoNN/Labels`, with the official split.

    Args:
        task: The benchmark task: "1" (8 classes), "2" (17 classes) or "3" (25 classes).
    """

    tasks = tuple(INSTRUMENTS_BY_TASK)

    def __init__(self, task: str) -> None:
        self.instruments = INSTRUMENTS_BY_TASK[task]

    @staticmethod
    def recognises(tree: Tree) -> bool:
        directories = find_child_directories(tree, _VIDEO_DIRECTORY_PATTERN, "images")
        sampled_names = (name for directory in directories for name in tree.files[directory][:3])
        return any(map(_IMAGE_NAME_PATTERN.match, sampled_names))

    def read(self, tree: Tree) -> Listing:
        instrument_classes = (Class(name, values, group="instrument") for name, values in self.instruments.items())
        classes = (*COMMON_CLASSES, *instrument_classes)
        class_values = {value for entry in classes for value in entry.labels}
        ignored_values = tuple(value for value in range(MASK_VALUE_COUNT) if value not in class_values)
        listing = Listing(classes=classes, ignore=ignored_values, public=True, name="CaDIS", credit=CITATION)
        for directory in tree.find(_VIDEO_DIRECTORY_PATTERN):
            image_directory = tree.find_child(directory, "images") or directory / "Images"
            mask_directory = tree.find_child(directory, "labels") or directory / "Labels"
            video_number = parse_last_number(tree.get_name(directory))
            video = f"video{video_number:02}"
            split = get_split(video_number, VAL_VIDEOS, TEST_VIDEOS)
            video_listing = pair_files(tree.root, image_directory, mask_directory)
            listing.include(video_listing, video=video, patient=video, split=split)
        return listing
