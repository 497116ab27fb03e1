"""Writes minimal YOLO segmentation datasets."""

import zlib

import numpy as np

from support.annotation_files import HEIGHT, WIDTH, write_file
from support.builders import save_image
from surgzoo.data import open_dataset

NAMES = "names: [tool, liver]\n"
SQUARE_ROW = "0 0.25 0.25 0.5 0.25 0.5 0.5 0.25 0.5"


def write_noise_image(path):
    """Write an image that is no near-duplicate of one with another name."""
    random = np.random.default_rng(zlib.crc32(path.name.encode()))
    blocks = random.integers(0, 256, (HEIGHT // 8, WIDTH // 8, 3), np.uint8)
    return save_image(blocks.repeat(8, 0).repeat(8, 1), path)


def write_yolo_frame(root, name, rows=SQUARE_ROW):
    """Write the image `name`.png, and return its label file."""
    write_noise_image(root / f"{name}.png")
    return write_file(root / f"{name.replace('images', 'labels')}.txt", rows)


def write_yolo_splits(root, layout="images/{}"):
    write_yolo_frame(root, f"{layout.format('train')}/v1_0")
    write_yolo_frame(root, f"{layout.format('valid')}/v2_0")


def read_splits(data):
    return {frame.image.stem: frame.split for frame in open_dataset(data).frames}
