"""Spreads a number of frames evenly over videos, and over the time of each."""

import heapq
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise


def allocate_frames(existing_counts: Sequence[int], count: int) -> Counter[int]:
    """Return the number of new frames by video index, which evens out the videos' totals.

    Ties go to videos that are spread over the list, since neighbors in name order are often similar.
    """
    heap = [(total, _reverse_bits(index), index) for index, total in enumerate(existing_counts)]
    heapq.heapify(heap)
    quotas = Counter[int]()
    for _ in range(count):
        total, priority, index = heap[0]
        heapq.heapreplace(heap, (total + 1, priority, index))
        quotas[index] += 1
    return quotas


def _reverse_bits(number: int) -> str:
    return f"{number:032b}"[::-1]


def choose_indices(frame_count: int, used_indices: Collection[int], count: int) -> tuple[list[int], int]:
    """Return up to `count` ascending frame indices that divide the largest gaps between `used_indices` evenly.

    The second value is the smallest distance from a new index to its neighbors.
    """
    gaps = list(pairwise([-1, *sorted(index for index in used_indices if index < frame_count), frame_count]))
    part_counts = [1] * len(gaps)
    heap = [(float(start - stop), gap_index) for gap_index, (start, stop) in enumerate(gaps) if stop - start > 1]
    heapq.heapify(heap)
    for _ in range(count):
        if not heap:
            break
        _, gap_index = heapq.heappop(heap)
        start, stop = gaps[gap_index]
        part_counts[gap_index] += 1
        if part_counts[gap_index] < stop - start:
            heapq.heappush(heap, ((start - stop) / part_counts[gap_index], gap_index))

    indices = []
    min_distance = frame_count
    for (start, stop), part_count in zip(gaps, part_counts, strict=True):
        if part_count > 1:
            indices += [start + part * (stop - start) // part_count for part in range(1, part_count)]
            min_distance = min(min_distance, (stop - start) // part_count)
    return indices, min_distance
