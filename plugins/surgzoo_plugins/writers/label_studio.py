"""Pre-labels for Label Studio: tasks with brush masks as predictions, and the project's labeling configuration."""

import json
from collections.abc import Sequence
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from surgzoo.classes import ClassTable
from surgzoo.inference import PredictedFrame
from surgzoo_plugins.annotations.signatures import SIGNATURE_KEY
from surgzoo_plugins.writers.base import MaskWriter, encode_binary_runs

TASK_FILE = "tasks.json"
CONFIG_FILE = "labeling_config.xml"

_IMAGE_TAG_NAME = "image"
_BRUSH_TAG_NAME = "tag"

# `annotations.label_studio_brush` describes the bit stream. Every packet here repeats one sample, and uses the last of
# the four alternatives for the bits of its length.
_CHANNEL_COUNT = 4
_LENGTH_BITS = 16
_HEADER_BITS = "00111" + "0010" + "0011" + "0111" + "1111"  # 8 bits per sample; lengths of 3, 4, 8 or 16 bits
_PACKET_PREFIX = "1" + "11"


class LabelStudioWriter(MaskWriter):
    """Writes one brush region per class, since the editor keeps a full-size canvas for each region."""

    def __init__(self, class_table: ClassTable, directory_name: str) -> None:
        super().__init__(class_table)
        self._directory_name = directory_name

    def list_files(self, frame_names: Sequence[str]) -> list[str]:
        return [TASK_FILE, CONFIG_FILE]

    def encode_frame(self, frame: PredictedFrame) -> bytes:
        height, width = frame.mask.shape
        results = [
            {
                "id": f"class{self.id_by_label[label]}",
                "from_name": _BRUSH_TAG_NAME,
                "to_name": _IMAGE_TAG_NAME,
                "type": "brushlabels",
                "original_width": width,
                "original_height": height,
                "image_rotation": 0,
                "value": {"format": "rle", "brushlabels": [label], "rle": _encode_brush_mask(pixels)},
            }
            for label, pixels in self.iterate_classes(frame.mask)
        ]
        # The document root is the parent of the output directory, so that one server can serve several batches.
        url = "/data/local-files/?d=" + quote(f"{self._directory_name}/images/{frame.name}")
        task = {
            "data": {"image": url, SIGNATURE_KEY: self.sign_mask(frame.mask)},
            "predictions": [{"model_version": "surgzoo", "result": results}],
        }
        return json.dumps(task, separators=(",", ":")).encode()

    def build_files(self, records: Sequence[bytes]) -> dict[str, bytes]:
        view = Element("View")
        SubElement(view, "Image", name=_IMAGE_TAG_NAME, value="$image", zoom="true", zoomControl="true")
        brush = SubElement(view, "BrushLabels", name=_BRUSH_TAG_NAME, toName=_IMAGE_TAG_NAME)
        for label, color in self.color_by_label.items():
            SubElement(brush, "Label", value=label, background=color)
        indent(view)
        return {TASK_FILE: b"[\n" + b",\n".join(records) + b"\n]\n", CONFIG_FILE: tostring(view, "utf-8") + b"\n"}


def _encode_brush_mask(pixels: np.ndarray) -> list[int]:
    """Return the `rle` of an RGBA image whose samples are all 255 where `pixels` is true, and 0 elsewhere."""
    max_length = 1 << _LENGTH_BITS
    fields = [f"{pixels.size * _CHANNEL_COUNT:032b}", _HEADER_BITS]
    for run_index, sample_count in enumerate((encode_binary_runs(pixels) * _CHANNEL_COUNT).tolist()):
        sample = 255 * (run_index % 2)
        for start in range(0, sample_count, max_length):
            length = min(max_length, sample_count - start)
            fields.append(f"{_PACKET_PREFIX}{length - 1:0{_LENGTH_BITS}b}{sample:08b}")
    digits = np.frombuffer("".join(fields).encode(), np.uint8)
    return np.packbits(digits == ord("1")).tolist()
