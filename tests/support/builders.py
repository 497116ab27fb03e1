"""Small datasets and models for the tests."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.mask import encode

import surgzoo

# timm's `test_resnet` has a few hundred thousand parameters.
TINY_SETTINGS = {
    "model": "unet_test_resnet",
    "pretrained": False,
    "epochs": 1,
    "batch_size": 4,
    "device": "cpu",
    "decoder_args": {"widths": [8, 8, 8, 8]},
    "precision": "fp32",
}

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]

CLASS_COLORS = np.array([(120, 30, 30), (40, 200, 60), (60, 60, 230), (230, 230, 40)])


def create_scene(seed, classes=3, size=(48, 64)):
    """Return an image in which each class has its own color, and its mask of class ids."""
    random = np.random.default_rng(seed)
    mask = np.zeros(size, np.uint8)
    height = size[0] // 2
    width = size[1] // classes
    for class_id in range(1, classes):
        top = random.integers(size[0] - height)
        left = (class_id - 1) * width + random.integers(width // 4 + 1)
        mask[top : top + height, left : left + width] = class_id
    image = CLASS_COLORS[mask] + random.integers(-20, 20, (*size, 3))
    return image.astype(np.uint8), mask


def save_image(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def write_dataset(root, videos=2, length=2, values=(0, 1, 2), encode=None, name="v{video}_{index:03}", seed=0):
    """Write images and masks. `encode` converts class ids to a mask image; by default they map to gray `values`."""
    for video in range(videos):
        for index in range(length):
            frame, ids = create_scene([seed, video, index], len(values))
            stem = name.format(video=video, index=index)
            save_image(frame, root / "images" / f"{stem}.png")
            save_image(encode(ids) if encode else np.array(values, np.uint8)[ids], root / "masks" / f"{stem}.png")
    return root


def write_coco(path, masks, names):
    """Write a COCO file of run-length annotations. `masks` maps each image name to its class ids."""
    images = [{"id": name, "file_name": name, "height": len(ids), "width": ids.shape[1]} for name, ids in masks.items()]
    annotations = [
        {"image_id": name, "category_id": int(value), "segmentation": encode(np.asfortranarray(ids == value, np.uint8))}
        for name, ids in masks.items()
        for value in np.unique(ids[ids > 0])
    ]
    categories = [{"id": value, "name": name} for value, name in [*enumerate(names), (255, "__ignore__")]]
    content = {"images": images, "annotations": annotations, "categories": categories}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, default=bytes.decode))


def count_parameters(name, **options):
    with torch.device("meta"):
        return sum(p.numel() for p in surgzoo.create(name, **options).parameters())


def create_trained_model(name="unet_test_resnet", **options):
    """Return a model with a perturbed head, which surgzoo treats as trained."""
    model = surgzoo.create(name, **options)
    with torch.no_grad():
        for parameter in model.head.parameters():
            parameter.add_(0.01)
    return model.eval()


def have_same_weights(first_directory, second_directory):
    first = surgzoo.load(first_directory).state_dict()
    second = surgzoo.load(second_directory).state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def edit_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
