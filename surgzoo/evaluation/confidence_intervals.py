"""Confidence intervals from a leave-one-video-out jackknife, since the frames of a video are strongly correlated.

Student's t accounts for the small number and the unequal sizes of the videos. `benchmarks/interval_coverage.py`
simulates its coverage and that of the bootstrap, whose intervals are too narrow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from surgzoo.classes import ClassTable
from surgzoo.data import Frame
from surgzoo.evaluation.metrics import (
    MEAN_METRICS,
    METRICS,
    Column,
    compute_all_scores,
    compute_finite_mean,
    get_max_score,
    group_by_class,
    is_distance_metric,
    safe_divide,
    to_json_value,
)
from surgzoo.evaluation.results import Interval, Verdict
from surgzoo.utils.text import format_count

CONFIDENCE_LEVEL = 0.95
MIN_UNIT_COUNT = 5


class FrameId(NamedTuple):
    """Identifies a frame that is not part of a dataset."""

    key: str
    video: str | None
    patient: str | None = None


FrameLike = Frame | FrameId


class VarianceComponent(NamedTuple):
    variance: np.ndarray | float
    degrees_of_freedom: np.ndarray | int


@dataclass(frozen=True)
class Estimate:
    """A score of any shape, with its jackknife replicates."""

    value: np.ndarray
    replicates: np.ndarray  # (units, ...): the score with each unit left out
    weights: np.ndarray  # (units, ...): the size of each unit, or 0 if it does not contribute to the score
    extra_variances: tuple[VarianceComponent, ...] = ()  # from other random sources, such as the training seed

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Return the paired difference of two scores on the same units."""
        return Estimate(
            self.value - other.value,
            self.replicates - other.replicates,
            np.maximum(self.weights, other.weights),
            self.extra_variances + other.extra_variances,
        )

    def compute_interval(self, low: float = -np.inf, high: float = np.inf, level: float = CONFIDENCE_LEVEL) -> Any:
        """Return the confidence interval of each score, clipped to [`low`, `high`], or None if it has too few units."""
        from scipy.special import stdtrit

        components = [self._compute_jackknife_variance(), *self.extra_variances]
        variance = sum(component.variance for component in components)
        # The Welch-Satterthwaite equation.
        denominator = sum(component.variance**2 / component.degrees_of_freedom for component in components)
        with np.errstate(invalid="ignore"):
            degrees_of_freedom = np.nan_to_num(variance**2 / np.float64(denominator), nan=1)
        margin = stdtrit(degrees_of_freedom, (1 + level) / 2) * np.sqrt(variance)
        unit_count = (self.weights > 0).sum(0)
        margin = np.where(unit_count >= MIN_UNIT_COUNT, margin, np.nan)
        bounds = to_json_value(np.stack([self.value - margin, self.value + margin], -1).clip(low, high))
        return list(map(_to_interval, bounds)) if self.value.ndim else _to_interval(bounds)

    def _compute_jackknife_variance(self) -> VarianceComponent:
        deviations = self.replicates - compute_finite_mean(self.replicates, 0)
        variance = np.nansum(deviations**2, 0) * (1 - 1 / len(deviations))
        # Kish's effective sample size, which is smaller where a few units dominate.
        effective_count = safe_divide(self.weights.sum(0) ** 2, (self.weights**2).sum(0))
        return VarianceComponent(variance, np.fmax(effective_count - 1, 1))


@dataclass(frozen=True)
class ResamplingUnits:
    """The groups of frames that the jackknife leaves out: patients if any has several videos, and otherwise videos."""

    kind: str  # "patient" or "video"
    names: list[str | None]  # the unit of each frame

    @classmethod
    def from_frames(cls, frames: Sequence[FrameLike]) -> "ResamplingUnits":
        patients = [frame.patient for frame in frames]
        videos = [frame.video for frame in frames]
        if all(patients) and (not all(videos) or len(set(patients)) < len(set(videos))):
            return cls("patient", patients)
        return cls("video", videos)

    @property
    def count(self) -> int:
        return len(set(self.names) - {None})

    @property
    def insufficiency_note(self) -> str | None:
        """The reason why there are no confidence intervals, or None."""
        if not all(self.names):
            return "No confidence intervals: the frames' videos are unknown. Add a `video:` pattern to dataset.yaml."
        if self.count < MIN_UNIT_COUNT:
            return (
                f"No confidence intervals: expected at least {MIN_UNIT_COUNT} {self.kind}s, "
                f"got {format_count(self.count, self.kind)}."
            )
        return None

    def sum_by_unit(self, sums: np.ndarray) -> np.ndarray:
        """Total the per-frame `sums` of each unit, in name order. If any unit is unknown, all frames form one."""
        names = self.names if all(self.names) else [None] * len(sums)
        _, totals = sum_by_group(names, sums)
        return totals

    def describe_method(self) -> dict[str, Any]:
        return {
            "level": CONFIDENCE_LEVEL,
            "method": f"jackknife over {self.kind}s, with Student's t",
            "unit": self.kind,
            "units": self.count,
            "note": self.insufficiency_note,
        }


def sum_by_group[T](names: Sequence[T], sums: np.ndarray) -> tuple[list[T], np.ndarray]:
    """Return the sorted unique `names`, and for each the total of the rows of `sums` that have it."""
    indices = {name: index for index, name in enumerate(sorted(set(names), key=str))}
    totals = np.zeros((len(indices), *sums.shape[1:]))
    np.add.at(totals, [indices[name] for name in names], sums)
    return list(indices), totals


def compute_estimates(unit_sums: np.ndarray, table: ClassTable) -> dict[str, Estimate]:
    """Return an estimate of each mean and of each per-class metric, from the sums of each resampling unit."""
    total = unit_sums.sum(0)
    replicates = compute_all_scores(total - unit_sums, table)
    unit_scores = compute_all_scores(unit_sums, table)
    unit_sizes = unit_sums[..., Column.GROUND_TRUTH_PIXELS].sum(-1)
    estimates = {}
    for key, value in compute_all_scores(total, table).items():
        weights = (np.isfinite(unit_scores[key]).T * unit_sizes).T
        estimates[key] = Estimate(np.asarray(value), replicates[key], weights)
    return estimates


def average_over_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of several seeds' scalar estimates on the same units, with the between-seed variance added."""
    values = np.array([estimate.value for estimate in estimates])
    replicates = np.mean([estimate.replicates for estimate in estimates], 0)
    weights = np.max([estimate.weights for estimate in estimates], 0)
    extra_variances: tuple[VarianceComponent, ...] = ()
    if len(values) > 1:
        extra_variances = (VarianceComponent(float(values.var(ddof=1)) / len(values), len(values) - 1),)
    return Estimate(np.asarray(values.mean()), replicates, weights, extra_variances)


def compute_intervals(sums: np.ndarray, units: ResamplingUnits, table: ClassTable, diagonal: float) -> dict[str, Any]:
    """Return the method and the confidence interval of every score, from per-frame `sums`."""
    intervals: dict[str, Any] = dict.fromkeys(MEAN_METRICS) | dict.fromkeys(METRICS, [None] * len(table))
    if not units.insufficiency_note:
        for key, estimate in compute_estimates(units.sum_by_unit(sums), table).items():
            intervals[key] = estimate.compute_interval(0, get_max_score(key, diagonal))
    return units.describe_method() | group_by_class(intervals, table)


def classify_difference(key: str, interval: Interval | None) -> Verdict:
    """Return the verdict on the first model, from the confidence interval of first minus second in metric `key`."""
    if not interval:
        return "too few videos"
    lower_bound, upper_bound = interval
    if lower_bound <= 0 <= upper_bound:
        return "no difference shown"
    is_better = upper_bound < 0 if is_distance_metric(key) else lower_bound > 0
    return "better" if is_better else "worse"


def format_interval_method(unit_kind: str, unit_count: int, level: float = CONFIDENCE_LEVEL) -> str:
    return f"{level:.0%} CI, leave-one-{unit_kind}-out jackknife ({format_count(unit_count, unit_kind)})."


def _to_interval(bounds: list) -> Interval | None:
    return None if None in bounds else bounds
