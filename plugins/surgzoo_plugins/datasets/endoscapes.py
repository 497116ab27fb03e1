"""Endoscapes-Seg50: laparoscopic cholecystectomy."""

from dataclasses import replace
from pathlib import Path

from surgzoo.classes import Class
from surgzoo.data import Frame, Listing, Tree, pair_files
from surgzoo.utils import format_count
from surgzoo_plugins.datasets.common import create_layout_error

CITATION = "Murali et al., 2023, arXiv:2312.12429, and Alapatt et al., 2021, arXiv:2112.13815"

CLASSES = (
    Class("background", (0,), group="anatomy"),  # mostly other tissue
    Class("cystic_plate", (1,), group="anatomy"),
    Class("calot_triangle", (2,), group="anatomy"),
    Class("cystic_artery", (3,), group="anatomy"),
    Class("cystic_duct", (4,), group="anatomy"),
    Class("gallbladder", (5,), group="anatomy"),
    Class("tool", (6,), group="tool"),
)

SPLIT_BY_DIRECTORY = {"train_seg": "train", "val_seg": "val", "test_seg": "test"}

MISLABELED_STEM = "153_32700"

MAX_SYMLINK_BYTES = 255  # a symlink that was extracted as a regular file contains only the path of its target


class Endoscapes:
    """Reads the masks in `semseg/` and the images in `{train,val,test}_seg/`, with the official split."""

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return _find_mask_directory(tree) is not None

    def read(self, tree: Tree) -> Listing:
        mask_directory = _find_mask_directory(tree)
        if not mask_directory:
            raise create_layout_error(tree.root, "Endoscapes-Seg50", "semseg/ beside train_seg/, val_seg/ or test_seg/")
        listing = Listing(
            classes=CLASSES, public=True, name="Endoscapes-Seg50", license="cc-by-nc-sa-4.0", credit=CITATION
        )
        for directory_name, split in SPLIT_BY_DIRECTORY.items():
            listing.include(_read_split(tree, mask_directory, directory_name), split=split)
        listing.frames = [_assign_video(frame) for frame in listing.frames]
        unused_masks = set(tree.list_images(mask_directory)) - {frame.mask.name for frame in listing.frames}
        if unused_masks:
            listing.notes.append(
                f"Not used: {format_count(len(unused_masks), 'mask')} in {mask_directory} without an image."
            )
        if any(frame.image.stem == MISLABELED_STEM for frame in listing.frames):
            listing.notes.append(f"{MISLABELED_STEM} is used as released, although its gallbladder is labeled as tool.")
        return listing


def _find_mask_directory(tree: Tree) -> Path | None:
    for directory in tree.find("semseg"):
        if directory == tree.root:
            continue
        parent = directory.parent
        # A split directory is a regular file if it is a symlink that was extracted as one.
        if tree.find_child(parent, *SPLIT_BY_DIRECTORY) or SPLIT_BY_DIRECTORY.keys() & tree.files[parent]:
            return directory
    return None


def _read_split(tree: Tree, mask_directory: Path, directory_name: str) -> Listing:
    """Pair the images in `directory_name`, such as train_seg, with their masks.

    In the official ZIP file, that directory or its files are symlinks into train/, val/ or test/. If they were
    extracted as regular files, the target directory is read instead. Most of its images belong to other tasks and have
    no mask.
    """
    root = mask_directory.parent
    image_directory = tree.find_child(root, directory_name)
    if not image_directory and directory_name not in tree.files[root]:
        return Listing()
    images = [image_directory / name for name in tree.list_images(image_directory)] if image_directory else []
    broken_symlinks = [image for image in images if _is_broken_symlink(image)]
    if image_directory and not broken_symlinks:
        return pair_files(tree.root, image_directory, mask_directory, spare_masks=True)
    split = SPLIT_BY_DIRECTORY[directory_name]
    target_directory = tree.find_child(root, split)
    if not target_directory:
        symlink = broken_symlinks[0] if broken_symlinks else root / directory_name
        problem = f"{symlink} is a broken symlink, and {root / split} is missing. Extract the ZIP file again."
        return Listing(problems=[problem])
    listing = pair_files(tree.root, target_directory, mask_directory, spare_masks=True)
    listing.unlabelled.clear()
    paired_names = {frame.image.name for frame in listing.frames}
    listing.problems += [
        f"{image} has no target in {target_directory}, or no mask in {mask_directory}. Extract the ZIP file again."
        for image in images
        if image.name not in paired_names
    ]
    return listing


def _is_broken_symlink(path: Path) -> bool:
    return not path.exists() or path.stat().st_size <= MAX_SYMLINK_BYTES


def _assign_video(frame: Frame) -> Frame:
    """Set the video and patient from a stem of the form `<video>_<frame number>`."""
    video = frame.image.stem.partition("_")[0]
    return replace(frame, video=video, patient=video)
