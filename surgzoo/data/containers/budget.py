"""The limits on what is extracted from a dataset's container files."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from surgzoo.data.file_index import MAX_FILES
from surgzoo.errors import DatasetError

MAX_EXTRACTED_BYTES = 1 << 40
MAX_COMPRESSION_RATIO = 100
RATIO_EXEMPT_BYTES = 256 << 20  # small sets of uncompressed masks legitimately exceed the ratio
RESERVED_DISK_BYTES = 256 << 20
BLOCK_BYTES = 4096  # the disk space of even an empty file or a link


class ExtractionBudget:
    """Counts what is extracted from the container files `sources` into `directory`."""

    def __init__(self, sources: Sequence[Path], directory: Path) -> None:
        self._directory = directory
        self._source_bytes = sum(source.stat().st_size for source in sources)
        self._free_bytes = shutil.disk_usage(directory).free
        self._byte_count = 0
        self._file_count = 0

    def reserve_file(self, source: Path, byte_count: int) -> None:
        """Count a file before it is written.

        Args:
            source: The container file that it comes from.
            byte_count: Its extracted size.

        Raises:
            DatasetError: The files so far exceed a limit, or the free disk space.
        """
        self._byte_count += max(byte_count, BLOCK_BYTES)
        self._file_count += 1
        if self._file_count > MAX_FILES:
            limit = f"{MAX_FILES:,} files"
        elif self._byte_count > MAX_EXTRACTED_BYTES:
            limit = f"{MAX_EXTRACTED_BYTES >> 30:,} GB"
        elif self._byte_count > max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * self._source_bytes):
            limit = f"{MAX_COMPRESSION_RATIO} times its compressed size"
        elif self._byte_count + RESERVED_DISK_BYTES > self._free_bytes:
            raise DatasetError(
                f"Extracting {source} needs at least {(self._byte_count + RESERVED_DISK_BYTES) >> 20:,} MB, but "
                f"{self._directory.parent} has {self._free_bytes >> 20:,} MB free. Run `surgzoo data clear-cache`, or "
                "set SURGZOO_CACHE to a directory on a larger disk."
            )
        else:
            return
        raise DatasetError(
            f"The content of {source} is over the limit of {limit}. "
            "If you trust the file, extract it yourself and pass the directory."
        )
