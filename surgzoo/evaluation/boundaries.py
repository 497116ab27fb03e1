"""Distances between the boundaries of a ground truth mask and a predicted mask, for NSD and HD95."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from surgzoo.classes import IGNORE_INDEX

PixelIndices = np.ndarray  # sorted indices into the flattened mask

# The slices that pair each pixel with its neighbor below, and with its neighbor to the right.
_NEIGHBOR_SLICES = ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:]))


def compute_boundary_distances(
    ground_truth: np.ndarray, prediction: np.ndarray, class_ids: list[int]
) -> Iterator[list[np.ndarray]]:
    """Yield the directed boundary distances of each class, in pixels: ground truth to prediction, and the reverse.

    If one mask lacks the class, the distances from the other mask's boundary are infinite.
    """
    width = ground_truth.shape[1]
    is_ignored = ground_truth == IGNORE_INDEX
    ignore_mask = is_ignored if is_ignored.any() else None
    true_boundaries = _find_boundaries(ground_truth, ignore_mask)
    predicted_boundaries = _find_boundaries(prediction, ignore_mask)
    true_boundary_ids = ground_truth.ravel()[true_boundaries]
    predicted_boundary_ids = prediction.ravel()[predicted_boundaries]
    for class_id in class_ids:
        true_boundary = true_boundaries[true_boundary_ids == class_id]
        predicted_boundary = predicted_boundaries[predicted_boundary_ids == class_id]
        true_targets = _get_targets(true_boundary, ground_truth, class_id, ignore_mask)
        predicted_targets = _get_targets(predicted_boundary, prediction, class_id, ignore_mask)
        yield [
            _compute_nearest_distances(true_boundary, predicted_targets, width),
            _compute_nearest_distances(predicted_boundary, true_targets, width),
        ]


def _find_boundaries(mask: np.ndarray, ignore_mask: np.ndarray | None) -> PixelIndices:
    """Return the pixels on the image border or 4-adjacent to another class. Ignored pixels form no boundary."""
    is_boundary = np.zeros(mask.shape, bool)
    is_boundary[[0, -1]] = True
    is_boundary[:, [0, -1]] = True
    for pixels, neighbors in _NEIGHBOR_SLICES:
        differs = mask[pixels] != mask[neighbors]
        if ignore_mask is not None:
            differs &= ~(ignore_mask[pixels] | ignore_mask[neighbors])
        is_boundary[pixels] |= differs
        is_boundary[neighbors] |= differs
    if ignore_mask is not None:
        is_boundary &= ~ignore_mask
    return np.flatnonzero(is_boundary)


def _get_targets(
    boundary: PixelIndices, mask: np.ndarray, class_id: int, ignore_mask: np.ndarray | None
) -> PixelIndices:
    """Return the pixels that distances are measured to.

    A region enclosed by ignored pixels has no boundary to measure from, but its outermost pixels serve as targets.
    """
    if len(boundary) or ignore_mask is None:
        return boundary
    region = (mask == class_id) & ~ignore_mask
    if not region.any():
        return boundary
    candidates = _find_boundaries(region, None)
    return candidates[region.ravel()[candidates]]


def _compute_nearest_distances(sources: PixelIndices, targets: PixelIndices, width: int) -> np.ndarray:
    """Return the Euclidean distance from each source pixel to its nearest target."""
    if not (len(sources) and len(targets)):
        return np.full(len(sources), np.inf)
    # The tree serves one query, so large leaves and no balancing are faster.
    tree = KDTree(_to_coordinates(targets, width), leafsize=48, balanced_tree=False)
    insertion_indices = np.searchsorted(targets, sources).clip(max=len(targets) - 1)
    needs_query = targets[insertion_indices] != sources  # a source that is also a target has distance 0
    distances = np.zeros(len(sources))
    distances[needs_query] = tree.query(_to_coordinates(sources[needs_query], width))[0]
    return distances


def _to_coordinates(indices: PixelIndices, width: int) -> np.ndarray:
    return np.stack(np.divmod(indices, width), 1)
