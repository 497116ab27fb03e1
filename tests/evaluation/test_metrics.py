import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import sampled_from

from surgzoo.classes import Class, ClassTable
from surgzoo.evaluation.metrics import compute_confusion_matrix, compute_overlap_sums, summarize_scores


def compute_overlap_scores(ground_truth, prediction, num_classes):
    matrix = compute_confusion_matrix(np.array(ground_truth, np.uint8), np.array(prediction, np.uint8), num_classes)
    return summarize_scores(compute_overlap_sums(matrix), ClassTable.create_numbered(num_classes))


@given(
    ground_truth=arrays(np.uint8, (5, 6), elements=sampled_from([0, 1, 2, 255])),
    prediction=arrays(np.uint8, (5, 6), elements=sampled_from([0, 1, 3])),
)
def test_iou_and_dice_match_their_set_definitions(ground_truth, prediction):
    for class_id, entry in enumerate(compute_overlap_scores(ground_truth, prediction, 4)["classes"]):
        true_pixels = set(np.flatnonzero(ground_truth == class_id))
        predicted_pixels = set(np.flatnonzero((prediction == class_id) & (ground_truth != 255)))
        intersection = len(true_pixels & predicted_pixels)
        union = len(true_pixels | predicted_pixels)
        assert entry["iou"] == (intersection / union if union else None)
        assert entry["dice"] == (2 * intersection / (len(true_pixels) + len(predicted_pixels)) if union else None)


def test_means_exclude_absent_classes():
    scores = compute_overlap_scores([0, 0, 0, 5], [0, 0, 0, 0], 13)
    assert [entry["iou"] for entry in scores["classes"]] == [0.75, *[None] * 4, 0, *[None] * 7]
    assert scores["mean_iou"] == 0.375
    assert scores["foreground_iou"] == 0


@pytest.mark.parametrize(("ground_truth", "prediction"), [([0, 0], [0, 1]), ([0, 1], [0, 0])])
def test_spurious_and_missed_classes_score_zero(ground_truth, prediction):
    assert compute_overlap_scores(ground_truth, prediction, 2)["classes"][1]["dice"] == 0


@pytest.mark.parametrize(
    ("names", "expected"), [("Pupil Iris Skin", 0.5), ("tool Background liver", 0.75), ("background-tissue a b", 0.25)]
)
def test_foreground_iou_excludes_only_a_background_class(names, expected):
    sums = compute_overlap_sums(np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]]))
    table = ClassTable(tuple(map(Class, names.split())))
    assert summarize_scores(sums, table)["foreground_iou"] == expected
