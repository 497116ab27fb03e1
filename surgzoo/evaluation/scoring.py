"""Opens prediction sources, and measures their masks against the ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surgzoo.checkpoint.provenance import SYNTHETIC_DATA_CAVEAT
from surgzoo.data import Dataset, Frame
from surgzoo.data.partial_labels import PartialLabels
from surgzoo.errors import ConfigError, create_unknown_name_error
from surgzoo.evaluation.accumulator import MetricAccumulator
from surgzoo.evaluation.mask_directory import MaskDirectorySource, is_mask_directory
from surgzoo.evaluation.metrics import DEFAULT_NSD_TOLERANCE, FrameMetrics, measure_frame
from surgzoo.evaluation.predictors import ModelSource, PredictionSource
from surgzoo.evaluation.selection import SPLITS
from surgzoo.inference.backends import ModelLike, open_segmenter
from surgzoo.runtime import distributed
from surgzoo.runtime.devices import translate_out_of_memory
from surgzoo.schema import NonNegative, Size, to_list
from surgzoo.utils.console import track_progress
from surgzoo.utils.parallel import map_threaded


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """The validated options that `evaluate` and `compare` share."""

    split: str | None = None
    task: str | None = None
    device: str | None = None
    size: Size | None = None
    flip: bool = False
    tolerance: NonNegative = DEFAULT_NSD_TOLERANCE
    mask_values: str | None = None

    def __post_init__(self) -> None:
        if self.split not in (None, *SPLITS):
            raise create_unknown_name_error("split", self.split, SPLITS)


def open_predictors(models: Sequence[ModelLike], options: EvaluationOptions) -> list[PredictionSource]:
    """Open a prediction source for each of `models`.

    Each option must affect at least one source. `flip` must affect all, or their scores would not be comparable.
    """
    directories = [_get_mask_directory(model) for model in models]
    first_directory = next(filter(None, directories), None)
    if options.flip and first_directory:
        raise ConfigError(f"`flip=True` needs a model, but {first_directory} contains predicted masks. Remove it.")
    if options.device and all(directories):
        raise ConfigError(f"`device=` has no effect, since {first_directory} contains predicted masks. Remove it.")
    if options.mask_values and not first_directory:
        raise ConfigError("`mask_values=` applies only to a directory of predicted masks, not to a model. Remove it.")

    predictors: list[PredictionSource] = []
    for model, directory in zip(models, directories, strict=True):
        if directory:
            predictors.append(MaskDirectorySource(directory, options.mask_values))
        else:
            predictors.append(ModelSource(open_segmenter(model, options.device, options.flip)))
    if options.size:
        _assign_size(predictors, options.size)
    return predictors


def _assign_size(predictors: Sequence[PredictionSource], size: tuple[int, int]) -> None:
    """Make the models that have no size resize their input to `size`."""
    segmenters = [predictor.segmenter for predictor in predictors if isinstance(predictor, ModelSource)]
    if not segmenters:
        raise ConfigError("`size=` applies only to a model, not to a directory of predicted masks. Remove it.")
    if all(segmenter.size not in (None, size) for segmenter in segmenters):
        raise ConfigError(
            f"`size=` applies only to a model that has no size, but {segmenters[0].name} has {segmenters[0].size}. "
            "Remove it."
        )
    for segmenter in segmenters:
        segmenter.size = segmenter.size or size


def _get_mask_directory(model: ModelLike) -> str | None:
    members = to_list(model)
    return str(members[0]) if len(members) == 1 and is_mask_directory(members[0]) else None


def score_frames(
    predictor: PredictionSource, dataset: Dataset, frames: Sequence[Frame], tolerance: float = DEFAULT_NSD_TOLERANCE
) -> MetricAccumulator[Frame]:
    """Measure every frame. In a distributed job each process measures one shard, and all return the merged result."""
    labels = PartialLabels(dataset)

    def measure_prediction(frame_and_mask: tuple[Frame, np.ndarray]) -> FrameMetrics:
        frame, prediction = frame_and_mask
        ground_truth, prediction = labels.align_masks(frame, labels.read_target(frame), prediction)
        metrics = measure_frame(ground_truth, prediction, len(dataset.table), tolerance)
        for class_id in dataset.unscored_ids:  # predicting such a class is still a false negative of the true class
            metrics.sums[class_id] = 0
            metrics.distances.pop(class_id, None)
        return metrics

    predictor.prepare_predictions(dataset, frames)
    shard = distributed.get_rank_shard(frames)
    accumulator = MetricAccumulator[Frame](dataset.table)
    with translate_out_of_memory("Choose another `device=`."):
        predictions = predictor.predict_masks(dataset, shard)
        measurements = map_threaded(measure_prediction, zip(shard, predictions, strict=True))
        for frame, metrics in zip(shard, track_progress(measurements, len(shard), "Evaluating"), strict=True):
            accumulator.add_frame(frame, metrics)

    merged, *other_accumulators = distributed.all_gather(accumulator)
    for other in other_accumulators:
        merged.merge_accumulator(other)
    return merged


def collect_caveats(predictor: PredictionSource, dataset: Dataset, frames: Sequence[Frame]) -> list[str]:
    """Return the caveats of the dataset and of the predictor, for a score on `frames`."""
    caveats = predictor.find_caveats(dataset, frames)
    return [SYNTHETIC_DATA_CAVEAT, *caveats] if dataset.listing.synthetic else caveats
