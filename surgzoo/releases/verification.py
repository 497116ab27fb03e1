"""Checks that a fresh download of a pushed model reproduces its test scores."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from surgzoo.checkpoint.directory import CONFIG_NAME, WEIGHTS_NAME
from surgzoo.checkpoint.held_out_scores import HeldOutScores
from surgzoo.errors import SurgzooError
from surgzoo.hub.client import Repo, download_without_cache
from surgzoo.model import Model, load
from surgzoo.releases.plan import ModelPlan
from surgzoo.releases.scores import compute_test_scores
from surgzoo.studies.trial import score_model

SCORE_TOLERANCE = 0.002  # the run may have been scored on another device, which rounds differently


def verify_download(
    plan: ModelPlan, repo: Repo, model: Model, expected: HeldOutScores, *, is_public: bool, device: str
) -> None:
    """Raise unless the commit `repo` has the weights of `model`, and has the `expected` scores on the test set."""
    with TemporaryDirectory(prefix=".download-", dir=plan.trial.directory.parent) as directory:
        # Users of a public model have no token, so it must be downloadable without one.
        download_without_cache(repo, (CONFIG_NAME, WEIGHTS_NAME), Path(directory), uses_token=not is_public)
        downloaded_model = load(directory)

    frame_keys = [frame.key for frame in plan.split.test]
    accumulator, _ = score_model(downloaded_model, plan.trial.settings["data"], plan.entry.task, frame_keys, device)
    actual = compute_test_scores(accumulator.sums, accumulator.frames, accumulator.table, caveats=())
    for key, expected_score in expected.scores.items():
        actual_value = actual.scores[key].value or 0
        expected_value = expected_score.value or 0
        if abs(actual_value - expected_value) > SCORE_TOLERANCE:
            raise SurgzooError(
                f"A fresh download of {repo} does not reproduce the test scores: "
                f"expected {key}={expected_value:.4f}, got {actual_value:.4f}. Check the repository."
            )

    downloaded_weights = downloaded_model.state_dict()
    for key, tensor in model.state_dict().items():
        if not torch.equal(downloaded_weights[key].cpu(), tensor):
            raise SurgzooError(f"A fresh download of {repo} differs from the run in {key}. Check the repository.")
