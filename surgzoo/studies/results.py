"""The result types of `study`. HD95 is in pixels, and the other metrics are fractions in [0, 1]."""

from typing import Any, Literal, TypedDict

from surgzoo.evaluation.results import Interval, MeanScores, Verdict

CLASS_METRICS = ("iou", "precision", "recall")  # each has a `class_` key in `SettingResult`


class SettingResult(MeanScores):
    """One row of the ranking: the scores of a setting, averaged over seeds, and its difference from the baseline."""

    setting: str
    choice: str  # the label of the selected `best_of` values
    split: str
    runs: int
    interval: Interval | None  # this and the following scores are foreground IoU
    by_seed: list[float | None]
    difference: float | None
    difference_interval: Interval | None
    verdict: Verdict | Literal["baseline", "unpaired"]
    class_iou: list[float | None]
    class_precision: list[float | None]
    class_recall: list[float | None]
    parameters: int
    minutes: float  # the mean training time of a run
    caveats: list[str]


class RunFailure(TypedDict):
    """A failed run and its error message."""

    run: str
    error: str


class PlannedRun(TypedDict):
    """A run and its arguments to `train`."""

    run: str
    settings: dict[str, Any]


class StudyResult(TypedDict):
    """The result of `study`, which results.json also contains."""

    title: str
    baseline: str
    classes: list[str]
    settings: list[SettingResult]  # in descending order of foreground IoU
    unranked: list[str]  # the settings without a finished seed
    method: list[str]
    failures: list[RunFailure]


class DryRunResult(TypedDict):
    """The result of `study` with `dry_run=True`."""

    plan: list[PlannedRun]
