"""Training on several datasets, with classes that only some of them label, and on a dataset that grows."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

import surgzoo
from support.builders import TINY_SETTINGS, create_scene, save_image, write_dataset
from surgzoo.checkpoint.provenance import SELECTION_BIAS_CAVEAT
from surgzoo.errors import DatasetError
from surgzoo.training.marginal_loss import Marginalization, MarginalLoss

FINE_TUNING_SETTINGS = {"epochs": 1, "device": "cpu", "precision": "fp32", "augment": None}


def write_partial_dataset(root, class_id, class_name, **manifest):
    """Write frames that show the classes 1 and 2, with masks of only `class_id`."""
    for video in range(3):
        for index in range(4):
            image, mask = create_scene([class_id, video, index])
            save_image(image, root / "images" / f"{class_name}{video}__frame{index:06}.png")
            save_image(np.uint8(mask == class_id), root / "masks" / f"{class_name}{video}__frame{index:06}.png")
    manifest |= {"classes": ["background", class_name], "near_duplicates": False}
    (root / "dataset.yaml").write_text(yaml.safe_dump(manifest))
    return root


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("partial")
    return [
        write_partial_dataset(root / "private_a", 1, "liver", name="Livers", license="mit", credit="Ann"),
        write_partial_dataset(root / "private_b", 2, "hook", name="Hooks", license="cc-by-nc-4.0", credit="Bob"),
    ]


@pytest.fixture(scope="module")
def union_run(datasets, tmp_path_factory):
    options = TINY_SETTINGS | {"epochs": 10, "lr": 0.02, "augment": None}
    return surgzoo.train(data=datasets, out=tmp_path_factory.mktemp("union") / "run", **options)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sets(st.integers(1, 4), min_size=1, max_size=3))
def test_cross_entropy_is_the_marginal_likelihood(seed, unknown_ids):
    torch.manual_seed(seed)
    candidate_ids = (0, *unknown_ids)
    logits = (10 * torch.randn(2, 5, 3, 3)).requires_grad_()
    target = torch.randint(6, (2, 3, 3))
    probabilities = logits.double().softmax(1)
    likelihoods = torch.cat([probabilities, probabilities[:, candidate_ids].sum(1, keepdim=True)], 1)
    expected = -likelihoods.gather(1, target[:, None]).log().mean()
    marginalization = Marginalization(SimpleNamespace(class_count=5, candidate_sets=[candidate_ids]))
    actual = F.cross_entropy(*marginalization(logits, target))
    torch.testing.assert_close(actual, expected.float())
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in (actual, expected)))


@pytest.mark.parametrize("head", ["plain", "pyramid", "deep_supervision", "superlabel"])
def test_wrapper_losses_do_not_penalize_an_unknown_class(head):
    head_args = {"groups": [[0], [1], [2]][::-1]} if head == "superlabel" else {}
    model = surgzoo.create("unet_test_resnet", pretrained=False, num_classes=3, head=head, head_args=head_args)
    loss = MarginalLoss(surgzoo.create_loss("ce", model), SimpleNamespace(class_count=3, candidate_sets=[(0, 1)]))
    outputs = model.outputs(torch.rand(2, 3, 64, 64))

    def compute_loss(class_id):
        logits = 20.0 * F.one_hot(torch.tensor(class_id), 3)[:, None, None]
        predictions = {
            name: (logits.flip(0) if name == "super" else logits).expand_as(output) for name, output in outputs.items()
        }
        return loss(predictions, torch.full((2, 64, 64), 3))

    assert compute_loss(0) < 1e-4
    assert compute_loss(1) < 1e-4
    assert compute_loss(2) > 10


@pytest.mark.slow
def test_class_of_one_dataset_is_predicted_on_the_other(union_run):
    model = surgzoo.load(union_run)
    for dataset_id, unknown_id in [(1, 2), (2, 1)]:
        image, mask = create_scene([dataset_id, 0, 0])
        prediction = model.predict(image)
        assert (prediction[mask == unknown_id] == unknown_id).mean() > 0.8
        assert (prediction[mask == 0] == 0).mean() > 0.8


@pytest.mark.slow
def test_evaluation_matches_validation_and_skips_unknown_classes(union_run, datasets, tmp_path):
    scores = surgzoo.evaluate(union_run, datasets, report=tmp_path / "report.html")
    assert scores["split"] == "val"
    assert scores["foreground_iou"] == pytest.approx(max(row["foreground_iou"] for row in union_run.history))
    assert scores["foreground_iou"] > 0.7
    background, liver, hook = surgzoo.evaluate(union_run, datasets[0])["classes"]
    assert (background["iou"] > 0.8, liver["iou"] > 0.7, hook["iou"]) == (True, True, None)


@pytest.mark.slow
def test_card_has_every_license_and_credit(union_run):
    card = (union_run / "model/README.md").read_text()
    assert "Training data: Livers; license: mit. By Ann." in card
    assert "Training data: Hooks; license: cc-by-nc-4.0. By Bob." in card
    assert "private_" not in card + (union_run / "model/config.json").read_text()


@pytest.mark.slow
def test_resuming_detects_a_changed_dataset(union_run, datasets, tmp_path):
    run = shutil.copytree(union_run, tmp_path / "run")
    assert len(surgzoo.train(out=run, resume=True, epochs=11).history) == 11
    with pytest.raises(DatasetError, match="have changed"):
        surgzoo.train(data=datasets[0], out=run, resume=True, epochs=12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"augment_with": "torch"}, {"freeze_encoder": "always", "feature_crop": 0.5, "feature_views": 1}]
)
def test_unknown_background_reaches_the_loss(datasets, tmp_path, monkeypatch, options):
    target_ids = set()
    forward = MarginalLoss.forward

    def record_target(self, outputs, target):
        target_ids.update(target.unique().tolist())
        return forward(self, outputs, target)

    monkeypatch.setattr(MarginalLoss, "forward", record_target)
    surgzoo.train(data=datasets, out=tmp_path / "run", **TINY_SETTINGS | options)
    assert target_ids - {255} == {1, 2, 3, 4}


@pytest.mark.slow
def test_student_learns_from_teacher_on_several_datasets(union_run, datasets, tmp_path):
    unlabelled = write_dataset(tmp_path / "new", name="new{video}_{index:03}", seed=7) / "images"
    run = surgzoo.train(data=datasets, out=tmp_path / "run", unlabelled=unlabelled, teacher=union_run, **TINY_SETTINGS)
    assert surgzoo.load(run).config.training.frames["pseudo-labelled"] == 4
    assert run.history[0]["caveats"] == ""


def test_load_dataset_marks_and_marginalizes_unknown_background(datasets):
    dataset = surgzoo.load_dataset(datasets, "all")
    _, mask = dataset[0]
    class_ids = torch.from_numpy(create_scene([1, 0, 0])[1]).long()
    assert mask.unique().tolist() == [1, 3]
    logits, masks = dataset.marginalize(F.one_hot(class_ids).permute(2, 0, 1)[None].float(), mask[None])
    assert torch.equal(masks[0], (class_ids == 1).long())
    assert torch.equal(logits.argmax(1), masks)


def test_study_takes_several_datasets(cli, datasets, tmp_path):
    study_settings = {key: value for key, value in TINY_SETTINGS.items() if key != "device"}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump({"settings": study_settings}))
    output = cli(
        "study",
        tmp_path / "study.yaml",
        "--data",
        datasets[0],
        "--data",
        datasets[1],
        "--out",
        tmp_path / "s",
        "--dry-run",
    )
    assert "private_a + " in output
    assert "by video: 16 train, 8 val frames" in output


@pytest.fixture(scope="module")
def batches(frames, tmp_path_factory):
    """The session's frames, and a batch with new videos, new frames of every old video, and the old frames."""
    second = tmp_path_factory.mktemp("growth") / "batch2"
    shutil.copytree(frames, second)
    write_dataset(second, videos=7, length=1, values=(0, 10, 20), name="v{video}_1{index:02}", seed=9)
    (second / "dataset.yaml").write_text("near_duplicates: false")
    return [frames, second]


@pytest.mark.slow
def test_second_round_keeps_the_validation_set(cli, run, batches, tmp_path):
    flags = ["--data", batches[0], "--data", batches[1]]
    output = cli("train", run.path, *flags, "--split", run.path, "--out", tmp_path / "second", "--epochs", 1)
    assert "Left out, since their video is held out: 6 frames" in output
    expected_keys = [f"{batches[0].name}/{key}" for key in json.loads((run / "split.json").read_text())["val"]]
    scores = surgzoo.evaluate(tmp_path / "second", batches)
    assert [entry["frame"] for entry in scores["per_frame"]] == expected_keys
    assert scores["caveats"] == [SELECTION_BIAS_CAVEAT]
    comparison = surgzoo.compare(run, tmp_path / "second", batches, split="val")
    assert comparison["frames"] == len(expected_keys)
    assert "leakage" not in " ".join(comparison["caveats"])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"fold": 1, "folds": 4}, {"split": "all"}])
def test_default_split_avoids_training_videos_of_fine_tuned_model(frames, batches, tmp_path, options):
    first = surgzoo.train(data=frames, out=tmp_path / "first", **TINY_SETTINGS | options)
    training_videos = {key.partition("_")[0][7:] for key in json.loads((first / "split.json").read_text())["train"]}
    assert training_videos & set(surgzoo.check_data(batches)["splits"]["val"]["video_names"])
    second = surgzoo.train(first, batches, out=tmp_path / "second", **FINE_TUNING_SETTINGS)
    assert second.history[0]["caveats"] == ""
