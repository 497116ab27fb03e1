"""Builds directories of predicted masks from a dataset's ground truth."""

import numpy as np
from PIL import Image

from support.builders import save_image, write_dataset


def write_video_dataset(root, videos=6):
    """Write two frames per video directory, with mask values 0, 10 and 20."""
    return write_dataset(root, videos, 2, (0, 10, 20), name="case{video}/{index}", seed=3)


def read_ground_truth(data):
    """Return the class ids of each mask of `write_video_dataset`, by relative path."""
    paths = sorted(data.glob("masks/*/*"))
    return {path.relative_to(data / "masks"): np.array(Image.open(path)) // 10 for path in paths}


def write_predictions(data, directory, transform=lambda ids, index: ids, name="{}.png"):
    """Write `transform(ids, frame_index)` of each ground truth mask."""
    for index, (path, ids) in enumerate(read_ground_truth(data).items()):
        save_image(transform(ids, index), directory / name.format(path.with_suffix("")))
    return directory


def shift_mask(ids, index):
    return np.roll(ids, 1 + index % 5, 1)
