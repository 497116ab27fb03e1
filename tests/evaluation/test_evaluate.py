import json

import numpy as np
import pytest
import torch
from PIL import Image
from prediction_masks import write_predictions, write_video_dataset

import surgzoo
from support.builders import TINY_SETTINGS, create_scene, create_trained_model, save_image, write_dataset
from surgzoo import SurgzooError
from surgzoo.checkpoint.provenance import SELECTION_BIAS_CAVEAT, SYNTHETIC_DATA_CAVEAT, UNKNOWN_TRAINING_CAVEAT
from surgzoo.errors import ConfigError
from surgzoo.evaluation import ComparisonResult, EvaluationResult
from surgzoo.evaluation.input_scale import UNKNOWN_SIZE_CAVEAT
from surgzoo.inference.backends import open_segmenter


def test_evaluate_pools_pixels_at_ground_truth_resolution(run, tmp_path):
    model = surgzoo.load(run)
    intersection = 0
    union = 0
    for video, size in enumerate([(96, 128), (40, 50), (130, 90)]):
        image, ids = create_scene(video, size=size)
        mask = ids * 10
        mask[:5] = 255
        save_image(image, tmp_path / "images" / f"new{video}_1.png")
        save_image(mask, tmp_path / "masks" / f"new{video}_1.png")
        ground_truth = ids[5:] == 2
        prediction = model.predict(image, precision="fp32")[5:] == 2
        intersection += (ground_truth & prediction).sum()
        union += (ground_truth | prediction).sum()
    result = surgzoo.evaluate(model, data=tmp_path)
    assert result.keys() == EvaluationResult.__required_keys__
    assert result["classes"][2]["iou"] == pytest.approx(intersection / union, abs=1e-3)
    assert (result["split"], result["frames"], result["videos"], result["caveats"]) == ("all", 3, 3, [])
    assert result["ignored_pixels"] == 5 * (128 + 50 + 90)
    assert [entry["video"] for entry in result["per_video"]] == ["new0", "new1", "new2"]


def test_evaluate_defaults_to_validation_split_with_selection_bias_caveat(cli, run, model_directory, frames, tmp_path):
    output = cli("evaluate", model_directory, "--data", frames, "--json", tmp_path / "scores.json")
    result = json.loads((tmp_path / "scores.json").read_text())
    assert (result["split"], result["frames"], result["videos"]) == ("val", 5, 1)
    assert result["foreground_iou"] == pytest.approx(max(row["foreground_iou"] for row in run.history), abs=1e-3)
    assert result["caveats"] == [SELECTION_BIAS_CAVEAT]
    assert SELECTION_BIAS_CAVEAT in output
    assert surgzoo.evaluate(run / "last", frames)["caveats"] == []


def test_evaluate_keeps_class_ids_when_a_class_is_absent(run, tmp_path):
    write_dataset(tmp_path, values=(0, 0, 20), name="new{video}_{index}", seed=9)
    classes = surgzoo.evaluate(run, tmp_path)["classes"]
    assert [entry["pixels"] > 0 for entry in classes] == [True, False, True]
    assert classes[2]["iou"] > 0.6


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ((7, 3, 5), "[{name: class_20, value: 5}, {name: background, value: 7}, {name: class_10, value: 3}]"),
        ((0, 10, 20), "[{name: liver, value: 20}, {name: background, value: 0}, {name: tool, value: 10}]"),
    ],
    ids=["by name", "by value"],
)
def test_evaluate_matches_classes(run, tmp_path, values, classes):
    expected = surgzoo.evaluate(run, write_dataset(tmp_path / "plain", values=(0, 10, 20), seed=9))["classes"]
    data = write_dataset(tmp_path / "named", values=values, seed=9)
    (data / "dataset.yaml").write_text(f"classes: {classes}")
    assert surgzoo.evaluate(run, data)["classes"] == expected


def test_evaluate_raises_for_mismatched_classes(run, tmp_path):
    with pytest.raises(SurgzooError, match="do not match the dataset's"):
        surgzoo.evaluate(run, "phantom")
    with pytest.raises(SurgzooError, match="Its masks contain 0, 1, 2"):
        surgzoo.evaluate(run, write_dataset(tmp_path))


def test_evaluate_uses_dataset_class_names_for_a_custom_trained_model():
    result = surgzoo.evaluate(create_trained_model(num_classes=3), "phantom")
    assert [entry["name"] for entry in result["classes"]] == ["background", "organ", "tool"]
    assert result["caveats"] == [SYNTHETIC_DATA_CAVEAT, UNKNOWN_SIZE_CAVEAT, UNKNOWN_TRAINING_CAVEAT]


def test_evaluate_overwrites_only_its_own_json(model_directory, frames, tmp_path):
    for _ in range(2):
        surgzoo.evaluate(model_directory, frames, json=tmp_path / "scores.json")
    for path in (model_directory / "config.json", save_image(Image.new("L", (2, 2)), tmp_path / "mask.png")):
        with pytest.raises(SurgzooError, match="would be overwritten"):
            surgzoo.evaluate(model_directory, frames, json=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tolerence": 1}, "Did you mean 'tolerance'"), ({"tolerance": -1}, "at least 0"), ({"split": "vall"}, "'val'")],
)
def test_evaluate_and_compare_raise_for_invalid_options(options, message):
    with pytest.raises(ConfigError, match=message):
        surgzoo.evaluate("model", "data", **options)
    with pytest.raises(ConfigError, match=message):
        surgzoo.compare("first", "second", "data", **options)


@pytest.mark.parametrize("num_classes", [1, 3])
def test_flip_and_ensemble_average_probabilities(num_classes):
    def to_probabilities(logits):
        return logits.sigmoid() if num_classes == 1 else logits.softmax(1)

    models = [create_trained_model(num_classes=num_classes) for _ in range(2)]
    images = torch.from_numpy(create_scene(0)[0])[None]
    member_logits = [model(model.normalize(images)) for model in models]
    member_logits += [model(model.normalize(images.flip(2))).flip(3) for model in models]
    expected = torch.stack(list(map(to_probabilities, member_logits))).mean(0)
    torch.testing.assert_close(
        to_probabilities(open_segmenter(models, None, flip=True).compute_logits(images)), expected
    )
    with pytest.raises(SurgzooError, match="same classes"):
        open_segmenter([models[0], create_trained_model(num_classes=5)], None)


def test_compare_pairs_scores_by_video(tmp_path, cli):
    data = write_video_dataset(tmp_path / "data")
    better = write_predictions(data, tmp_path / "a", lambda ids, index: np.roll(ids, index // 2 * 2, 1))
    worse = write_predictions(data, tmp_path / "b", lambda ids, index: np.roll(ids, index // 2 * 2 + 1, 1))
    better_result = surgzoo.evaluate(better, data)
    worse_iou = surgzoo.evaluate(worse, data)["foreground_iou"]
    assert better_result["intervals"]["foreground_iou"][0] < worse_iou  # an unpaired test shows no difference

    assert "better" in cli("compare", better, worse, "--data", data, "--json", tmp_path / "comparison.json")
    result = json.loads((tmp_path / "comparison.json").read_text())
    assert result.keys() == ComparisonResult.__required_keys__
    assert result["foreground_iou"]["difference"] == pytest.approx(better_result["foreground_iou"] - worse_iou)
    assert [result[key]["verdict"] for key in ("foreground_iou", "foreground_hd95")] == ["better", "better"]
    assert surgzoo.compare(worse, better, data)["classes"][1]["dice"]["verdict"] == "worse"
    assert surgzoo.compare(better, better, data)["foreground_iou"]["verdict"] == "no difference shown"


def test_oversegmentation_lowers_precision_but_not_recall(tmp_path, cli):
    data = write_video_dataset(tmp_path / "data")
    dilated = write_predictions(data, tmp_path / "a", lambda ids, index: np.maximum(ids, np.roll(ids, 3, 1)))
    (row,) = [line for line in cli("evaluate", dilated, "--data", data).splitlines() if "class_20" in line]
    assert row.split()[-8:] == ["87.5", "87.5", "to", "87.5", "100.0", "100.0", "to", "100.0"]  # 21 of 24 columns
    differences = surgzoo.compare(dilated, data / "masks", data)["classes"][2]
    assert (differences["precision"]["verdict"], differences["recall"]["difference"]) == ("worse", 0)


@pytest.mark.slow
def test_different_folds_cannot_be_compared_and_leak_as_an_ensemble(frames, tmp_path):
    runs = [
        surgzoo.train(data=frames, out=tmp_path / str(fold), fold=fold, folds=2, **TINY_SETTINGS) for fold in (0, 1)
    ]
    with pytest.raises(SurgzooError, match="no val frames in common"):
        surgzoo.compare(*runs, frames)
    result = surgzoo.evaluate(runs, frames)
    assert result["model"] == "an ensemble of 2 (unet_test_resnet)"
    assert "of these 4 videos" in result["caveats"][0]
