import gc
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import functional

import surgzoo
from support.builders import TINY_SETTINGS, create_scene, create_trained_model, save_image, write_coco, write_dataset
from surgzoo import SurgzooError, load_dataset
from surgzoo.checkpoint.config import Crop
from surgzoo.training.augmentation.albumentations_backend import A  # imported without its update check


def capture_network_input(model, image):
    inputs = []
    model.register_forward_pre_hook(lambda module, arguments: inputs.append(arguments[0]))
    model.predict(image, precision="fp32")
    return inputs[0][0]


def read_epoch(loader):
    return [image.numpy().tobytes() for images, _ in loader for image in images]


@pytest.mark.parametrize(
    "settings",
    [{}, {"fold": 1, "folds": 2, "keep": "class_20"}, {"split": "random", "split_seed": 3, "val_fraction": 0.4}],
)
def test_splits_and_classes_equal_those_of_train(frames, tmp_path, settings):
    run = surgzoo.train(data=frames, out=tmp_path / "run", **TINY_SETTINGS, **settings)
    expected = json.loads((run / "split.json").read_text())
    options = {"split_method" if key == "split" else key: value for key, value in settings.items()}
    for split in ("train", "val"):
        for dataset in (
            load_dataset(frames, split, **options),
            load_dataset(frames, split, model=run, **options),
            load_dataset(frames, split, model=run, split_method=run),
        ):
            assert dataset.keys == expected[split]
            assert dataset.class_names == surgzoo.load(run).config.classes.names


def test_all_is_every_frame_outside_the_test_set():
    dataset = load_dataset("phantom", "all")
    assert dataset.videos == [f"synthetic{video:02}" for video in range(20) for _ in range(4)]
    (images, _), videos = next(iter(DataLoader(dataset.pair_with_videos(), 2, sampler=[0, 79])))
    assert list(videos) == ["synthetic00", "synthetic19"]
    assert torch.equal(images[1], dataset[79][0])


def test_test_set_loads_without_training_frames(tmp_path):
    write_dataset(tmp_path / "test")
    assert len(load_dataset(tmp_path, "test")) == 4
    with pytest.raises(SurgzooError, match="only test frames"):
        load_dataset(tmp_path, "train")


def test_item_matches_torchvision_normalization(frames):
    dataset = load_dataset(frames, ignore="class_10")
    image, mask = dataset[-1]
    pixels = functional.to_tensor(Image.open(frames / dataset.keys[-1]))
    torch.testing.assert_close(image, functional.normalize(pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    values = np.array(Image.open(frames / dataset.keys[-1].replace("images", "masks")))
    torch.testing.assert_close(mask, torch.tensor([0, dataset.ignore_index, 1])[values.astype(int) // 10])


@pytest.mark.parametrize("crop", [None, Crop((48, 80), (16, 0, 80, 48))])
def test_model_sets_pixels_and_class_ids(tmp_path, crop):
    image, ids = create_scene(0)
    image_path = save_image(np.pad(image, ((0, 0), (16, 0), (0, 0))), tmp_path / "images/v0_0.png")
    mask = np.pad(ids, ((0, 0), (16, 0)))
    save_image(mask, tmp_path / "masks/v0_0.png")
    (tmp_path / "dataset.yaml").write_text("classes: [background, liver, tool]")
    normalization = {"mean": (0.3, 0.4, 0.5), "std": (0.1, 0.2, 0.3)}
    model = create_trained_model(class_names=["tool", "background", "liver"], size=(24, 32), encoder_args=normalization)
    model.config = replace(model.config, crop=crop)

    dataset = load_dataset(tmp_path, "all", model=model)
    ((actual_image, actual_mask),) = dataset
    assert dataset.class_names == ["tool", "background", "liver"]
    assert torch.equal(actual_image, capture_network_input(model, image_path))
    resized_ids = np.array(Image.fromarray(ids if crop else mask).resize((32, 24), Image.Resampling.NEAREST))
    np.testing.assert_array_equal(actual_mask, np.array([1, 2, 0])[resized_ids])


def test_frames_that_the_model_was_trained_on_are_reported(run, frames, caplog):
    load_dataset(frames, "val", model=run)
    assert "Shares videos" not in caplog.text
    load_dataset(frames, "val", model=run, fold=0, folds=2)
    assert "Shares videos" in caplog.text


def test_transform_runs_after_resizing_and_keeps_ignored_pixels(frames):
    options = {"size": (24, 32), "ignore": "class_10"}
    image, mask = load_dataset(frames, **options)[0]
    transform = A.Compose([A.Crop(0, 0, 20, 24), A.HorizontalFlip(p=1)])
    actual_image, actual_mask = load_dataset(frames, transform=transform, **options)[0]
    assert torch.equal(actual_image, image[..., :20].flip(-1))
    assert torch.equal(actual_mask, mask[..., :20].flip(-1))
    assert (actual_mask == 255).any()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (A.Normalize(), "uint8 image, got float32.*Remove Normalize"),
        (A.ToTensorV2(), r"got torch.uint8 of shape \(3, 48, 64\)"),
        (A.Pad(2, fill_mask=9), "class ids from 0 to 2 or 255, got 9"),
        (lambda image, mask: {"image": image[:9], "mask": mask}, r"mask of shape \(9, 64\)"),
        (lambda image, mask: (image, mask), "a dict with image and mask, got tuple"),
    ],
)
def test_transform_output_is_validated(frames, transform, message):
    with pytest.raises(SurgzooError, match=f"transform: .*{message}"):
        load_dataset(frames, transform=transform)[0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2, "multiprocessing_context": "fork"},
        {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True},
    ],
)
def test_random_draws_differ_by_worker_and_epoch_and_follow_the_torch_seed(frames, options):
    dataset = load_dataset(frames, transform=A.Compose([A.GaussNoise(p=1)], seed=1))

    def read_two_epochs():
        torch.manual_seed(5)
        loader = DataLoader(dataset, 2, sampler=[0] * 4, **options)
        return read_epoch(loader) + read_epoch(loader)

    images = read_two_epochs()
    assert len(set(images)) == 8
    assert read_two_epochs() == images


@pytest.mark.parametrize(
    "context", ["fork", *(pytest.param(name, marks=pytest.mark.slow) for name in ("spawn", "forkserver"))]
)
def test_workers_read_temporary_files_and_painted_masks(tmp_path, context):
    image, ids = create_scene(0)
    save_image(image, tmp_path / "images/v0_0.png")
    write_coco(tmp_path / "annotations.json", {"v0_0.png": ids}, ["background", "liver", "tool"])
    phantom = load_dataset("phantom", "val", size=(48, 64))
    gc.collect()
    dataset = load_dataset(tmp_path, "all") + phantom
    ((images, masks),) = DataLoader(dataset, len(dataset), num_workers=1, multiprocessing_context=context)
    np.testing.assert_array_equal(masks[0], ids)
    assert torch.equal(images[1:], next(iter(DataLoader(phantom, len(phantom))))[0])  # the worker deleted no file


def test_dataset_stores_no_pixels(frames):
    dataset = load_dataset(frames)
    list(dataset)
    assert len(pickle.dumps(dataset)) < 1000 * len(dataset)


def test_error_for_one_video_names_split_method(tmp_path):
    with pytest.raises(SurgzooError, match='`split_method="random"`'):
        load_dataset(write_dataset(tmp_path, videos=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "random"}, "split: expected train, val, test or all, got 'random'.*`split_method=`"),
        ({"split": "test"}, "selects no frames. Choose from: train, val"),
        ({"split": "all", "split_method": "video"}, "split_method=video has no effect"),
        ({"split": "all", "split_seed": 1}, "split_seed=1 has no effect"),
        ({"split_method": "all"}, '`split="all"`'),
        ({"size": 256}, "size: "),
        ({"transform": [A.HorizontalFlip()]}, "transform: expected a callable.*got list"),
        ({"model": torch.nn.Identity()}, "model: expected .* got Identity"),
        ({"seed": 1}, "split_seed"),
    ],
)
def test_invalid_arguments_are_named(frames, options, message):
    with pytest.raises(SurgzooError, match=message):
        load_dataset(frames, **options)


def test_size_must_be_that_of_the_model(run, frames):
    with pytest.raises(SurgzooError, match=r"size: expected the model's size .* got \(16, 16\)"):
        load_dataset(frames, size=(16, 16), model=run)
