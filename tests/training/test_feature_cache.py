"""Runs whose encoder is frozen in every epoch."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import surgzoo
from support.builders import DEVICES, TINY_SETTINGS, create_scene, have_same_weights, save_image, write_dataset
from surgzoo.data.cache import get_cache_directory
from surgzoo.errors import ConfigError
from surgzoo.model.encoder import Encoder
from surgzoo.training.frozen_encoder import _crop_randomly

FRAME_COUNT = 6  # four for training and two for validation
FROZEN_SETTINGS = TINY_SETTINGS | {
    "freeze_encoder": "always",
    "epochs": 3,
    "augment": None,
    "size": (40, 56),  # no multiple of the encoder's stride
    "schedule": "constant",
    "warmup": 0,
    "optimizer": "sgd",
}
AUGMENTED = {"augment": {"rotate": {"p": 1, "degrees": 40}}, "augment_with": "torch"}


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path / "data", videos=3)


@pytest.fixture
def train(tmp_path, data):
    def train_frozen(name, **overrides):
        return surgzoo.train(data=data, out=tmp_path / name, **FROZEN_SETTINGS | overrides)

    return train_frozen


@pytest.fixture
def encoded_frames(monkeypatch):
    """Record the batch size of each pass through a backbone at the training size, except for the sample plot's."""
    batch_sizes = []
    extract = Encoder.extract

    def record_extraction(encoder, image):
        if image.shape[2:] == (64, 64) and not image.is_meta:
            batch_sizes.append(len(image))
        return extract(encoder, image)

    monkeypatch.setattr(Encoder, "extract", record_extraction)
    monkeypatch.setattr("surgzoo.training.recorder.encode_samples", lambda *arguments: b"")
    return batch_sizes


@pytest.fixture
def without_ram(monkeypatch):
    monkeypatch.setattr("surgzoo.training.feature_cache.RAM_LIMIT_FRACTION", 0)
    monkeypatch.setattr("surgzoo.data.cache.MIN_FILE_AGE_NS", 0)


def list_cache_files():
    return set(get_cache_directory().glob("*.samples"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("overrides", [{}, AUGMENTED, AUGMENTED | {"feature_views": None}])
def test_history_equals_that_of_the_whole_model(train, monkeypatch, device, overrides):
    monkeypatch.setattr("surgzoo.training.feature_loader.STORAGE_PRECISION", "fp32")
    actual = train("cached", epochs=2, device=device, **overrides).history
    overrides = {key: value for key, value in overrides.items() if key != "feature_views"}
    expected = train("whole", freeze_encoder=2, epochs=3, device=device, **overrides).history
    for actual_row, expected_row in zip(actual, expected[:2], strict=True):
        for key in ("train_loss", "val_loss", "mean_iou"):
            assert actual_row[key] == pytest.approx(expected_row[key], rel=1e-4 if device == "cpu" else 2e-2)


@pytest.mark.parametrize(
    ("overrides", "expected_count"),
    [
        ({}, FRAME_COUNT),
        ({"freeze_encoder": 3}, FRAME_COUNT),
        (AUGMENTED | {"feature_views": 2}, 2 * 4 + 2),
        (AUGMENTED | {"feature_views": None}, 3 * 4 + 2),
        ({"freeze_encoder": 2}, 3 * FRAME_COUNT),
    ],
)
def test_encoder_runs_once_per_view(train, encoded_frames, overrides, expected_count):
    train("run", **overrides)
    assert sum(encoded_frames) == expected_count


def test_cache_file_gives_the_same_weights_and_is_reused(train, encoded_frames, request):
    in_ram = train("ram")
    request.getfixturevalue("without_ram")
    files_before = list_cache_files()
    on_disk = train("disk")
    assert len(list_cache_files() - files_before) == 2
    encoded_frames.clear()
    reused = train("reused")
    assert sum(encoded_frames) == 2  # one frame of each set, for the shapes
    assert have_same_weights(in_ram / "last", on_disk / "last")
    assert have_same_weights(in_ram / "last", reused / "last")


@pytest.mark.usefixtures("without_ram")
@pytest.mark.parametrize("change", ["frame", "mask", "encoder", "mean", "augmentation"])
def test_stale_cache_file_is_replaced(train, data, tmp_path, monkeypatch, change):
    weights_path = tmp_path / "encoder.safetensors"

    def write_encoder_weights():
        safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), weights_path)

    write_encoder_weights()
    overrides = AUGMENTED | {"epochs": 1, "feature_views": 1, "pretrained": True, "encoder_weights": weights_path}
    train("first", **overrides)
    file_count = len(list_cache_files())
    if change in ("frame", "mask"):
        for video in range(3):
            frame, mask = create_scene(video)
            directory, pixels = ("images", frame) if change == "frame" else ("masks", mask)
            save_image(pixels, data / directory / f"v{video}_000.png")
    elif change == "encoder":
        write_encoder_weights()
    else:
        overrides |= {"mean": (0, 0, 0)} if change == "mean" else {"seed": 1}

    actual = train("second", **overrides)
    assert len(list_cache_files()) == file_count
    monkeypatch.setattr("surgzoo.training.feature_cache.RAM_LIMIT_FRACTION", 1)
    expected = train("ram", **overrides)
    assert have_same_weights(actual / "last", expected / "last")
    assert actual.history[0]["val_loss"] == expected.history[0]["val_loss"]


@pytest.mark.usefixtures("without_ram")
def test_full_disk_falls_back_to_recomputing(train, monkeypatch, caplog):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr("surgzoo.training.cache_file.shutil.disk_usage", lambda path: usage._replace(free=1000))
    files_before = list_cache_files()
    assert len(train("run").history) == 3
    assert "training features are computed in every epoch" in caplog.text
    assert list_cache_files() == files_before


def test_resumed_run_equals_an_uninterrupted_one(train):
    overrides = AUGMENTED | {"feature_views": 2, "feature_crop": 0.5, "min_epoch_size": 9, "ema": 0.9}
    train("resumed", epochs=1, **overrides)
    resumed = train("resumed", resume=True, **overrides)
    assert have_same_weights(resumed / "last", train("whole", **overrides) / "last")


def test_raising_epochs_on_resume_ends_a_numeric_freeze(train):
    frozen = surgzoo.load(train("run", freeze_encoder=1, epochs=1) / "last").encoder.state_dict()
    tuned = surgzoo.load(train("run", freeze_encoder=1, epochs=2, resume=True) / "last").encoder.state_dict()
    assert not torch.equal(frozen["backbone.conv1.0.weight"], tuned["backbone.conv1.0.weight"])


@pytest.mark.slow
def test_two_processes_validate_on_every_frame(train, data):
    run = train("run", devices=2, feature_crop=0.5, epochs=2)
    scores = surgzoo.evaluate(run / "last", data, split="val")
    assert run.history[-1]["mean_iou"] == pytest.approx(scores["mean_iou"], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["pyramid", "deep_supervision"])
def test_feature_crop_trains_wrapper_heads(train, head):
    model = "unetpp_test_resnet" if head == "deep_supervision" else "probe_test_vit"
    history = train("run", model=model, decoder_args={}, head=head, feature_crop=0.5, lr=0.05, epochs=4).history
    assert history[-1]["train_loss"] < history[0]["train_loss"]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"freeze_encoder": 2, "feature_crop": 0.5}, "feature_crop.*not frozen in every epoch"),
        (AUGMENTED | {"freeze_encoder": 0, "feature_views": 2}, "feature_views.*not frozen in every epoch"),
        ({"feature_views": 2}, "feature_views.*augment is off"),
        ({"min_epoch_size": 4}, "min_epoch_size.*already has 4 samples"),
        ({"freeze_encoder": "forever"}, "freeze_encoder.*always"),
    ],
)
def test_setting_without_effect_raises(train, overrides, cause):
    with pytest.raises(ConfigError, match=cause):
        train("run", **overrides)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.integers(1, 5), st.floats(0.05, 1), st.integers(0, 99))
def test_crop_randomly_takes_the_same_window_at_every_scale(row_count, column_count, fraction, seed):
    torch.manual_seed(seed)
    coarse = torch.arange(3 * 2 * row_count * column_count).view(3, 2, row_count, column_count)
    fine = coarse.repeat_interleave(4, 2).repeat_interleave(4, 3)
    coarse_crop, fine_crop = _crop_randomly([coarse, fine], (row_count, column_count), fraction)

    height, width = coarse_crop.shape[2:]
    assert abs(height - fraction * row_count) < 1
    assert abs(width - fraction * column_count) < 1
    assert torch.equal(fine_crop, coarse_crop.repeat_interleave(4, 2).repeat_interleave(4, 3))
    for sample, crop in zip(coarse, coarse_crop, strict=True):
        top, left = np.argwhere(sample[0].numpy() == crop[0, 0, 0].item())[0]
        assert torch.equal(crop, sample[:, top : top + height, left : left + width])
