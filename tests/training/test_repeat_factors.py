"""Repeat-factor sampling."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import surgzoo
from support.builders import TINY_SETTINGS, have_same_weights, save_image, write_dataset
from surgzoo.data import open_dataset
from surgzoo.studies.grid import StudyConfig
from surgzoo.studies.plan import make_plan
from surgzoo.training.dataloader import BatchLoader
from surgzoo.training.repeat_factors import (
    balance_video_factors,
    compute_repeat_factors,
    count_epoch_samples,
    draw_copy_counts,
    scale_repeat_factors,
)
from surgzoo.training.sampler import BatchSampler
from surgzoo.training.samples import SampleCache, TrainingSamples
from surgzoo.training.settings import resolve_settings


@given(st.lists(st.sets(st.integers(0, 4)), min_size=1, max_size=30), st.floats(0, 1))
def test_factors_follow_the_lvis_formula(frame_classes, threshold):
    def get_class_factor(class_id):
        frequency = sum(class_id in classes for classes in frame_classes) / len(frame_classes)
        return max(1, math.sqrt(threshold / frequency))

    pixel_counts = np.array([[7 * (class_id in classes) for class_id in range(6)] for classes in frame_classes])
    pixel_counts[0, -1] = 1  # ignored pixels are not a rare class
    expected = [max(map(get_class_factor, classes), default=1) for classes in frame_classes]
    assert compute_repeat_factors(pixel_counts, threshold) == pytest.approx(expected)


@given(st.lists(st.floats(0.1, 5), min_size=1, max_size=30).map(np.array), st.integers(0, 1000))
def test_copy_counts_round_the_factors_and_have_a_constant_sum(factors, seed):
    copy_counts = draw_copy_counts(factors, np.random.default_rng(seed))
    assert copy_counts.sum() == count_epoch_samples(factors)
    assert (np.abs(copy_counts - factors) < 1).all()


def test_balance_video_factors_weights_a_video_by_the_square_root_of_its_length():
    videos = ["long"] * 9 + ["short"] * 4 + [None, None]
    factors = balance_video_factors(np.ones(15), videos)
    video_sums = np.array([factors[:9].sum(), factors[9:13].sum(), *factors[13:]])
    assert video_sums == pytest.approx(15 / 7 * np.array([3, 2, 1, 1]))
    assert count_epoch_samples(factors) == 15


@given(st.lists(st.floats(1, 5), min_size=1, max_size=30).map(np.array), st.integers(1, 10_000))
def test_scale_repeat_factors_reaches_the_minimum_epoch_size(factors, min_epoch_size):
    scaled = scale_repeat_factors(factors, min_epoch_size)
    assert count_epoch_samples(scaled) == max(min_epoch_size, count_epoch_samples(factors))
    assert scaled / scaled.sum() == pytest.approx(factors / factors.sum())


@pytest.mark.parametrize(
    ("overrides", "expected_size"),
    [({"epoch_repeats": 3}, 12), ({"min_epoch_size": 9}, 9), ({"epoch_repeats": 2, "balance_videos": True}, 8)],
)
def test_epoch_has_the_requested_number_of_samples(tmp_path, monkeypatch, overrides, expected_size):
    sample_counts = []
    create_loader = BatchLoader.__init__

    def record_sample_count(loader, *arguments):
        create_loader(loader, *arguments)
        sample_counts.append(sum(len(masks) for _, masks in loader.iterate_epoch(1)))

    monkeypatch.setattr(BatchLoader, "__init__", record_sample_count)
    data = write_dataset(tmp_path / "data", videos=3)
    surgzoo.train(data=data, out=tmp_path / "run", **TINY_SETTINGS | overrides)
    assert sample_counts == [expected_size]


def test_mean_copy_count_is_the_factor():
    factors = np.array([1, 1.125, 2.875, 1.5, 1.25, 3.25])
    generator = np.random.default_rng(0)
    assert np.mean([draw_copy_counts(factors, generator) for _ in range(2000)], 0) == pytest.approx(factors, abs=0.04)


def test_order_and_augmentation_without_repeats_are_those_of_stored_runs():
    sampler = BatchSampler(np.ones(9), batch_size=4, seed=2**32 - 1)
    sampler.epoch = 3
    keys = [key for batch in sampler for key in batch]
    assert [key.sample_index for key in keys] == np.random.default_rng([2**32 - 1, 3]).permutation(9).tolist()
    for key in keys:
        assert np.random.default_rng(key).random() == np.random.default_rng([2**32 - 1, 3, key.sample_index]).random()


@pytest.mark.parametrize("backend", ["albumentations", "torch"])
def test_copies_are_augmented_independently(frames, backend):
    dataset = open_dataset(frames)
    samples = SampleCache(dataset, dataset.frames[:2], (32, 32))
    augment = {"brightness_contrast": {"p": 1}}
    settings = resolve_settings(None, {"augment_with": backend, "augment": augment, "batch_size": 2})
    loader = BatchLoader(TrainingSamples(samples), settings, torch.device("cpu"), np.array([1, 4]))
    images, masks = map(torch.cat, zip(*loader.iterate_epoch(1), strict=True))
    assert [loader.get_batch_size(index) for index in range(len(loader))] == [2, 2, 1]
    assert len(images.unique(dim=0)) == 5
    assert sorted(masks.unique(dim=0, return_counts=True)[1].tolist()) == [1, 4]


@pytest.fixture
def rare_class_data(tmp_path):
    """Four videos of four frames, with class 2 in only the first frame of each."""
    data = write_dataset(tmp_path / "data", videos=4, length=4)
    for path in data.glob("masks/*_00[123].png"):
        save_image(np.array(Image.open(path)) % 2, path)
    return data


@pytest.mark.slow
def test_training_repeats_only_training_frames_and_resumes(rare_class_data, tmp_path):
    settings = TINY_SETTINGS | {"repeat_threshold": 1, "schedule": "constant", "warmup": 0, "batch_size": 3}
    settings["layer_decay"] = 0.5  # its parameter groups must be restored as well
    expected = surgzoo.train(data=rare_class_data, out=tmp_path / "expected", **settings | {"epochs": 2})
    # 3 of the 12 training frames have the factor sqrt(1 / 0.25), so an epoch has 15 samples in 5 batches.
    assert expected.read_state()["optimization"]["optimizer"][0]["step"] == 2 * 5
    actual = surgzoo.train(data=rare_class_data, out=tmp_path / "actual", **settings)
    surgzoo.train(out=actual, resume=True, epochs=2)
    assert have_same_weights(actual / "last", expected / "last")


def test_study_drops_a_threshold_only_where_it_repeats_no_frame(rare_class_data, tmp_path):
    settings = {"model": TINY_SETTINGS["model"], "repeat_threshold": 0.3}
    with pytest.raises(surgzoo.SurgzooError, match=r"repeat_threshold=0\.3 has no effect"):
        make_plan(StudyConfig(data=str(rare_class_data), settings=settings), tmp_path)

    surgzoo.register("recipe", "repeating", {"repeat_threshold": 1})
    config = StudyConfig(data=str(rare_class_data), settings=settings, grid={"recipe": ["default", "repeating"]})
    assert [trial.settings.get("repeat_threshold") for trial in make_plan(config, tmp_path).trials] == [None, 0.3]
