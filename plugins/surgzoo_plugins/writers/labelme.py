"""Pre-labels for LabelMe: a JSON file beside each frame."""

import base64
import io
import json
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from surgzoo.inference import PredictedFrame
from surgzoo_plugins.annotations.signatures import SIGNATURE_KEY
from surgzoo_plugins.writers.base import MaskWriter, Patch
from surgzoo_plugins.writers.polygons import trace_polygon

LABEL_FILE = "labels.txt"  # for `labelme --labels`

_FORMAT_VERSION = "7.9.1"  # the LabelMe release whose format this is


class LabelMeWriter(MaskWriter):
    """Writes each object as a polygon, whose vertices can be edited, or else as a bitmap. Both are exact."""

    def list_files(self, frame_names: Sequence[str]) -> list[str]:
        return [LABEL_FILE, *map(_get_annotation_path, frame_names)]

    def encode_frame(self, frame: PredictedFrame) -> tuple[str, bytes]:
        height, width = frame.mask.shape
        content = {
            "version": _FORMAT_VERSION,
            "flags": {},
            "shapes": list(map(_encode_shape, self.iterate_objects(frame.mask))),
            "imagePath": PurePosixPath(frame.name).name,
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
            SIGNATURE_KEY: self.sign_mask(frame.mask),  # LabelMe saves unknown keys again
        }
        return _get_annotation_path(frame.name), json.dumps(content).encode()

    def build_files(self, records: Sequence[tuple[str, bytes]]) -> dict[str, bytes]:
        return {LABEL_FILE: "".join(f"{label}\n" for label in self.id_by_label).encode(), **dict(records)}


def _get_annotation_path(frame_name: str) -> str:
    return str(PurePosixPath("images", frame_name).with_suffix(".json"))


def _encode_shape(patch: Patch) -> dict[str, Any]:
    origin = np.array([patch.left, patch.top])
    shape: dict[str, Any] = {"label": patch.label, "group_id": None, "description": "", "flags": {}}
    vertices = trace_polygon(patch.pixels)
    if vertices is not None:
        return shape | {"shape_type": "polygon", "points": (origin + vertices).tolist(), "mask": None}
    buffer = io.BytesIO()
    Image.fromarray(patch.pixels.astype(np.uint8)).save(buffer, "PNG")
    corners = np.array([origin, origin + patch.pixels.shape[::-1] - 1])  # both inclusive
    bitmap = base64.b64encode(buffer.getvalue()).decode()
    return shape | {"shape_type": "mask", "points": corners.tolist(), "mask": bitmap}
