"""Arrays that are too large for RAM, as memory-mapped files in the private cache."""

import math
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from surgzoo.data import Dataset, Frame
from surgzoo.data.cache import get_cache_path, wait_for_cache_key
from surgzoo.errors import SurgzooError
from surgzoo.runtime import distributed
from surgzoo.runtime.devices import get_physical_memory
from surgzoo.utils.files import write_files

# The limits of a cache in RAM, summed over all processes of a job.
MAX_RAM_FRACTION = 0.25
MAX_RAM_BYTES = 8 << 30


def get_ram_limit() -> float:
    """Return the bytes that one cache of this process may keep in RAM."""
    return min(MAX_RAM_FRACTION * get_physical_memory(), MAX_RAM_BYTES) / distributed.get_world_size()


class CacheFile:
    """A dataset's one file for `topic`. It is stale once a file of `frames`, the classes or `inputs` change.

    `inputs` is everything else that the content depends on, and is compared by its `repr`.
    """

    def __init__(
        self,
        dataset: Dataset,
        frames: Sequence[Frame],
        topic: str,
        inputs: object,
        shape: tuple[int, ...],
        dtype: np.dtype,
    ) -> None:
        self._shape = shape
        self._dtype = dtype
        self._lock_path = get_cache_path(dataset.listing.root or Path("/"), topic, ".lock")
        sources = [source for frame in frames for source in frame.sources]
        cache_key = wait_for_cache_key([*sources, repr((dataset.decodings, inputs, shape, dtype))])
        self._path = self._lock_path.with_suffix(f".{cache_key}.samples")
        self.byte_count = math.prod(shape) * dtype.itemsize
        self.space_hint = (
            f"The {topic} need {self.byte_count / 2**30:,.1f} GiB in {self._path.parent}. "
            "Set SURGZOO_CACHE to a directory on a larger disk, or choose a smaller `size=`."
        )

    def get_available_bytes(self) -> int:
        """Return the free disk space, including that of the files that this one replaces."""
        replaced_bytes = sum(path.stat().st_size for path in self._list_versions())
        return shutil.disk_usage(self._path.parent).free + replaced_bytes

    def map_array(self, generate_rows: Callable[[], Iterable[np.ndarray]]) -> np.ndarray:
        """Map the file read-only, after writing the result of `generate_rows` to it if it is missing or stale."""
        path = self._path
        try:
            with FileLock(self._lock_path):
                if not (path.exists() and path.stat().st_size == self.byte_count):
                    for stale_path in self._list_versions():
                        stale_path.unlink()
                    chunks = (rows.tobytes() for rows in generate_rows())
                    write_files({path: chunks}, error_hint=self.space_hint)
                return np.memmap(path, self._dtype, "r", shape=self._shape)
        except OSError as error:
            raise SurgzooError(f"Cannot use the cache file {path}: {error.strerror}. {self.space_hint}") from error

    def _list_versions(self) -> list[Path]:
        return list(self._path.parent.glob(f"{self._lock_path.stem}.*.samples"))
