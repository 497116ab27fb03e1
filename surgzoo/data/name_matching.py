"""Matches image and mask paths that differ by constant text, such as `endoscopy_0001` and `mask_0001`.

A path's key is its words and numbers, without the words that every path on its side has and the other side lacks.
Equal keys pair. Numbers stay in the key, so `case1_0001` never pairs with `case2_0001`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from surgzoo.data.directory_names import IMAGE_KEYWORDS, MASK_KEYWORDS
from surgzoo.data.frame_names import NAMED_ID
from surgzoo.data.split_directories import SPLIT_BY_NAME

_TOKEN = re.compile(r"(\d+)|([^\W\d_]+)")
_DIGIT = re.compile(r"\d")
_LAST_FIELD = re.compile(r"(?<=[ _.-])[^\W_]+$")
_POSITION_ID = re.compile(rf"{NAMED_ID.pattern}|(?:seq|sequence|clip|frame|slice)\d")

# A marker only says that a file is an image or a mask. Any other word may name a video or a view.
_IMAGE_MARKER = re.compile(rf"(?:left)?(?:{IMAGE_KEYWORDS})(?:bit)?")
_MASK_MARKER = rf"(?:{MASK_KEYWORDS}|colou?r|binary|ground){{1,2}}(?:fine|coarse|train)?(?:ids?)?"


class FileName(NamedTuple):
    """A file's case-folded path without its suffix."""

    group: int  # the index of its pair of directories; only files of one group pair
    ancestors: tuple[str, ...]  # the directories from the dataset's root down to the image or mask directory
    directories: tuple[str, ...]  # the directories below that one
    stem: str


class _Side(NamedTuple):
    tokens: dict[Path, list[str]]
    numbered_suffix: str  # a constant last field with a digit, such as `manual1`, which `tokens` omit


def match_names(
    images: Mapping[Path, FileName], masks: Mapping[Path, FileName], mask_pattern: str
) -> Iterator[dict[Path, Path]]:
    """Yield the mask of each image under each reading of the paths that pairs at least half of the masks.

    The words of `mask_pattern`, by which the user selected the masks, count as markers.
    """
    mask_marker = re.compile("|".join([_MASK_MARKER, *_tokenize_text(mask_pattern.casefold())]))
    # Flat masks may omit the images' video directories, if the file names are unique without them.
    may_omit_directories = any(name.directories for name in images.values()) and not any(
        name.directories for name in masks.values()
    )
    for omits_directories in (False, True) if may_omit_directories else (False,):
        mask_by_image = _match_keys(images, masks, mask_marker, omits_directories)
        if 2 * len(mask_by_image) >= len(masks):
            yield mask_by_image


def _match_keys(
    images: Mapping[Path, FileName],
    masks: Mapping[Path, FileName],
    mask_marker: re.Pattern[str],
    omits_directories: bool,
) -> dict[Path, Path]:
    """Return the mask of each image, or nothing if the constant text may identify a video or a key is ambiguous."""
    image_side = _tokenize_side(images, masks, omits_directories)
    mask_side = _tokenize_side(masks, images, omits_directories)
    image_words = _find_constant_words(image_side, mask_side, _IMAGE_MARKER)
    mask_words = _find_constant_words(mask_side, image_side, mask_marker)
    images_are_named = omits_directories or _has_name(image_side, image_words, _IMAGE_MARKER)
    if images_are_named and _has_name(mask_side, mask_words, mask_marker):
        return {}  # such as smith_0001 and jones_0001
    if image_side.numbered_suffix and mask_side.numbered_suffix:
        return {}

    images_by_key = _group_by_key(images, image_side, image_words | mask_words)
    mask_by_image = {}
    for key, mask_paths in _group_by_key(masks, mask_side, image_words | mask_words).items():
        image_paths = images_by_key.get(key)
        if not image_paths:
            continue
        if len(image_paths) > 1 or len(mask_paths) > 1:
            return {}
        mask_by_image[image_paths[0]] = mask_paths[0]
    return mask_by_image


def _tokenize_side(
    names: Mapping[Path, FileName], other_names: Mapping[Path, FileName], omits_directories: bool
) -> _Side:
    suffix = _find_numbered_suffix(names, other_names)
    tokens = {}
    for path, name in names.items():
        stem = name.stem.removesuffix(suffix)
        if omits_directories:
            tokens[path] = _tokenize_text(stem)
        else:
            tokens[path] = _tokenize_path(name._replace(stem=stem))
    return _Side(tokens, suffix)


def _find_numbered_suffix(names: Mapping[Path, FileName], other_names: Mapping[Path, FileName]) -> str:
    matches = (_LAST_FIELD.search(name.stem) for name in names.values())
    field, *other_fields = {match[0] if match else "" for match in matches}
    if other_fields or field.isdecimal() or not _DIGIT.search(field) or _POSITION_ID.search(field):
        return ""
    return "" if any(field in name.stem for name in other_names.values()) else field


def _tokenize_path(name: FileName) -> list[str]:
    """Return the tokens of the directories and the stem, without those of the stem that repeat a directory."""
    stem_tokens = _tokenize_text(name.stem)
    for directory in (*name.ancestors, *name.directories):
        tokens = _tokenize_text(directory)
        if directory in SPLIT_BY_NAME:  # training/21_training.tif
            stem_tokens = [token for token in stem_tokens if token not in tokens]
            continue
        prefix = stem_tokens[: len(tokens)]
        remainder = stem_tokens[len(tokens) :]
        if len(tokens) > 1 and prefix == tokens and any(map(str.isdecimal, remainder)):  # case1/case1_0001.png
            stem_tokens = remainder
    return _tokenize_text("/".join(name.directories)) + stem_tokens


def _tokenize_text(text: str) -> list[str]:
    """Split `text` into words and numbers, ignoring leading zeros and the spelling of a split."""
    return [SPLIT_BY_NAME.get(word, word) or str(int(number)) for number, word in _TOKEN.findall(text)]


def _find_constant_words(side: _Side, other_side: _Side, marker: re.Pattern[str]) -> set[str]:
    """Return the words of every path on `side` that are markers, or that no path on `other_side` has."""
    all_tokens = list(side.tokens.values())
    numbered_tokens = [tokens for tokens in all_tokens if any(map(str.isdecimal, tokens))]  # not legend.png
    common_tokens = set.intersection(*map(set, numbered_tokens or all_tokens))
    other_tokens = {token for tokens in other_side.tokens.values() for token in tokens}
    return {
        token
        for token in common_tokens
        if not token.isdecimal() and (marker.fullmatch(token) or token not in other_tokens)
    }


def _has_name(side: _Side, constant_words: set[str], marker: re.Pattern[str]) -> bool:
    """Return whether the constant text of `side` has a word that is not a marker."""
    tokens = constant_words | {_DIGIT.sub("", side.numbered_suffix)}
    return any(token and not marker.fullmatch(token) for token in tokens)


def _group_by_key(
    names: Mapping[Path, FileName], side: _Side, constant_words: set[str]
) -> Mapping[tuple[int, tuple[str, ...]], Sequence[Path]]:
    paths_by_key = defaultdict(list)
    for path, tokens in side.tokens.items():
        key = tuple(token for token in tokens if token not in constant_words)
        if key:
            paths_by_key[names[path].group, key].append(path)
    return paths_by_key
