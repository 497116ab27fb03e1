"""Infers the class table from the masks when dataset.yaml does not list the mask values."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from surgzoo.classes import MAX_CLASSES, Class, ClassTable, Color, decode_label, encode_label
from surgzoo.data.dataset import Listing
from surgzoo.data.manifest import format_alternatives
from surgzoo.data.masks import MaskStatistics, compute_color_distances
from surgzoo.errors import DatasetError
from surgzoo.utils.text import format_count

BLACK_CODE = encode_label(0)
WHITE_CODE = encode_label(255)
JPEG_NOISE = 48  # typical error of JPEG compression next to a boundary, in gray levels

_BINARY_CODES = frozenset({BLACK_CODE, WHITE_CODE})
_MIN_INTERIOR_FRACTION = 0.25  # a code with fewer interior pixels is "thin": it occurs mostly along boundaries

# In lossless masks, a code is an artifact if a code within this distance has this many times its pixels.
_LOSSLESS_NOISE = 8
_LOSSLESS_PIXEL_RATIO = 20


class LabelStatistics:
    """The pixel counts of each code, summed over masks."""

    def __init__(self, masks: Sequence[MaskStatistics], palette_by_color: bool) -> None:
        self.masks = masks
        self.palette_by_color = palette_by_color
        self.pixel_counts = Counter[int]()
        self.interior_counts = Counter[int]()
        for mask in masks:
            rows = zip(mask.get_codes(palette_by_color), mask.pixel_counts, mask.interior_counts, strict=True)
            for code, pixel_count, interior_count in rows:
                self.pixel_counts[code] += pixel_count
                self.interior_counts[code] += interior_count

    def find_class_codes(self) -> set[int]:
        """Return the codes that are classes, and not artifacts of anti-aliasing, compression or annotation."""
        lossless_masks = [mask for mask in self.masks if not mask.is_lossy]
        is_lossless = len(lossless_masks) >= len(self.masks) / 2
        statistics = self
        if is_lossless and len(lossless_masks) < len(self.masks):
            statistics = LabelStatistics(lossless_masks, self.palette_by_color)
        pixel_counts = statistics.pixel_counts
        thin_codes = statistics._find_thin_codes(is_lossless)
        if is_lossless and not thin_codes and all(map(is_gray, pixel_counts)):
            return set(pixel_counts)

        max_noise = _LOSSLESS_NOISE if is_lossless else JPEG_NOISE
        min_ratio = _LOSSLESS_PIXEL_RATIO if is_lossless else 1
        class_codes: list[int] = []
        for code, pixel_count in pixel_counts.most_common():
            if len(class_codes) > MAX_CLASSES:
                break
            if code in thin_codes:
                continue
            dominant_codes = [other for other in class_codes if pixel_counts[other] >= min_ratio * pixel_count]
            if not dominant_codes or compute_color_distances([code], dominant_codes).min() > max_noise:
                class_codes.append(code)
        return set(class_codes)

    def _find_thin_codes(self, is_lossless: bool) -> set[int]:
        """Return the codes that occur mostly along boundaries, unless that does not indicate an artifact."""
        pixel_counts = self.pixel_counts
        thin_codes = {
            code for code, count in pixel_counts.items() if self.interior_counts[code] < _MIN_INTERIOR_FRACTION * count
        }
        if sum(pixel_counts[code] for code in thin_codes) > pixel_counts.total() / 2:  # most regions are thin
            return set()
        # Consecutive ids from 0 are classes however thin, unless they are only noise in a binary 0/255 mask.
        consecutive_codes = {encode_label(value) for value in range(len(pixel_counts) + 1)}
        are_class_ids = thin_codes <= consecutive_codes | {WHITE_CODE}
        is_binary = pixel_counts.keys() - thin_codes == _BINARY_CODES
        return set() if is_lossless and are_class_ids and not is_binary else thin_codes

    def check_255_is_not_foreground(self, table: ClassTable) -> None:
        """Raise if 255, which `table` ignores by default, may be the foreground of binary masks."""
        if WHITE_CODE not in self.pixel_counts:
            return
        class_codes = self.find_class_codes()
        example_paths = {}  # a mask for each combination of class codes that includes 255
        for mask in self.masks:
            mask_codes = class_codes.intersection(mask.get_codes(self.palette_by_color))
            if WHITE_CODE in mask_codes:
                example_paths[frozenset(mask_codes)] = mask.path
        is_binary = len(table) == 2 or class_codes == _BINARY_CODES
        if is_binary and example_paths and all(codes <= _BINARY_CODES for codes in example_paths):
            example_path = next(iter(example_paths.values()))
            values = [*(decode_label(encode_label(label)) for label in table.classes[-1].labels), 255]
            alternatives = {
                f"classes: [{{name: background, value: 0}}, {{name: NAME, value: {values}}}]": "255 is the foreground",
                "ignore: [255]": "255 marks unlabeled pixels",
            }
            raise DatasetError(
                f"255 occurs only together with 0, as in {example_path}, so it could be foreground or ignored. "
                f"Add one line to dataset.yaml:{format_alternatives(alternatives)}"
            )


def infer_class_table(statistics: LabelStatistics, listing: Listing, ignores_255: bool) -> ClassTable:
    """Return a class for each mask value in ascending order, with the names from dataset.yaml if it has any."""
    named_classes = listing.classes or ()
    pixel_counts = statistics.pixel_counts
    class_codes = statistics.find_class_codes()
    ignored_labels = listing.ignore
    if ignored_labels is None:
        if listing.snap and not ignores_255:
            class_codes -= _find_binary_noise_codes(class_codes, pixel_counts)
        ignored_labels = (255,) if _is_255_ignored(class_codes, len(named_classes), ignores_255) else ()
    codes = sorted(class_codes - {encode_label(label) for label in ignored_labels})
    if not 2 <= len(codes) <= MAX_CLASSES and not (named_classes and codes):
        raise DatasetError(
            f"The masks, such as {statistics.masks[0].path}, contain {format_count(len(codes), 'class value')}; "
            f"expected 2 to {MAX_CLASSES}. Check that they are label masks, or list `classes` in dataset.yaml."
        )
    if named_classes and len(named_classes) != len(codes):
        return _create_table_from_ids(named_classes, ignored_labels, codes)

    background_code = _find_background_code(codes, pixel_counts)
    is_binary = len(codes) == 2 and background_code is not None
    classes = [_create_class(code, code == background_code, is_binary) for code in codes]
    if named_classes:
        pairs = zip(classes, named_classes, strict=True)
        classes = [replace(inferred, name=named.name, group=named.group) for inferred, named in pairs]
    return ClassTable(tuple(classes), ignored_labels)


def _find_background_code(codes: list[int], pixel_counts: Counter[int]) -> int | None:
    """Return black, or else the code that covers most of the pixels, if there is one."""
    if BLACK_CODE in codes:
        return BLACK_CODE
    most_common_code = max(codes, key=pixel_counts.__getitem__)
    return most_common_code if pixel_counts[most_common_code] > pixel_counts.total() / 2 else None


def _find_binary_noise_codes(codes: set[int], pixel_counts: Counter[int]) -> set[int]:
    """Return the rare values close to 0 or 255 in otherwise binary masks, which `snap` removes."""
    other_codes = codes - _BINARY_CODES
    if not other_codes or not codes >= _BINARY_CODES or _are_consecutive_ids(_get_gray_values(other_codes)):
        return set()
    distances = compute_color_distances(list(other_codes), list(_BINARY_CODES))
    is_close = distances.min(axis=1).max() < JPEG_NOISE
    is_rare = sum(pixel_counts[code] for code in other_codes) < pixel_counts[WHITE_CODE]
    return other_codes if is_close and is_rare else set()


def _is_255_ignored(codes: set[int], name_count: int, ignores_255: bool) -> bool:
    """Whether 255 marks ignored pixels rather than a class. Raise if that is ambiguous."""
    if codes == _BINARY_CODES or len(codes) < 2 or not all(map(is_gray, codes)):
        return False
    values = _get_gray_values(codes - {WHITE_CODE})
    if WHITE_CODE not in codes or ignores_255 or values[-1] < name_count or name_count == len(values):
        return True
    if name_count == len(codes):
        return False
    if _are_consecutive_ids(values):
        return True
    # Evenly spaced gray levels end at 255. They are rounded, and the last step absorbs the remainder.
    steps = [high - low for low, high in pairwise(sorted({0, *values, 255}))]
    if values[-1] < 255 and max(steps) - min(steps) <= len(steps):
        return False
    alternatives = {"ignore: [255]": "255 marks unlabeled pixels", "ignore: []": "255 is a class"}
    raise DatasetError(
        f"The masks contain {', '.join(map(str, values[:12]))} and 255, so 255 could be a class or ignored. "
        f"Add one line to dataset.yaml:{format_alternatives(alternatives)}"
    )


def _are_consecutive_ids(values: list[int]) -> bool:
    """Whether the sorted `values` are consecutive and start at 0 or 1."""
    return bool(values) and values[0] <= 1 and values == list(range(values[0], values[0] + len(values)))


def _get_gray_values(codes: Collection[int]) -> list[int]:
    return sorted(value for value in map(decode_label, codes) if isinstance(value, int))


def _create_table_from_ids(
    named_classes: Sequence[Class], ignored_labels: tuple[int | Color, ...], codes: list[int]
) -> ClassTable:
    """Return a table in which each mask value is a class id, for masks in which a named class does not occur."""
    id_codes = {encode_label(class_id) for class_id in range(len(named_classes))}
    if not id_codes.issuperset(codes):
        raise DatasetError(
            f"dataset.yaml names {len(named_classes)} classes, but the masks contain "
            f"{', '.join(map(format_code, codes))}. Specify the `value` or `color` of each class."
        )
    classes = tuple(
        replace(entry, labels=() if class_id in ignored_labels else (class_id,))
        for class_id, entry in enumerate(named_classes)
    )
    return ClassTable(classes, ignored_labels)


def _create_class(code: int, is_background: bool, is_binary: bool) -> Class:
    label = decode_label(code)
    if is_background:
        name = "background"
    elif is_binary:
        name = "foreground"
    else:
        name = format_class_name(code)
    color = None if isinstance(label, int) else label
    return Class(name, (label,), color)


def format_class_name(code: int) -> str:
    label = decode_label(code)
    return f"class_{label}" if isinstance(label, int) else f"color_{code:06x}"


def is_gray(code: int) -> bool:
    return isinstance(decode_label(code), int)


def format_code(code: int) -> str:
    return f"{'value' if is_gray(code) else 'color'} {decode_label(code)}"
