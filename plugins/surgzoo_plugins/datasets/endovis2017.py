"""EndoVis 2017: robotic instruments, as released or as preprocessed by ternaus/robot-surgery-segmentation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgzoo.classes import Class, normalize_class_name
from surgzoo.data import Frame, Listing, Mask, Tree, get_relative_name, pair_files
from surgzoo.imaging import read_image_size
from surgzoo.utils import format_count
from surgzoo_plugins.datasets.common import LayerPainter, find_child_directories, get_fold, parse_last_number

CITATION = "Allan et al., the 2017 Robotic Instrument Segmentation Challenge, 2019, arXiv:1902.06426"

INSTRUMENT_TYPES = (
    "bipolar_forceps", "prograsp_forceps", "large_needle_driver", "vessel_sealer", "grasping_retractor",
    "monopolar_curved_scissors", "other",
)  # fmt: skip

UNKNOWN_TYPE_ID = 0  # the ids of INSTRUMENT_TYPES start at 1
OTHER_TYPE_ID = INSTRUMENT_TYPES.index("other") + 1


class TaskSpec(NamedTuple):
    """The foreground classes of a task, and how each form of the dataset encodes them."""

    class_names: tuple[str, ...]
    test_values: tuple[int, ...]  # in the official test masks, which are in <task>Segmentation/
    preprocessed_directory: str
    preprocessed_step: int  # the difference between consecutive mask values


TASK_SPECS = {
    "binary": TaskSpec(("instrument",), (255,), "binary_masks", 255),
    "parts": TaskSpec(("shaft", "wrist", "claspers"), (30, 100, 255), "parts_masks", 85),
    "type": TaskSpec(INSTRUMENT_TYPES, (1, 2, 3, 4, 5, 6, 7), "instruments_masks", 32),
}

RAW_STEP = 10  # the difference between consecutive values in the official training masks

UNDOCUMENTED_VALUE = 254  # no class has it at any step, so its pixels are ignored and counted

RAW_IMAGE_SIZE = (1080, 1920)
CROP_BOX = (320, 28, 1600, 1052)  # left, top, right, bottom; removes the black borders

TRAINING_FRAME_COUNT = 225  # per sequence
FOLDS = ((1, 3), (2, 5), (4, 8), (6, 7))

_SEQUENCE_PATTERN = re.compile(r"instrument_dataset_\d+", re.IGNORECASE)


@dataclass(frozen=True)
class RemappingPainter:
    """Converts the values of a test mask to those of the training masks."""

    path: Path
    source_values: Sequence[int]
    target_values: Sequence[int]

    @property
    def sources(self) -> list[Path | str]:
        return [self.path, f"{self.source_values} to {self.target_values}"]

    def paint(self) -> np.ndarray:
        lookup_table = np.arange(256, dtype=np.uint8)
        lookup_table[list(self.target_values)] = UNDOCUMENTED_VALUE  # these are not classes in a test mask
        lookup_table[list(self.source_values)] = self.target_values
        return lookup_table[Mask.open(self.path).to_grayscale()]


class EndoVis2017:
    """Reads the `instrument_dataset_N` sequences, with the official test set and the customary four folds.

    Args:
        task: "binary", "parts" (4 classes) or "type" (8 classes).
    """

    tasks = tuple(TASK_SPECS)

    def __init__(self, task: str) -> None:
        self.task = task
        self.spec = TASK_SPECS[task]

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return any(_find_image_directories(tree, name) for name in ("left_frames", "images"))

    def read(self, tree: Tree) -> Listing:
        raw_directories = _find_image_directories(tree, "left_frames")
        has_raw_masks = any(_find_instrument_types(tree, directory) for directory in raw_directories)
        preprocessed_directories = [] if has_raw_masks else _find_image_directories(tree, "images")
        step = self.spec.preprocessed_step if preprocessed_directories else RAW_STEP
        value_by_class = {name: step * class_id for class_id, name in enumerate(self.spec.class_names, 1)}
        instrument_classes = (Class(name, (value,), group="instrument") for name, value in value_by_class.items())
        listing = Listing(
            classes=(Class("background", (0,)), *instrument_classes),
            drawn=not preprocessed_directories,
            public=True,
            name="EndoVis 2017",
            credit=CITATION,
        )
        sequences = {}
        for directory in preprocessed_directories:
            sequences[directory] = pair_files(tree.root, directory, directory.parent / self.spec.preprocessed_directory)
        for directory in raw_directories:
            sequences[directory] = self._read_raw_sequence(tree, directory, list(value_by_class.values()))
        for directory, sequence in sequences.items():
            number = parse_last_number(tree.get_name(directory.parent))
            sequence.frames = [replace(frame, split=_get_split(number, frame.image)) for frame in sequence.frames]
            listing.include(sequence, video=f"instrument_dataset_{number}", fold=get_fold(number, FOLDS))
        listing.differs_from_v1 = any(isinstance(frame.painter, RemappingPainter) for frame in listing.frames)
        if any(frame.crop for frame in listing.frames):
            listing.notes.append("Frames are cropped to 1024x1280 at x=320, y=28.")
        return listing

    def _read_raw_sequence(self, tree: Tree, image_directory: Path, class_values: Sequence[int]) -> Listing:
        listing = Listing()
        image_names = tree.list_images(image_directory)
        sequence_number = parse_last_number(tree.get_name(image_directory.parent))
        type_by_directory = _find_instrument_types(tree, image_directory)
        test_mask_directory = self._find_test_mask_directory(tree, sequence_number)
        listing.problems += [
            f"{directory}: expected a directory name with one of {', '.join(INSTRUMENT_TYPES)}. Rename or remove it."
            for directory, type_id in type_by_directory.items()
            if type_id == UNKNOWN_TYPE_ID
        ]
        has_borders = bool(image_names) and read_image_size(image_directory / image_names[0]) == RAW_IMAGE_SIZE
        crop = CROP_BOX if has_borders else None
        skipped_count = 0
        for name in image_names:
            image = image_directory / name
            key = get_relative_name(image, tree.root)
            mask_name = f"{image.stem}.png"
            if test_mask_directory and _get_split(sequence_number, image) == "test":
                if mask_name in tree.files[test_mask_directory]:
                    mask = test_mask_directory / mask_name
                    test_painter = RemappingPainter(mask, self.spec.test_values, class_values)
                    listing.frames.append(Frame(key, image, mask, painter=test_painter, crop=crop))
                else:
                    listing.unlabelled[image] = f"has no mask in {test_mask_directory}"
            elif type_by_directory:
                painter = self._create_layer_painter(type_by_directory, mask_name)
                listing.frames.append(Frame(key, image, painter.first_path, painter=painter, crop=crop))
            else:
                skipped_count += 1
        if skipped_count:
            listing.notes.append(
                f"Not used: {format_count(skipped_count, 'frame')} in {image_directory} without masks in ground_truth/ "
                f"or {self.task.title()}Segmentation/."
            )
        return listing

    def _find_test_mask_directory(self, tree: Tree, sequence_number: int) -> Path | None:
        """Return the task's test masks for a sequence. They are a separate download from its images."""
        for directory in tree.find(f"{self.task}Segmentation"):
            sequence_names = _SEQUENCE_PATTERN.findall(directory.as_posix())
            if sequence_names and parse_last_number(sequence_names[-1]) == sequence_number:
                return directory
        return None

    def _create_layer_painter(self, type_by_directory: dict[Path, int], mask_name: str) -> LayerPainter:
        value_by_path: dict[Path, int | None] = {}
        for directory, type_id in type_by_directory.items():
            if type_id == UNKNOWN_TYPE_ID:
                continue
            if self.task == "type":
                value_by_path[directory / mask_name] = RAW_STEP * type_id
            elif type_id != OTHER_TYPE_ID:  # only the type task counts Other as an instrument
                value_by_path[directory / mask_name] = RAW_STEP if self.task == "binary" else None
        if not value_by_path:  # the mask is all background, but one file must provide its size
            first_directory = next(iter(type_by_directory))
            value_by_path[first_directory / mask_name] = 0
        return LayerPainter(value_by_path)


def _find_image_directories(tree: Tree, name: str) -> list[Path]:
    return find_child_directories(tree, _SEQUENCE_PATTERN.pattern, name)


def _find_instrument_types(tree: Tree, image_directory: Path) -> dict[Path, int]:
    """Return the type id of each directory in the sequence's ground_truth/, or {} if none names an instrument."""
    ground_truth_directory = tree.find_child(image_directory.parent, "ground_truth")
    if not ground_truth_directory:
        return {}
    directories = tree.subdirectories[ground_truth_directory]
    type_by_directory = {directory: _parse_type_id(directory.name) for directory in directories}
    has_known_type = any(type_id != UNKNOWN_TYPE_ID for type_id in type_by_directory.values())
    return type_by_directory if has_known_type else {}


def _parse_type_id(directory_name: str) -> int:
    normalized_name = normalize_class_name(directory_name)
    for type_id, type_name in enumerate(INSTRUMENT_TYPES, 1):
        if normalize_class_name(type_name) in normalized_name:
            return type_id
    return UNKNOWN_TYPE_ID


def _get_split(sequence_number: int, image: Path) -> str:
    """Return "train" or "test". The test set continues the eight training sequences, and adds two more sequences."""
    is_continuation = image.stem[-1].isdecimal() and parse_last_number(image.stem) >= TRAINING_FRAME_COUNT
    is_test_sequence = get_fold(sequence_number, FOLDS) is None
    return "test" if is_continuation or is_test_sequence else "train"
