"""A teacher's soft predictions on unlabelled frames, in one cache file per frame.

A file has 6 bytes per pixel for any number of classes: the RGB frame at the training size, the two most probable class
ids, and the second one's fraction of their probability.
"""

import math
import shutil
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from surgzoo.checkpoint.config import ModelConfig
from surgzoo.classes import IGNORE_INDEX
from surgzoo.data import Frame
from surgzoo.data.cache import DIRECTORY_SUFFIX, get_cache_path
from surgzoo.errors import SurgzooError
from surgzoo.imaging.io import encode_array
from surgzoo.model.processing import crop_borders, resize_frame
from surgzoo.training.sampler import SampleKey
from surgzoo.training.teacher import Teacher
from surgzoo.utils.console import track_progress
from surgzoo.utils.files import write_files
from surgzoo.utils.parallel import map_threaded

_CHANNEL_COUNT = 6
_PROBABILITY_LEVELS = 256
_SPACE_HINT = "Set SURGZOO_CACHE to a directory on a larger disk, or choose a smaller `size=`."


class PseudoLabels:
    """Reads a frame's file for each sample, so memory does not grow with the number of frames."""

    def __init__(self, paths: Sequence[Path], temperature: float) -> None:
        self._paths = paths
        fractions = np.arange(_PROBABILITY_LEVELS // 2 + 1) / _PROBABILITY_LEVELS
        odds = (fractions / (1 - fractions)) ** (1 / temperature)
        self._thresholds = (_PROBABILITY_LEVELS * odds / (1 + odds)).round().astype(np.uint8)  # by stored fraction

    def __len__(self) -> int:
        return len(self._paths)

    def draw_sample(self, index: int, key: SampleKey) -> np.ndarray:
        """Return `(H, W, 4)` uint8 pixels: RGB, and a class id that is drawn from the teacher's probabilities.

        The cross entropy of such masks is an unbiased estimate of that of the soft labels. Unlike soft labels, they
        work with every loss, head and augmentation.
        """
        pixels = np.load(self._paths[index])
        generator = np.random.default_rng(np.random.SeedSequence(key).spawn(1)[0])  # independent of the augmentation
        draws = generator.integers(_PROBABILITY_LEVELS, size=pixels.shape[:2], dtype=np.uint8)
        np.copyto(pixels[..., 3], pixels[..., 4], where=draws < self._thresholds[pixels[..., 5]])
        return pixels[..., :4]


def encode_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Convert the result of `Teacher.predict_probabilities` to a file's last 3 channels."""
    values, indices = torch.from_numpy(probabilities).topk(2, dim=0)
    class_ids = indices.masked_fill(indices == len(probabilities) - 1, IGNORE_INDEX)
    second_fraction = (_PROBABILITY_LEVELS * values[1] / values.sum(0)).round()
    return np.dstack([*class_ids.byte().numpy(), second_fraction.byte().numpy()])


def cache_pseudo_labels(teacher: Teacher, frames: Sequence[Frame], student: ModelConfig) -> list[Path]:
    """Return each frame's file, after running the teacher on those that have none. Progress is never lost."""
    assert student.size
    directory = get_cache_path(Path("/"), repr((teacher.identity, student.size, student.crop)), DIRECTORY_SUFFIX)
    paths = [directory / f"{frame.digest}-{frame.bit_depth or 8}.npy" for frame in frames]

    def load_frame(frame: Frame) -> np.ndarray:
        return crop_borders(frame.read_image(), student)

    def write_file(item: tuple[Path, np.ndarray]) -> None:
        path, probabilities = item
        image = resize_frame(load_frame(missing_frames[path]), student.size).numpy()
        content = encode_array(np.dstack([image, encode_probabilities(probabilities)]))
        write_files({path: content}, durable=False, error_hint=_SPACE_HINT)

    # The processes of a distributed job, and concurrent runs, wait for the first one.
    with FileLock(directory.with_suffix(".lock")):
        file_bytes = _CHANNEL_COUNT * math.prod(student.size)
        missing_frames = {
            path: frame
            for path, frame in zip(paths, frames, strict=True)
            if not path.exists() or path.stat().st_size < file_bytes  # truncated by a power failure
        }
        _check_free_space(directory.parent, len(missing_frames) * file_bytes)
        predictions = teacher.predict_probabilities(list(missing_frames.values()), load_frame, student.size)
        writes = map_threaded(write_file, zip(missing_frames, predictions, strict=True))
        deque(track_progress(writes, len(missing_frames), "Pseudo-labelling"), maxlen=0)
    return paths


def _check_free_space(directory: Path, required_bytes: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise SurgzooError(
            f"The pseudo-labels need {required_bytes / 2**30:,.1f} GiB in {directory}, but "
            f"{free_bytes / 2**30:,.1f} GiB are free. {_SPACE_HINT}"
        )
