import json

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import sampled_from
from prediction_masks import read_ground_truth, shift_mask, write_predictions, write_video_dataset
from scipy import stats

import surgzoo
from support.builders import DEVICES, create_scene
from surgzoo import Metrics, SurgzooError, compute_metrics
from surgzoo.evaluation import MetricsResult

TARGETS = np.array([create_scene(seed)[1] for seed in range(12)])
PREDICTIONS = np.array([np.maximum(shift_mask(mask, index), shift_mask(mask, 0)) for index, mask in enumerate(TARGETS)])
VIDEOS = np.arange(12) // 2
SMP_FUNCTIONS = {"iou": smp.metrics.iou_score, "precision": smp.metrics.precision, "recall": smp.metrics.recall}


def compute_smp_scores(predictions, targets, metric, num_classes=3):
    masks = (torch.from_numpy(array).long() for array in (predictions, targets))
    counts = smp.metrics.get_stats(*masks, "multiclass", ignore_index=255, num_classes=num_classes)
    return SMP_FUNCTIONS[metric](*(count.sum(0) for count in counts), zero_division=np.nan).numpy()


@given(
    predictions=arrays(np.int64, (2, 5, 6), elements=sampled_from([0, 1, 3])),
    targets=arrays(np.int64, (2, 5, 6), elements=sampled_from([0, 1, 2, 255])),
)
def test_class_scores_match_smp(predictions, targets):
    classes = compute_metrics(predictions, targets, 4, ignore_index=255)["classes"]
    for metric in SMP_FUNCTIONS:
        actual = np.array([entry[metric] for entry in classes], float)
        np.testing.assert_allclose(actual, compute_smp_scores(predictions, targets, metric, 4), rtol=1e-6)


@pytest.mark.parametrize("metric", ["precision", "recall"])
def test_intervals_match_a_jackknife_of_smp_scores(metric):
    replicates = [
        compute_smp_scores(PREDICTIONS[video != VIDEOS], TARGETS[video != VIDEOS], metric)[1] for video in range(6)
    ]
    score = compute_smp_scores(PREDICTIONS, TARGETS, metric)[1]
    expected = np.clip(stats.t.interval(0.95, 5, score, np.sqrt(5 * np.var(replicates))), 0, 1)
    result = compute_metrics(PREDICTIONS, TARGETS, 3, videos=VIDEOS)
    assert result["intervals"]["classes"][1][metric] == pytest.approx(expected, abs=1e-5)


def test_result_equals_that_of_evaluate(tmp_path):
    data = write_video_dataset(tmp_path / "data")
    expected = surgzoo.evaluate(write_predictions(data, tmp_path / "predictions", shift_mask), data, tolerance=1)
    metrics = Metrics(class_names=["background", "class_10", "class_20"], boundaries=True, tolerance=1)
    for index, target in enumerate(read_ground_truth(data).values()):
        metrics.update(shift_mask(target, index), target, expected["per_frame"][index]["video"])
        expected["per_frame"][index]["frame"] = str(index)
    assert json.loads(json.dumps(metrics.compute())) == {key: expected[key] for key in MetricsResult.__required_keys__}


@pytest.mark.parametrize("device", DEVICES)
def test_input_forms_give_the_same_result(device):
    expected = compute_metrics(PREDICTIONS, TARGETS, 3, videos=[str(video) for video in VIDEOS])
    predictions = torch.from_numpy(PREDICTIONS).long().to(device)
    assert compute_metrics(predictions, list(TARGETS), 3, videos=torch.from_numpy(VIDEOS).to(device)) == expected
    assert compute_metrics(tuple(predictions), TARGETS.astype(np.int8), 3, videos=list(VIDEOS)) == expected
    assert compute_metrics(PREDICTIONS[..., ::-1], TARGETS[..., ::-1], 3, videos=VIDEOS) == expected


def test_mixed_sizes_are_pooled_and_boundary_metrics_are_off_by_default():
    targets = [np.ones((2, 2), bool), np.ones((3, 4), bool)]
    result = compute_metrics([targets[0], ~targets[1]], targets, 1)
    assert result["foreground_iou"] == 4 / 16
    assert result["mask_sizes"] == [[2, 2], [3, 4]]
    assert [(entry["missed"], entry["spurious"]) for entry in result["classes"]] == [(0, 1), (1, 0)]
    assert result["foreground_nsd"] is result["foreground_hd95"] is result["classes"][1]["pooled_hd95"] is None


@pytest.mark.parametrize("videos", [None, [*"abcdefghijk", None], [*"abcdefghijk", ""], "one video"])
def test_no_intervals_without_enough_known_videos(videos):
    intervals = compute_metrics(PREDICTIONS, TARGETS, 3, videos=videos)["intervals"]
    assert intervals["foreground_iou"] is intervals["classes"][1]["recall"] is None
    assert ("at least 5 videos" if videos == "one video" else "`videos=`") in intervals["note"]


@pytest.mark.parametrize("ignore_index", [255, -1, -100, 3, 1000])
def test_ignored_pixels_are_excluded_whatever_is_predicted(ignore_index):
    target = np.array([[0, 1, 2, ignore_index, ignore_index]])
    result = compute_metrics(np.array([[0, 1, 2, 1, ignore_index]]), target, 3, ignore_index=ignore_index)
    assert (result["mean_iou"], result["ignored_pixels"]) == (1, 2)


def test_failed_update_adds_nothing_and_reset_discards_all():
    metrics = Metrics(3)
    metrics.update(PREDICTIONS, TARGETS)
    expected = metrics.compute()
    with pytest.raises(SurgzooError, match="got 3"):
        metrics.update([TARGETS[0], TARGETS[1] + 1], TARGETS[:2])
    assert metrics.compute() == expected
    metrics.reset()
    with pytest.raises(SurgzooError, match="no masks"):
        metrics.compute()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictions": torch.zeros(12, 3, 48, 64)}, r"predictions: expected integer .*float32 .*argmax"),
        ({"predictions": torch.zeros(12, 48, 64).bfloat16()}, r"predictions: expected integer .*bfloat16"),
        ({"targets": TARGETS[:, None]}, r"targets: expected the shape HxW or NxHxW.* got \(12, 1, 48, 64\)"),
        ({"targets": np.zeros((48, 64, 3), int)}, r"targets: expected .* got \(48, 64, 3\)"),
        ({"targets": [TARGETS]}, r"targets\[0\]: expected the shape HxW,"),
        ({"targets": TARGETS[:, :0]}, r"got \(12, 0, 64\)"),
        ({"targets": "masks/"}, "targets: expected a NumPy array or a tensor .* got str"),
        ({"predictions": PREDICTIONS[:5]}, "predictions: expected 12 masks, one per target, got 5"),
        ({"predictions": PREDICTIONS[:, :9]}, r"predictions: expected .*\(48, 64\), got \(9, 64\)"),
        ({"predictions": (PREDICTIONS > 0) * 255}, "predictions: expected class ids from 0 to 2, got 255.*mask > 0"),
        ({"predictions": PREDICTIONS.astype(int) + 256}, "predictions: .* got 256"),
        ({"targets": (TARGETS > 0) * 255}, "targets: .* got only 0 and 255"),
        ({"targets": (TARGETS > 0) * 255, "ignore_index": None}, "targets: .* got 255"),
        ({"targets": TARGETS.astype(int) - 1}, "targets: .* got -1.*`ignore_index=-1`"),
        ({"num_classes": 2}, "targets: expected class ids from 0 to 1, got 2"),
        ({"videos": [1, 2]}, "videos: expected 12 ids, one per mask, got 2"),
        ({"videos": VIDEOS / 2}, "videos: expected strings or integers, got float"),
        ({"num_classes": None}, "Pass `num_classes=` or `class_names=`"),
        ({"num_classes": 300}, "num_classes"),
        ({"class_names": ["liver", "tool"]}, "class_names includes the background"),
        ({"ignore_index": 0}, "ignore_index: expected a value outside the class ids 0 to 2, got 0"),
        ({"tolerance": 3}, "no effect"),
        ({"video": VIDEOS}, "Did you mean 'videos'"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(SurgzooError, match=message):
        compute_metrics(**{"predictions": PREDICTIONS, "targets": TARGETS, "num_classes": 3} | arguments)
