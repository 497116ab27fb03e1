"""The base class of the readers of shape annotations. It derives a dataset's classes and frames."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from surgzoo.classes import IGNORE_INDEX, MAX_CLASSES, Class, normalize_class_name
from surgzoo.data import (
    IMAGE_DIRECTORY_NAMES,
    Frame,
    Listing,
    Tree,
    assign_splits_by_directory,
    check_splits_assigned,
    find_cache_path,
    map_cached,
    parse_split_name,
)
from surgzoo.errors import DatasetError, SurgzooError, create_unknown_name_error, get_problems
from surgzoo.utils import format_count, normalize_unicode
from surgzoo_plugins.annotations.detection import find_empty_files
from surgzoo_plugins.annotations.errors import translate_errors
from surgzoo_plugins.annotations.painter import CACHE_VERSION, LabelMap, ShapePainter
from surgzoo_plugins.annotations.shapes import Annotation, ShapeCounts
from surgzoo_plugins.annotations.signatures import SignedFrame

IGNORE_LABEL = "__ignore__"

# These identify no video, so they are omitted from `Frame.local_path`.
_GENERIC_DIRECTORY_NAMES = {*IMAGE_DIRECTORY_NAMES, "default", "data"}


@dataclass(frozen=True, slots=True)
class AnnotatedImage:
    """An image and the source of its annotation."""

    image: Path
    annotation_file: Path
    read_annotation: Callable[[], Annotation]  # must be picklable
    shape_counts: ShapeCounts
    subset: str = ""  # the text that the split name is parsed from
    video: str | None = None
    other_sources: Sequence[Path] = ()  # the files besides `annotation_file` that determine the mask
    signatures: frozenset[str] = frozenset()  # of the prediction that the annotation began as


class AnnotationReader:
    """Reads the export of an annotation tool. A subclass implements `recognises` and `collect_images`.

    Args:
        images: The directory of the images, if they are not inside the export.
        on_top: The names of the classes to paint last, in that order.
    """

    format_name: str  # for messages
    generic = True  # the reader of a public dataset takes precedence

    def __init__(self, images: Path | None = None, on_top: Sequence[str] = ()) -> None:
        self.images = images
        self.on_top = on_top
        self.listing = Listing(drawn=True, ignore=(IGNORE_INDEX,))
        self.declared_classes: dict[str, Class] = {}  # by name, in the order of the export

    def collect_images(self, tree: Tree) -> list[AnnotatedImage]:
        """Return the annotated images of `tree`. Fill in `declared_classes`, and record problems in `listing`."""
        raise NotImplementedError

    def read(self, tree: Tree) -> Listing:
        """Return the classes and frames of the export in `tree`."""
        listing = self.listing
        annotated_images = self.collect_images(tree)
        if not (annotated_images or listing.problems):
            raise DatasetError(
                f"{tree.root} contains no {self.format_name} annotations. Correct the path, or `format` in "
                "dataset.yaml."
            )
        shape_counts = sum_shape_counts(annotated_images)
        try:
            classes, values = self._resolve_classes(shape_counts, tree.root)
            label_map = self._create_label_map(values)
        except SurgzooError:
            if listing.problems:  # the missing classes may be in the annotations that failed to parse
                return listing
            raise
        listing.classes = classes
        listing.frames = self.create_frames(annotated_images, label_map, tree.root)
        listing.notes += _describe_skipped_shapes(shape_counts, values)
        listing.notes += _describe_empty_frames(annotated_images)
        listing.notes += _describe_similar_names(values)
        check_splits_assigned(listing)
        return listing

    def create_frames(self, annotated_images: Sequence[AnnotatedImage], label_map: LabelMap, root: Path) -> list[Frame]:
        """Return a frame for each image. An image that is annotated twice is recorded as a problem."""
        digest = label_map.compute_digest(type(self).__name__)
        scratch_directory = Path(self.listing.scratch.name) if self.listing.scratch else None
        # Slicing path components is much faster than `Path.relative_to`.
        prefixes = [directory.parts for directory in (self.images, scratch_directory, root) if directory]
        annotation_file_by_key: dict[str, Path] = {}
        frames = []
        for item in annotated_images:
            components = item.image.parts
            prefix = next(prefix for prefix in prefixes if components[: len(prefix)] == prefix)
            key = normalize_unicode("/".join(components[len(prefix) :]))
            if key in annotation_file_by_key:
                self.listing.problems.append(
                    format_duplicate_annotation(item.image, annotation_file_by_key[key], item.annotation_file)
                )
                continue
            annotation_file_by_key[key] = item.annotation_file
            painter = ShapePainter(
                item.annotation_file, item.image, item.read_annotation, label_map, digest, item.other_sources
            )
            create_frame: Callable[..., Frame] = Frame
            if item.signatures:
                create_frame = partial(SignedFrame, signatures=item.signatures, value_by_label=label_map.values)
            frame = create_frame(
                key,
                item.image,
                item.annotation_file,
                item.video,
                split=parse_split_name(item.subset),
                local_path=_remove_generic_directories(key),
                painter=painter,
            )
            frames.append(frame)
        return infer_splits(frames)

    def record_unlisted_images(self, annotated_images: Sequence[AnnotatedImage], tree: Tree) -> None:
        """Add a note that counts the images which no annotation file lists."""
        paths = find_unannotated_images(annotated_images, tree)
        if paths:
            self.listing.notes.append(
                f"Not used: {format_count(len(paths), 'image')} that no annotation file lists, such as {paths[0]}."
            )

    def record_empty_files(self, tree: Tree, name_pattern: re.Pattern[str]) -> None:
        """Add a problem for each empty file that matches `name_pattern`."""
        self.listing.problems += [f"{file} is empty. Export it again." for file in find_empty_files(tree, name_pattern)]

    @contextmanager
    def record_problems(self, file: Path, image_name: str | None = None) -> Iterator[None]:
        """Add an error in `file` to the problems instead of raising it, so that all are reported together."""
        try:
            with translate_errors(file, image_name):
                yield
        except SurgzooError as error:
            self.listing.problems += get_problems(error)

    def summarize_files(
        self, summarize_file: Callable[[Path], Any], files: Sequence[Path], tree: Tree
    ) -> Iterator[tuple[Path, Any]]:
        """Yield each valid file with its cached summary, which must be JSON-serializable.

        A format with one file per frame has too many files to parse on every run.
        """

        def summarize_or_raise(file: Path) -> Any:
            with translate_errors(file):
                return summarize_file(file)

        def get_sources(file: Path) -> list[Path | str]:
            return [file, CACHE_VERSION]

        cache_path = find_cache_path(tree.root, type(self).__name__, ".json")
        summaries = map_cached(summarize_or_raise, files, get_sources, cache_path, "Reading annotations")
        for file, summary in zip(files, summaries, strict=True):
            if isinstance(summary, SurgzooError):
                self.listing.problems += get_problems(summary)
            else:
                yield file, summary

    def _resolve_classes(self, shape_counts: ShapeCounts, root: Path) -> tuple[tuple[Class, ...], dict[str, int]]:
        """Return the classes, and the mask value of each label.

        A declared class without shapes is kept, so that all exports of a project have the same class ids.
        """
        if not any(shape_counts.values()):
            raise DatasetError(f"The annotations in {root} list images but no shapes. Export them again with shapes.")
        region_labels = shape_counts["region"].keys()
        excluded_labels = {*shape_counts["box"], *shape_counts["mark"]} - region_labels
        values = {}
        foreground_names = []
        for name in dict.fromkeys([*self.declared_classes, *sorted(region_labels)]):
            if name in excluded_labels:
                continue
            if name == IGNORE_LABEL:
                values[name] = IGNORE_INDEX
            elif normalize_class_name(name) == "background":
                values[name] = 0
            else:
                foreground_names.append(name)
        class_count = len(foreground_names) if region_labels else 0
        if not 0 < class_count < MAX_CLASSES:
            raise DatasetError(
                f"The annotations in {root}: expected polygons or masks for 1 to {MAX_CLASSES - 1} foreground classes, "
                f"got {class_count}. Export polygons or masks: boxes, lines and points do not define a segmentation."
            )
        classes = [Class("background", (0,))]
        for value, name in enumerate(foreground_names, 1):
            values[name] = value
            declared_class = self.declared_classes.get(name, Class(name))
            classes.append(replace(declared_class, labels=(value,)))
        return tuple(classes), values

    def _create_label_map(self, values: dict[str, int]) -> LabelMap:
        for name in self.on_top:
            if name not in values:
                raise create_unknown_name_error("class in `on_top`", name, values)
        layers = {name: layer for layer, name in enumerate(self.on_top, 1)}
        return LabelMap(values, layers)


def sum_shape_counts(annotated_images: Sequence[AnnotatedImage]) -> ShapeCounts:
    """Return the shape counts of the whole dataset."""
    totals: dict[str, Any] = defaultdict(Counter)
    for item in annotated_images:
        for kind, label_counts in item.shape_counts.items():
            totals[kind].update(label_counts)
    return totals


def find_unannotated_images(annotated_images: Sequence[AnnotatedImage], tree: Tree) -> list[Path]:
    """Return the other images in the directories of `annotated_images`."""
    names_by_directory = defaultdict(set)
    for item in annotated_images:
        names_by_directory[item.image.parent].add(item.image.name)
    paths = []
    for directory, annotated_names in names_by_directory.items():
        if directory in tree.files:
            paths += [directory / name for name in tree.list_images(directory) if name not in annotated_names]
    return paths


def infer_splits(frames: list[Frame]) -> list[Frame]:
    """Assign splits from directory names. If all frames are in one split, the dataset has no predefined splits."""
    frames = assign_splits_by_directory(frames)
    if len({frame.split for frame in frames}) == 1:
        return [replace(frame, split=None) for frame in frames]
    return frames


def format_duplicate_annotation(image: Path, first_file: Path, second_file: Path) -> str:
    return f"{image} is annotated in {first_file} and again in {second_file}. Remove one annotation."


def format_examples(examples: Sequence[object], noun: str) -> str:
    """Format a count and its first example, for a message that replaces one message per file."""
    return f"{format_count(len(examples), noun)}, such as {examples[0]}"


def format_label_counts(label_counts: Mapping[str, int]) -> str:
    return ", ".join(f"{label} ({count:,})" for label, count in label_counts.items())


def _remove_generic_directories(key: str) -> str:
    *directory_names, filename = key.split("/")
    specific_names = [name for name in directory_names if name.lower() not in _GENERIC_DIRECTORY_NAMES]
    return "/".join([*specific_names, filename])


def _describe_skipped_shapes(shape_counts: ShapeCounts, values: Mapping[str, int]) -> Iterator[str]:
    ignored_counts = {label: count for label, count in shape_counts["box"].items() if label in values}
    skipped_counts = Counter(shape_counts["mark"]) + Counter(shape_counts["box"]) - Counter(ignored_counts)
    if ignored_counts:
        yield f"Bounding boxes are not masks, so their pixels are ignored: {format_label_counts(ignored_counts)}."
    if skipped_counts:
        yield f"Skipped boxes, lines and points: {format_label_counts(skipped_counts)}."


def _describe_empty_frames(annotated_images: Sequence[AnnotatedImage]) -> Iterator[str]:
    paths = [item.image for item in annotated_images if not item.shape_counts["region"]]
    if paths:
        yield f"Read as background: {format_count(len(paths), 'frame')} without polygons or masks, such as {paths[0]}."


def _describe_similar_names(values: Mapping[str, int]) -> Iterator[str]:
    variants_by_name = defaultdict(list)
    for name in values:
        variants_by_name[normalize_class_name(name)].append(name)
    for variants in variants_by_name.values():
        if len({values[name] for name in variants}) > 1:
            yield f"{' and '.join(map(repr, variants))} are separate classes. `merge` in dataset.yaml combines them."
