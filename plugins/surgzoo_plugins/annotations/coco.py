"""The COCO instance format: polygons, and uncompressed or compressed RLE masks."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from surgzoo.classes import Class
from surgzoo.data import Tree
from surgzoo.utils import read_json
from surgzoo_plugins.annotations import rasterization
from surgzoo_plugins.annotations.base import AnnotatedImage, AnnotationReader, format_examples
from surgzoo_plugins.annotations.detection import MAX_SAMPLED_FILES, find_empty_files, find_files_by_signature
from surgzoo_plugins.annotations.image_locator import ImageLocator
from surgzoo_plugins.annotations.rle import Size
from surgzoo_plugins.annotations.shapes import Annotation, Shape, create_annotation, parse_label
from surgzoo_plugins.annotations.signatures import SIGNATURE_KEY, collect_signatures

_SIGNATURES = (b'"images"', b'"annotations"', b'"categories"', b'"file_name"', b'"category_id"')
_FILENAME_PATTERN = re.compile(r"(instances(_.*)?|annotations|.*coco.*)\.json", re.IGNORECASE)
_OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_")

JsonObject = dict[str, Any]


class Coco(AnnotationReader):
    """Reads any number of COCO JSON files. The format has no z-order, so larger shapes are painted first."""

    format_name = "COCO"

    @staticmethod
    def recognises(tree: Tree) -> bool:
        files = find_files_by_signature(tree, ".json", _SIGNATURES, MAX_SAMPLED_FILES)
        return any(files) or bool(find_empty_files(tree, _FILENAME_PATTERN))

    def collect_images(self, tree: Tree) -> list[AnnotatedImage]:
        locator = ImageLocator(tree, self.images)
        self.record_empty_files(tree, _FILENAME_PATTERN)
        annotated_images: list[AnnotatedImage] = []
        unused_files = []
        for file in find_files_by_signature(tree, ".json", _SIGNATURES):
            with self.record_problems(file):
                content = read_json(file, _convert_polygons_to_arrays)
                if content.get("annotations") and not file.name.startswith(_OTHER_TASK_PREFIXES):
                    annotated_images += self._read_images(content, file, locator)
                else:
                    unused_files.append(file)
        for file in unused_files:
            if annotated_images:
                self.listing.notes.append(f"Not used: {file}, which has no segmentation.")
            else:
                self.listing.problems.append(
                    f"{file} has no segmentation in its `annotations`. Export it again with polygons or masks."
                )
        self.record_unlisted_images(annotated_images, locator.image_tree)
        return annotated_images

    def _read_images(self, content: JsonObject, file: Path, locator: ImageLocator) -> Iterator[AnnotatedImage]:
        categories = _index_by_id(content["categories"], "categories")
        images = _index_by_id(content["images"], "images")
        videos = _index_by_id(content.get("videos") or (), "videos")
        shapes_by_image = defaultdict(list)
        signatures_by_image = defaultdict(list)
        for entry in content["annotations"]:
            image_id = str(entry["image_id"])
            category_id = str(entry["category_id"])
            if image_id not in images:
                raise ValueError(f"annotation {entry.get('id')} has image_id {image_id}, which is not in `images`")
            if category_id not in categories:
                raise ValueError(
                    f"annotation {entry.get('id')} has category_id {category_id}, which is not in `categories`"
                )
            label = parse_label(categories[category_id]["name"])
            shapes_by_image[image_id].append(_parse_shape(entry, label))
            attributes = entry.get("attributes")
            if isinstance(attributes, dict) and attributes.get(SIGNATURE_KEY):
                signatures_by_image[image_id].append(attributes[SIGNATURE_KEY])
        used_labels = {shape.label for shapes in shapes_by_image.values() for shape in shapes}
        self._declare_classes(categories.values(), used_labels)
        subset = "/".join(file.parts[len(locator.dataset_root.parts) :])
        unannotated_names = []
        for image_id, image in images.items():
            with self.record_problems(file, image.get("file_name")):
                shapes = shapes_by_image[image_id]
                annotation = create_annotation(image.get("height"), image.get("width"), shapes, is_ordered=False)
                if not (annotation.size or shapes):  # how Label Studio exports a task that nobody has annotated
                    unannotated_names.append(image["file_name"])
                    continue
                signature_values = [image.get(SIGNATURE_KEY), *signatures_by_image.get(image_id, ())]
                yield AnnotatedImage(
                    image=locator.find_image(image["file_name"], file),
                    annotation_file=file,
                    read_annotation=partial(Annotation, *annotation),
                    shape_counts=annotation.count_shapes(),
                    subset=subset,
                    video=_get_video_name(image, videos),
                    signatures=collect_signatures(signature_values, is_prelabeled=bool(signatures_by_image)),
                )
        if unannotated_names:
            self.listing.notes.append(
                f"Skipped as unlabelled, because {file} has neither a size nor a shape for them: "
                f"{format_examples(unannotated_names, 'image')}."
            )

    def _declare_classes(self, categories: Collection[JsonObject], used_labels: set[str]) -> None:
        supercategories = {category.get("supercategory") for category in categories}
        for category in categories:
            name = parse_label(category["name"])
            supercategory = category.get("supercategory")
            if name in supercategories and name != supercategory and name not in used_labels:
                continue  # Roboflow also lists the supercategory as a category
            group = None if supercategory in (None, "", "none") else str(supercategory)
            self.declared_classes.setdefault(name, Class(name, group=group))


def _convert_polygons_to_arrays(entry: JsonObject) -> JsonObject:
    """Convert `segmentation` while the file is parsed, because lists of floats take four times the memory."""
    rings = entry.get("segmentation")
    if isinstance(rings, list):
        with suppress(TypeError, ValueError):  # rasterization reports the cause, with the image name
            if rings and not isinstance(rings[0], list):
                rings = [rings]
            entry["segmentation"] = [np.array(ring, float) for ring in rings]
    return entry


def _index_by_id(entries: Sequence[JsonObject], key: str) -> dict[str, JsonObject]:
    entries_by_id = {str(entry["id"]): entry for entry in entries}
    if len(entries_by_id) < len(entries):
        raise ValueError(f"two entries of `{key}` have the same id")
    return entries_by_id


def _parse_shape(entry: JsonObject, label: str) -> Shape:
    segmentation = entry.get("segmentation")
    if isinstance(segmentation, dict):
        return Shape(label, "region", partial(_create_rle_region, segmentation))
    if segmentation and any(len(ring) for ring in segmentation):
        return Shape(label, "region", partial(rasterization.create_coco_polygons, segmentation))
    if not entry.get("bbox"):
        return Shape(label, "mark")
    left, top, width, height = entry["bbox"]
    return Shape(label, "box", partial(rasterization.create_rectangle, [left, top, left + width, top + height]))


def _create_rle_region(rle: JsonObject, size: Size) -> rasterization.Region:
    if tuple(rle["size"]) != size:
        raise ValueError(f"expected an RLE mask with the image size {list(size)}, got {rle['size']}")
    return rasterization.create_coco_mask(rle["counts"], size)


def _get_video_name(image: JsonObject, videos: dict[str, JsonObject]) -> str | None:
    """Return the video of `video_id`. Its name is preferred to its id, because ids may restart in each file."""
    video_id = image.get("video_id")
    if video_id in (None, ""):
        return None
    name = videos.get(str(video_id), {}).get("name")
    return str(name) if name else f"video_id {video_id}"
