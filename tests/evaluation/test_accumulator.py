import monai_scores
import numpy as np
import pytest
from prediction_masks import read_ground_truth, shift_mask, write_predictions, write_video_dataset

import surgzoo
from support.builders import save_image


def compute_pooled_scores(pairs):
    """Score the frames as one padded mosaic, whose per-frame scores are their pooled scores."""
    mosaics = [np.hstack([np.pad(mask, 9) for mask in masks]) for masks in zip(*pairs, strict=True)]
    return monai_scores.compute_scores(*mosaics, 3, 1)


def compute_statistics(values):
    return {"mean": values.mean(), "std": values.std(), "min": values.min(), "max": values.max(), "count": len(values)}


def test_aggregates_match_their_definitions(tmp_path):
    data = write_video_dataset(tmp_path / "data")
    result = surgzoo.evaluate(write_predictions(data, tmp_path / "predictions", shift_mask), data, tolerance=1)
    pairs = [(ids, shift_mask(ids, index)) for index, ids in enumerate(read_ground_truth(data).values())]
    frame_scores = [monai_scores.compute_scores(*pair, 3, 1) for pair in pairs]
    statistics = result["over_frames"]
    for metric in ("iou", "dice", "nsd", "hd95"):
        values = np.array([scores[metric] for scores in frame_scores])
        np.testing.assert_allclose([row[metric] for row in result["per_frame"]], values, rtol=1e-5)
        assert statistics["classes"][2][metric] == pytest.approx(compute_statistics(values[:, 2]), abs=1e-5)
        assert statistics[f"foreground_{metric}"] == pytest.approx(compute_statistics(values[:, 1:].mean(1)), abs=1e-5)
    assert result["classes"][1]["hd95"] == pytest.approx(np.mean([scores["hd95"][1] for scores in frame_scores]))

    pooled_scores = compute_pooled_scores(pairs)
    for key, metric in {"iou": "iou", "pooled_nsd": "nsd", "pooled_hd95": "hd95"}.items():
        assert result["classes"][2][key] == pytest.approx(pooled_scores[metric][2], abs=1e-5)
    video_ious = [compute_pooled_scores(pairs[start : start + 2])["iou"][1:].mean() for start in range(0, 12, 2)]
    assert [video["foreground_iou"] for video in result["per_video"]] == pytest.approx(video_ious)
    assert result["over_videos"]["foreground_iou"]["min"] == pytest.approx(min(video_ious))
    lower_bound, upper_bound = result["intervals"]["foreground_iou"]
    assert lower_bound < result["foreground_iou"] < upper_bound


def test_missed_and_spurious_frames_are_counted(tmp_path):
    data = write_video_dataset(tmp_path / "data", videos=2)
    save_image(np.zeros((48, 64), np.uint8), data / "masks/case0/0.png")
    predictions = write_predictions(data, tmp_path / "masks", lambda ids, index: np.ones_like(ids))
    classes = surgzoo.evaluate(predictions, data)["classes"]
    counts = [(entry["frames"], entry["missed"], entry["spurious"]) for entry in classes]
    assert counts == [(4, 4, 0), (3, 0, 1), (3, 3, 0)]
    assert classes[2]["hd95"] == classes[2]["pooled_hd95"] == 80
