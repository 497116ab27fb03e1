"""The scores of a model on a test set. The names of the dataclass fields are a stored format."""

from dataclasses import dataclass

from surgzoo.schema import Fraction, Natural


@dataclass(frozen=True)
class Score:
    """A metric and its 95% confidence interval. Either is None where it is undefined."""

    value: Fraction | None
    interval: tuple[Fraction, Fraction] | None


@dataclass(frozen=True, kw_only=True)
class HeldOutScores:
    """Scores on frames that were used neither for training nor for checkpoint selection."""

    frames: Natural
    videos: Natural  # 0 if the videos are unknown
    scores: dict[str, Score]  # means over classes
    ious: tuple[Score, ...]  # by class id
    interval_method: str  # display text
    caveats: tuple[str, ...]
