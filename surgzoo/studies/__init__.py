"""Studies: grid searches, ablations and cross-validation on shared splits, with paired comparisons."""

from surgzoo.studies.results import StudyResult
from surgzoo.studies.study import study

__all__ = ["StudyResult", "study"]
