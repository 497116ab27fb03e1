"""The LabelMe format: one JSON file per image."""

import base64
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict

import numpy as np

from surgzoo.data import Tree
from surgzoo.errors import SurgzooError
from surgzoo.utils import read_json, write_files
from surgzoo_plugins.annotations import rasterization
from surgzoo_plugins.annotations.base import AnnotatedImage, AnnotationReader, find_unannotated_images
from surgzoo_plugins.annotations.detection import MAX_SAMPLED_FILES, find_files_by_signature, list_filenames
from surgzoo_plugins.annotations.image_locator import ImageLocator
from surgzoo_plugins.annotations.rle import Size
from surgzoo_plugins.annotations.shapes import Annotation, Shape, ShapeCounts, create_annotation, parse_label
from surgzoo_plugins.annotations.signatures import SIGNATURE_KEY, collect_signatures

# The values that LabelMe uses for its own masks, in pixels.
LINE_WIDTH = 10
POINT_RADIUS = 5

_SIGNATURES = (b'"shapes"', b'"imagePath"', b'"imageData"', b'"imageHeight"', b'"shape_type"')


class _FileSummary(TypedDict, total=False):
    """The dataset cache's entry for one JSON file, which fixes these keys. Empty if it is not a LabelMe file."""

    image: str  # imagePath
    embedded: bool  # whether the file has imageData
    tally: ShapeCounts
    signature: object  # absent from the entries of earlier releases


class LabelMe(AnnotationReader):
    """Reads LabelMe files. Every shape type is painted, in the order of the file."""

    format_name = "LabelMe"

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return any(find_files_by_signature(tree, ".json", _SIGNATURES, MAX_SAMPLED_FILES))

    def collect_images(self, tree: Tree) -> list[AnnotatedImage]:
        locator = ImageLocator(tree, self.images)
        files = _list_candidate_files(tree)
        annotated_images = []
        for file, summary in self.summarize_files(_summarize_file, files, tree):
            if not summary:
                continue
            with self.record_problems(file):
                image = self._resolve_image(file, summary, locator)
                signatures = collect_signatures([summary.get("signature")])
                item = AnnotatedImage(
                    image, file, partial(_read_annotation, file), summary["tally"], signatures=signatures
                )
                annotated_images.append(item)
        self._check_image_directory_is_used(annotated_images)
        # LabelMe saves no file for a frame without shapes, so it is indistinguishable from one that was never opened.
        rejected_files = set(files) - {item.annotation_file for item in annotated_images}
        rejected_stems = {file.stem for file in rejected_files}
        for image in find_unannotated_images(annotated_images, locator.image_tree):
            if image.stem not in rejected_stems:
                self.listing.unlabelled[image] = "has no LabelMe file"
        return annotated_images

    def _resolve_image(self, file: Path, summary: _FileSummary, locator: ImageLocator) -> Path:
        """Return the image with the stem of `file`, or else its `imagePath`, or else its extracted `imageData`."""
        # Renaming both files leaves a stale imagePath, which may now be the name of another frame.
        if sibling_image := locator.find_sibling_image(file):
            return sibling_image
        try:
            return locator.find_image(summary["image"], file)
        except SurgzooError:
            if not summary["embedded"]:
                raise
        if not self.listing.scratch:
            self.listing.scratch = TemporaryDirectory(prefix="surgzoo-")
        image = Path(self.listing.scratch.name, file.relative_to(locator.dataset_root))
        content = base64.b64decode(read_json(file)["imageData"])
        write_files({image: content}, durable=False)
        return image

    def _check_image_directory_is_used(self, annotated_images: list[AnnotatedImage]) -> None:
        """Record a problem for a wrong `images` directory, which the fallback to `imageData` would otherwise hide."""
        if not (self.images and annotated_images):
            return
        if not any(item.image.is_relative_to(self.images) for item in annotated_images):
            self.listing.problems.append(
                f"`images` in dataset.yaml is {self.images}, which contains none of the annotated images. Correct "
                "`images`, or remove it to use the embedded imageData."
            )


def _list_candidate_files(tree: Tree) -> list[Path]:
    """Return all JSON files of the directories in which a sampled file is a LabelMe file."""
    sampled_files = find_files_by_signature(tree, ".json", _SIGNATURES, MAX_SAMPLED_FILES)
    directories = dict.fromkeys(file.parent for file in sampled_files)
    return [directory / name for directory in directories for name in list_filenames(tree, directory, ".json")]


def _summarize_file(file: Path) -> _FileSummary:
    content = read_json(file)
    if not isinstance(content, dict) or content.keys().isdisjoint({"shapes", "imagePath"}):
        return {}
    return {
        "image": str(content.get("imagePath")),
        "embedded": bool(content.get("imageData")),
        "tally": _parse_annotation(content).count_shapes(),
        "signature": content.get(SIGNATURE_KEY),
    }


def _read_annotation(file: Path) -> Annotation:
    return _parse_annotation(read_json(file))


def _parse_annotation(content: dict[str, Any]) -> Annotation:
    shapes = [
        Shape(parse_label(entry["label"]), "region", partial(_create_region, entry)) for entry in content["shapes"]
    ]
    return create_annotation(content["imageHeight"], content["imageWidth"], shapes)


def _create_region(entry: dict[str, Any], size: Size) -> rasterization.Region:
    shape_type = entry.get("shape_type") or "polygon"
    points = rasterization.parse_points(entry["points"])
    match shape_type:
        case "polygon" | "oriented_rectangle":
            return rasterization.create_pillow_polygon(points, (), size)
        case "rectangle":
            return rasterization.create_rectangle(points, size)
        case "mask":
            return rasterization.create_png_mask(entry["mask"], points[0], size)
        case "line" | "linestrip":
            return _create_polyline(points, size)
        case "circle":
            radius = np.hypot(*(points[1] - points[0]))
            return _create_circle(points[0], radius, size)
        case "point":
            return _create_circle(points[0], POINT_RADIUS, size)
    raise ValueError(f"unknown shape_type {shape_type!r}")


def _create_polyline(points: np.ndarray, size: Size) -> rasterization.Region:
    return rasterization.create_pillow_region(
        [points], lambda draw, rings: draw.line(rings[0], fill=1, width=LINE_WIDTH), size, margin=LINE_WIDTH
    )


def _create_circle(center: np.ndarray, radius: float, size: Size) -> rasterization.Region:
    corners = np.array([center - radius, center + radius])
    return rasterization.create_pillow_region(
        [corners], lambda draw, rings: draw.ellipse(rings[0], fill=1, outline=1), size
    )
