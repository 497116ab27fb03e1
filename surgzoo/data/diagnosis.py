"""One error message for all files that cannot be paired: what was found, an example and the likeliest fix."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from surgzoo.data.dataset import Listing
from surgzoo.data.directory_names import MASK_KEYWORDS, classify_directory
from surgzoo.data.manifest import format_alternatives
from surgzoo.data.pairing import MASK_AFFIX, PairingProblem
from surgzoo.imaging.io import IMAGE_SUFFIXES
from surgzoo.imaging.unsupported_formats import describe_unsupported_file, identify_unsupported_format
from surgzoo.utils.text import format_count

_MAX_LISTED_NAMES = 3
_MAX_LISTED_GROUPS = 5

_NUMBER = re.compile(r"\d+")
_SUFFIXES = re.compile(r"(?:\.[a-z]\w{0,5}){1,2}$")  # .png, .png.json or .nii.gz
_MASK_KEYWORD = re.compile(rf"(?<![a-z])(?:{MASK_KEYWORDS})(?![a-z])", re.IGNORECASE)
_ANNOTATION_SUFFIXES = (".json", ".jsonl", ".ndjson", ".geojson", ".xml", ".csv")

_EXPORT_ADVICE = "If it has annotations, export them as PNG masks or as COCO."


class PairingDiagnosis(PairingProblem):
    """The one problem that `diagnose_pairing` leaves."""


def diagnose_pairing(
    listing: Listing, files: Iterable[Path], skip_unlabelled: bool, alternatives: Mapping[str, str] = {}
) -> None:
    """Replace the unlabelled images and each `PairingProblem` of `listing` with one problem.

    Args:
        listing: A reader's result. With `skip_unlabelled`, it keeps its unlabelled images.
        files: The dataset's files, among which annotations that were not read are searched.
        skip_unlabelled: Whether images without a mask are no problem in themselves.
        alternatives: The dataset.yaml lines under which the files would pair, with their meanings.
    """
    problems = [problem for problem in listing.problems if isinstance(problem, PairingProblem)]
    is_skipping = skip_unlabelled and bool(listing.frames)
    unlabelled = {} if is_skipping else listing.unlabelled
    if not (problems or unlabelled) or any(isinstance(problem, PairingDiagnosis) for problem in problems):
        return
    images = [*unlabelled, *(path for problem in problems for path in problem.images)]
    masks = [path for problem in problems for path in problem.masks]

    counts = [format_count(len(paths), noun) for noun, paths in (("image", images), ("mask", masks)) if paths]
    lines = [f"Cannot pair {' and '.join(counts)}; found {format_count(len(listing.frames), 'pair')}."]
    lines += [f"{label}: {_describe_files(paths)}" for label, paths in (("Images", images), ("Masks", masks)) if paths]
    examples = [f"{image} {unlabelled[image]}." for image in list(unlabelled)[:1]]
    example_by_kind = {(bool(problem.images), bool(problem.masks)): problem for problem in reversed(problems)}
    lines += [f"Example: {example}" for example in (*examples, *reversed(example_by_kind.values()))]
    lines.append(_suggest_pairing_fix(listing, images, masks, files, alternatives))

    listing.problems = [problem for problem in listing.problems if not isinstance(problem, PairingProblem)]
    listing.problems.insert(0, PairingDiagnosis(_join_lines(lines), images, masks))
    if not is_skipping:
        listing.unlabelled = {}


def diagnose_layout(
    headline: str, root: Path, files: Sequence[Path], default_fix: str, alternatives: Mapping[str, str] = {}
) -> str:
    """Return the error message for `files` below `root`, among which the images or the masks were not found."""
    groups = _group_files(root, files)
    lines = [headline]
    for paths in groups[:_MAX_LISTED_GROUPS]:
        lines.append(f"Found {format_count(len(paths), _get_noun(paths[0]))} {_describe_files(paths)}")
    if len(groups) > _MAX_LISTED_GROUPS:
        lines.append(f"Found {format_count(sum(map(len, groups[_MAX_LISTED_GROUPS:])), 'other file')}")
    lines.append(_suggest_alternatives(alternatives) or _suggest_conversion(root, groups, default_fix))
    return _join_lines(lines)


def _suggest_pairing_fix(
    listing: Listing, images: list[Path], masks: list[Path], files: Iterable[Path], alternatives: Mapping[str, str]
) -> str:
    if alternatives:
        return _suggest_alternatives(alternatives)
    used_paths = {path for frame in listing.frames for path in (frame.image, *frame.sources)}
    used_paths.update(listing.unlabelled, images, masks)
    unread_files = [path for path in files if path not in used_paths and _may_be_counterpart(path)]
    if images and not masks and (fix := _describe_namesake(images, unread_files)):
        return f"{fix} To leave them out, set `skip_unlabelled: true` in dataset.yaml."
    if not images and (fix := _describe_namesake(masks, filter(identify_unsupported_format, unread_files))):
        return fix
    if images and not masks and all(_MASK_KEYWORD.search(image.stem) for image in images):
        return "These are named like masks. Merge the masks of each frame into one file, or move the extra ones out."
    if images and not masks:
        return "Add their ground truth, move them out, or set `skip_unlabelled: true` in dataset.yaml."
    if masks and not images:
        return "Add their frames, or move these masks out."
    if offset := _find_number_offset(listing, images, masks):
        return (
            f"The masks' numbers differ from the images' by {offset:+}, so equal numbers may be different frames. "
            "Renumber one side."
        )
    return (
        "Rename the files so that each image has one mask, with the same subdirectories and stem, and move out those "
        "that have no counterpart. Files are never paired by order, or across different numbers or video names."
    )


def _suggest_alternatives(alternatives: Mapping[str, str]) -> str:
    if not alternatives:
        return ""
    if len(alternatives) == 1:
        return f"If these are the masks, add this line to dataset.yaml:{format_alternatives(dict(alternatives))}"
    return (
        "There are several sets of masks. Merge them into one mask per frame, or add one of these lines to "
        f"dataset.yaml:{format_alternatives(dict(alternatives))}"
    )


def _suggest_conversion(root: Path, groups: Sequence[Sequence[Path]], default_fix: str) -> str:
    """Return advice for files that seem to be the frames or their annotations, but in a format that is not read."""
    images = [path for paths in groups if _is_image(paths[0]) for path in paths]
    other_groups = [paths for paths in groups if not _is_image(paths[0])]
    if fix := _describe_namesake(images, (path for paths in other_groups for path in paths)):
        return fix
    for paths in other_groups:
        path = paths[0]
        role = classify_directory(path.parent.name) if path.parent != root else None
        # One source video or weights file among many images is not the data.
        if (role or 2 * len(paths) >= len(images)) and (message := describe_unsupported_file(path)):
            return message
        if images and (role == "masks" or path.suffix.lower() in _ANNOTATION_SUFFIXES):
            return f"{path} is in no recognized format. {_EXPORT_ADVICE} {default_fix}"
    return default_fix


def _describe_namesake(unpaired_paths: Iterable[Path], unread_files: Iterable[Path]) -> str:
    """Return advice if an unread file has the name of an unpaired one, so that it may be its counterpart."""
    path_by_name = {_get_base_name(path): path for path in unpaired_paths}
    for file in unread_files:
        path = path_by_name.get(_get_base_name(file))
        if not path:
            continue
        if _is_image(file):
            return f"{file} may be the mask of {path}, but is outside the mask directory. Move all masks into one."
        return describe_unsupported_file(file) or (
            f"{file} has the name of {path}, but is in no recognized format. {_EXPORT_ADVICE}"
        )
    return ""


def _may_be_counterpart(path: Path) -> bool:
    return not _is_image(path) or classify_directory(path.parent.name) == "masks"


def _find_number_offset(listing: Listing, images: list[Path], masks: list[Path]) -> int:
    """Return the constant by which the last numbers of all masks' names exceed those of all images', or else 0."""
    image_numbers = sorted(_parse_last_numbers([*images, *(frame.image for frame in listing.frames)]))
    mask_numbers = sorted(_parse_last_numbers([*masks, *(frame.mask for frame in listing.frames)]))
    if not 1 < len(image_numbers) == len(mask_numbers):
        return 0
    offset, *other_offsets = {mask - image for image, mask in zip(image_numbers, mask_numbers, strict=True)}
    return 0 if other_offsets else offset


def _parse_last_numbers(paths: Iterable[Path]) -> Iterator[int]:
    for path in paths:
        yield from map(int, _NUMBER.findall(path.stem)[-1:])


def _group_files(root: Path, files: Iterable[Path]) -> list[list[Path]]:
    """Group files by their type and by the form of their top directory's name, largest group first."""
    groups = defaultdict(list)
    for path in files:
        suffix = _SUFFIXES.search(path.name.lower())
        file_type = "image" if _is_image(path) else suffix and path.suffix.lower()
        top_directory = path.parts[len(root.parts) : -1][:1]
        groups[file_type, path.anchor, _NUMBER.sub("#", "".join(top_directory))].append(path)
    return sorted(groups.values(), key=len, reverse=True)


def _get_noun(path: Path) -> str:
    if _is_image(path):
        return "image"
    file_format = identify_unsupported_format(path)
    return f"{file_format.name} file" if file_format else "file"


def _describe_files(paths: Collection[Path]) -> str:
    """Return text such as "in 3 directories below data/masks, named case#_#.png"."""
    directories = {path.parent for path in paths}
    location = os.path.commonpath(directories) or os.curdir
    if len(directories) > 1:
        location = f"{len(directories):,} directories below {location}"
    names = Counter(path.name if len(paths) <= _MAX_LISTED_NAMES else _get_name_pattern(path) for path in paths)
    text = ", ".join(name for name, _ in names.most_common(_MAX_LISTED_NAMES))
    return f"in {location}, named {text}{', ...' if len(names) > _MAX_LISTED_NAMES else ''}"


def _get_name_pattern(path: Path) -> str:
    suffix = path.suffix if _SUFFIXES.search(path.name.lower()) else ""
    return _NUMBER.sub("#", path.name.removesuffix(suffix)) + suffix


def _get_base_name(path: Path) -> str:
    return MASK_AFFIX.sub("", _SUFFIXES.sub("", path.name.casefold()), count=1)


def _is_image(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES)


def _join_lines(lines: Iterable[str]) -> str:
    return "\n    ".join(lines)
