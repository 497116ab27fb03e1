"""Builds small synthetic datasets in the documented layouts of the public ones."""

import numpy as np

from support.builders import create_scene, save_image
from surgzoo import check_data
from surgzoo.classes import IGNORE_INDEX

HEIGHT = 48
WIDTH = 64


def write_unique_image(path, size=(HEIGHT, WIDTH)):
    """Seed the image with its path, so that no two frames are detected as duplicates."""
    image, _ = create_scene(list(str(path).encode()), size=size)
    return save_image(image, path)


def create_stripes(*labels):
    """Return a mask with one vertical stripe of equal width for each value or color in `labels`."""
    stripe_indices = np.arange(WIDTH) * len(labels) // WIDTH
    return np.array(labels, np.uint8)[np.tile(stripe_indices, (HEIGHT, 1))]


def read_stripe_names(dataset, stripe_count, frame_index=0):
    """Return the class name at the center of each stripe, or None where it is ignored."""
    mask = dataset.read_mask(dataset.frames[frame_index])
    centers = (2 * np.arange(stripe_count) + 1) * WIDTH // (2 * stripe_count)
    class_ids = mask[HEIGHT // 2, centers]
    return [None if class_id == IGNORE_INDEX else dataset.table.names[class_id] for class_id in class_ids]


def read_videos_by_split(root, **options):
    report = check_data(root, **options)
    assert not report["problems"]
    return {split: summary["video_names"] for split, summary in report["splits"].items()}
