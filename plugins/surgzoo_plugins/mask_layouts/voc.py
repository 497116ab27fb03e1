"""The Pascal VOC layout: JPEGImages/ beside SegmentationClass/, which LabelMe's labelme2voc.py also writes."""

import re
from collections.abc import Sequence
from pathlib import Path

from surgzoo.data import Frame, Listing, Tree, get_relative_name
from surgzoo.utils import normalize_unicode, read_bytes, read_lines
from surgzoo_plugins.datasets.common import create_layout_error
from surgzoo_plugins.mask_layouts.class_names import (
    BACKGROUND,
    MAX_NAME_FILE_BYTES,
    NamedValue,
    create_classes,
    read_indexed_names,
)
from surgzoo_plugins.mask_layouts.directories import (
    assign_splits,
    find_directory_pairs,
    pair_directories,
    skip_unlabeled_images,
)

VOC_CLASS_NAMES = (
    BACKGROUND, "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable",
    "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip

_CLASS_FILE_NAME = "class_names.txt"
_LABELED_LIST_NAMES = ("train.txt", "val.txt", "trainval.txt")  # the masks of test.txt may be withheld
_SAMPLED_FRAME_COUNT = 12

_VOC_SOURCE = re.compile(rb"<annotation>PASCAL VOC20\d\d<")
_VOC_OBJECT = re.compile(f"<name>({'|'.join(VOC_CLASS_NAMES[1:])})<".encode())


class PascalVOC:
    """Reads the images that have a mask. The lists in ImageSets/Segmentation/ apply as for any other dataset.

    Args:
        images: The image directory, if there are several beside SegmentationClass/.
    """

    def __init__(self, images: Path | None = None) -> None:
        self.images = images

    @staticmethod
    def recognises(tree: Tree) -> bool:
        """Reject a tree that has other mask directories too, and CVAT's export, which has a labelmap.txt."""
        mask_directories = [mask_directory for _, mask_directory in find_directory_pairs(tree)]
        return bool(mask_directories) and all(
            _is_voc_directory(directory) and "labelmap.txt" not in tree.files[directory.parent]
            for directory in mask_directories
        )

    def read(self, tree: Tree) -> Listing:
        directory_pairs = [pair for pair in find_directory_pairs(tree) if _is_voc_directory(pair[1])]
        if not directory_pairs:
            raise create_layout_error(tree.root, "Pascal VOC", "JPEGImages/ beside SegmentationClass/")
        listing = Listing(refines_directories=True)
        named_values: list[NamedValue] = []
        for image_directory, mask_directory in directory_pairs:
            export_directory = mask_directory.parent
            if self.images:
                image_directory = export_directory / self.images.name
            export = pair_directories(tree, image_directory, mask_directory)
            detection_images = _find_detection_images(tree, export, export_directory, image_directory)
            skip_unlabeled_images(export, detection_images, "outside the segmentation subset")
            named_values += _read_class_names(tree, export, export_directory)
            listing.include(export)
        assign_splits(listing)
        if named_values:
            listing.classes = create_classes(named_values, named_values[0][2])
        return listing


def _is_voc_directory(mask_directory: Path) -> bool:
    return mask_directory.name.lower() == "segmentationclass"


def _find_detection_images(tree: Tree, export: Listing, export_directory: Path, image_directory: Path) -> list[Path]:
    """Return the images that need no mask: those that no list names, or without lists, those that have boxes."""
    list_directory = export_directory / "ImageSets" / "Segmentation"
    list_files = [list_directory / name for name in tree.files.get(list_directory, ()) if name in _LABELED_LIST_NAMES]
    if not list_files:
        box_file_names = set(tree.files.get(export_directory / "Annotations", ()))
        return [image for image in export.unlabelled if f"{image.stem}.xml" in box_file_names]
    listed_names = {normalize_unicode(line).casefold() for file in list_files for line in read_lines(file)}
    detection_images = []
    for image in export.unlabelled:
        name = get_relative_name(image, image_directory).casefold()
        if listed_names.isdisjoint((name, name.rpartition(".")[0])):
            detection_images.append(image)
    return detection_images


def _read_class_names(tree: Tree, export: Listing, export_directory: Path) -> list[NamedValue]:
    """Return the names in class_names.txt, or else those of the VOC challenge if this is its data."""
    class_file = export_directory / _CLASS_FILE_NAME
    names: Sequence[str] = ()
    if _CLASS_FILE_NAME in tree.files[export_directory]:
        names = read_indexed_names(class_file)
        if BACKGROUND not in names[:1]:
            export.notes.append(
                f"Not used: {class_file}, which does not start with the background, so its first name could be the "
                "mask value 0 or 1. Add the line `_background_`, or set `classes` in dataset.yaml."
            )
            return []
    elif _is_challenge_data(export.frames, export_directory / "Annotations"):
        names = VOC_CLASS_NAMES
    return [(value, name, class_file) for value, name in enumerate(names)]


def _is_challenge_data(frames: Sequence[Frame], box_directory: Path) -> bool:
    """Check the objects too, because users' datasets copy VOC's directory names, file names and XML header."""
    box_files = [box_directory / f"{frame.image.stem}.xml" for frame in frames[:_SAMPLED_FRAME_COUNT]]
    if not (box_files and all(file.is_file() for file in box_files)):
        return False
    contents = (read_bytes(file, MAX_NAME_FILE_BYTES) for file in box_files)
    return all(_VOC_SOURCE.search(content) and _VOC_OBJECT.search(content) for content in contents)
