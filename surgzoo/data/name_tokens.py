"""Groups frames whose paths have no named id, as coarsely as possible: frames that share a token form one group."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from surgzoo.data.disjoint_set import DisjointSet
from surgzoo.data.frame_names import DATE_PATTERN, FrameName

# Views, batches and copies often subdivide the frames of one video, so they do not identify it.
_NUMBERED_SUBSETS = "batch|part|fold|round|job|set|annotator|labell?er|cam|camera|ch|channel|view|aug|rot"
_OTHER_SUBSETS = "left|right|aug|augmented|[hv]?flip|flipped|original|copy of"
STOP_WORDS = re.compile(
    rf"(?<![a-z])(?:(?:{_NUMBERED_SUBSETS})[ _-]?(?:\d+|[abc])|{_OTHER_SUBSETS}|(?<!\d)[lr](?!\d))(?![a-z])[ _.-]*"
)
LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")

_WORD_OR_NUMBER = re.compile(r"[^\W\d_]+|\d+")
_SPLIT_KEYWORD = r"(?:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)"
_CLIP_ID = r"(?:clip|seq|sequence|scene|segment|shot|take)[ _-]?\d+"  # identifies the video only if nothing else does
_TOKEN = re.compile(rf"{DATE_PATTERN}|{_CLIP_ID}|(?:{_SPLIT_KEYWORD}[ _-])?[^\W_]+")
_SUFFIX_ID = re.compile(r"[^\W\d_]+[ _-]?\d+|\d{8}")
_RANDOM_ID = re.compile(r"(?!\d+$)(?:[0-9a-f]{8,}|\w{16,})")
_LEADING_ID = re.compile(r"(?:[lr](?=\d))?([^\W\d_]*\d+)")
_PATIENT_ID = re.compile(r"(?:p|pt|s)\d.*")

# Names are random ids if there are more than this many frames, and more than this fraction are alone in their group.
_RANDOM_ID_FRAME_COUNT = 10
_RANDOM_ID_SINGLETON_FRACTION = 0.8


class _Token(NamedTuple):
    text: str
    position: int | None  # only for a bare number, whose meaning depends on its position


def normalize_id(name: str) -> str:
    """Return the words and numbers of `name`, separated by spaces: `video 3` for both `Video_03` and `video3`."""
    return " ".join(token.lstrip("0") or "0" for token in _WORD_OR_NUMBER.findall(name.casefold()))


def tokenize_name(name: FrameName) -> list[str]:
    """Return the tokens of the directory and the prefix of `name`, without stop words."""
    return _TOKEN.findall(STOP_WORDS.sub("", f"{name.directory}/{name.prefix}"))


def group_by_tokens(frame_counts: Mapping[FrameName, int]) -> dict[FrameName, str]:
    """Return the token that represents each name's group. Names whose video is unknown are omitted."""
    groups = _connect_names(_find_candidate_ids(frame_counts))
    if not groups:  # no token varies, so there is one video, if any token names it
        tokens_by_name = {name: tokenize_name(name) for name in frame_counts}
        return {name: "_".join(tokens) for name, tokens in tokens_by_name.items() if tokens}

    group_sizes = Counter[str]()
    for name, group in groups.items():
        group_sizes[group] += frame_counts[name]
    if len(group_sizes) == 1:  # with crossed tokens (alice/01, alice/02, bob/01), either may be the video
        return {}
    frame_count = sum(frame_counts.values())
    singleton_count = sum(size == 1 for size in group_sizes.values())
    has_directory_per_frame = len({name.directory for name in frame_counts}) > frame_count / 2
    has_random_ids = (
        frame_count > _RANDOM_ID_FRAME_COUNT
        and singleton_count > _RANDOM_ID_SINGLETON_FRACTION * frame_count
        and not has_directory_per_frame
    )
    return {} if has_random_ids else groups


def _find_candidate_ids(names: Collection[FrameName]) -> dict[FrameName, list[str]]:
    """Return the normalized tokens of each name that could identify its video."""
    tokens_by_name = {name: _tokenize_with_positions(name) for name in names}
    name_counts = Counter(token for tokens in tokens_by_name.values() for token in set(tokens))
    constant_tokens = {token for token, count in name_counts.items() if count == len(names)}
    suffix_ids = {name: _SUFFIX_ID.findall(STOP_WORDS.sub("", name.suffix)) for name in names}
    suffix_ids_vary = len({tuple(ids) for ids in suffix_ids.values()}) > 1
    ids_by_name = {}
    for name, tokens in tokens_by_name.items():
        candidates = _select_candidates(name, tokens, constant_tokens)
        if suffix_ids_vary:
            candidates += suffix_ids[name]
        ids_by_name[name] = [_normalize_token(candidate) for candidate in candidates]
    return ids_by_name


def _connect_names(ids_by_name: dict[FrameName, list[str]]) -> dict[FrameName, str]:
    """Group the names that share an id, transitively, and return the most frequent id in each name's group."""
    components = DisjointSet[str]()
    id_counts = Counter[str]()
    for ids in ids_by_name.values():
        for candidate in ids:
            components.merge_sets(ids[0], candidate)
            id_counts[candidate] += 1
    label_by_root = {components.find_root(candidate): candidate for candidate, _ in reversed(id_counts.most_common())}
    return {name: label_by_root[components.find_root(ids[0])] for name, ids in ids_by_name.items() if ids}


def _tokenize_with_positions(name: FrameName) -> list[_Token]:
    return [_Token(text, index if text.isdecimal() else None) for index, text in enumerate(tokenize_name(name))]


def _select_candidates(name: FrameName, tokens: list[_Token], constant_tokens: set[_Token]) -> list[str]:
    """Return the tokens that vary and could identify a video, which excludes counters within another token."""
    file_name_start = len(tokenize_name(name._replace(prefix="")))
    candidates = []
    clip_ids = []
    numbers_are_counters = False
    for index, token in enumerate(tokens):
        text = token.text
        is_counter = numbers_are_counters and text[0].isdecimal()
        if is_counter or token in constant_tokens or re.fullmatch(_SPLIT_KEYWORD, text):
            continue
        if re.fullmatch(_CLIP_ID, text):
            clip_ids.append(text)
            continue
        candidates.append(text)
        if _PATIENT_ID.fullmatch(text):
            break
        # Numbering restarts after an id (`12/3`), and after a word in the file name (`smith_04_21`).
        is_id = not (text.isalpha() or re.fullmatch(DATE_PATTERN, text) or _RANDOM_ID.fullmatch(text))
        numbers_are_counters |= is_id or (text.isalpha() and index >= file_name_start)
    return candidates or clip_ids[:1]


def _normalize_token(token: str) -> str:
    """Return the same string for `pig2`, `pig02l` and `pig2clip1`, and for `l02` and `r02`."""
    is_literal = _RANDOM_ID.fullmatch(token) or re.fullmatch(DATE_PATTERN, token)
    match = None if is_literal else _LEADING_ID.match(token)
    return LEADING_ZEROS.sub("", match[1] if match else token)
