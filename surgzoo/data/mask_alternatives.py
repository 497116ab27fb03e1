"""Finds the values of `masks` in dataset.yaml under which a dataset's files would pair, by trying each."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from surgzoo.data.dataset import Frame, Listing
from surgzoo.data.directory_names import classify_directory, is_derived_directory
from surgzoo.data.directory_search import DirectoryPair, contains_images, find_layout, list_groups, list_subdirectories
from surgzoo.data.file_index import Tree, get_relative_name
from surgzoo.data.manifest import Manifest
from surgzoo.data.pairing import pair_groups
from surgzoo.errors import DatasetError
from surgzoo.utils.text import format_count

_MAX_TRIED_VALUES = 4  # of each kind, since each one pairs the whole dataset again
_NAME_ENDING = re.compile(r"((?:[ _.-]\d?[A-Za-z]{2,}\d?)*)\.\w+$")  # _gtFine_labelIds.png, _1stHO.png or .png


def find_mask_alternatives(
    root: Path, pairs: Sequence[DirectoryPair], manifest: Manifest, tree: Tree | None
) -> dict[str, str]:
    """Return each dataset.yaml line that pairs all of its masks, with an example. `pairs` is the current layout."""
    if manifest.masks and not any(pair.is_complete for pair in pairs):
        return {}
    pair = max(pairs, key=lambda pair: (pair.is_complete, bool(pair.images)), default=DirectoryPair(root, None, None))
    alternatives = {}
    for value in (*_list_directory_values(pair), *_list_pattern_values(root, pair)):
        if frames := _try_pairing(root, replace(manifest, masks=value), tree):
            line = yaml.safe_dump({"masks": value}, allow_unicode=True, width=math.inf).strip()
            alternatives[line] = f"{format_count(len(frames), 'mask')}, such as {frames[0].mask}"
    return alternatives


def _try_pairing(root: Path, manifest: Manifest, tree: Tree | None) -> list[Frame]:
    """Return the frames if every mask pairs, as do at least half of the images and of their directories."""
    try:
        pairs = find_layout(root, manifest)
    except DatasetError:
        return []
    groups = list_groups(pairs, manifest, tree)
    listing = Listing()
    for group_listing in pair_groups(root, groups):
        listing.include(group_listing)
    is_partial = len(listing.frames) < len(listing.unlabelled) or 2 * len(groups) < len(pairs)
    return [] if is_partial or listing.problems else listing.frames


def _list_directory_values(pair: DirectoryPair) -> list[str]:
    """Return the subdirectories of the mask directory, or else the siblings of the image directory."""
    directory = pair.masks or pair.parent
    if pair.images in (None, pair.masks) or not directory.is_relative_to(pair.parent):
        return []
    return [
        get_relative_name(path, pair.parent)
        for path in list_subdirectories(directory)
        if path != pair.images and not is_derived_directory(path.name) and contains_images(path)
    ][:_MAX_TRIED_VALUES]


def _list_pattern_values(root: Path, pair: DirectoryPair) -> Iterator[str]:
    """Yield a pattern for each ending of the names in the directory that has the masks, if there are several."""
    directory = pair.masks or pair.images or root
    parent = pair.parent
    if parent != root and not pair.masks:
        directory = parent = root
    if not directory.is_relative_to(parent):
        return
    prefix = "" if directory == parent else f"{get_relative_name(directory, parent)}/"
    matches = (_NAME_ENDING.search(path.name) for _, path in Tree(directory).iterate_images())
    ending_counts = Counter((match[1], match[0]) for match in matches if match)
    if len(ending_counts) < 2:
        return
    is_beside_images = pair.masks in (None, pair.images)
    for (name_text, ending), _ in ending_counts.most_common(_MAX_TRIED_VALUES):
        if is_beside_images and (not name_text or classify_directory(name_text) == "images"):
            continue
        ends_other = any(other != ending and other.endswith(ending) for _, other in ending_counts)
        yield f"{prefix}*{'[0-9]' if ends_other else ''}{ending}"
