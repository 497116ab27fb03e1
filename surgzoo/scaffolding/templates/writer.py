"""An annotation writer. Once it is installed, use `surgzoo predict MODEL FRAMES --format example --out DIR`."""

import json
from collections.abc import Sequence

import numpy as np

from surgzoo.classes import ClassTable
from surgzoo.inference import PredictedFrame


class Example:
    """Writes one JSON line per frame, with the bounding box of each predicted class."""

    def __init__(self, class_table: ClassTable) -> None:
        self.class_table = class_table

    def list_files(self, frame_names: Sequence[str]) -> list[str]:
        return ["example.jsonl"]

    def encode_frame(self, frame: PredictedFrame) -> str:
        """This runs on several threads. The result is kept until the last frame, so keep it small."""
        boxes = {}
        for class_id, name in enumerate(self.class_table.names):
            rows, columns = np.nonzero(frame.mask == class_id)
            if rows.size and class_id != self.class_table.background:
                boxes[name] = [int(columns.min()), int(rows.min()), int(columns.max()), int(rows.max())]
        return json.dumps({"image": f"images/{frame.name}", "boxes": boxes}) + "\n"

    def build_files(self, records: Sequence[str]) -> dict[str, bytes]:
        return {"example.jsonl": "".join(records).encode()}
