"""Checks that the dataset, the teacher and the unlabelled frames of a resumed run are unchanged."""

import logging

from surgzoo.checkpoint.config import ModelConfig
from surgzoo.data import Dataset
from surgzoo.data.fingerprint import compute_fingerprint, compute_v1_fingerprints
from surgzoo.data.splits import SPLIT_NAMES
from surgzoo.errors import DatasetError
from surgzoo.training.distillation import Distillation
from surgzoo.training.run import TrainingState

log = logging.getLogger(__name__)


def require_same_data(dataset: Dataset, state: TrainingState, config: ModelConfig, dataset_name: str) -> None:
    """Raise if `dataset` does not match the fingerprint in `state`."""
    if state["format_version"] > 1:
        is_unchanged = state["data"] == compute_fingerprint(dataset)
    else:
        is_unchanged = state["data"] in compute_v1_fingerprints(dataset) or _has_same_v1_frames(dataset, state, config)
    if not is_unchanged:
        raise DatasetError(
            f"The frames, masks or classes in {dataset_name} have changed since this run started. Restore them, "
            "or fine-tune its last checkpoint in a new run: `surgzoo train RUN/last --data DATA --out NEW_RUN`."
        )


def require_same_distillation(distillation: Distillation | None, state: TrainingState) -> None:
    if (distillation and distillation.fingerprint) != state.get("distillation"):
        raise DatasetError(
            "The teacher or the unlabelled frames have changed since this run started. Restore them, or fine-tune its "
            "last checkpoint in a new run."
        )


def _has_same_v1_frames(dataset: Dataset, state: TrainingState, config: ModelConfig) -> bool:
    """Compare only the frames, for a format whose reader no longer produces the masks of the version 1 fingerprint."""
    if not (dataset.listing.differs_from_v1 and config.provenance and config.classes.names == dataset.table.names):
        return False
    frame_by_key = {frame.key: frame for frame in dataset.frames}
    saved_split = state["split"]
    if not all(key in frame_by_key for split_name in SPLIT_NAMES for key in saved_split[split_name]):
        return False
    used_frames = [frame_by_key[key] for key in saved_split["train"] + saved_split["val"]]
    if not config.provenance.contains_all_frames(used_frames):
        return False
    log.warning(
        "The reader of this dataset format has become more exact since the run started, "
        "so only the frames were compared, and not the masks."
    )
    return True
