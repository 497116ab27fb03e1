"""Pre-labels in the format "CVAT for images 1.1", as run-length masks."""

import json
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from surgzoo.inference import PredictedFrame
from surgzoo_plugins.annotations.signatures import SIGNATURE_KEY
from surgzoo_plugins.writers.base import MaskWriter, encode_binary_runs

ANNOTATION_FILE = "annotations.xml"
LABEL_FILE = "labels.json"  # for the raw label editor, since uploading annotations creates no labels

_SIGNATURE_ATTRIBUTE = {
    "name": SIGNATURE_KEY,
    "input_type": "text",
    "mutable": False,
    "values": [""],
    "default_value": "",
}


class CvatWriter(MaskWriter):
    """Writes one XML file for a task. Each mask repeats the frame's signature, since CVAT keeps only shapes."""

    def list_files(self, frame_names: Sequence[str]) -> list[str]:
        return [ANNOTATION_FILE, LABEL_FILE]

    def encode_frame(self, frame: PredictedFrame) -> Element:
        height, width = frame.mask.shape
        signature = self.sign_mask(frame.mask)
        image = _create_element("image", name=frame.name, width=width, height=height, **{SIGNATURE_KEY: signature})
        for patch in self.iterate_objects(frame.mask):
            shape = _create_element(
                "mask",
                label=patch.label,
                source="auto",
                occluded=0,
                rle=", ".join(map(str, encode_binary_runs(patch.pixels).tolist())),
                left=patch.left,
                top=patch.top,
                width=patch.pixels.shape[1],
                height=patch.pixels.shape[0],
                z_order=0,
            )
            SubElement(shape, "attribute", name=SIGNATURE_KEY).text = signature
            image.append(shape)
        return image

    def build_files(self, records: Sequence[Element]) -> dict[str, bytes]:
        labels = [{"name": label, "color": color, "type": "any"} for label, color in self.color_by_label.items()]
        root = Element("annotations")
        SubElement(root, "version").text = "1.1"
        task = SubElement(SubElement(root, "meta"), "task")
        SubElement(task, "size").text = str(len(records))
        SubElement(task, "mode").text = "annotation"
        label_list = SubElement(task, "labels")
        for label in labels:
            element = SubElement(label_list, "label")
            for tag, text in label.items():
                SubElement(element, tag).text = text
        # CVAT matches a frame by its id if the name differs, as it does below an archive's top directory.
        for frame_id, image in enumerate(records):
            image.set("id", str(frame_id))
            root.append(image)
        indent(root)
        raw_labels = [label | {"attributes": [_SIGNATURE_ATTRIBUTE]} for label in labels]
        return {
            ANNOTATION_FILE: tostring(root, "utf-8", xml_declaration=True),
            LABEL_FILE: json.dumps(raw_labels, indent=2).encode(),
        }


def _create_element(tag: str, **attributes: object) -> Element:
    return Element(tag, {name: str(value) for name, value in attributes.items()})
