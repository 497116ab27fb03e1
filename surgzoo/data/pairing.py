"""Pairs images with masks by relative path and stem."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Self

from surgzoo.data.dataset import Frame, Listing
from surgzoo.data.directory_names import Role
from surgzoo.data.file_index import Tree, get_relative_name
from surgzoo.data.name_matching import FileName, match_names
from surgzoo.utils.text import format_count

# frame_1_mask, mask_frame_1, frame_1.jpg.png and mask_1 are all masks of frame_1.
_MASK_KEYWORDS = "mask|gt|labels?|seg|segmentation|annotation"
MASK_AFFIX = re.compile(rf"[ _.-](?:{_MASK_KEYWORDS})$|(?:^|(?<=/))(?:{_MASK_KEYWORDS})(?:[ _.-]|(?=\d))(?!.*/)")
_IMAGE_AFFIX = re.compile(r"[ _.-](?:image|img|frame)$|(?:^|(?<=/))(?:image|img|frame)[ _.-]?(?!.*/)")
_IMAGE_SUFFIX = re.compile(r"\.(png|jpe?g|bmp|tiff?|webp)$")

type _NamedPath = tuple[str, Path]  # an item of `Tree.iterate_images`


class PairingProblem(str):
    """An item of `Listing.problems` that keeps its unpaired files, so that one diagnosis can replace all such items.

    Args:
        message: The error message.
        images: The images that it is about.
        masks: The masks or annotation files that it is about.
    """

    images: Sequence[Path]
    masks: Sequence[Path]

    def __new__(cls, message: str, images: Sequence[Path] = (), masks: Sequence[Path] = ()) -> Self:
        problem = super().__new__(cls, message)
        problem.images = images
        problem.masks = masks
        return problem


class FileGroup(NamedTuple):
    """The files of an image directory and of its mask directory."""

    image_directory: Path
    mask_directory: Path
    images: list[_NamedPath]
    masks: list[_NamedPath]
    mask_pattern: str


def pair_files(
    root: Path, images: Path, masks: Path, *, spare_masks: bool = False, tree: Tree | None = None
) -> Listing:
    """Pair the images below one directory with the masks below another.

    Files are matched by relative path and stem, ignoring case and file suffix. A mask's stem may start or end with
    `mask`, `gt`, `label`, `seg`, `segmentation` or `annotation`. If that leaves masks without an image, the paths may
    also differ by constant text, as `endoscopy_0001` and `mask_0001` do.

    Args:
        root: The dataset's root directory, to which each `Frame.key` is relative.
        images: The image directory, which is searched recursively.
        masks: The mask directory, which is searched recursively. If it equals `images`, the masks are the files whose
            stems have one of the affixes above.
        spare_masks: Whether to allow masks without an image, for a mask directory that several splits share. No
            constant text is then inferred.
        tree: An index that contains both directories, which avoids listing them again.

    Returns:
        A listing with the pairs in `frames`, the images without a mask in `unlabelled`, and a message in `problems`
        for each mask without an image and each ambiguous stem.

    Raises:
        DatasetError: A directory cannot be listed, or exceeds the limits of `Tree`.
    """
    group = list_file_group(images, masks, tree)
    return _pair_stems(root, group, spare_masks=True) if spare_masks else pair_groups(root, [group])[0]


def list_file_group(
    images: Path, masks: Path, tree: Tree | None, image_pattern: str = "", mask_pattern: str = ""
) -> FileGroup:
    """List the images below both directories. A pattern selects the file names, with shell wildcards."""
    image_files = _list_images(images, tree, image_pattern)
    mask_files = _list_images(masks, tree, mask_pattern)
    if images == masks and not mask_pattern:
        mask_files = [(name, path) for name, path in mask_files if MASK_AFFIX.search(get_stem(name))]
    if masks.is_relative_to(images):
        mask_paths = {path for _, path in mask_files}
        image_files = [(name, path) for name, path in image_files if path not in mask_paths]
        if masks != images:
            image_files = [(name, path) for name, path in image_files if not path.is_relative_to(masks)]
    elif images.is_relative_to(masks):
        mask_files = [(name, path) for name, path in mask_files if not path.is_relative_to(images)]
    return FileGroup(images, masks, image_files, mask_files, mask_pattern)


def pair_groups(root: Path, groups: Sequence[FileGroup]) -> list[Listing]:
    """Return a listing for each group. Constant text is inferred once for all, and only if equal stems leave masks."""
    listings = [_pair_stems(root, group) for group in groups]
    if not any(listing.problems for listing in listings):
        return listings
    images = _parse_names(root, groups, "images")
    masks = _parse_names(root, groups, "masks")
    stem_pairs = {(frame.image, frame.mask) for listing in listings for frame in listing.frames}
    readings = match_names(images, masks, groups[0].mask_pattern) if images and masks else ()
    candidates = [reading for reading in readings if reading.items() > stem_pairs]
    if not candidates:
        return listings

    mask_by_image = max(candidates, key=len)
    for reading in candidates:
        if not reading.items() <= mask_by_image.items():
            image, mask = min(reading.items() - mask_by_image.items())
            message = f"{mask} may belong to {image}, but the paths also allow another pairing."
            listings[0].problems.insert(0, PairingProblem(message))
            return listings
    listings = [_apply_pairs(root, group, mask_by_image) for group in groups]
    image, mask = min(mask_by_image.items() - stem_pairs)
    listings[0].notes.append(
        f"Paired {format_count(len(mask_by_image), 'frame')} with masks whose paths differ by constant text, "
        f"such as {image} with {mask}."
    )
    return listings


def get_stem(name: str) -> str:
    """Return the case-folded path `name` without its file suffix."""
    return name.rpartition(".")[0].casefold()


def _list_images(directory: Path, tree: Tree | None, pattern: str) -> list[_NamedPath]:
    if not tree or directory not in tree.files:
        tree = Tree(directory)
    files = list(tree.iterate_images(directory))
    if not pattern:
        return files
    return [(name, path) for name, path in files if fnmatchcase(name.rpartition("/")[2].casefold(), pattern.casefold())]


def _pair_stems(root: Path, group: FileGroup, *, spare_masks: bool = False) -> Listing:
    images_by_stem = defaultdict[str, list[_NamedPath]](list)
    for name, path in group.images:
        images_by_stem[get_stem(name)].append((name, path))
    masks_by_stem = _group_masks(group.masks, images_by_stem)

    pairs = []
    conflicts = []
    for stem, stem_images in images_by_stem.items():
        mask_paths = masks_by_stem.get(stem, [])
        if len(stem_images) == 1 and len(mask_paths) <= 1:
            pairs.append((stem_images[0], mask_paths[0] if mask_paths else None))
            continue
        image_paths = [path for _, path in stem_images]
        paths = " and ".join(map(str, image_paths if len(image_paths) > 1 else mask_paths))
        conflicts.append(PairingProblem(f"{paths} have the same stem.", image_paths, mask_paths))
    unpaired_masks = (path for stem, paths in masks_by_stem.items() if stem not in images_by_stem for path in paths)
    listing = _create_listing(root, group, pairs, () if spare_masks else unpaired_masks)
    listing.problems[:0] = conflicts
    return listing


def _group_masks(mask_files: list[_NamedPath], image_stems: Collection[str]) -> dict[str, list[Path]]:
    """Group masks by their image's stem, removing affixes only where the stems do not match with them."""
    masks_by_stem = defaultdict(list)
    stem_by_stripped_stem: dict[str, str] = {}  # built on first use, since most datasets do not need it
    for name, path in mask_files:
        stem = get_stem(name)
        if stem not in image_stems:
            stem = _IMAGE_SUFFIX.sub("", MASK_AFFIX.sub("", stem, count=1))
            if stem not in image_stems:
                if not stem_by_stripped_stem:
                    stem_by_stripped_stem = {_IMAGE_AFFIX.sub("", image_stem): image_stem for image_stem in image_stems}
                stem = stem_by_stripped_stem.get(stem, stem)
        masks_by_stem[stem].append(path)
    return masks_by_stem


def _parse_names(root: Path, groups: Sequence[FileGroup], role: Role) -> dict[Path, FileName]:
    names = {}
    for index, group in enumerate(groups):
        parent = group.image_directory.parent
        ancestors = get_relative_name(parent, root).casefold().split("/") if parent.is_relative_to(root) else []
        for name, path in getattr(group, role):
            *directories, stem = get_stem(name).split("/")
            names[path] = FileName(index, tuple(ancestors), tuple(directories), stem)
    return names


def _apply_pairs(root: Path, group: FileGroup, mask_by_image: dict[Path, Path]) -> Listing:
    pairs = [((name, path), mask_by_image.get(path)) for name, path in group.images]
    paired_masks = {mask for _, mask in pairs}
    return _create_listing(root, group, pairs, (path for _, path in group.masks if path not in paired_masks))


def _create_listing(
    root: Path, group: FileGroup, pairs: Iterable[tuple[_NamedPath, Path | None]], unpaired_masks: Iterable[Path]
) -> Listing:
    images = group.image_directory
    key_prefix = f"{get_relative_name(images, root)}/" if images != root and images.is_relative_to(root) else ""
    listing = Listing()
    for (name, image), mask in pairs:
        if mask:
            listing.frames.append(Frame(key_prefix + name, image, mask, local_path=name))
        else:
            listing.unlabelled[image] = f"has no mask in {group.mask_directory}"
    listing.problems += [PairingProblem(f"{mask} has no frame in {images}.", masks=[mask]) for mask in unpaired_masks]
    return listing
