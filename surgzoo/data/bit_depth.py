"""Resolves one bit depth for all 16-bit frames of a dataset."""

from collections.abc import Sequence

from surgzoo.data.inspection import InspectedFrame
from surgzoo.data.manifest import format_alternatives
from surgzoo.errors import DatasetError
from surgzoo.imaging.io import BitDepth


def resolve_bit_depth(
    inspected_frames: Sequence[InspectedFrame], declared_depth: BitDepth | None, model_depth: BitDepth | None
) -> BitDepth | None:
    """Return the depth in dataset.yaml, or else the smallest that fits every frame. None means 8-bit frames."""
    frames_16_bit = [item for item in inspected_frames if item.inspection.bit_depth]
    if not frames_16_bit:
        if declared_depth not in (None, 8):
            raise DatasetError(f"dataset.yaml has `bit_depth: {declared_depth}`, but no frame is 16-bit. Remove it.")
        return None

    brightest = max(frames_16_bit, key=lambda item: item.inspection.bit_depth or 0)
    brightest_path = brightest.frame.image
    bit_depth = brightest.inspection.bit_depth or 16
    if declared_depth:
        if declared_depth < bit_depth:
            raise DatasetError(
                f"{brightest_path} needs `bit_depth: {bit_depth}`, but dataset.yaml has {declared_depth}. Increase it."
            )
        return declared_depth

    for frame, inspection, mask_statistics in frames_16_bit:
        has_objects = len(mask_statistics.values) > 1
        if has_objects and inspection.is_blank(bit_depth) and not inspection.is_blank(None):
            alternatives = {f"bit_depth: {bit_depth}": "all frames have this depth"}
            raise DatasetError(
                f"{frame.image} has {inspection.bit_depth}-bit values and is black at the bit depth of "
                f"{brightest_path}, although its mask contains objects. Convert all frames to one bit depth, or, if "
                f"the frame is black, add to dataset.yaml:{format_alternatives(alternatives)}"
            )
    if model_depth and model_depth > bit_depth:
        alternatives = {
            f"bit_depth: {model_depth}": "dark frames with the bit depth of the training frames",
            f"bit_depth: {bit_depth}": "frames with a different bit depth",
        }
        raise DatasetError(
            f"The model was trained on {model_depth}-bit frames, but these frames fit in {bit_depth} bits. "
            f"Add one line to dataset.yaml:{format_alternatives(alternatives)}"
        )
    return bit_depth
