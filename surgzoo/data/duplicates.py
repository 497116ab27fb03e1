"""Finds near-duplicate frames (adjacent, recompressed or mirrored) in different groups, in O(n log n).

A frame's descriptor is the local contrast of a small grayscale thumbnail. Two frames match if the cosine similarity of
their descriptors is high, and the correlation of their thumbnails confirms it. Random projection trees place similar
frames in one leaf, within which all pairs are compared.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from surgzoo.data.disjoint_set import DisjointSet

THUMBNAIL_SIDE = 18  # 16 pixels and a border of neighbors
CONTRAST_SCALE = 2  # gray levels; stronger edges saturate, so that a few cannot dominate
DARK_FRACTION = (
    0.25  # of the mean; darker pixels are outside the endoscope's field of view, whose edge is in all videos
)

# The cosine must exceed tanh(SIGNIFICANCE / norm): about 0.8 for a sharp frame, and near 1 for one with little detail.
SIGNIFICANCE = 14
MAX_THRESHOLD = 0.995  # frames that need a higher cosine have too little detail to compare
MIN_CORRELATION = 0.9
MIN_CANDIDATE_COSINE = 0.65  # of the descriptors' symmetric components, which take a quarter of the computation

MAX_COPY_DIFFERENCE = 2  # gray levels between the thumbnails of a frame and of its recompressed copy

LEAF_SIZE = 256
TREE_COUNT = 8
CHUNK_SIZE = 256

# The sign of each of a descriptor's four components under a horizontal flip, a vertical flip, both and neither.
_FLIP_SIGNS = np.array([(1, -1, 1, -1), (1, 1, -1, -1), (1, -1, -1, 1), (1, 1, 1, 1)], np.float32)


def create_thumbnail(image: Image.Image) -> bytes:
    return image.convert("L").resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR).tobytes()


@threadpool_limits.wrap(1)  # under CPU contention, threads make small matrix products many times slower
def find_near_duplicates(thumbnails: bytes, groups: np.ndarray) -> list[tuple[int, int]]:
    """Return index pairs of near-duplicate frames in different groups, only as many as connect those groups.

    `thumbnails` concatenates the results of `create_thumbnail`, and `groups` has an integer group id for each frame.
    """
    pixels = np.frombuffer(thumbnails, np.uint8).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    descriptors, thresholds = _compute_descriptors_in_chunks(pixels)
    comparable_indices = np.flatnonzero(thresholds < MAX_THRESHOLD)
    connected_groups = DisjointSet[int]()
    pairs: list[tuple[int, int]] = []
    for candidates in _find_candidates(descriptors[comparable_indices, 0], groups[comparable_indices]):
        indices = comparable_indices[candidates]
        pair_thresholds = np.maximum.outer(thresholds[indices], thresholds[indices])
        matches = _compute_similarities(descriptors[indices]) > pair_thresholds
        if np.count_nonzero(matches) > len(indices):  # each frame matches itself
            matches &= _compute_correlations(pixels[indices]) > MIN_CORRELATION
            pairs += _connect_groups(matches, indices, groups[indices], connected_groups)
    return pairs


class DuplicateIndex:
    """A growing set of thumbnails, which compares a new one with all of them."""

    def __init__(self, thumbnails: Sequence[bytes], extra_capacity: int) -> None:
        self._count = len(thumbnails)
        pixels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        self._pixels, self._descriptors, self._thresholds = (
            np.concatenate([array, np.empty((extra_capacity, *array.shape[1:]), array.dtype)])
            for array in (pixels, *_compute_descriptors_in_chunks(pixels))
        )

    def add_if_distinct(self, thumbnail: bytes) -> bool:
        """Add `thumbnail` and return True, unless it is a copy or a near-duplicate of one in the set."""
        pixels = np.frombuffer(thumbnail, np.uint8).reshape(1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        (descriptor,), (threshold,) = _compute_descriptors(pixels)
        count = self._count
        known_pixels = self._pixels[:count]
        similarities = (np.einsum("ncd,cd->nc", self._descriptors[:count], descriptor) @ _FLIP_SIGNS.T).max(1)
        thresholds = self._thresholds[:count].clip(min=threshold)
        for candidate in known_pixels[(similarities > thresholds) & (thresholds < MAX_THRESHOLD)]:
            if _compute_correlations(np.stack([pixels[0], candidate]))[0, 1] > MIN_CORRELATION:
                return False
        differences = np.maximum(known_pixels, pixels) - np.minimum(known_pixels, pixels)
        if (differences.max((1, 2)) <= MAX_COPY_DIFFERENCE).any():  # also covers frames with too little detail
            return False
        self._pixels[count], self._descriptors[count], self._thresholds[count] = pixels[0], descriptor, threshold
        self._count += 1
        return True


def _compute_descriptors_in_chunks(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    descriptors = np.empty((len(pixels), 4, (THUMBNAIL_SIDE // 2 - 1) ** 2), np.float32)
    thresholds = np.empty(len(pixels), np.float32)
    for start in range(0, len(pixels), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        descriptors[chunk], thresholds[chunk] = _compute_descriptors(pixels[chunk])
    return descriptors, thresholds


def _compute_descriptors(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each thumbnail's descriptor and its cosine threshold."""
    gray = pixels.astype(np.float32)
    vertical_sums = gray[:, :-2] + gray[:, 1:-1] + gray[:, 2:]
    local_means = (vertical_sums[..., :-2] + vertical_sums[..., 1:-1] + vertical_sums[..., 2:]) / 9

    # The field of view, eroded with a 3x3 kernel.
    is_valid = gray > DARK_FRACTION * gray.mean((1, 2), keepdims=True)
    is_valid = is_valid[:, :-2] & is_valid[:, 1:-1] & is_valid[:, 2:]
    is_valid = is_valid[..., :-2] & is_valid[..., 1:-1] & is_valid[..., 2:]

    contrast = np.tanh((gray[:, 1:-1, 1:-1] - local_means) / CONTRAST_SCALE) * is_valid
    vignetting = contrast.sum((1, 2), keepdims=True) / is_valid.sum((1, 2), keepdims=True).clip(min=1)
    contrast -= vignetting * is_valid
    descriptors, norms = _decompose_by_symmetry(contrast)
    return descriptors, np.tanh(SIGNIFICANCE / norms)


def _decompose_by_symmetry(grids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each grid as a unit vector of four components, which a flip either keeps or negates, and its norm."""
    norms = np.sqrt(np.square(grids).sum((1, 2))).clip(min=1e-6)
    half_side = grids.shape[1] // 2
    top = grids[:, :half_side]
    bottom = grids[:, ::-1][:, :half_side]
    components = []
    for rows in (top + bottom, top - bottom):
        left = rows[..., :half_side]
        right = rows[..., ::-1][..., :half_side]
        components += [left + right, left - right]
    vectors = np.stack(components, 1).reshape(len(grids), 4, -1)
    return vectors / (2 * norms[:, None, None]), norms


def _find_candidates(points: np.ndarray, groups: np.ndarray) -> Iterator[np.ndarray]:
    """Yield, for each leaf of each tree, the indices of its points that are close to a point of another group."""
    points = points / np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-6)
    generator = np.random.default_rng(0)
    depth = (max(0, len(points) - 1) // LEAF_SIZE).bit_length()
    for _ in range(TREE_COUNT if depth else 1):
        projections = generator.standard_normal((depth, points.shape[1]), np.float32) @ points.T
        for leaf in _build_leaves(np.arange(len(points)), projections):
            if (groups[leaf] == groups[leaf[:1]]).all():  # common in densely sampled videos
                continue
            leaf_points = points[leaf]
            is_close = leaf_points @ leaf_points.T.copy() > MIN_CANDIDATE_COSINE  # the copy avoids the slower syrk
            if np.count_nonzero(is_close) > len(leaf):
                is_candidate = (is_close & (groups[leaf, None] != groups[leaf])).any(1)
                if is_candidate.any():
                    yield leaf[is_candidate]


def _build_leaves(indices: np.ndarray, projections: np.ndarray) -> Iterator[np.ndarray]:
    """Recursively halve `indices` at the median of each row of `projections`."""
    if not len(projections):
        yield indices
        return
    middle = len(indices) // 2
    order = projections[0, indices].argpartition(middle)
    yield from _build_leaves(indices[order[:middle]], projections[1:])
    yield from _build_leaves(indices[order[middle:]], projections[1:])


def _compute_similarities(descriptors: np.ndarray) -> np.ndarray:
    """Return the cosine similarity of each pair, maximized over the four flips."""
    components = descriptors.transpose(1, 0, 2)
    products = components @ components.transpose(0, 2, 1)
    return np.tensordot(_FLIP_SIGNS, products, 1).max(0)


def _compute_correlations(pixels: np.ndarray) -> np.ndarray:
    """Return the Pearson correlation of each pair of thumbnails, maximized over the four flips."""
    gray = pixels.astype(np.float32)
    vectors, _ = _decompose_by_symmetry(gray - gray.mean((1, 2), keepdims=True))
    return _compute_similarities(vectors)


def _connect_groups(
    matches: np.ndarray, indices: np.ndarray, groups: np.ndarray, connected_groups: DisjointSet[int]
) -> Iterator[tuple[int, int]]:
    """Yield each pair in the boolean matrix `matches` that connects two groups for the first time.

    An iteration takes one match per frame, so a leaf of identical frames costs no more than any other.
    """
    while True:
        matches = matches & (groups[:, None] != groups)
        if not matches.any():
            return
        for row in np.flatnonzero(matches.any(1)):
            column = matches[row].argmax()
            if connected_groups.merge_sets(int(groups[row]), int(groups[column])):
                yield int(indices[row]), int(indices[column])
        groups = np.array([connected_groups.find_root(group) for group in groups.tolist()])
