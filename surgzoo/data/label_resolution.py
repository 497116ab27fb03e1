"""Resolves the class id of each mask value, once for the entire dataset."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from surgzoo.classes import IGNORE_INDEX, UINT16_CODE_OFFSET, ClassTable, decode_label, encode_label
from surgzoo.data.class_inference import (
    JPEG_NOISE,
    WHITE_CODE,
    LabelStatistics,
    format_code,
    infer_class_table,
    is_gray,
)
from surgzoo.data.dataset import Listing
from surgzoo.data.manifest import format_alternatives
from surgzoo.data.masks import MaskDecoding, MaskStatistics, compute_color_distances, find_nearest_colors
from surgzoo.errors import DatasetError, SurgzooError
from surgzoo.utils.text import format_count

_WIDENING_FACTOR = 257  # image editors convert 8 bits to 16 by repeating the byte
_MIN_JPEG_CLASS_DISTANCE = JPEG_NOISE / 3  # compression can turn one class into another that is closer than this


@dataclass(frozen=True)
class ResolvedLabels:
    table: ClassTable
    decoding: MaskDecoding
    problems: list[str]
    notes: list[str]


def resolve_labels(
    masks: Sequence[MaskStatistics],
    listing: Listing,
    predictions: Collection[Path] = (),
    model_table: ClassTable | None = None,
    ignores_255: bool = False,
) -> ResolvedLabels:
    """Resolve the class table and the mask decoding from the declared classes, or infer them from the masks.

    Args:
        masks: Statistics of every mask.
        listing: The dataset, with its `classes`, `ignore` and `snap` settings.
        predictions: Paths of pseudo-label masks. They contain a model's class ids, so they define no class.
        model_table: Fallback for masks that have no class names and are ambiguous on their own.
        ignores_255: Ignore 255 even where it is ambiguous, as the run that is being resumed did.
    """
    declared_table = _get_declared_table(listing)
    fallback_table = model_table if model_table and model_table.ids and not listing.classes else None
    masks, narrow_codes = narrow_masks(masks, declared_table or fallback_table)
    by_color = _is_palette_color_label(masks, declared_table) or _matches_only_by_color(masks, fallback_table, listing)
    statistics = LabelStatistics(masks, by_color)
    ground_truth_masks = [mask for mask in masks if mask.path not in predictions]
    ground_truth_statistics = statistics
    if 0 < len(ground_truth_masks) < len(masks):
        ground_truth_statistics = LabelStatistics(ground_truth_masks, by_color)

    def resolve_with_table(table: ClassTable | None) -> ResolvedLabels:
        table = table or infer_class_table(ground_truth_statistics, listing, ignores_255)
        is_255_ignored_by_default = listing.ignore is None and table.ids.get(WHITE_CODE) == IGNORE_INDEX
        if is_255_ignored_by_default and not (listing.public or ignores_255):
            statistics.check_255_is_not_foreground(table)
        id_by_code, problems, notes = _resolve_unknown_codes(table, statistics, listing)
        problems = _check_lossy_masks(masks, table) + problems
        if not (by_color or listing.drawn):  # painted predictions name their classes
            problems += _check_prediction_ids(masks, predictions, id_by_code)
        # The contact sheet draws the unknown values, which `problems` reports, as ignored.
        id_by_code |= {code: IGNORE_INDEX for code in statistics.pixel_counts if code not in id_by_code}
        id_by_code |= {wide: id_by_code[narrow] for wide, narrow in narrow_codes.items() if narrow in id_by_code}
        return ResolvedLabels(table, MaskDecoding(id_by_code, by_color), problems, notes)

    if fallback_table:
        for candidate_table in (None, _apply_ignored_labels(fallback_table, listing)):
            with suppress(SurgzooError):
                labels = resolve_with_table(candidate_table)
                if not labels.problems:
                    return labels
    return resolve_with_table(declared_table)


def narrow_masks(
    masks: Sequence[MaskStatistics], table: ClassTable | None
) -> tuple[Sequence[MaskStatistics], dict[int, int]]:
    """Convert 16-bit masks to 8 bits if all are widened 8-bit masks. Also return the new code of each old code."""
    wide_codes = {code for mask in masks if max(mask.values) >= UINT16_CODE_OFFSET for code in mask.values}
    values = {code: code - UINT16_CODE_OFFSET if code >= UINT16_CODE_OFFSET else code & 255 for code in wide_codes}
    declares_16_bit_values = table and max(table.ids) >= UINT16_CODE_OFFSET
    if not values or declares_16_bit_values or any(value % _WIDENING_FACTOR for value in values.values()):
        return masks, {}
    narrow_codes = {code: encode_label(value // _WIDENING_FACTOR) for code, value in values.items()}
    narrowed_masks = [replace(mask, values=[narrow_codes.get(code, code) for code in mask.values]) for mask in masks]
    return narrowed_masks, narrow_codes


def _get_declared_table(listing: Listing) -> ClassTable | None:
    """Return the table of a dataset that declares mask values. It ignores 255 by default, unless that is a class."""
    if not listing.classes or not any(entry.labels for entry in listing.classes):
        return None
    if listing.ignore is not None:
        return ClassTable(listing.classes, listing.ignore)
    codes = [encode_label(label) for entry in listing.classes for label in entry.labels]
    return ClassTable(listing.classes, () if WHITE_CODE in codes else (255,))


def _apply_ignored_labels(table: ClassTable, listing: Listing) -> ClassTable:
    """Return a model's `table` with the dataset's `ignore` setting instead of its own."""
    if listing.ignore is None:
        return table
    ignored_codes = {encode_label(label) for label in listing.ignore}
    classes = tuple(
        replace(entry, labels=tuple(label for label in entry.labels if encode_label(label) not in ignored_codes))
        for entry in table.classes
    )
    return replace(table, classes=classes, ignore=listing.ignore)


def _list_class_codes(table: ClassTable) -> list[int]:
    return [code for code, class_id in table.ids.items() if class_id != IGNORE_INDEX]


def _resolve_unknown_codes(
    table: ClassTable, statistics: LabelStatistics, listing: Listing
) -> tuple[dict[int, int], list[str], list[str]]:
    """Snap, ignore or report the codes that `table` lacks. Return the class id by code, the problems and the notes."""
    id_by_code = dict(table.ids)
    pixel_counts = statistics.pixel_counts
    unknown_codes = [code for code in pixel_counts if code not in id_by_code]
    if not unknown_codes:
        return id_by_code, [], []
    class_codes = _list_class_codes(table)
    nearest_indices = find_nearest_colors(unknown_codes, class_codes)
    nearest_codes = {code: class_codes[index] for code, index in zip(unknown_codes, nearest_indices, strict=True)}
    unknown_pixel_count = sum(pixel_counts[code] for code in unknown_codes)
    pixels_text = format_count(unknown_pixel_count, "pixel")

    if listing.snap:
        id_by_code |= {code: table.ids[nearest_code] for code, nearest_code in nearest_codes.items()}
        note = f"Snapped {pixels_text} of {format_count(len(unknown_codes), 'unknown value')} to the nearest class."
        return id_by_code, [], [note]

    problems = []
    if listing.public:
        id_by_code |= dict.fromkeys(unknown_codes, IGNORE_INDEX)
        values_text = ", ".join(str(decode_label(code)) for code in sorted(unknown_codes)[:10])
        if unknown_pixel_count > pixel_counts.total() / 2:
            problems.append(
                f"The directory layout matches {listing.name}, but most pixels have other values ({values_text}). "
                "If it is a different dataset, set `format: folders` in dataset.yaml."
            )
        return id_by_code, problems, [f"Ignored {pixels_text} with undocumented values ({values_text})."]

    for mask in statistics.masks:
        counts_and_codes = zip(mask.pixel_counts, mask.get_codes(statistics.palette_by_color), strict=True)
        unknown_counts = [(count, code) for count, code in counts_and_codes if code in nearest_codes]
        if unknown_counts:
            problems.append(_describe_unknown_codes(mask, unknown_counts, nearest_codes, table))
    return id_by_code, problems, []


def _describe_unknown_codes(
    mask: MaskStatistics, counts_and_codes: list[tuple[int, int]], nearest_codes: dict[int, int], table: ClassTable
) -> str:
    pixel_count, code = max(counts_and_codes)
    nearest_code = nearest_codes[code]
    nearest_name = table.names[table.ids[nearest_code]]
    other_count = len(counts_and_codes) - 1
    others = f" (and {format_count(other_count, 'other unknown value')})" if other_count else ""
    if mask.is_lossy:
        hint = "JPEG compression changes values: save the masks as PNG"
    else:
        hint = "Add it to `classes` or `ignore` in dataset.yaml"
    return (
        f"{mask.path} has {format_count(pixel_count, 'pixel')} of {format_code(code)}{others}, which is not a class; "
        f"the nearest is {nearest_name!r}, {format_code(nearest_code)}. "
        f"{hint}, or set `snap: true` in dataset.yaml to use the nearest class."
    )


def _check_prediction_ids(
    masks: Sequence[MaskStatistics], predictions: Collection[Path], id_by_code: dict[int, int]
) -> list[str]:
    """Return a problem for each predicted mask whose class ids the dataset would decode as other classes."""
    return [
        f"{mask.path} is a prediction and contains class ids, but the ground truth masks use those values for other "
        "classes. Convert its values, or remove it from the dataset."
        for mask in masks
        if mask.path in predictions
        and any(id_by_code.get(code, decode_label(code)) != decode_label(code) for code in mask.values)
    ]


def _check_lossy_masks(masks: Sequence[MaskStatistics], table: ClassTable) -> list[str]:
    """Return a problem for each JPEG mask if compression can turn one class into another undetected."""
    lossy_masks = [mask for mask in masks if mask.is_lossy]
    class_codes = _list_class_codes(table)
    if not lossy_masks or len(class_codes) < 2:
        return []
    distances = compute_color_distances(class_codes, class_codes)
    np.fill_diagonal(distances, np.inf)
    if distances.min() >= _MIN_JPEG_CLASS_DISTANCE:
        return []
    return [
        f"{mask.path} is a JPEG, and the class values are too close for lossy compression. Export it again as PNG."
        for mask in lossy_masks
    ]


def _matches_only_by_color(masks: Sequence[MaskStatistics], model_table: ClassTable | None, listing: Listing) -> bool:
    """Whether palette masks contain the colors that a model was trained on, but not its indices."""
    if not model_table or listing.ignore:
        return False
    indices = {code for mask in masks for code in mask.get_codes(palette_by_color=False)}
    colors = {code for mask in masks for code in mask.get_codes(palette_by_color=True)}
    are_colors_unique = all(len(set(mask.colors)) == len(mask.colors) for mask in masks if mask.colors)
    return are_colors_unique and colors <= model_table.ids.keys() and not indices <= model_table.ids.keys()


def _is_palette_color_label(masks: Sequence[MaskStatistics], table: ClassTable | None) -> bool:
    """Whether the label of a palette pixel is its color rather than its index. Raise if that is ambiguous.

    The index is the default. PNG optimizers reorder each file's palette, which leaves only the colors consistent.
    """
    colors_by_index = defaultdict[int, dict[int, Path]](dict)  # with an example mask for each color
    indices_by_color = defaultdict[int, set[int]](set)
    for mask in masks:
        if mask.colors is None:
            continue
        if len(set(mask.colors)) < len(mask.colors):  # two labels have the same color
            return False
        for index, color in zip(mask.values, mask.colors, strict=True):
            colors_by_index[index][color] = mask.path
            indices_by_color[color].add(index)

    reference_codes = (
        set(table.ids) if table else {code for mask in masks if mask.colors is None for code in mask.values}
    )
    indices_match = reference_codes.issuperset(colors_by_index)
    colors_match = reference_codes.issuperset(indices_by_color)
    if indices_match != colors_match:
        return colors_match
    is_reordered = any(len(indices) > 1 for indices in indices_by_color.values())
    if is_reordered or not all(map(is_gray, reference_codes)):
        return True
    for index, path_by_color in colors_by_index.items():
        if len(path_by_color) > 1 and not indices_match:
            first_color, second_color, *_ = path_by_color
            alternatives = {
                f"classes: [..., {{name: NAME, value: {decode_label(index)}}}]": "the index is the label",
                f"classes: [..., {{name: NAME, color: '#{first_color:06x}'}}]": "the color is the label",
            }
            raise DatasetError(
                f"{path_by_color[first_color]} and {path_by_color[second_color]} have different colors for palette "
                f"index {decode_label(index)}, so either the index or the color could be the label. "
                f"List every class in dataset.yaml:{format_alternatives(alternatives)}"
            )
    return False
