"""The steps after training: the minimum score, the upload, its verification and the architecture card."""

from dataclasses import replace

import numpy as np

from surgzoo.checkpoint.held_out_scores import HeldOutScores
from surgzoo.errors import SurgzooError
from surgzoo.hub.client import Repo
from surgzoo.model import Model, load
from surgzoo.releases.card_editing import render_pinned_card
from surgzoo.releases.plan import ModelPlan
from surgzoo.releases.results import ModelResult
from surgzoo.releases.scores import compute_test_scores
from surgzoo.releases.verification import verify_download
from surgzoo.studies.trial import TrialScores
from surgzoo.utils.files import read_json, write_files


def publish_model(plan: ModelPlan, result: ModelResult, *, public: bool, device: str) -> list[str]:
    """Release the finished run of `plan` if it reaches its minimum, and return the notes of the upload.

    `result` is updated after each step, so that it keeps the score and the address if a later step raises.
    """
    model = load(plan.trial.directory)
    scores = _read_test_scores(plan, model)
    score = scores.scores["foreground_iou"]
    result["foreground_iou"] = score.value
    result["interval"] = list(score.interval) if score.interval else None
    minimum = plan.entry.min_foreground_iou
    if score.value is None or score.value < minimum:
        actual = "undefined" if score.value is None else f"{score.value:.4f}"
        result["status"] = "refused"
        result["reason"] = f"Its test foreground IoU is {actual}, but min_foreground_iou is {minimum:g}."
        return []

    assert model.config.training
    model.config = replace(model.config, training=replace(model.config.training, test=scores))
    pushed = model.push_to_hub(plan.repo.id, public=public)  # adds no commit if the repository has these files
    result["address"] = pushed.address
    result["public"] = pushed.public
    pinned_repo = Repo.parse(pushed.address)
    verify_download(plan, pinned_repo, model, scores, is_public=pushed.public, device=device)
    write_files({plan.card_path: render_pinned_card(plan.card_path, plan.name, pinned_repo)})
    result["status"] = "released"
    return [f"{plan.repo.id}: {note}" for note in pushed.notes]


def _read_test_scores(plan: ModelPlan, model: Model) -> HeldOutScores:
    trial_scores: TrialScores = read_json(plan.trial.scores_path)
    frames_by_key = {frame.key: frame for frame in plan.split.test}
    scored_keys = [key for key, _, _ in trial_scores["frames"]]
    if set(scored_keys) != frames_by_key.keys():
        raise SurgzooError(f"{plan.trial.directory} was scored on another test set. Delete it to train again.")
    frames = [frames_by_key[key] for key in scored_keys]
    return compute_test_scores(np.array(trial_scores["sums"]), frames, model.config.classes, trial_scores["caveats"])
