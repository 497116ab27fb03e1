"""CVAT's "Segmentation mask" format: masks in SegmentationClass/, and their classes in labelmap.txt."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from surgzoo.classes import Class, Color, encode_label, normalize_class_name
from surgzoo.data import (
    IMAGE_DIRECTORY_NAMES,
    Frame,
    Listing,
    Tree,
    assign_splits_by_list,
    check_splits_assigned,
    get_relative_name,
    pair_files,
)
from surgzoo.errors import DatasetError
from surgzoo.imaging import open_image, read_image_size
from surgzoo.utils import format_count, normalize_unicode, read_lines
from surgzoo_plugins.annotations.base import format_duplicate_annotation, infer_splits
from surgzoo_plugins.annotations.image_locator import check_image_directory

_LABELMAP_NAME = "labelmap.txt"
_LABELMAP_LINE_PATTERN = re.compile(r"(.+?):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?")

_SPLIT_LIST_DIRECTORY = Path("ImageSets", "Segmentation")

LabelsByClass = dict[str, dict[int, int | Color]]  # each class's mask values and colors, by label code


@dataclass(frozen=True)
class BackgroundPainter:
    """Paints the mask of a frame without shapes."""

    image: Path
    value: int

    @property
    def sources(self) -> list[Path | str]:
        return [self.image, f"background {self.value}"]

    def paint(self) -> np.ndarray:
        return np.full(read_image_size(self.image), self.value, np.uint8)


class CvatMasks:
    """Reads one or more "Segmentation mask" exports, whose masks contain colors or class indices.

    Args:
        images: The directory of the images, if they are not inside the exports.
    """

    def __init__(self, images: Path | None = None) -> None:
        self.images = images

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return bool(_find_mask_directories(tree))

    def read(self, tree: Tree) -> Listing:
        check_image_directory(self.images)
        exports = {}
        for mask_directory in _find_mask_directories(tree):
            export_directory = mask_directory.parent
            image_directory = self._find_image_directory(tree, export_directory)
            exports[export_directory] = pair_files(tree.root, image_directory, mask_directory)
        labels, colors = _merge_labelmaps(exports)
        names = sorted(labels, key=lambda name: not _is_background(name))
        has_background = any(map(_is_background, names))
        listing = Listing()
        for export_directory, export in exports.items():
            if has_background:
                image_directory = self._find_image_directory(tree, export_directory)
                empty_frames = _find_empty_frames(tree, export, export_directory, image_directory)
                if empty_frames:
                    _add_empty_frames(export, empty_frames, _reserve_gray_value(labels, names[0]))
                    listing.differs_from_v1 = True
            assign_splits_by_list(export, export_directory / _SPLIT_LIST_DIRECTORY)
            if export_directory != tree.root:
                prefix = get_relative_name(export_directory, tree.root)
                export.frames = [replace(frame, local_path=f"{prefix}/{frame.local_path}") for frame in export.frames]
            listing.include(export)
        _resolve_shared_images(listing)
        listing.frames = infer_splits(listing.frames)
        check_splits_assigned(listing)
        listing.classes = tuple(Class(name, tuple(labels[name].values()), colors[name]) for name in names)
        return listing

    def _find_image_directory(self, tree: Tree, export_directory: Path) -> Path:
        image_directory = self.images or tree.find_child(export_directory, *IMAGE_DIRECTORY_NAMES)
        if not image_directory:
            raise DatasetError(
                f"{export_directory} has masks but no images. Export with images, or set `images:` in dataset.yaml to "
                "their directory."
            )
        return image_directory


def _find_mask_directories(tree: Tree) -> list[Path]:
    return [
        directory
        for directory in tree.find("segmentationclass")
        if directory != tree.root and _LABELMAP_NAME in tree.files[directory.parent]
    ]


def _is_background(name: str) -> bool:
    return normalize_class_name(name) == "background"


def _merge_labelmaps(exports: dict[Path, Listing]) -> tuple[LabelsByClass, dict[str, Color]]:
    """Return the labels of each class in all exports, and its color in the first export that has it."""
    labels: LabelsByClass = defaultdict(dict)
    colors: dict[str, Color] = {}
    for export_directory, export in exports.items():
        export_colors = _read_labelmap(export_directory / _LABELMAP_NAME)
        sample_mask = export.frames[0].mask if export.frames else None
        for name, class_labels in _infer_labels(export_colors, sample_mask).items():
            labels[name] |= {encode_label(label): label for label in class_labels}
            colors.setdefault(name, export_colors[name])
    return labels, colors


def _read_labelmap(file: Path) -> dict[str, Color]:
    colors = {}
    for line in read_lines(file):
        match = _LABELMAP_LINE_PATTERN.fullmatch(line)
        if not match or any(int(channel) > 255 for channel in match.group(2, 3, 4)):
            raise DatasetError(
                f"{file}: expected lines of the form `name:R,G,B::` with values from 0 to 255, got {line[:80]!r}. "
                "Correct that line."
            )
        colors[match[1].strip()] = (int(match[2]), int(match[3]), int(match[4]))
    return colors


def _infer_labels(colors: dict[str, Color], sample_mask: Path | None) -> dict[str, list[int | Color]]:
    """Return the labels of each class: its color, its line index in labelmap.txt, or both.

    Both are accepted unless one class's color is another's index, in which case the mode of `sample_mask` decides.
    """
    name_by_index_code = {encode_label(index): name for index, name in enumerate(colors)}
    is_ambiguous = any(name_by_index_code.get(encode_label(color), name) != name for name, color in colors.items())
    if not is_ambiguous:
        return {name: [color, index] for index, (name, color) in enumerate(colors.items())}
    if sample_mask:
        with open_image(sample_mask) as image:
            if image.mode == "L":
                return {name: [index] for index, name in enumerate(colors)}
    return {name: [color] for name, color in colors.items()}


def _find_empty_frames(tree: Tree, export: Listing, export_directory: Path, image_directory: Path) -> list[Frame]:
    """Return the listed frames without a mask. CVAT writes no mask for a frame without shapes."""
    list_directory = export_directory / _SPLIT_LIST_DIRECTORY
    list_files = [list_directory / name for name in tree.files.get(list_directory, ()) if name.lower().endswith(".txt")]
    list_file_by_stem = {normalize_unicode(line).casefold(): file for file in list_files for line in read_lines(file)}
    key_root = tree.root if image_directory.is_relative_to(tree.root) else image_directory
    frames = []
    for image in export.unlabelled:
        name = get_relative_name(image, image_directory)
        stem = name.rpartition(".")[0]
        list_file = list_file_by_stem.get(stem.casefold())
        # An instance mask proves that the frame has shapes, so its class mask is missing rather than empty.
        instance_mask = export_directory / "SegmentationObject" / f"{stem}.png"
        if list_file and not instance_mask.exists():
            frames.append(Frame(get_relative_name(image, key_root), image, list_file, local_path=name))
    return frames


def _add_empty_frames(export: Listing, frames: list[Frame], background_value: int) -> None:
    for frame in frames:
        del export.unlabelled[frame.image]
        export.frames.append(replace(frame, painter=BackgroundPainter(frame.image, background_value)))
    export.frames.sort(key=lambda frame: frame.key)
    export.notes.append(
        f"Read as background: {format_count(len(frames), 'listed frame')} without a mask, such as {frames[0].image}."
    )


def _reserve_gray_value(labels: LabelsByClass, name: str) -> int:
    """Return a gray value that encodes the class `name`. If it has only colors, add an unused one to `labels`."""
    used_codes = {code for other_name, codes in labels.items() if other_name != name for code in codes}
    available_values = [value for value in range(256) if encode_label(value) not in used_codes]
    gray_value = min(available_values, key=lambda value: encode_label(value) not in labels[name])
    labels[name].setdefault(encode_label(gray_value), gray_value)
    return gray_value


def _resolve_shared_images(listing: Listing) -> None:
    """Assign each image to one export. With `images` in dataset.yaml, all exports share one image directory."""
    mask_by_image: dict[Path, Path] = {}
    for frame in listing.frames:
        listing.unlabelled.pop(frame.image, None)
        first_mask = mask_by_image.setdefault(frame.image, frame.mask)
        if first_mask != frame.mask:
            listing.problems.append(format_duplicate_annotation(frame.image, first_mask, frame.mask))
