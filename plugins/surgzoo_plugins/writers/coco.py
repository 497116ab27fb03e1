"""Pre-labels in the COCO instance format, as compressed RLE masks."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from surgzoo.inference import PredictedFrame
from surgzoo_plugins.annotations.signatures import SIGNATURE_KEY
from surgzoo_plugins.writers.base import MaskWriter

ANNOTATION_FILE = "annotations/instances_default.json"  # CVAT and Datumaro find the file by this pattern


class _Record(NamedTuple):
    """The entries of one frame, without their ids."""

    image: dict[str, Any]
    annotations: list[dict[str, Any]]


class CocoWriter(MaskWriter):
    """Writes one JSON file. Each annotation repeats the frame's signature in `attributes`, which CVAT keeps."""

    def list_files(self, frame_names: Sequence[str]) -> list[str]:
        return [ANNOTATION_FILE]

    def encode_frame(self, frame: PredictedFrame) -> _Record:
        signature = {SIGNATURE_KEY: self.sign_mask(frame.mask)}
        category_ids = self._get_category_ids()
        annotations = []
        for label, left, top, pixels in self.iterate_objects(frame.mask):
            height, width = pixels.shape
            full_mask = np.zeros(frame.mask.shape, np.uint8, order="F")
            full_mask[top : top + height, left : left + width] = pixels
            rle = coco_mask.encode(full_mask)
            annotation = {
                "category_id": category_ids[label],
                "segmentation": {"size": rle["size"], "counts": rle["counts"].decode()},
                "area": int(np.count_nonzero(pixels)),
                "bbox": [left, top, width, height],
                "iscrowd": 0,  # training and evaluation tools ignore a crowd
                "attributes": signature,
            }
            annotations.append(annotation)
        height, width = frame.mask.shape
        return _Record({"file_name": frame.name, "height": height, "width": width} | signature, annotations)

    def build_files(self, records: Sequence[_Record]) -> dict[str, bytes]:
        categories = [
            {"id": category_id, "name": label, "supercategory": ""}
            for label, category_id in self._get_category_ids().items()
        ]
        images = []
        annotations: list[dict[str, Any]] = []
        for image_id, record in enumerate(records, 1):
            images.append({"id": image_id} | record.image)
            for annotation in record.annotations:
                annotations.append({"id": len(annotations) + 1, "image_id": image_id} | annotation)
        content = {"info": {}, "licenses": [], "categories": categories, "images": images, "annotations": annotations}
        return {ANNOTATION_FILE: json.dumps(content).encode()}

    def _get_category_ids(self) -> dict[str, int]:
        """Number the labels from 1, since tools reserve 0 for no label."""
        return {label: category_id for category_id, label in enumerate(self.id_by_label, 1)}
