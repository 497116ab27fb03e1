"""DSAD, the Dresden Surgical Anatomy Dataset."""

import re
from pathlib import Path

from surgzoo.classes import Class
from surgzoo.data import Frame, Listing, Tree, get_relative_name
from surgzoo.errors import DatasetError
from surgzoo_plugins.datasets.common import LayerPainter, create_layout_error, get_split

CITATION = (
    'Carstens et al., "The Dresden Surgical Anatomy Dataset for Abdominal Organ Segmentation in Surgical Data '
    'Science", Scientific Data 10, 3, 2023, doi:10.1038/s41597-022-01719-2. Data: doi:10.6084/m9.figshare.21702600'
)

MULTILABEL_TASK = "multilabel"

MULTILABEL_ORGANS = ("abdominal_wall", "colon", "liver", "pancreas", "small_intestine", "spleen", "stomach")
OTHER_ORGANS = ("inferior_mesenteric_artery", "intestinal_veins", "ureter", "vesicular_glands")

VAL_OPERATIONS = (3, 21, 26)
TEST_OPERATIONS = (2, 7, 11, 13, 14, 18, 20, 32)

_OPERATION_DIRECTORY_PATTERN = re.compile(r"[0-9]{2}")
_IMAGE_NAME_PATTERN = re.compile(r"image(\d+)\.\w+")


class DSAD:
    """Reads `<task>/<operation>/imageNN.png` and its masks.

    An organ's directory labels only that organ, so each directory is a separate task and they are never combined.

    Args:
        task: "multilabel" (8 classes), or the name of one of the 11 organs.
    """

    tasks = (MULTILABEL_TASK, *sorted(MULTILABEL_ORGANS + OTHER_ORGANS))

    def __init__(self, task: str) -> None:
        self.task = task
        self.organs = MULTILABEL_ORGANS if task == MULTILABEL_TASK else (task,)

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return any(_find_operation_directories(tree, task) for task in DSAD.tasks)

    @staticmethod
    def default_task(tree: Tree) -> str:
        """Return "multilabel" if `tree` contains it, or else its only organ."""
        available_tasks = [task for task in DSAD.tasks if _find_operation_directories(tree, task)]
        if not available_tasks:
            raise create_layout_error(tree.root, "DSAD", "files such as multilabel/01/image00.png")
        if len(available_tasks) > 1 and MULTILABEL_TASK not in available_tasks:
            raise DatasetError(
                f"{tree.root} labels each organ separately. Set `task=` to one of: {', '.join(available_tasks)}."
            )
        return available_tasks[0]

    def read(self, tree: Tree) -> Listing:
        organ_classes = (Class(organ, (value,), group="organ") for value, organ in enumerate(self.organs, 1))
        listing = Listing(
            classes=(Class("background", (0,)), *organ_classes),
            drawn=True,
            public=True,
            name="DSAD",
            license="cc-by-4.0",
            credit=CITATION,
        )
        missing_mask_count = 0
        for directory in _find_operation_directories(tree, self.task):
            filenames = set(tree.files[directory])
            video = f"operation{directory.name}"
            split = get_split(int(directory.name), VAL_OPERATIONS, TEST_OPERATIONS)
            for image_name in tree.list_images(directory):
                match = _IMAGE_NAME_PATTERN.fullmatch(image_name)
                if not match:
                    continue
                image = directory / image_name
                mask_names = self._get_mask_names(match[1])
                value_by_path = {
                    directory / name: value for value, name in enumerate(mask_names, 1) if name in filenames
                }
                if not value_by_path:
                    listing.unlabelled[image] = f"has no {mask_names[0]}"
                    continue
                missing_mask_count += len(mask_names) - len(value_by_path)
                key = get_relative_name(image, tree.root)
                painter = LayerPainter(value_by_path)
                frame = Frame(key, image, painter.first_path, video, patient=video, split=split, painter=painter)
                listing.frames.append(frame)
        if missing_mask_count:
            listing.notes.append(f"Missing mask files, whose organ is assumed not visible: {missing_mask_count:,}.")
        return listing

    def _get_mask_names(self, image_number: str) -> list[str]:
        """Return the mask file name of each organ of the task."""
        if self.task == MULTILABEL_TASK:
            return [f"mask{image_number}_{organ}.png" for organ in self.organs]
        return [f"mask{image_number}.png"]


def _find_operation_directories(tree: Tree, task: str) -> list[Path]:
    directories = (directory for parent in tree.find(task) for directory in tree.subdirectories[parent])
    return [directory for directory in directories if _is_operation_directory(tree, directory)]


def _is_operation_directory(tree: Tree, directory: Path) -> bool:
    if not _OPERATION_DIRECTORY_PATTERN.fullmatch(directory.name):
        return False
    return any(map(_IMAGE_NAME_PATTERN.fullmatch, tree.files[directory]))
