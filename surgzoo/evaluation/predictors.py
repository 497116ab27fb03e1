"""The interface of a source of predicted masks, and its implementation for models and ensembles."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from surgzoo.checkpoint.config import ModelConfig
from surgzoo.checkpoint.provenance import SELECTION_BIAS_CAVEAT, UNKNOWN_TRAINING_CAVEAT
from surgzoo.classes import ClassTable
from surgzoo.data import Dataset, Frame
from surgzoo.data.class_matching import convert_to_model_classes
from surgzoo.data.resolution import ResolutionHints, raise_if_invalid, resolve_dataset
from surgzoo.data.sources import DataSources
from surgzoo.evaluation.input_scale import UNKNOWN_SIZE_CAVEAT, check_input_scale
from surgzoo.imaging.io import BitDepth
from surgzoo.model.segmenter import Segmenter, segment_frames


class PredictionSource(Protocol):
    """A model, an ensemble or a directory of predicted masks."""

    name: str

    def open_dataset(self, data: DataSources, task: str | None) -> Dataset:
        """Open the dataset with this source's class ids."""

    def find_validation_keys(self, dataset: Dataset) -> set[str]:
        """Return the keys of the run's validation frames if the source was trained on exactly this dataset."""

    def prepare_predictions(self, dataset: Dataset, frames: Sequence[Frame]) -> None:
        """Raise unless every frame has a valid prediction. Call this before `predict_masks`."""

    def predict_masks(self, dataset: Dataset, frames: Sequence[Frame]) -> Iterator[np.ndarray]:
        """Yield each frame's predicted class ids, at the size of its ground truth mask."""

    def find_caveats(self, dataset: Dataset, frames: Sequence[Frame]) -> list[str]:
        """Return the reasons why a score on `frames` may be biased."""


class ModelSource:
    """The predictions of a model or an ensemble."""

    def __init__(self, segmenter: Segmenter) -> None:
        self.segmenter = segmenter
        self.name = segmenter.name

    def open_dataset(self, data: DataSources, task: str | None) -> Dataset:
        bit_depth = max((config.bit_depth for config in self.segmenter.configs if config.bit_depth), default=None)
        return open_dataset_for_model(self.segmenter.class_table, data, task, bit_depth)

    def find_validation_keys(self, dataset: Dataset) -> set[str]:
        keys_by_model = [
            config.provenance.find_validation_keys(dataset.frames) if config.provenance else set()
            for config in self.segmenter.configs
        ]
        return set.intersection(*keys_by_model)

    def prepare_predictions(self, dataset: Dataset, frames: Sequence[Frame]) -> None:
        if not self.segmenter.size:
            check_input_scale(self.segmenter, dataset, frames)

    def predict_masks(self, dataset: Dataset, frames: Sequence[Frame]) -> Iterator[np.ndarray]:
        def read_frame(frame: Frame) -> tuple[np.ndarray, Sequence[int]]:
            return frame.read_image(), dataset.mask_sizes[frame.key]

        return (mask for _, mask in segment_frames(self.segmenter, frames, read_frame))

    def find_caveats(self, dataset: Dataset, frames: Sequence[Frame]) -> list[str]:
        caveats = [] if self.segmenter.size else [UNKNOWN_SIZE_CAVEAT]
        for config in self.segmenter.configs:
            caveats += list_caveats(config, frames, dataset)
            is_best_checkpoint = config.training and config.training.chosen_by_validation
            if is_best_checkpoint and config.provenance and any(map(config.provenance.is_validation_frame, frames)):
                caveats.append(SELECTION_BIAS_CAVEAT)
        return list(dict.fromkeys(caveats))


def open_dataset_for_model(
    table: ClassTable, data: DataSources, task: str | None, bit_depth: BitDepth | None = None
) -> Dataset:
    """Read the dataset as `check_data` does, and map its classes to the ids of a model's `table`."""
    dataset, problems = resolve_dataset(data, task, ResolutionHints(table, bit_depth))
    return convert_to_model_classes(raise_if_invalid(data, dataset, problems), table)


def list_caveats(config: ModelConfig, frames: Sequence[Frame], dataset: Dataset) -> list[str]:
    """Return the data leakage caveats of a score on `frames`, from the model's training history."""
    caveats = []
    if not config.has_known_training:
        caveats.append(UNKNOWN_TRAINING_CAVEAT)
    if config.provenance:
        caveats += config.provenance.list_caveats(frames, dataset.frames)
    return caveats
