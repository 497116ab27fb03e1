"""Parses a frame's path into its directory and the text before and after its frame number."""

import re
from collections.abc import Sequence
from typing import NamedTuple

SEPARATORS = " _.(-"
DATE_PATTERN = r"(?:19|20)\d\d[_.-]\d\d[_.-]\d\d(?!\d)"

PATIENT_KEYWORDS = ("patient", "pat", "subject")
CASE_KEYWORDS = ("case", "surgery", "operation", "op", "procedure")
VIDEO_KEYWORDS = ("video", "vid", "recording")
_ID_KEYWORD = rf"(?<![a-z])({'|'.join((*PATIENT_KEYWORDS, *CASE_KEYWORDS, *VIDEO_KEYWORDS))})[ _-]?"
_ENDS_IN_ID_KEYWORD = re.compile(f"{_ID_KEYWORD}$")
NAMED_ID = re.compile(rf"{_ID_KEYWORD}({DATE_PATTERN}|\d+)")  # groups: the keyword and the id

# Roboflow renames each copy of NAME.jpg to NAME_jpg.rf.HASH.jpg, again in each export of an export.
_ROBOFLOW_HASH = re.compile(r"(?:_(?:jpe?g|png|bmp|tiff?|webp|avif|heic))?\.rf\.[a-z0-9]+", re.IGNORECASE)

_COPY_SUFFIX = re.compile(
    r"[ _.-](?:\d+p|\d+x\d+|\d+fps)$"  # a resolution or a frame rate
    r"|(?<=\d)[ _.-](?:cam|view|ch)\d$"  # a camera
    r"|(?<=\d)(?:[ _.-]+(?:aug|copy|flip|rot|crop|tile|patch)[a-z]*(?:[ _-]?\d{1,3})*)+$"  # an augmented copy or a crop
)

_TIMESTAMP = r"\d\d?(?:h\d\dm|(?P<separator>[_.:-])\d\d(?P=separator))\d\d(?!\d|_\d\d(?!\d))"
_UNIX_TIME = r"\d{10}\.\d+"
_LABELED_FRAME_NUMBER = r"(?<=[ _.-])frame[ _.-]?\d+|^frame[ _.-]?\d+(?=[ _.-]+[a-z])"
_POSITION = rf"{_LABELED_FRAME_NUMBER}|(?<!\d)(?:{_TIMESTAMP}|{_UNIX_TIME})"
# Dates and ids are matched only so that they are not parsed as the start of a timestamp.
_EXPLICIT_POSITION = re.compile(rf"{DATE_PATTERN}|{_ID_KEYWORD}\d+(?=_)|(?P<number>{_POSITION})")

_WORD_AND_NUMBER = rf"(?!(?:frame|image|img|f|t)\d)(?:{_ID_KEYWORD}|[a-z]+)\d+"
_NUMBER_AND_TRAILING_ID = re.compile(rf"(\d{{1,7}})([ _.-]+(?:{_WORD_AND_NUMBER}|20\d{{6}}))")
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)")
_FRAME_KEYWORD = re.compile(r"(?<![a-z])(?:frame|image|img|f)$")
_EXTRACTED_NAME = re.compile(r"(.+)__frame(\d{6,12})[._]")
_ZERO_PADDED = re.compile(r"0\d{3,}")

# (prefix, frame number, suffix), as from `str.partition`. There is one per frame, and a plain tuple is the fastest.
type _Partition = tuple[str, str, str]


class FrameName(NamedTuple):
    """A path without its frame number, which is equal for the frames of one sequence."""

    directory: str
    prefix: str  # before the frame number
    suffix: str  # after the frame number


def remove_copy_hash(path: str) -> str:
    """Return the same path for all of Roboflow's augmented copies of a frame. Any other path is unchanged."""
    if ".rf." not in path:
        return path
    stem, dot, suffix = path.rpartition(".")
    return _ROBOFLOW_HASH.sub("", stem) + dot + suffix


def format_extracted_name(video: str, frame_index: int) -> str:
    """Return the stem of a frame that `extract_frames` writes."""
    return f"{video}__frame{frame_index:06}"


def parse_extracted_name(file_name: str) -> tuple[str, int]:
    """Return the video and the frame index in a name from `format_extracted_name`. Any other name has no video."""
    match = _EXTRACTED_NAME.match(file_name)
    return (match[1], int(match[2])) if match else ("", 0)


def parse_frame_names(paths: Sequence[str]) -> list[FrameName]:
    """Case-fold each path and remove its frame number: `frame12` or a timestamp, or else usually the last number."""
    directories = []
    partitions = []
    for path in paths:
        directory, _, file_name = remove_copy_hash(path).casefold().rpartition("/")
        directories.append(directory)
        partitions.append(_partition_stem(file_name.rpartition(".")[0]))
    if all(len(number) <= 2 for _, number, _ in partitions):
        partitions = _prefer_previous_numbers(partitions)
    partitions = [_keep_ambiguous_numbers(partition) for partition in partitions]
    distinct_prefixes = {prefix for prefix, _, _ in partitions}
    stripped_prefixes = {prefix: _strip_frame_keyword(prefix) for prefix in distinct_prefixes}
    return [
        FrameName(directory, stripped_prefixes[prefix], suffix)
        for directory, (prefix, _, suffix) in zip(directories, partitions, strict=True)
    ]


def _partition_stem(stem: str) -> _Partition:
    stem = _COPY_SUFFIX.sub("", stem)
    for match in _EXPLICIT_POSITION.finditer(stem):
        if match["number"]:
            return stem[: match.start()], match[0], stem[match.end() :]
    return _partition_at_last_number(stem)


def _partition_at_last_number(text: str) -> _Partition:
    match = _LAST_NUMBER.fullmatch(text)
    return (match[1], match[2], match[3]) if match else ("", "", text)


def _prefer_previous_numbers(partitions: list[_Partition]) -> list[_Partition]:
    """Use the second-to-last number where the last is a copy or camera index (`0040_2`) or an id (`150_video3`)."""
    prefix_partitions = [_partition_at_last_number(prefix) for prefix, _, _ in partitions]
    last_numbers = {number for _, number, _ in partitions}
    previous_numbers = {number for _, number, _ in prefix_partitions}
    last_number_varies_less = len(last_numbers) <= len(previous_numbers)
    result = []
    for partition, (prefix, number, infix) in zip(partitions, prefix_partitions, strict=True):
        is_padded = _ZERO_PADDED.fullmatch(number)
        precedes_id = _ENDS_IN_ID_KEYWORD.search(infix) and (last_number_varies_less or is_padded)
        precedes_counter = is_padded and not infix.strip(SEPARATORS)
        is_frame_number = (precedes_id or precedes_counter) and 0 < len(number) < 8
        if is_frame_number and not _ENDS_IN_ID_KEYWORD.search(prefix):
            _, last_number, suffix = partition
            result.append((prefix, number, infix + last_number + suffix))
        else:
            result.append(partition)
    return result


def _keep_ambiguous_numbers(partition: _Partition) -> _Partition:
    """Keep both numbers if a date or an id follows a bare number (`75_chole2`), since either may be the video's."""
    prefix, number, suffix = partition
    match = _NUMBER_AND_TRAILING_ID.fullmatch(prefix + number + suffix) if prefix[:1].isdecimal() else None
    return (match[1], "", match[2]) if match else partition


def _strip_frame_keyword(prefix: str) -> str:
    return _FRAME_KEYWORD.sub("", prefix.rstrip(SEPARATORS)).rstrip(SEPARATORS)
