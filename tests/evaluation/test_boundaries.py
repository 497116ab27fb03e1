import math

import monai_scores
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from surgzoo.evaluation.metrics import Column, compute_class_scores, measure_frame


def create_mask_pair(seed, num_classes=4, size=(40, 56)):
    """Return a ground truth mask of random blobs, and a correlated prediction."""
    noise = np.random.default_rng(seed).normal(size=(2, num_classes, *size))
    logits, perturbation = gaussian_filter(noise, (0, 0, 4, 4))
    return logits.argmax(0).astype(np.uint8), (logits + perturbation / 2).argmax(0).astype(np.uint8)


def create_square(top=10, left=10, side=12):
    mask = np.zeros((40, 60), np.uint8)
    mask[top : top + side, left : left + side] = 1
    return mask


def compute_scores(ground_truth, prediction, num_classes=2, **options):
    return compute_class_scores(measure_frame(ground_truth, prediction, num_classes, **options).sums)


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 2, 3.5]))
def test_measure_frame_matches_monai(seed, tolerance):
    ground_truth, prediction = create_mask_pair(seed)
    shared_ids = np.intersect1d(ground_truth, prediction)
    actual = compute_scores(ground_truth, prediction, 4, tolerance=tolerance)
    for metric, expected in monai_scores.compute_scores(ground_truth, prediction, 4, tolerance).items():
        np.testing.assert_allclose(actual[metric][shared_ids], expected[shared_ids], rtol=1e-5, err_msg=metric)


@given(st.integers(0, 10**6))
def test_measure_frame_is_invariant_to_predictions_at_ignored_pixels(seed):
    complete_mask, prediction = create_mask_pair(seed)
    regions, other_prediction = create_mask_pair(seed + 1)
    is_ignored = regions == 0
    ground_truth = np.where(is_ignored, 255, complete_mask).astype(np.uint8)
    altered_prediction = np.where(is_ignored, other_prediction, prediction)
    expected = measure_frame(ground_truth, prediction, 4).sums
    assert np.array_equal(measure_frame(ground_truth, altered_prediction, 4).sums, expected)
    perfect_scores = compute_scores(ground_truth, complete_mask, 4)
    assert np.nanmin(perfect_scores["nsd"]) == 1
    assert np.nanmax(perfect_scores["hd95"]) == 0


def test_edge_of_ignored_region_is_not_a_boundary():
    ground_truth = create_square(side=20)
    prediction = create_square(left=15, side=20)
    expected_nsd = compute_scores(ground_truth, prediction)["nsd"][1]
    ground_truth[14:26, 18:26] = 255  # inside both squares, where its edge would match exactly
    scores = compute_scores(ground_truth, prediction)
    assert scores["nsd"][1] == expected_nsd
    assert scores["hd95"][1] == 5


def test_region_enclosed_by_ignored_pixels_is_a_distance_target():
    is_ring = create_square(9, 9, 14) > create_square()
    ground_truth = np.where(is_ring, 255, create_square()).astype(np.uint8)
    assert measure_frame(ground_truth, create_square(), 2).sums[1, Column.MEASURED_FRAMES] == 0
    assert compute_scores(ground_truth, create_square(13, 13, 6))["hd95"][1] == 3


@pytest.mark.parametrize("step", [1, -1], ids=["missed", "spurious"])
def test_class_in_one_mask_scores_worst_and_in_neither_scores_nan(step):
    ground_truth, prediction = [create_square(), create_square(side=0)][::step]
    scores = compute_scores(ground_truth, prediction, 3)
    assert [scores[metric][1] for metric in ("iou", "dice", "nsd", "hd95")] == [0, 0, 0, math.hypot(40, 60)]
    assert all(np.isnan(values[2]) for values in scores.values())


def test_predicted_ignore_value_is_a_false_negative():
    prediction = np.where(create_square(side=6), 255, create_square()).astype(np.uint8)
    assert compute_scores(create_square(), prediction)["iou"][1] == 0.75
