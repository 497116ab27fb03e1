"""Kvasir-Instrument: instruments in gastrointestinal endoscopy. Its file names do not identify the videos."""

import re
from pathlib import Path

from surgzoo.classes import Class
from surgzoo.data import Listing, Tree, assign_splits_by_list, pair_files
from surgzoo_plugins.datasets.common import create_layout_error

CITATION = (
    'Jha et al., "Kvasir-Instrument: Diagnostic and Therapeutic Tool Segmentation Dataset in Gastrointestinal '
    'Endoscopy", MMM 2021, 218-229, doi:10.1007/978-3-030-67835-7_19, arXiv:2011.08065'
)

CLASSES = (Class("background", (0,)), Class("instrument", (255,), group="instrument"))

_IMAGE_NAME_PATTERN = re.compile(r"ck[a-z0-9]{23}\.")


class KvasirInstrument:
    """Reads `images/` and `masks/`, with the official split in `train.txt` and `test.txt`."""

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return _find_dataset_directory(tree) is not None

    def read(self, tree: Tree) -> Listing:
        directory = _find_dataset_directory(tree)
        if not directory:
            raise create_layout_error(
                tree.root, "Kvasir-Instrument", "images/, masks/, train.txt, test.txt and bboxes.json"
            )
        listing = Listing(
            classes=CLASSES,
            public=True,
            name="Kvasir-Instrument",
            license="research and education only",
            credit=CITATION,
        )
        image_directory = _find_content_directory(tree, directory, "images")
        mask_directory = _find_content_directory(tree, directory, "masks")
        listing.include(pair_files(tree.root, image_directory, mask_directory))
        assign_splits_by_list(listing, directory)
        return listing


def _find_dataset_directory(tree: Tree) -> Path | None:
    return next((directory for directory in tree.files if _is_dataset_directory(tree, directory)), None)


def _is_dataset_directory(tree: Tree, directory: Path) -> bool:
    filenames = tree.files[directory]
    if not ("train.txt" in filenames and "test.txt" in filenames and tree.find_child(directory, "images")):
        return False
    image_names = tree.files[_find_content_directory(tree, directory, "images")]
    return "bboxes.json" in filenames or any(map(_IMAGE_NAME_PATTERN.match, image_names[:3]))


def _find_content_directory(tree: Tree, parent: Path, name: str) -> Path:
    """Return `parent/name`, or `parent/name/name` if its archive was extracted into a directory of the same name."""
    directory = tree.find_child(parent, name)
    if not directory:
        return parent / name
    if tree.list_images(directory):
        return directory
    return tree.find_child(directory, name) or directory
