"""The "CVAT for images 1.1" and "CVAT for video 1.1" XML formats."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from surgzoo.classes import Class
from surgzoo.data import Tree
from surgzoo.errors import DatasetError
from surgzoo.utils import MAX_TEXT_FILE_BYTES, check_file_size
from surgzoo_plugins.annotations import rasterization
from surgzoo_plugins.annotations.base import AnnotatedImage, AnnotationReader
from surgzoo_plugins.annotations.cvat_tasks import Task, TaskImage, assign_videos, read_tasks
from surgzoo_plugins.annotations.detection import MAX_SAMPLED_FILES, find_empty_files, find_files_by_signature
from surgzoo_plugins.annotations.image_locator import ImageLocator
from surgzoo_plugins.annotations.rle import Size
from surgzoo_plugins.annotations.shapes import (
    Annotation,
    Shape,
    ShapeKind,
    create_annotation,
    parse_hex_color,
    parse_label,
)
from surgzoo_plugins.annotations.signatures import SIGNATURE_KEY, collect_signatures

MAX_XML_DEPTH = 32

_SIGNATURES = (b"<annotations>", b"</annotations>", b"<meta>", b"<image ", b"<track ")
_FILENAME_PATTERN = re.compile(r"annotations\.xml", re.IGNORECASE)
_FRAME_STEM_PATTERN = re.compile(r"frame_(\d+)", re.IGNORECASE)

_KIND_BY_TAG: dict[str, ShapeKind] = {
    "polygon": "region",
    "mask": "region",
    "ellipse": "region",
    "box": "box",
    "cuboid": "box",
}
_REGION_LABEL_TYPES = (None, "any", "polygon", "mask", "ellipse")

_BOX_KEYS = ["xtl", "ytl", "xbr", "ybr"]
_CUBOID_KEYS = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]

ImageEntry = tuple[AnnotatedImage, TaskImage]
LabeledElement = tuple[Element, str]  # in a track, the label is an attribute of the parent element


class CvatXml(AnnotationReader):
    """Reads CVAT XML 1.1, with either `<image>` or `<track>` elements. Shapes are painted by `z_order`."""

    format_name = "CVAT XML"

    @staticmethod
    def recognises(tree: Tree) -> bool:
        files = find_files_by_signature(tree, ".xml", _SIGNATURES, MAX_SAMPLED_FILES)
        return any(files) or bool(find_empty_files(tree, _FILENAME_PATTERN))

    def collect_images(self, tree: Tree) -> list[AnnotatedImage]:
        locator = ImageLocator(tree, self.images)
        self.record_empty_files(tree, _FILENAME_PATTERN)
        entries: list[ImageEntry] = []
        for file in find_files_by_signature(tree, ".xml", _SIGNATURES):
            with self.record_problems(file):
                root = _parse_xml(file)
                self._declare_classes(root)
                self.listing.differs_from_v1 |= root.find("*/cuboid") is not None
                if root.find("image") is None:
                    entries += _read_tracks(root, file, locator)
                else:
                    entries += self._read_images(root, file, locator)
        videos = assign_videos([task_image for _, task_image in entries])
        annotated_images = [replace(item, video=video) for (item, _), video in zip(entries, videos, strict=True)]
        self.record_unlisted_images(annotated_images, locator.image_tree)
        return annotated_images

    def _declare_classes(self, root: Element) -> None:
        for label in root.iterfind("meta/*/labels/label"):
            if label.findtext("type") in _REGION_LABEL_TYPES:
                name = parse_label(label.findtext("name"))
                color = parse_hex_color(label.findtext("color"))
                self.declared_classes.setdefault(name, Class(name, color=color))

    def _read_images(self, root: Element, file: Path, locator: ImageLocator) -> Iterator[ImageEntry]:
        tasks = read_tasks(root)
        prelabeled_task_ids = {
            image.get("task_id") for image in root.iterfind("image") if any(_list_signature_values(image))
        }
        for image in root.iterfind("image"):
            with self.record_problems(file, image.get("name")):
                elements = [(element, element.attrib["label"]) for element in image if element.tag != "tag"]
                annotation = create_annotation(image.attrib["height"], image.attrib["width"], _parse_shapes(elements))
                name = image.attrib["name"]
                subset = image.get("subset", "")
                path = locator.find_image(f"{subset}/{name}", file)
                task = _get_task(tasks, image.get("task_id"))
                if _FRAME_STEM_PATTERN.fullmatch(name):  # only the frames of a video task have no file extension
                    task = _convert_to_video_task(task)
                item = AnnotatedImage(path, file, partial(Annotation, *annotation), annotation.count_shapes(), subset)
                is_prelabeled = image.get("task_id") in prelabeled_task_ids
                signatures = collect_signatures(_list_signature_values(image), is_prelabeled=is_prelabeled)
                yield replace(item, signatures=signatures), TaskImage(task, name)


def _list_signature_values(image: Element) -> list[str | None]:
    attributes = (attribute for attribute in image.iter("attribute") if attribute.get("name") == SIGNATURE_KEY)
    return [image.get(SIGNATURE_KEY), *(attribute.text for attribute in attributes)]


def _read_tracks(root: Element, file: Path, locator: ImageLocator) -> Iterator[ImageEntry]:
    """Yield every frame of a video export, including the frames without shapes."""
    height = root.findtext("meta//original_size/height")
    width = root.findtext("meta//original_size/width")
    stem_by_frame = {}
    for path in locator.list_candidate_images(file):
        if match := _FRAME_STEM_PATTERN.fullmatch(path.stem):
            stem_by_frame[int(match[1])] = path.stem
    has_frames_and_size = bool(stem_by_frame and height and width)
    if root.find("track") is None and not has_frames_and_size:
        raise DatasetError(f"{file} has no <image> or <track> element. Export it again with annotations.")
    task_count = len(root.findall("meta/project/tasks/task"))
    if task_count > 1:
        raise ValueError(f"expected the tracks of one video, got {task_count} tasks, which each need their own export")
    if not has_frames_and_size:
        raise ValueError("a video export needs <original_size>, and frames named like images/frame_000000.png")
    elements_by_frame = _group_track_elements(root, stem_by_frame.keys())
    task = _convert_to_video_task(_get_task(read_tasks(root), None))
    for frame_number, stem in stem_by_frame.items():
        annotation = create_annotation(height, width, _parse_shapes(elements_by_frame[frame_number]))
        path = locator.find_image(stem, file)  # raises if `images` contains this frame number for several videos
        item = AnnotatedImage(path, file, partial(Annotation, *annotation), annotation.count_shapes())
        yield item, TaskImage(task, stem)


def _group_track_elements(root: Element, frame_numbers: Collection[int]) -> dict[int, list[LabeledElement]]:
    """Return the visible shapes of each frame.

    CVAT exports a track's shape for every frame in which it is visible, so nothing is interpolated here.
    """
    next_frame_by_frame = dict(pairwise(sorted(frame_numbers)))
    elements_by_frame = defaultdict(list)
    for track in root.iterfind("track"):
        element_by_frame = {int(element.attrib["frame"]): element for element in track}
        last_frame = max(element_by_frame, default=0)
        for frame_number, element in element_by_frame.items():
            if element.get("outside") == "1":
                continue
            if frame_number not in frame_numbers:
                raise ValueError(f"frame {frame_number} is annotated, but the image frame_{frame_number:06} is missing")
            next_frame = next_frame_by_frame.get(frame_number, last_frame)
            if next_frame < last_frame and next_frame not in element_by_frame:
                raise ValueError(
                    f"track {track.get('id')} skips frame {next_frame}, and keyframes are not interpolated"
                )
            elements_by_frame[frame_number].append((element, track.attrib["label"]))
    return elements_by_frame


def _get_task(tasks: dict[str, Task], task_id: str | None) -> Task | None:
    """Return the task of an image. Only a project export has `task_id`; a task export describes a single task."""
    if task_id is None:
        return next(iter(tasks.values())) if len(tasks) == 1 else None
    return tasks.get(task_id) or Task(task_id, name=f"task {task_id}", source="", start_frame="")


def _convert_to_video_task(task: Task | None) -> Task | None:
    """Use the task's name as its `source` if the export omits the video file name."""
    return task._replace(source=task.name) if task and not task.source else task


def _parse_xml(file: Path) -> Element:
    """Return the root element. ElementTree resolves no external entity, and rejects unbounded entity expansion."""
    check_file_size(file, MAX_TEXT_FILE_BYTES)
    depth = 0
    try:
        events = ElementTree.iterparse(file, ("start", "end"))
        for event, _ in events:
            depth += 1 if event == "start" else -1
            if depth > MAX_XML_DEPTH:
                raise DatasetError(
                    f"{file} is over the limit of {MAX_XML_DEPTH} nesting levels. Check that it is a CVAT export."
                )
    except ElementTree.ParseError as error:
        raise DatasetError(f"{file} is not valid XML ({error}). Export it again.") from None
    return events.root  # type: ignore[attr-defined]


def _parse_shapes(elements: list[LabeledElement]) -> list[Shape]:
    """Return the shapes sorted by `z_order`."""
    shapes = []
    for element, label in sorted(elements, key=_get_z_order):
        kind = _KIND_BY_TAG.get(element.tag, "mark")
        create_region = None if kind == "mark" else partial(_create_region, element.tag, element.attrib)
        shapes.append(Shape(parse_label(label), kind, create_region))
    return shapes


def _get_z_order(labeled_element: LabeledElement) -> int:
    element, _ = labeled_element
    return int(element.get("z_order", 0))


def _create_region(tag: str, attributes: dict[str, str], size: Size) -> rasterization.Region:
    def parse_numbers(*keys: str) -> np.ndarray:
        return np.array([attributes[key] for key in keys], float)

    if tag == "polygon":
        return rasterization.create_coco_polygons([re.split("[,;]", attributes["points"])], size)
    if tag == "mask":
        counts = attributes["rle"].split(",")
        return rasterization.create_cvat_mask(counts, int(attributes["width"]), parse_numbers("left", "top"), size)
    rotation = np.radians(float(attributes.get("rotation", 0)))
    if tag == "ellipse":
        ring = rasterization.compute_ellipse(parse_numbers("cx", "cy"), parse_numbers("rx", "ry"), rotation)
    else:
        keys = _CUBOID_KEYS if tag == "cuboid" else _BOX_KEYS
        ring = rasterization.compute_corners(parse_numbers(*keys), rotation)
    return rasterization.create_coco_polygons([ring], size)
