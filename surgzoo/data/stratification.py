"""Stratified assignment of groups of frames, such as videos, to splits, so that each split contains every class.

In this module, `group_sizes` is the frame count of each group, in shuffled order. `has_class` is a boolean array of
shape (groups, classes), and `assignment` is the index of each group's split.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

SIZE_TOLERANCE = 0.15  # the fraction of all frames by which stratification may increase a split's size error
MAX_CANDIDATES = 40  # the groups that are tried for each class that a split lacks

type _Move = dict[int, int]  # the new split of one or two groups


class _Cost(NamedTuple):
    """Costs are compared lexicographically."""

    missing_classes: float  # weighted by split
    size_error: float  # the largest deviation from a split's target fraction


def assign_holdout(group_sizes: np.ndarray, has_class: np.ndarray, val_fraction: float) -> np.ndarray:
    """Return whether each group is in the validation set."""
    assignment = np.zeros(len(group_sizes), int)
    frame_deficit = val_fraction * group_sizes.sum()
    train_group_count = len(group_sizes)
    for group, size in enumerate(group_sizes.tolist()):
        reduces_size_error = size < 2 * frame_deficit
        if reduces_size_error and train_group_count > 1:
            assignment[group] = 1
            frame_deficit -= size
            train_group_count -= 1
    if not assignment.any():
        assignment[group_sizes.argmin()] = 1
    target_fractions = np.array([1 - val_fraction, val_fraction])
    # One class missing from training is worse than any number missing from validation.
    split_weights = np.array([has_class.shape[1] + 1, 1])
    return _stratify_assignment(assignment, group_sizes, has_class, target_fractions, split_weights) == 1


def assign_folds(group_sizes: np.ndarray, has_class: np.ndarray, fold_count: int) -> np.ndarray:
    """Return each group's cross-validation fold."""
    assignment = np.zeros(len(group_sizes), int)
    fold_sizes = np.zeros(fold_count)
    # Greedy balancing, largest group first. The sizes are perturbed so that the shuffle still affects the result.
    priorities = group_sizes * np.linspace(1.5, 0.5, len(group_sizes))
    for group in np.argsort(-priorities, kind="stable"):
        smallest_fold = fold_sizes.argmin()
        assignment[group] = smallest_fold
        fold_sizes[smallest_fold] += group_sizes[group]
    target_fractions = np.full(fold_count, 1 / fold_count)
    return _stratify_assignment(assignment, group_sizes, has_class, target_fractions, np.ones(fold_count))


def _stratify_assignment(
    assignment: np.ndarray,
    group_sizes: np.ndarray,
    has_class: np.ndarray,
    target_fractions: np.ndarray,
    split_weights: np.ndarray,
) -> np.ndarray:
    """Move and swap groups in `assignment` wherever that leaves fewer classes missing from the splits."""
    # Column 0 counts frames, and column 1 + i counts the groups that contain class i.
    group_counts = np.column_stack([group_sizes, has_class])
    split_counts = np.array([group_counts[assignment == split].sum(0) for split in range(len(target_fractions))])
    frame_count = group_sizes.sum()

    def compute_cost(counts: np.ndarray) -> _Cost:
        return _Cost(
            missing_classes=split_weights @ (counts[:, 1:] == 0).sum(1),
            size_error=np.abs(counts[:, 0] / frame_count - target_fractions).max(),
        )

    def compute_counts_after(move: _Move) -> np.ndarray:
        counts = split_counts.copy()
        for group, split in move.items():
            counts[assignment[group]] -= group_counts[group]
            counts[split] += group_counts[group]
        return counts

    max_size_error = compute_cost(split_counts).size_error + SIZE_TOLERANCE

    def find_best_move(class_id: int, split: int) -> _Move:
        """Return the cheapest move that adds the class to `split`, or no move if none reduces the missing classes."""
        best_move: _Move = {}
        best_cost = _Cost(compute_cost(split_counts).missing_classes, size_error=-np.inf)
        for move in _generate_moves(has_class[:, class_id], split, assignment):
            counts = compute_counts_after(move)
            if not counts[:, 0].all():  # a split would be empty
                continue
            cost = compute_cost(counts)
            if cost.size_error <= max_size_error and cost < best_cost:
                best_move = move
                best_cost = cost
        return best_move

    rarest_first = np.argsort(has_class.sum(0), kind="stable").tolist()
    present_classes = [class_id for class_id in rarest_first if has_class[:, class_id].any()]
    for class_id in present_classes * 2:  # two passes
        for split in np.flatnonzero(split_counts[:, 1 + class_id] == 0).tolist():
            move = find_best_move(class_id, split)
            split_counts = compute_counts_after(move)
            for group, new_split in move.items():
                assignment[group] = new_split
    return assignment


def _generate_moves(contains_class: np.ndarray, split: int, assignment: np.ndarray) -> Iterator[_Move]:
    """Yield the moves and swaps that add a group with `contains_class` to `split`."""
    split_groups = np.flatnonzero(assignment == split)[:MAX_CANDIDATES].tolist()
    for group in np.flatnonzero(contains_class)[:MAX_CANDIDATES].tolist():
        yield {group: split}
        for swapped_group in split_groups:
            yield {group: split, swapped_group: assignment[group]}
