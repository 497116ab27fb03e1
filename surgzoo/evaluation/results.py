"""The result types of `evaluate`, `compare` and `compute_metrics`.

HD95 is in pixels, and the other metrics are fractions in [0, 1]. An undefined value is None.
"""

from typing import Any, Literal, TypedDict

Interval = list[float]  # [lower bound, upper bound]
Verdict = Literal["better", "worse", "no difference shown", "too few videos"]


class MeanScores(TypedDict):
    """Means over classes. The `foreground_` keys exclude the background, and `mean_iou` is the mIoU."""

    foreground_iou: float | None
    foreground_dice: float | None
    foreground_nsd: float | None
    foreground_hd95: float | None
    mean_iou: float | None
    mean_dice: float | None


class ClassScores(TypedDict):
    """The metrics of one class. `pixels` and `frames` count its occurrences in the ground truth."""

    name: str
    iou: float | None
    dice: float | None
    nsd: float | None
    hd95: float | None
    precision: float | None
    recall: float | None
    pixels: int
    pooled_nsd: float | None
    pooled_hd95: float | None
    frames: int
    missed: int
    spurious: int


class MaskConditions(TypedDict):
    """The NSD tolerance in pixels, and the distinct sizes and the ignored pixels of the ground truth masks."""

    tolerance: float
    mask_sizes: list[list[int]]
    ignored_pixels: int


class EvaluationConditions(MaskConditions):
    """The split and the options of an evaluation, and the dataset's notes."""

    split: str
    size: list[int] | None
    flip: bool
    notes: list[str]


class ScoreSummary(MeanScores):
    """The aggregates over all evaluated frames."""

    frames: int
    videos: int
    classes: list[ClassScores]
    intervals: dict[str, Any]
    over_frames: dict[str, Any]
    over_videos: dict[str, Any]
    confusion: list[list[int]]
    per_video: list[dict[str, Any]]
    per_frame: list[dict[str, Any]]


class MetricsResult(MaskConditions, ScoreSummary):
    """The result of `compute_metrics`: that of `evaluate`, without the keys that describe a model or a dataset."""


class EvaluationResult(EvaluationConditions, ScoreSummary):
    """The result of `evaluate`."""

    model: str
    caveats: list[str]


class PairedDifference(TypedDict):
    """One metric of two models: both scores, first minus second, and the 95% confidence interval of that difference."""

    scores: list[float | None]
    difference: float | None
    interval: Interval | None
    verdict: Verdict


class ClassDifferences(TypedDict):
    """The paired differences of one class."""

    name: str
    iou: PairedDifference
    dice: PairedDifference
    nsd: PairedDifference
    hd95: PairedDifference
    precision: PairedDifference
    recall: PairedDifference


class ComparisonResult(EvaluationConditions):
    """The result of `compare`."""

    models: list[str]
    frames: int
    caveats: list[str]
    intervals: dict[str, Any]
    foreground_iou: PairedDifference
    foreground_dice: PairedDifference
    foreground_nsd: PairedDifference
    foreground_hd95: PairedDifference
    mean_iou: PairedDifference
    mean_dice: PairedDifference
    classes: list[ClassDifferences]
