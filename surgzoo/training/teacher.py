"""The teacher of a distillation: one saved model or several, with the student's class ids."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from surgzoo.checkpoint.config import ModelConfig
from surgzoo.checkpoint.directory import WEIGHTS_NAME, locate_model_directory
from surgzoo.classes import IGNORE_INDEX
from surgzoo.data import Dataset
from surgzoo.data.class_matching import match_by_name
from surgzoo.errors import ConfigError
from surgzoo.inference.backends import is_onnx, open_segmenter
from surgzoo.model.segmenter import Segmenter, segment_frames
from surgzoo.training.class_alignment import find_class_ids
from surgzoo.utils.files import compute_sha256


@dataclass(frozen=True)
class _Member:
    segmenter: Segmenter
    student_ids: list[int]  # for each of the member's classes
    identity: str


class Teacher:
    """Averages the probabilities of its members, which may differ in size and in the order of their classes."""

    def __init__(self, models: Sequence[str], dataset: Dataset, device: str) -> None:
        self._members = [_open_member(model, dataset, device) for model in models]
        self._class_count = len(dataset.table)
        self.configs = [member.segmenter.configs[0] for member in self._members]
        self.identity = " ".join(member.identity for member in self._members)  # determines the predictions

    def predict_probabilities[T](
        self, items: Sequence[T], load_frame: Callable[[T], np.ndarray], size: Sequence[int]
    ) -> Iterator[np.ndarray]:
        """Yield each item's `(K + 1, *size)` probabilities. The last channel sums the ignored classes."""
        streams = [
            segment_frames(member.segmenter, items, lambda item: (load_frame(item), size), probabilities=True)
            for member in self._members
        ]
        for results in zip(*streams, strict=True):
            total = np.zeros((self._class_count + 1, *size), np.float32)
            for member, (_, probabilities) in zip(self._members, results, strict=True):
                for student_id, channel in zip(member.student_ids, probabilities, strict=True):
                    total[min(student_id, self._class_count)] += channel
            yield total / len(results)


def _open_member(model: str, dataset: Dataset, device: str) -> _Member:
    segmenter = open_segmenter(model, device, precision="auto")
    (config,) = segmenter.configs
    student_ids = _match_classes(model, config, dataset)
    weights_path = Path(model) if is_onnx(model) else locate_model_directory(model) / WEIGHTS_NAME
    identity = compute_sha256(weights_path), config.name, config.size, config.mean, config.std, student_ids
    return _Member(segmenter, student_ids, repr(identity))


def _match_classes(model: str, config: ModelConfig, dataset: Dataset) -> list[int]:
    """Return the student's id for each class of the teacher, which may be finer after `keep`, `merge` or `ignore`."""
    table = dataset.table
    if teacher_ids := find_class_ids(config.classes, dataset):
        return [teacher_ids.index(class_id) for class_id in range(len(table))]
    student_ids = match_by_name(config.classes, table)
    # A teacher that lacks a class would label it as another one.
    if student_ids and set(student_ids) - {IGNORE_INDEX} == set(range(len(table))):
        return student_ids
    raise ConfigError(
        f"The teacher {model} has the classes ({', '.join(config.classes.names)}), but the dataset has "
        f"({', '.join(table.names)}). Fine-tune the teacher on this dataset first."
    )
