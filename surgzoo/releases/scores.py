"""The test scores of a released model, from the per-frame sums that its run stored."""

from collections.abc import Sequence

import numpy as np

from surgzoo.checkpoint.held_out_scores import HeldOutScores, Score
from surgzoo.classes import ClassTable
from surgzoo.data import Frame
from surgzoo.evaluation.confidence_intervals import ResamplingUnits, compute_estimates, format_interval_method
from surgzoo.evaluation.metrics import to_json_value

_MEAN_KEYS = ("foreground_iou", "mean_iou", "mean_dice")


def compute_test_scores(
    sums: np.ndarray, frames: Sequence[Frame], table: ClassTable, caveats: Sequence[str]
) -> HeldOutScores:
    """Return the scores and their confidence intervals. `sums` has the shape (frames, classes, columns)."""
    units = ResamplingUnits.from_frames(frames)
    estimates = compute_estimates(units.sum_by_unit(sums), table)
    means = {
        key: Score(to_json_value(estimates[key].value), estimates[key].compute_interval(0, 1)) for key in _MEAN_KEYS
    }
    class_ious = map(Score, to_json_value(estimates["iou"].value), estimates["iou"].compute_interval(0, 1))
    return HeldOutScores(
        frames=len(frames),
        videos=len({frame.video for frame in frames} - {None}),
        scores=means,
        ious=tuple(class_ious),
        interval_method=units.insufficiency_note or format_interval_method(units.kind, units.count),
        caveats=tuple(caveats),
    )
