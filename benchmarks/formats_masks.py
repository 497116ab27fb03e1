"""Writes a synthetic dataset in each mask layout, for timing `surgzoo data check`."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

HEIGHT = 108
WIDTH = 192
VIDEO_COUNT = 10
CLASS_NAMES = ("background", "grasper", "liver")


class Sample(NamedTuple):
    video: int
    frame_index: int  # in the video
    image: np.ndarray
    mask: np.ndarray

    @property
    def name(self) -> str:
        return f"case{self.video:02}_{self.frame_index:05}"

    @property
    def split(self) -> str:
        return "val" if self.video > VIDEO_COUNT - 2 else "train"


def generate_samples(frame_count: int) -> Iterator[Sample]:
    """Yield frames of random blocks, so that no two are near-duplicates, with a rectangle for each class."""
    random = np.random.default_rng(0)
    for frame_index in range(frame_count):
        index, video = divmod(frame_index, VIDEO_COUNT)
        image = random.integers(0, 256, (HEIGHT // 12, WIDTH // 12, 3), np.uint8).repeat(12, 0).repeat(12, 1)
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for value in (1, 2):
            top = random.integers(HEIGHT // 2)
            left = (value - 1) * WIDTH // 2 + random.integers(WIDTH // 4)
            mask[top : top + HEIGHT // 2, left : left + WIDTH // 4] = value
        yield Sample(video + 1, index, image, mask)


def save_image(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_nnunet(root: Path, frame_count: int) -> None:
    splits: dict[str, list[str]] = {"train": [], "val": []}
    for sample in generate_samples(frame_count):
        save_image(sample.image, root / "imagesTr" / f"{sample.name}_0000.png")
        save_image(sample.mask, root / "labelsTr" / f"{sample.name}.png")
        splits[sample.split].append(sample.name)
    labels = {name: value for value, name in enumerate(CLASS_NAMES)}
    content = {"channel_names": dict(enumerate("RGB")), "labels": labels, "file_ending": ".png"}
    (root / "dataset.json").write_text(json.dumps(content))
    (root / "splits_final.json").write_text(json.dumps([splits]))


def write_voc(root: Path, frame_count: int) -> None:
    splits: dict[str, list[str]] = {"train": [], "val": []}
    for sample in generate_samples(frame_count):
        save_image(sample.image, root / "JPEGImages" / f"{sample.name}.jpg")
        save_image(sample.mask, root / "SegmentationClass" / f"{sample.name}.png")
        splits[sample.split].append(sample.name)
    (root / "class_names.txt").write_text("\n".join(CLASS_NAMES))
    list_directory = root / "ImageSets" / "Segmentation"
    list_directory.mkdir(parents=True)
    for split, names in splits.items():
        (list_directory / f"{split}.txt").write_text("\n".join(names))


def write_roboflow_masks(root: Path, frame_count: int) -> None:
    for sample in generate_samples(frame_count):
        stem = f"{sample.name}_jpg.rf.{hashlib.sha256(sample.name.encode()).hexdigest()[:32]}"
        save_image(sample.image, root / sample.split / f"{stem}.jpg")
        save_image(sample.mask, root / sample.split / f"{stem}_mask.png")
    rows = ["Pixel Value, Class", *(f"{value}, {name}" for value, name in enumerate(CLASS_NAMES))]
    for directory in root.iterdir():
        (directory / "_classes.csv").write_text("\n".join(rows))


def write_labelme_masks(root: Path, frame_count: int) -> None:
    for sample in generate_samples(frame_count):
        save_image(sample.image, root / sample.name / "img.png")
        save_image(sample.mask, root / sample.name / "label.png")
        (root / sample.name / "label_names.txt").write_text("\n".join(["_background_", *CLASS_NAMES[1:]]))


def write_mmsegmentation(root: Path, frame_count: int) -> None:
    for sample in generate_samples(frame_count):
        save_image(sample.image, root / "img_dir" / sample.split / f"{sample.name}.jpg")
        save_image(sample.mask, root / "ann_dir" / sample.split / f"{sample.name}.png")


def write_class_directories(root: Path, frame_count: int) -> None:
    for sample in generate_samples(frame_count):
        save_image(sample.image, root / "images" / f"{sample.name}.jpg")
        for value, name in enumerate(CLASS_NAMES[1:], 1):
            save_image(np.uint8(255) * (sample.mask == value), root / "masks" / name / f"{sample.name}.png")


def write_sar_rarp50(root: Path, frame_count: int) -> None:
    for sample in generate_samples(frame_count):
        directory = root / "train1" / f"video_{sample.video:02}"
        save_image(sample.image, directory / "rgb" / f"{sample.frame_index * 60:09}.png")
        save_image(sample.mask, directory / "segmentation" / f"{sample.frame_index * 60:09}.png")
