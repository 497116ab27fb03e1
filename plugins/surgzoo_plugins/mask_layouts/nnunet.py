"""The raw layout of nnU-Net with 2D images: imagesTr/, labelsTr/ and dataset.json."""

import re
from dataclasses import replace
from pathlib import Path

from surgzoo.classes import Class
from surgzoo.data import Frame, Listing, Tree, get_relative_name, pair_files
from surgzoo.errors import DatasetError
from surgzoo.utils import format_count, normalize_unicode, read_json
from surgzoo_plugins.datasets.common import create_layout_error
from surgzoo_plugins.mask_layouts.class_names import MASK_VALUE, create_classes
from surgzoo_plugins.mask_layouts.nnunet_splits import SPLIT_FILE_NAME, apply_split_file

_DATASET_FILE_NAME = "dataset.json"
_CHANNEL_SUFFIX = "_0000"
_IGNORE_LABEL = "ignore"


class NnUNet:
    """Reads one dataset whose cases each have one grayscale or RGB image, `CASE_0000.png`."""

    generic = True

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return bool(_find_dataset_directories(tree))

    def read(self, tree: Tree) -> Listing:
        directory = _select_dataset_directory(tree)
        listing = _read_cases(tree, directory, "tr")
        if split_file := _find_split_file(tree, directory):
            apply_split_file(listing, split_file)
        test_listing = _read_cases(tree, directory, "ts")
        if test_listing.frames:
            listing.frames = [replace(frame, split=frame.split or "train") for frame in listing.frames]
        listing.include(test_listing, split="test")
        if _DATASET_FILE_NAME in tree.files[directory]:
            listing.classes, listing.ignore = _read_labels(directory / _DATASET_FILE_NAME)
        return listing


def _find_dataset_directories(tree: Tree) -> list[Path]:
    """Require image files, so that NIfTI and other volumes reach the built-in reader, which names their format."""
    image_directories = (directory for directory in tree.find("imagestr") if directory != tree.root)
    parents = (directory.parent for directory in image_directories if tree.list_images(directory))
    return [parent for parent in parents if tree.find_child(parent, "labelstr")]


def _select_dataset_directory(tree: Tree) -> Path:
    directories = _find_dataset_directories(tree)
    if not directories:
        raise create_layout_error(tree.root, "nnU-Net", "2D images such as imagesTr/CASE_0000.png, beside labelsTr/")
    if len(directories) > 1:
        raise DatasetError(
            f"{tree.root} contains {len(directories):,} nnU-Net datasets. Pass the directory of one, such as "
            f"{directories[0]}."
        )
    return directories[0]


def _find_split_file(tree: Tree, directory: Path) -> Path | None:
    """Search the dataset's directory, and then its namesake in nnUNet_preprocessed/ if `tree` includes that."""
    candidates = [directory, *tree.find(re.escape(tree.get_name(directory)))]
    return next((path / SPLIT_FILE_NAME for path in candidates if SPLIT_FILE_NAME in tree.files[path]), None)


def _read_cases(tree: Tree, directory: Path, subset: str) -> Listing:
    """List the frames of the `subset` "tr" or "ts"."""
    image_directory = tree.find_child(directory, f"images{subset}")
    mask_directory = tree.find_child(directory, f"labels{subset}")
    if not (image_directory and mask_directory) or (subset == "ts" and not tree.files[mask_directory]):
        return Listing()  # the test set and its masks are optional
    _check_one_file_per_case(tree, image_directory, mask_directory)
    listing = _pair_cases(tree, image_directory, mask_directory)
    return listing if listing.frames else pair_files(tree.root, image_directory, mask_directory, tree=tree)


def _pair_cases(tree: Tree, image_directory: Path, mask_directory: Path) -> Listing:
    """Pair `CASE_0000.png` with `CASE.png`. `pair_files` treats every number as part of a frame's identity."""
    masks = [mask for _, mask in tree.iterate_images(mask_directory)]
    mask_by_case = {normalize_unicode(mask.stem): mask for mask in masks}
    key_prefix = get_relative_name(image_directory, tree.root)
    listing = Listing()
    for name, image in tree.iterate_images(image_directory):
        stem = name.rpartition(".")[0]
        mask = mask_by_case.pop(stem.removesuffix(_CHANNEL_SUFFIX), None) or mask_by_case.pop(stem, None)
        if mask:
            # The video is inferred from the mask's name, since the channel would be parsed as the frame number.
            listing.frames.append(Frame(f"{key_prefix}/{name}", image, mask, local_path=normalize_unicode(mask.name)))
        else:
            listing.unlabelled[image] = f"has no mask in {mask_directory}"
    unpaired_masks = set(masks) - {frame.mask for frame in listing.frames}
    if unpaired_masks:
        listing.problems.append(
            f"{image_directory} has no image for {format_count(len(unpaired_masks), 'mask')}, such as "
            f"{min(unpaired_masks)}. Add each as CASE{_CHANNEL_SUFFIX}.png, or move the masks out."
        )
    return listing


def _check_one_file_per_case(tree: Tree, image_directory: Path, mask_directory: Path) -> None:
    image_stems = {name.rpartition(".")[0] for name in tree.list_images(image_directory)}
    for mask_name in tree.list_images(mask_directory):
        case = mask_name.rpartition(".")[0]
        if {f"{case}_0000", f"{case}_0001"} <= image_stems:
            raise DatasetError(
                f"{image_directory}: expected one grayscale or RGB file per case, got a file per channel, such as "
                f"{case}_0000 and {case}_0001. Combine the channels into one RGB image, {case}_0000.png."
            )


def _read_labels(file: Path) -> tuple[tuple[Class, ...], tuple[int, ...] | None]:
    """Return the classes and the ignored values."""
    content = read_json(file)
    labels = content.get("labels") if isinstance(content, dict) else None
    if not isinstance(labels, dict):
        raise DatasetError(f'{file}: expected `labels`, such as {{"background": 0, "tool": 1}}. Add it.')
    is_version_1 = all(key.isdecimal() for key in labels)  # it maps values to names
    entries = [(str(name), value) for value, name in labels.items()] if is_version_1 else labels.items()
    named_values = [(_parse_label_value(value, name, file), name, file) for name, value in entries]
    classes = create_classes(named_values, file)
    ignored_values = tuple(value for value, name, _ in named_values if name == _IGNORE_LABEL)
    return tuple(entry for entry in classes if entry.name != _IGNORE_LABEL), ignored_values or None


def _parse_label_value(value: object, name: str, file: Path) -> int:
    values = value if isinstance(value, list) else [value]
    if len(values) > 1:
        raise DatasetError(
            f"{file}: the label {name!r} is a region of several mask values, but each pixel can have only one class. "
            "In `labels`, give each value its own name. To train on a region, use `merge` in dataset.yaml."
        )
    if not (values and MASK_VALUE.fullmatch(str(values[0]))):
        raise DatasetError(f"{file}: expected a mask value for the label {name!r}, got {value!r:.80}. Correct it.")
    return int(str(values[0]))
