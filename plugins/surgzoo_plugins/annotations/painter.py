"""Composites the shapes of a frame into its mask."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from surgzoo.classes import IGNORE_INDEX
from surgzoo.errors import DatasetError
from surgzoo.imaging import MAX_PIXELS, read_image_size
from surgzoo_plugins.annotations.errors import translate_errors
from surgzoo_plugins.annotations.limits import FRAME_LIMIT, SHAPE_LIMIT, Cost, check_cost
from surgzoo_plugins.annotations.rasterization import Region
from surgzoo_plugins.annotations.rle import Size
from surgzoo_plugins.annotations.shapes import Annotation, Shape

CACHE_VERSION = "2"  # increment it when the same file yields other shape counts or another mask

ShapeRegion = tuple[Shape, Region]


@dataclass(frozen=True)
class LabelMap:
    """The mask value and z-order of each label, shared by all frames of a dataset."""

    values: Mapping[str, int]  # shapes with any other label are skipped
    layers: Mapping[str, int]  # higher layers are painted later; the default is 0

    def compute_digest(self, reader_name: str) -> str:
        """Return the hash that cache keys include. Changing its input format invalidates existing caches."""
        text = f"({reader_name!a}, Legend(values={self.values!a}, layers={self.layers!a}))"
        return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class ShapePainter:
    """The `Painter` of a frame that is annotated with shapes."""

    annotation_file: Path
    image: Path
    read_annotation: Callable[[], Annotation]
    label_map: LabelMap
    label_map_digest: str  # computed once for all frames
    other_sources: Sequence[Path] = ()

    @property
    def sources(self) -> list[Path | str]:
        return [self.annotation_file, self.label_map_digest, CACHE_VERSION, *self.other_sources]

    def paint(self) -> np.ndarray:
        values = self.label_map.values
        with translate_errors(self.annotation_file, self.image.name):
            annotation = self.read_annotation()
            if annotation.size:
                self._check_size(annotation.size)
            size = annotation.size or _read_upright_size(self.image)
            shapes = [shape for shape in annotation.shapes if shape.label in values]
            shape_regions = _create_regions(shapes, size)
            if not annotation.is_ordered and len({shape.label for shape, _ in shape_regions}) > 1:
                # Largest first, so that a large object never occludes a small one.
                shape_regions.sort(key=_count_pixels, reverse=True)
            shape_regions.sort(key=self._get_z_order)
            mask = np.zeros(size, np.uint8)
            for shape, region in shape_regions:
                value = IGNORE_INDEX if shape.kind == "box" else values[shape.label]
                np.copyto(mask[region.box], np.uint8(value), where=region.rasterize())
        return mask

    def _get_z_order(self, shape_region: ShapeRegion) -> tuple[bool, int]:
        """Put boxes lowest. A box contains both object and background, so it is ignored where no region covers it."""
        shape, _ = shape_region
        return shape.kind != "box", self.label_map.layers.get(shape.label, 0)

    def _check_size(self, size: Size) -> None:
        """Compare `size` with the image header. Dataset validation reports unreadable and transposed images."""
        with suppress(OSError, Image.DecompressionBombError), Image.open(self.image) as image:
            if sorted(image.size) != sorted(size):
                raise DatasetError(
                    f"{self.image} is {image.height}x{image.width} (height x width), but {self.annotation_file} "
                    f"declares {size[0]}x{size[1]}. Export images and annotations at the same size."
                )


def _read_upright_size(path: Path) -> Size:
    """Return the size in the header. Only an image that is rotated by EXIF, or invalid, is decoded."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        exif = Image.Image.getexif(image)  # the override for PNG decodes the pixels
        if exif.get(ExifTags.Base.Orientation, 1) == 1 and image.height * image.width <= MAX_PIXELS:
            return image.height, image.width
    return read_image_size(path)


def _create_regions(shapes: Sequence[Shape], size: Size) -> list[ShapeRegion]:
    """Pair each visible shape with its region. Raise `LimitError` as soon as a shape or the frame exceeds a limit."""
    shape_regions = []
    total_cost = Cost()
    for shape in shapes:
        if shape.create_region is None:
            continue
        region = shape.create_region(size)
        total_cost = total_cost.add(region.cost)
        check_cost(region.cost, SHAPE_LIMIT, "a shape")
        check_cost(total_cost, FRAME_LIMIT, "a frame")
        if not region.is_empty:
            shape_regions.append((shape, region))
    return shape_regions


def _count_pixels(shape_region: ShapeRegion) -> int:
    _, region = shape_region
    return int(np.count_nonzero(region.rasterize()))
