import math
import shutil

import interval_coverage
import numpy as np
import pytest
from scipy import stats

import surgzoo
from support.builders import save_image, write_dataset
from surgzoo.evaluation.confidence_intervals import Estimate, average_over_seeds


def estimate_mean(values):
    replicates = (values.sum() - values) / (len(values) - 1)
    return Estimate(np.asarray(values.mean()), replicates, np.ones(len(values)))


def estimate_over_seeds(seed_scores):
    return average_over_seeds([estimate_mean(np.full(6, score)) for score in seed_scores])


@pytest.mark.slow
def test_jackknife_reaches_nominal_coverage_unlike_frame_bootstrap():
    coverage = interval_coverage.measure_coverage(video_count=10, trial_count=500)
    assert 0.9 <= coverage["surgzoo"] <= 0.98
    assert 0.9 <= coverage["surgzoo, paired difference"] <= 0.98
    assert coverage["bootstrap of frames"] < 0.7


def test_interval_of_a_mean_matches_paired_and_welch_t_tests():
    first, second = np.random.default_rng(0).normal(size=(2, 7))
    paired_interval = stats.ttest_rel(first, second).confidence_interval()
    assert (estimate_mean(first) - estimate_mean(second)).compute_interval() == pytest.approx(list(paired_interval))
    welch_interval = stats.ttest_ind(first, second[:4], equal_var=False).confidence_interval()
    difference = estimate_over_seeds(first) - estimate_over_seeds(second[:4])
    assert difference.compute_interval() == pytest.approx(list(welch_interval))


def test_intervals_are_omitted_for_too_few_videos_or_patients(run, frames, cli, tmp_path):
    assert "expected at least 5 videos, got 1 video" in cli("evaluate", run.path, "--data", frames)
    data = write_dataset(tmp_path, 6, 1, (0, 10, 20), name="p1_case{video}/{index}", seed=4)
    assert surgzoo.evaluate(run, data)["intervals"]["classes"][1]["iou"]
    assert "95% CI, leave-one-video-out jackknife (6 videos)." in cli("evaluate", run.path, "--data", data)
    (data / "dataset.yaml").write_text(r"patient: '^(p\d)'")
    intervals = surgzoo.evaluate(run, data)["intervals"]
    assert (intervals["foreground_iou"], intervals["unit"], intervals["units"]) == (None, "patient", 1)


def test_hd95_interval_is_clipped_to_the_diagonal(tmp_path):
    data = write_dataset(tmp_path / "data", videos=5, length=1)
    predictions = shutil.copytree(data / "masks", tmp_path / "predictions")
    for video in range(1, 5):
        save_image(np.zeros((48, 64), np.uint8), predictions / f"v{video}_000.png")
    diagonal = math.hypot(48, 64)
    assert surgzoo.evaluate(predictions, data)["intervals"]["foreground_hd95"][1] == diagonal
    assert surgzoo.compare(predictions, data / "masks", data)["foreground_hd95"]["interval"][1] == diagonal
