"""The YOLO segmentation format of Ultralytics: a text file of polygons per image, and a YAML file."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from surgzoo.classes import Class
from surgzoo.data import Frame, Tree
from surgzoo.errors import DatasetError
from surgzoo_plugins.annotations import yolo_config
from surgzoo_plugins.annotations.base import AnnotatedImage, AnnotationReader, format_examples
from surgzoo_plugins.annotations.detection import MAX_SAMPLED_FILES, list_filenames
from surgzoo_plugins.annotations.painter import LabelMap
from surgzoo_plugins.annotations.shapes import Annotation, ShapeCounts
from surgzoo_plugins.annotations.upload_names import remove_random_prefixes
from surgzoo_plugins.annotations.yolo_config import YoloConfig
from surgzoo_plugins.annotations.yolo_files import YoloFiles
from surgzoo_plugins.annotations.yolo_labels import LabelSummary, is_label_file, read_label_file, summarize_label_file
from surgzoo_plugins.annotations.yolo_splits import ImageOrigin, list_images

_EMPTY_ANNOTATION = Annotation(None, ())
_EXPORT_HINT = "which define no masks. Export it in a segmentation format"
_TASK_HINT = "set `task: segment` beside `names` in its YAML file"
_MAX_BOXES_PER_POLYGON = 10  # Roboflow exports the occasional polygon of a detection project as it is
_DEFAULT_YAML_NAME = re.compile(r"data\.ya?ml", re.IGNORECASE)


class Yolo(AnnotationReader):
    """Reads a YOLO segmentation dataset. Larger polygons are painted first, as Ultralytics does.

    Args:
        yaml_file: The dataset's YAML file, if it is named dataset.yaml or was passed as the data.
        on_top: The names of the classes to paint last, in that order.
    """

    format_name = "YOLO"
    fallback = True  # YOLO labels beside masks or another export were usually converted from those

    list_yaml_keys = staticmethod(yolo_config.list_yaml_keys)
    find_root = staticmethod(yolo_config.find_root)

    def __init__(self, yaml_file: Path | None = None, on_top: Sequence[str] = ()) -> None:
        super().__init__(on_top=on_top)
        self.yaml_file = yaml_file

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return any(_is_label_directory(tree, directory) for directory in tree.files)

    def collect_images(self, tree: Tree) -> list[AnnotatedImage]:
        config = yolo_config.load_config(tree, self.yaml_file)
        if config.task == "pose":
            raise DatasetError(f"{config.file} describes a YOLO pose dataset of keypoints, {_EXPORT_HINT}.")
        self.record_empty_files(tree, _DEFAULT_YAML_NAME)
        files = YoloFiles(tree)
        origins = list_images(config, files, self.listing)
        label_by_image = {image: label for image in sorted(origins) if (label := files.find_label_file(image))}
        if not label_by_image:
            if self.listing.problems:
                return []
            raise DatasetError(
                f"{tree.root} has no image with a YOLO label file. Expected labels/NAME.txt for images/NAME.jpg, with "
                "the same subdirectories. For masks that are images, set `format: folders` in dataset.yaml."
            )
        _check_symlinks([*origins, *label_by_image.values()], tree)
        self._record_unused_labels(label_by_image.values(), tree)
        summaries = dict(self.summarize_files(summarize_label_file, list(label_by_image.values()), tree))
        if not self.listing.problems:
            _check_task(summaries.values(), config, tree.root)
        name_by_index = self._declare_classes(config, summaries)

        annotated_images = self._collect_background_images(origins, label_by_image)
        other_sources = (config.file,) if config.file else ()
        for image, label in label_by_image.items():
            if label in summaries:
                item = AnnotatedImage(
                    image=image,
                    annotation_file=label,
                    read_annotation=partial(read_label_file, label, name_by_index),
                    shape_counts=_name_shape_counts(summaries[label]["shape_counts"], name_by_index),
                    subset=origins[image].split or "",
                    other_sources=other_sources,
                )
                annotated_images.append(item)
        return sorted(annotated_images, key=lambda item: item.image.parts)

    def create_frames(self, annotated_images: Sequence[AnnotatedImage], label_map: LabelMap, root: Path) -> list[Frame]:
        """Prefer the YAML file's splits to directory names: val.txt may list images of images/train."""
        frames = remove_random_prefixes(super().create_frames(annotated_images, label_map, root))
        split_by_image = {item.image: item.subset for item in annotated_images}
        if len(set(split_by_image.values())) > 1:
            return [replace(frame, split=split_by_image[frame.image]) for frame in frames]
        return frames

    def _collect_background_images(
        self, origins: dict[Path, ImageOrigin], label_by_image: dict[Path, Path]
    ) -> list[AnnotatedImage]:
        """Return the listed images without a label file, as CVAT exports empty frames. The others are unlabelled.

        Ultralytics reads those as background too, but in a directory they may be frames that nobody has labeled yet.
        """
        labeled_splits = {origins[image].split for image in label_by_image}
        shape_counts = _EMPTY_ANNOTATION.count_shapes()
        annotated_images = []
        test_images = []
        for image, (split, list_file) in origins.items():
            if image in label_by_image:
                continue
            if list_file and split in labeled_splits:
                read_annotation = partial(Annotation, *_EMPTY_ANNOTATION)
                annotated_images.append(AnnotatedImage(image, list_file, read_annotation, shape_counts, split or ""))
            elif split == "test" and split not in labeled_splits:
                test_images.append(image)
            else:
                self.listing.unlabelled[image] = "has no YOLO label file, which is empty for a frame without objects"
        if test_images:
            self.listing.notes.append(
                f"Not used: `test`, which has no labels: {format_examples(test_images, 'image')}."
            )
        return annotated_images

    def _declare_classes(self, config: YoloConfig, summaries: dict[Path, LabelSummary]) -> dict[str, str]:
        """Return the name of each class index."""
        file_by_index: dict[str, Path] = {}
        for file, summary in summaries.items():
            for label_counts in summary["shape_counts"].values():
                file_by_index |= dict.fromkeys(label_counts.keys() - file_by_index.keys(), file)
        unnamed_indices = sorted(file_by_index.keys() - config.name_by_index.keys(), key=int)
        if unnamed_indices and config.name_by_index:
            index = unnamed_indices[0]
            raise DatasetError(
                f"{file_by_index[index]} has the class index {index}, but {config.file} names only the indices "
                f"{', '.join(config.name_by_index)}. Add the name, or correct the labels."
            )
        name_by_index = config.name_by_index
        if unnamed_indices:
            self.listing.notes.append("The classes have no names. List them in classes.txt, one per line.")
            name_by_index = {index: yolo_config.get_default_name(index) for index in unnamed_indices}
        self.declared_classes = {name: Class(name) for name in name_by_index.values()}
        return name_by_index

    def _record_unused_labels(self, labels: Collection[Path], tree: Tree) -> None:
        used_labels = set(labels)
        directories = dict.fromkeys(label.parent for label in labels)
        files = [directory / name for directory in directories for name in list_filenames(tree, directory, ".txt")]
        unused_files = [file for file in files if file not in used_labels and is_label_file(file)]
        if unused_files:
            self.listing.notes.append(
                f"Not used, because no image of a split has their name: {format_examples(unused_files, 'label file')}."
            )


def _is_label_directory(tree: Tree, directory: Path) -> bool:
    """Return whether a sample of the text files, which are below `labels` or beside images, has rows of numbers."""
    names = list_filenames(tree, directory, ".txt")
    if not names:
        return False
    if "labels" not in (name.lower() for name in directory.relative_to(tree.root).parts):
        stems = {name.rpartition(".")[0] for name in tree.list_images(directory)}
        names = [name for name in names if name.rpartition(".")[0] in stems]
    files = (directory / name for name in names)
    nonempty_files = (file for file in files if file.is_file() and file.stat().st_size)
    return any(map(is_label_file, islice(nonempty_files, MAX_SAMPLED_FILES)))


def _check_symlinks(paths: Iterable[Path], tree: Tree) -> None:
    if path := next(filter(tree.escapes_root, paths), None):
        raise DatasetError(
            f"A symlink resolves {path} to a path outside the dataset. Copy the files into the dataset, or pass a "
            "directory that contains both."
        )


def _check_task(summaries: Collection[LabelSummary], config: YoloConfig, root: Path) -> None:
    """Raise `DatasetError` for the labels of object detection, or of oriented boxes, which look like polygons."""
    polygon_count = sum(sum(summary["shape_counts"]["region"].values()) for summary in summaries)
    box_count = sum(sum(summary["shape_counts"]["box"].values()) for summary in summaries)
    if box_count and not polygon_count:
        raise DatasetError(f"{root} is a YOLO detection dataset: its labels are bounding boxes, {_EXPORT_HINT}.")
    if config.task == "segment":
        return
    if box_count > _MAX_BOXES_PER_POLYGON * polygon_count:
        raise DatasetError(
            f"{root} is a YOLO detection dataset: {box_count:,} of its {box_count + polygon_count:,} labels are "
            f"bounding boxes, {_EXPORT_HINT}. To read only the polygons, {_TASK_HINT}."
        )
    has_rotated_boxes = (
        not any(summary["has_other_polygons"] for summary in summaries)
        and any(summary["rotated_count"] for summary in summaries)
        # A box that is clipped to the image is no longer a parallelogram.
        and 2 * sum(summary["parallelogram_count"] for summary in summaries) > polygon_count
    )
    if config.task == "obb" or has_rotated_boxes:
        raise DatasetError(
            f"{root} is a YOLO OBB dataset: its labels are oriented bounding boxes, {_EXPORT_HINT}. "
            f"If the objects are rectangular, {_TASK_HINT}."
        )


def _name_shape_counts(shape_counts: ShapeCounts, name_by_index: dict[str, str]) -> ShapeCounts:
    named_counts: ShapeCounts = {kind: {} for kind in shape_counts}
    for kind, counts in named_counts.items():
        for index, count in shape_counts[kind].items():
            name = name_by_index[index]
            counts[name] = counts.get(name, 0) + count  # two indices may have one name
    return named_counts
