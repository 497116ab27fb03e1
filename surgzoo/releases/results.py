"""The result types of `release`. Scores are fractions in [0, 1]."""

from typing import Literal, TypedDict

from surgzoo.evaluation.results import Interval

Status = Literal["released", "refused", "failed", "skipped", "planned"]


class ModelResult(TypedDict):
    """The outcome of one model of the catalog."""

    name: str
    status: Status
    reason: str | None  # why the model was refused, failed or was skipped
    min_foreground_iou: float
    foreground_iou: float | None  # on the test set
    interval: Interval | None
    run: str | None  # the run directory
    address: str | None  # `hf-hub:ORG/NAME@COMMIT`, once it is uploaded
    public: bool | None


class ReleaseResult(TypedDict):
    """The result of `release`, which surgzoo-release.json also contains."""

    models: list[ModelResult]  # in the order of the catalog
    notes: list[str]
