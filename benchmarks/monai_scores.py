"""The reference for the four metrics: MONAI, called as its documentation shows."""

import warnings
from unittest import mock

import numpy as np
import torch
from torch.nn import functional as F

# MONAI 1.6 decorates a class with this, which torch 2.16 has dropped.
with mock.patch("torch.jit.interface", lambda cls: cls, create=True):
    from monai import losses, metrics


__all__ = ["compute_scores", "losses"]


def compute_scores(
    truth: np.ndarray, predicted: np.ndarray, num_classes: int, tolerance: float = 2
) -> dict[str, np.ndarray]:
    """Return each metric per class. MONAI has no ignore index."""
    y, y_pred = (
        F.one_hot(torch.from_numpy(mask).long(), num_classes).permute(2, 0, 1)[None] for mask in (truth, predicted)
    )
    with warnings.catch_warnings(action="ignore"):  # MONAI warns about each empty mask
        results = {
            "iou": metrics.compute_iou(y_pred, y),
            "dice": metrics.compute_dice(y_pred, y),
            "nsd": metrics.compute_surface_dice(y_pred, y, [tolerance] * num_classes, include_background=True),
            "hd95": metrics.compute_hausdorff_distance(y_pred, y, include_background=True, percentile=95),
        }
    return {name: values[0].numpy() for name, values in results.items()}
