"""The random prefixes that Label Studio adds to file names, which would hide a frame's video."""

import re
from collections import Counter
from dataclasses import replace

from surgzoo.data import Frame

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # added to an uploaded file
DOWNLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}__")  # added to a file from a storage, in an export with images

_PREFIX = re.compile(f"{UPLOAD_PREFIX.pattern}|{DOWNLOAD_PREFIX.pattern}")
_LETTER = re.compile("[a-f]")


def remove_random_prefixes(frames: list[Frame]) -> list[Frame]:
    """Remove the prefixes from `local_path`. Those that repeat, or are all decimal like dates, are not random."""
    matches = [_PREFIX.match(frame.image.name) for frame in frames]
    prefixes = [match[0] if match else "" for match in matches]
    prefix_counts = Counter(prefixes)
    if not any(map(_LETTER.search, prefix_counts)):
        return frames
    result = []
    for frame, prefix in zip(frames, prefixes, strict=True):
        directory, separator, name = frame.local_path.rpartition("/")
        if prefix_counts[prefix] == 1:
            frame = replace(frame, local_path=directory + separator + name.removeprefix(prefix))
        result.append(frame)
    return result
