"""The Supervisely format: images in img/, one JSON file per image in ann/, and the classes in meta.json."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from surgzoo.classes import Class
from surgzoo.data import PairingProblem, Tree
from surgzoo.errors import DatasetError
from surgzoo.utils import normalize_unicode, read_json
from surgzoo_plugins.annotations import rasterization
from surgzoo_plugins.annotations.base import AnnotatedImage, AnnotationReader
from surgzoo_plugins.annotations.detection import find_files_by_signature, list_filenames
from surgzoo_plugins.annotations.image_locator import open_image_tree
from surgzoo_plugins.annotations.rle import Size
from surgzoo_plugins.annotations.shapes import (
    Annotation,
    Shape,
    ShapeKind,
    create_annotation,
    parse_hex_color,
    parse_label,
)

_SIGNATURES = (b'"size"', b'"objects"')

_KIND_BY_GEOMETRY_TYPE: dict[str, ShapeKind] = {
    **dict.fromkeys(("polygon", "multipolygon", "bitmap", "alpha_mask"), "region"),
    **dict.fromkeys(("rectangle", "oriented_bbox", "cuboid", "cuboid_2d"), "box"),
    **dict.fromkeys(("point", "line", "graph"), "mark"),
}

PolygonFactory = Callable[[Any, Sequence[Any], Size], rasterization.Region]


class Supervisely(AnnotationReader):
    """Reads a Supervisely project. Objects are painted in the order of the file."""

    format_name = "Supervisely"
    create_polygon = staticmethod(rasterization.create_opencv_polygon)

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return bool(_find_annotation_directories(tree))

    def collect_images(self, tree: Tree) -> list[AnnotatedImage]:
        # Format version 1 filled polygons with Pillow.
        self.listing.differs_from_v1 = self.create_polygon is not rasterization.create_pillow_polygon
        annotation_directories = _find_annotation_directories(tree)
        image_by_file = self._pair_files(tree, annotation_directories)
        ancestors = dict.fromkeys(parent for directory in annotation_directories for parent in directory.parents)
        for ancestor in ancestors:
            if "meta.json" in tree.files.get(ancestor, ()):
                self._declare_classes(ancestor / "meta.json")
        read_annotation = partial(_read_annotation, self.create_polygon)
        summaries = self.summarize_files(lambda file: read_annotation(file).count_shapes(), list(image_by_file), tree)
        return [
            AnnotatedImage(image_by_file[file], file, partial(read_annotation, file), shape_counts)
            for file, shape_counts in summaries
        ]

    def _pair_files(self, tree: Tree, annotation_directories: Sequence[Path]) -> dict[Path, Path]:
        """Return the image of each annotation file, which is named x.png.json or, in older exports, x.json."""
        image_tree = open_image_tree(tree, self.images)
        image_by_file = {}
        for annotation_directory in annotation_directories:
            dataset_path = annotation_directory.parent.relative_to(tree.root)
            image_directory = self._find_image_directory(dataset_path, image_tree)
            image_by_name = {
                normalize_unicode(name).casefold(): image_directory / name
                for name in image_tree.list_images(image_directory)
            }
            image_by_stem = {name.rpartition(".")[0]: image for name, image in image_by_name.items()}
            reason = f"has no annotation in {annotation_directory}"
            self.listing.unlabelled |= dict.fromkeys(image_by_name.values(), reason)
            for filename in list_filenames(tree, annotation_directory, ".json"):
                file = annotation_directory / filename
                name = normalize_unicode(filename).casefold().removesuffix(".json")
                stem = name.rpartition(".")[0]
                image = image_by_name.get(name) or image_by_stem.get(name) or image_by_stem.get(stem)
                if image:
                    image_by_file[file] = image
                else:
                    self.listing.problems.append(
                        PairingProblem(f"{file} has no image in {image_directory}.", masks=[file])
                    )
        for image in image_by_file.values():
            self.listing.unlabelled.pop(image, None)
        return image_by_file

    def _find_image_directory(self, dataset_path: Path, image_tree: Tree) -> Path:
        """Return the images of the Supervisely dataset at the relative `dataset_path`.

        `images` in dataset.yaml either mirrors the directories of the export, with or without img/, or is flat.
        """
        dataset_directory = image_tree.root / dataset_path
        is_mirrored = dataset_directory in image_tree.files
        image_directory = image_tree.find_child(dataset_directory, "img") if is_mirrored else None
        if image_directory:
            return image_directory
        if not self.images:
            raise DatasetError(
                f"{dataset_directory} has ann/ but no img/. Export with images, or set `images:` in dataset.yaml to "
                "their directory."
            )
        if is_mirrored and image_tree.list_images(dataset_directory):
            return dataset_directory
        return image_tree.root

    def _declare_classes(self, meta_file: Path) -> None:
        with self.record_problems(meta_file):
            for entry in read_json(meta_file)["classes"]:
                if _KIND_BY_GEOMETRY_TYPE.get(entry.get("shape", "any"), "region") == "region":
                    name = parse_label(entry["title"])
                    color = parse_hex_color(entry.get("color"))
                    self.declared_classes.setdefault(name, Class(name, color=color))


def _find_annotation_directories(tree: Tree) -> list[Path]:
    return [directory for directory in tree.find("ann") if _is_annotation_directory(tree, directory)]


def _is_annotation_directory(tree: Tree, directory: Path) -> bool:
    if directory == tree.root or not list_filenames(tree, directory, ".json"):
        return False
    if tree.find_child(directory.parent, "img"):
        return True
    # `images` in dataset.yaml may replace img/, so the content of the first file decides.
    return any(find_files_by_signature(tree.create_subtree(directory), ".json", _SIGNATURES, max_files=1))


def _read_annotation(create_polygon: PolygonFactory, file: Path) -> Annotation:
    content = read_json(file)
    shapes = []
    for entry in content["objects"]:
        geometry_type = entry.get("geometryType")
        if not geometry_type:
            geometry_type = "bitmap" if entry.get("bitmap") else "polygon"
        kind = _KIND_BY_GEOMETRY_TYPE.get(geometry_type)
        if not kind:
            raise ValueError(f"unknown geometryType {geometry_type!r}")
        create_region = None if kind == "mark" else partial(_create_region, create_polygon, geometry_type, entry)
        shapes.append(Shape(parse_label(entry["classTitle"]), kind, create_region))
    return create_annotation(content["size"]["height"], content["size"]["width"], shapes)


def _create_region(
    create_polygon: PolygonFactory, geometry_type: str, entry: dict[str, Any], size: Size
) -> rasterization.Region:
    match geometry_type:
        case "polygon" | "multipolygon":
            polygons = [entry["points"]] if geometry_type == "polygon" else entry["parts"]
            regions = (create_polygon(polygon["exterior"], polygon.get("interior") or (), size) for polygon in polygons)
            return rasterization.merge_regions(regions)
        case "rectangle":
            return rasterization.create_rectangle(entry["points"]["exterior"], size)
        case "oriented_bbox":
            corners = rasterization.compute_corners(entry["points"], float(entry["angle"] or 0))
            return create_polygon(corners, (), size)
        case "cuboid":
            return rasterization.create_rectangle(entry["points"], size)
        case "cuboid_2d":
            return rasterization.create_rectangle([vertex["loc"] for vertex in entry["vertices"].values()], size)
        case _:  # bitmap or alpha_mask
            return rasterization.create_png_mask(entry["bitmap"]["data"], entry["bitmap"]["origin"], size)
