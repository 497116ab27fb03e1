"""The metrics of `evaluate`, on masks in memory: `Metrics` and `compute_metrics`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from surgzoo import schema
from surgzoo.classes import IGNORE_INDEX, MAX_CLASSES, ClassTable
from surgzoo.errors import ConfigError, SurgzooError, format_unused_setting
from surgzoo.evaluation.accumulator import MetricAccumulator
from surgzoo.evaluation.array_inputs import Masks, VideoIds, convert_masks, list_video_ids, split_masks
from surgzoo.evaluation.confidence_intervals import FrameId
from surgzoo.evaluation.metrics import DEFAULT_NSD_TOLERANCE, FrameMetrics, measure_frame, measure_overlap
from surgzoo.evaluation.results import MetricsResult
from surgzoo.model.class_names import check_num_classes, parse_class_names
from surgzoo.schema import NonNegative, Range
from surgzoo.utils.parallel import map_threaded
from surgzoo.utils.text import format_count

IgnoreIndex = int | Literal["auto"] | None


@dataclass(frozen=True)
class _MetricsOptions:
    num_classes: Annotated[int, Range(1, MAX_CLASSES)] | None
    class_names: list[str] | None
    ignore_index: IgnoreIndex
    boundaries: bool
    tolerance: NonNegative

    def __post_init__(self) -> None:
        if self.tolerance != DEFAULT_NSD_TOLERANCE and not self.boundaries:
            raise ConfigError(format_unused_setting("tolerance", self.tolerance, "NSD needs `boundaries=True`"))

    def create_class_table(self) -> ClassTable:
        if self.class_names is not None:
            table = parse_class_names(self.class_names)
            if self.num_classes:
                check_num_classes(self.num_classes, table)
            return table
        if not self.num_classes:
            raise ConfigError("The classes are unknown. Pass `num_classes=` or `class_names=`.")
        return ClassTable.create_numbered(max(2, self.num_classes))  # a binary model has one output channel


class Metrics:
    """Accumulates the metrics of `evaluate` over batches of masks. It keeps a few sums per mask, and no pixels.

    Args:
        num_classes: The number of classes, including the background, which is class 0. 1 means binary, as in `create`.
        class_names: The name of each class id, instead of `num_classes`. The background is then found by its name.
        ignore_index: The target value that every metric excludes, or None for none. `"auto"` is 255, and an error if
            the targets contain only 0 and 255, which is how binary masks are often stored.
        boundaries: Whether to compute NSD and HD95, which is many times slower. Otherwise they are None.
        tolerance: The boundary tolerance of NSD, in pixels, at least 0.

    Raises:
        ConfigError: An argument is invalid or has no effect, or neither `num_classes` nor `class_names` is given.
    """

    def __init__(
        self,
        num_classes: int | None = None,
        *,
        class_names: Sequence[str] | None = None,
        ignore_index: IgnoreIndex = "auto",
        boundaries: bool = False,
        tolerance: float = DEFAULT_NSD_TOLERANCE,
    ) -> None:
        options = {
            "num_classes": num_classes,
            "class_names": class_names,
            "ignore_index": ignore_index,
            "boundaries": boundaries,
            "tolerance": tolerance,
        }
        self._options = schema.parse(_MetricsOptions, options, "Options of Metrics")
        self._table = self._options.create_class_table()
        self._ignore_index = IGNORE_INDEX if self._options.ignore_index == "auto" else self._options.ignore_index
        if self._ignore_index in range(len(self._table)):
            raise ConfigError(
                f"ignore_index: expected a value outside the class ids 0 to {len(self._table) - 1}, got "
                f"{ignore_index}. The `foreground_` scores already exclude the background."
            )
        self.reset()

    def reset(self) -> None:
        """Discard the masks that were added so far."""
        self._accumulator = MetricAccumulator[FrameId](self._table)
        self._mask_sizes: set[tuple[int, ...]] = set()
        self._pixel_count = 0

    def update(self, predictions: Masks, targets: Masks, videos: VideoIds | None = None) -> None:
        """Add masks. A call that raises adds none.

        Args:
            predictions: The predicted class ids, as integer or bool arrays or tensors on any device: one HxW mask,
                an NxHxW batch, or a list of HxW masks of any sizes.
            targets: The ground truth class ids, in any of those forms and with the same sizes.
            videos: The video id of each mask, or one id for all, as strings or integers. Confidence intervals need
                them. If a patient has several videos, pass patient ids.

        Raises:
            SurgzooError: A type, shape, dtype or value is invalid, or the arguments differ in length.
        """
        prediction_masks = split_masks(predictions, "predictions")
        target_masks = split_masks(targets, "targets")
        if len(prediction_masks) != len(target_masks):
            expected = format_count(len(target_masks), "mask")
            raise SurgzooError(f"predictions: expected {expected}, one per target, got {len(prediction_masks):,}.")
        video_ids = list_video_ids(videos, len(target_masks))
        measurements = list(self._measure_masks(zip(prediction_masks, target_masks, strict=True)))

        for video, target, metrics in zip(video_ids, target_masks, measurements, strict=True):
            self._accumulator.add_frame(FrameId(str(len(self._accumulator.frames)), video), metrics)
            self._mask_sizes.add(target.shape)
            self._pixel_count += target.size

    def compute(self) -> MetricsResult:
        """Compute the metrics of all masks since the last `reset`.

        Returns:
            The scores, under the keys of `evaluate`. A mask's `frame` in `per_frame` is its index, as a string. The
            `intervals` are None unless every mask has a video id and there are at least five videos.

        Raises:
            SurgzooError: There are no masks, or `ignore_index` is `"auto"` and the targets contain only 0 and 255.
        """
        accumulator = self._accumulator
        if not accumulator.frames:
            raise SurgzooError("There are no masks to score. Call `update` with at least one.")
        ignored_count = self._pixel_count - int(accumulator.confusion_matrix.sum())
        if self._options.ignore_index == "auto" and ignored_count and not accumulator.confusion_matrix[1:].any():
            raise SurgzooError(
                f"targets: expected class ids from 0 to {len(self._table) - 1}, got only 0 and 255. If 255 is the "
                "foreground, pass `mask > 0`. If it marks ignored pixels, pass `ignore_index=255`."
            )
        summary = accumulator.compute_summary()
        if not all(frame.video for frame in accumulator.frames):
            summary["intervals"]["note"] = "No confidence intervals: the masks' videos are unknown. Pass `videos=`."
        return {
            "tolerance": self._options.tolerance,
            "mask_sizes": [list(size) for size in sorted(self._mask_sizes)],
            "ignored_pixels": ignored_count,
            **summary,
        }

    def _measure_masks(self, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterable[FrameMetrics]:
        class_count = len(self._table)
        id_pairs = (convert_masks(prediction, target, class_count, self._ignore_index) for prediction, target in pairs)
        if not self._options.boundaries:  # too quick to gain from threads
            return (measure_overlap(target, prediction, class_count) for prediction, target in id_pairs)

        def measure_pair(pair: tuple[np.ndarray, np.ndarray]) -> FrameMetrics:
            prediction, target = pair
            return measure_frame(target, prediction, class_count, self._options.tolerance)

        return map_threaded(measure_pair, id_pairs)


@schema.check_keywords
def compute_metrics(
    predictions: Masks,
    targets: Masks,
    num_classes: int | None = None,
    *,
    class_names: Sequence[str] | None = None,
    videos: VideoIds | None = None,
    ignore_index: IgnoreIndex = "auto",
    boundaries: bool = False,
    tolerance: float = DEFAULT_NSD_TOLERANCE,
) -> MetricsResult:
    """Compute the metrics of `evaluate` on masks in memory. `Metrics` does the same batch by batch.

    Args:
        predictions: The predicted class ids, as integer or bool arrays or tensors on any device: one HxW mask, an
            NxHxW batch, or a list of HxW masks of any sizes.
        targets: The ground truth class ids, in any of those forms and with the same sizes.
        num_classes: The number of classes, including the background, which is class 0. 1 means binary, as in `create`.
        class_names: The name of each class id, instead of `num_classes`. The background is then found by its name.
        videos: The video id of each mask, as strings or integers. Confidence intervals need at least five videos.
            If a patient has several videos, pass patient ids.
        ignore_index: The target value that every metric excludes, or None for none. `"auto"` is 255, and an error if
            the targets contain only 0 and 255, which is how binary masks are often stored.
        boundaries: Whether to compute NSD and HD95, which is many times slower. Otherwise they are None.
        tolerance: The boundary tolerance of NSD, in pixels, at least 0.

    Returns:
        The scores, under the keys of `evaluate`: `foreground_iou`, `mean_iou`, `classes`, `intervals` and others.

    Raises:
        ConfigError: An option is unknown, invalid or has no effect.
        SurgzooError: There are no masks, or their type, shape, dtype, values or number is invalid.
    """
    metrics = Metrics(
        num_classes, class_names=class_names, ignore_index=ignore_index, boundaries=boundaries, tolerance=tolerance
    )
    metrics.update(predictions, targets, videos)
    return metrics.compute()
