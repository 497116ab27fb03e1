"""The records that describe a dataset: `Frame`, `Listing` (before validation) and `Dataset` (after it)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from PIL import Image

from surgzoo.classes import IGNORE_INDEX, Class, ClassTable, Color
from surgzoo.data.class_mapping import ClassMapping
from surgzoo.data.masks import Mask, MaskDecoding, MaskStatistics
from surgzoo.imaging.io import BitDepth, open_frame

DIRECTORY_FORMAT = "folders"  # the value of `format` that needs no reader plugin
MAX_BLANK_RANGE = 8  # intensity levels out of 255

SharedVideos = Literal["allow", "distinct"]


class Painter(Protocol):
    """Renders a mask that is not stored as a single image file, such as a list of polygons.

    An implementation must be picklable, because data loader workers may call it.
    """

    @property
    def sources(self) -> Sequence[Path | str]:
        """The cache key's inputs: each file that `paint` reads, and a string for anything else that affects it."""

    def paint(self) -> np.ndarray:
        """Render the mask.

        Returns:
            The mask values, a uint8 array of shape (height, width), before `Frame.crop` is applied.

        Raises:
            SurgzooError: The annotation is invalid. The data check reports the message as a problem.
        """


@dataclass(frozen=True, slots=True)
class Frame:
    """An image and its ground truth mask.

    A reader sets the fields up to `crop`. surgzoo sets the keyword-only fields when it resolves the dataset.

    Args:
        key: A unique identifier: the image's POSIX path relative to the dataset's root directory.
        image: The image file.
        mask: The mask file. With a `painter`, the annotation file that error messages name.
        video: The video id. None infers it from the path, unless `Listing.public` is set.
        patient: The patient id, if known.
        split: "train", "val" or "test", if the dataset has a predefined split.
        fold: The index of the predefined cross-validation fold that validates on this frame.
        local_path: The image's POSIX path without its image directory and split directory. The video is inferred
            from it, or from `key` if it is empty.
        painter: Renders the mask, if it is not stored as a single image file.
        crop: The (left, top, right, bottom) pixel box to read from both the image and the mask.
        video_aliases: Set by surgzoo. Other ids of the same video, which the data leakage check also matches.
        digest: Set by surgzoo. The image file's hash; empty for a blank frame, which any video may contain.
        bit_depth: Set by surgzoo. The number of significant bits in the dataset's 16-bit frames.
        is_prediction: Set by surgzoo. Whether the mask is a pseudo-label: an unedited output of `predict`.
        part_index: Set by surgzoo. The index of the frame's dataset, if several are combined.
    """

    key: str
    image: Path
    mask: Path
    video: str | None = None
    patient: str | None = None
    split: str | None = None
    fold: int | None = None
    local_path: str = ""
    painter: Painter | None = None
    crop: tuple[int, int, int, int] | None = None

    _: KW_ONLY
    video_aliases: tuple[str, ...] = ()
    digest: str = ""
    bit_depth: BitDepth | None = None
    is_prediction: bool = False
    part_index: int = 0

    @property
    def sources(self) -> list[Path | str]:
        """The files and strings on which the image and the mask depend, for use in a cache key."""
        mask_sources = self.painter.sources if self.painter else (self.mask,)
        return [self.image, *mask_sources, str(self.crop)]

    def open_image(self) -> Image.Image:
        """Decode the image.

        Returns:
            The 8-bit RGB image, with `crop` applied.

        Raises:
            SurgzooError: The file cannot be decoded.
        """
        image = open_frame(self.image, self.bit_depth)
        return image.crop(self.crop) if self.crop else image

    def read_image(self) -> np.ndarray:
        """Decode the image into an array.

        Returns:
            A uint8 RGB array of shape (height, width, 3), with `crop` applied.

        Raises:
            SurgzooError: The file cannot be decoded.
        """
        return np.array(self.open_image())

    def open_mask(self) -> Mask:
        """Decode or render the mask.

        Returns:
            The raw mask values, with `crop` applied. `Dataset.read_mask` returns class ids instead.

        Raises:
            SurgzooError: The mask cannot be decoded or rendered.
        """
        if not self.painter:
            return Mask.open(self.mask, self.crop)
        left, top, right, bottom = self.crop or (0, 0, None, None)
        return Mask(self.mask, self.painter.paint()[top:bottom, left:right])


class Inspection(NamedTuple):
    """The properties of one decoded frame and its mask. They depend on no other file, so they can be cached."""

    file_digest: str
    pixel_digest: str  # equal for lossless copies in different file formats
    is_lossy: bool
    size: list[int]  # height and width
    bit_depth: BitDepth | None  # the smallest that fits a 16-bit frame's values
    value_range: int  # intensity levels out of 255, at `bit_depth`
    thumbnail: str  # base64
    mask_digest: str
    mask_size: list[int]
    is_prediction: bool

    def is_blank(self, bit_depth: BitDepth | None) -> bool:
        """Return whether the frame has a uniform color when read at `bit_depth`, by default its own."""
        unused_bits = bit_depth - self.bit_depth if bit_depth and self.bit_depth else 0
        return self.value_range >> unused_bits <= MAX_BLANK_RANGE


class Duplicate(NamedTuple):
    """A pair of identical or near-duplicate frames."""

    first: Frame
    second: Frame
    is_identical: bool

    def __str__(self) -> str:
        relation = "identical" if self.is_identical else "near-duplicate"
        return f"{self.first.image} and {self.second.image} are {relation} frames"


@dataclass
class Listing:
    """What a dataset reader's `read(tree)` returns: the frames and metadata found without decoding the images.

    A reader sets the fields up to `scratch`. The keyword-only fields are surgzoo's bookkeeping, which it sets after
    the reader has returned.

    Args:
        frames: The frames that have a mask.
        problems: Error messages. Each one prevents training.
        split_problems: Error messages about the predefined split. A resumed run has its split and ignores them.
        notes: Messages about irregularities that the reader handled.
        unlabelled: For each image without a mask, the text that follows its path in the error message, such as
            "has no mask in masks/".
        classes: The classes, in order of id. None infers them from the masks.
        ignore: The mask values or colors that losses and metrics ignore. None means 255, unless that is a class.
        drawn: Whether the masks are rasterized from annotations that name their classes. The mask values are then
            internal, so reports hide them and `dataset.yaml` cannot refer to them.
        public: Whether this is a public dataset, which its users cannot repair. Undocumented mask values are ignored
            and counted in the notes, videos are not inferred, and data leakage is only a warning.
        any_mask_size: Whether a mask may differ in size from its image, to which it is then resized.
        snap: Whether to assign each unknown mask value to the nearest class.
        name: The dataset's name, for reports and the model card.
        license: The dataset's license identifier, for the model card.
        credit: The dataset's citation or attribution, for the model card.
        synthetic: Whether the images are generated.
        differs_from_v1: Whether format version 1 read different frames or masks from the same files.
        origins: For each cached copy of a container's files, the path that messages show instead of the copy's.
        refines_directories: Whether `format: folders` reads the same frames. Split lists then apply as they do there,
            and `classes` is dropped for a `dataset.yaml` or a model that refers to the inferred classes.
        scratch: A temporary directory of generated files, which is deleted with the listing.
        root: Set by surgzoo. The dataset's root directory, or its archive or file; None for `phantom`.
        has_manifest: Set by surgzoo. Whether a `dataset.yaml` sets any key.
        format: Set by surgzoo. The name of the reader plugin, or "folders".
        task: Set by surgzoo. The task that was read.
        tasks: Set by surgzoo. All tasks that the reader supports.
        choice: Set by surgzoo. The class mapping (`keep`, `merge` and `ignore`) in `dataset.yaml`.
        bit_depth: Set by surgzoo. The `bit_depth` in `dataset.yaml`.
        shared_videos: Set by surgzoo. The `shared_videos` in `dataset.yaml`.
        near_duplicates: Set by surgzoo. The `near_duplicates` in `dataset.yaml`.
    """

    # Set by the reader.
    frames: list[Frame] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    split_problems: list[str] = field(default_factory=list, kw_only=True)
    notes: list[str] = field(default_factory=list)
    unlabelled: dict[Path, str] = field(default_factory=dict)
    classes: tuple[Class, ...] | None = None
    ignore: tuple[int | Color, ...] | None = None
    drawn: bool = False
    public: bool = False
    any_mask_size: bool = False
    snap: bool = False
    name: str | None = None
    license: str | None = None
    credit: str | None = None
    synthetic: bool = False
    differs_from_v1: bool = field(default=False, kw_only=True)
    origins: dict[str, str] = field(default_factory=dict, kw_only=True)
    refines_directories: bool = field(default=False, kw_only=True)
    scratch: TemporaryDirectory | None = None

    # Set by `discover_dataset`.
    _: KW_ONLY
    root: Path | None = None
    has_manifest: bool = False
    format: str = DIRECTORY_FORMAT
    task: str | None = None
    tasks: tuple[str, ...] = ()

    # Copied from dataset.yaml by `Manifest.apply`.
    choice: ClassMapping = field(default_factory=ClassMapping)
    bit_depth: BitDepth | None = None
    shared_videos: SharedVideos | None = None
    near_duplicates: bool = True

    def include(self, other: "Listing", **fields: Any) -> None:
        """Append the frames, problems, notes and unlabelled images of another listing.

        Args:
            other: The listing to append, typically a result of `pair_files`. It is not modified.
            **fields: `Frame` fields to set on each appended frame, such as `video="case1"` or `split="train"`.
        """
        self.frames += [replace(frame, **fields) for frame in other.frames] if fields else other.frames
        self.problems += other.problems
        self.split_problems += other.split_problems
        self.notes += other.notes
        self.unlabelled |= other.unlabelled


@dataclass(frozen=True)
class DatasetPart:
    """One of the datasets in a union."""

    name: str  # the first component of its frames' keys
    listing: Listing
    decoding: MaskDecoding  # to the class ids of the union


@dataclass(frozen=True)
class Dataset:
    """A resolved dataset, as `open_dataset` returns it: every frame decodes, and every mask value has a class id.

    Args:
        listing: The reader's result, with `dataset.yaml` applied.
        frames: The frames, each with its final video and predefined split.
        table: The class names, colors and mask values.
        decoding: The mapping from mask values to class ids.
        bit_depth: The number of significant bits in 16-bit frames, or None if there are none.
        pixel_counts: By frame key, an int64 array of shape (num_classes + 1,): the pixel count of each class,
            followed by the count of ignored pixels.
        inspections: By frame key, the frame's hashes, sizes and thumbnail.
        mask_statistics: By frame key, the mask's raw values and their pixel counts.
        duplicates: The pairs of duplicate frames, with the video ids that they had before their videos were merged.
        notes: Messages about irregularities that were handled.
        unscored_ids: In an evaluation, the ids of the model's classes that this dataset ignores.
        parts: In a union of several datasets, the name, the listing and the decoding of each.
    """

    listing: Listing
    frames: list[Frame]
    table: ClassTable
    decoding: MaskDecoding
    bit_depth: BitDepth | None
    pixel_counts: dict[str, np.ndarray]
    inspections: dict[str, Inspection]
    mask_statistics: dict[str, MaskStatistics]
    duplicates: list[Duplicate]
    notes: list[str]
    unscored_ids: tuple[int, ...] = ()
    parts: tuple[DatasetPart, ...] = ()

    @property
    def decodings(self) -> list[MaskDecoding]:
        """The mapping from mask values to class ids for each `Frame.part_index`."""
        return [part.decoding for part in self.parts] or [self.decoding]

    @cached_property
    def sizes(self) -> dict[str, tuple[int, int]]:
        """The (height, width) of each image, by frame key."""
        return {key: (inspection.size[0], inspection.size[1]) for key, inspection in self.inspections.items()}

    @cached_property
    def mask_sizes(self) -> dict[str, tuple[int, int]]:
        """The (height, width) of each mask, by frame key."""
        return {key: (inspection.mask_size[0], inspection.mask_size[1]) for key, inspection in self.inspections.items()}

    def read_mask(self, frame: Frame) -> np.ndarray:
        """Decode a frame's ground truth.

        Args:
            frame: One of `frames`.

        Returns:
            The class ids, a uint8 array of shape (height, width). Ignored pixels are 255.

        Raises:
            SurgzooError: The mask cannot be decoded.
        """
        return frame.open_mask().to_class_ids(self.decodings[frame.part_index])

    def count_pixels(self, frames: Sequence[Frame]) -> np.ndarray:
        """Count the pixels of each class, without reading any file.

        Args:
            frames: Any of this dataset's frames.

        Returns:
            An int64 array of shape (len(frames), num_classes + 1). The last column counts the ignored pixels.
        """
        rows = [self.pixel_counts[frame.key] for frame in frames]
        return np.array(rows, np.int64).reshape(-1, len(self.table) + 1)

    def apply_class_mapping(self, mapping: ClassMapping) -> "Dataset":
        """Keep, merge and ignore classes.

        Args:
            mapping: The names of the classes to keep, merge and ignore.

        Returns:
            A dataset with the new classes, or this one if `mapping` is empty.

        Raises:
            SurgzooError: `mapping` does not fit the dataset's classes.
        """
        if not mapping.is_active:
            return self
        table, new_ids = mapping.apply(self.table)
        return self.remap_classes(table, new_ids)

    def remap_classes(self, table: ClassTable, new_ids: Sequence[int], unknown_ids: Sequence[int] = ()) -> "Dataset":
        """Convert the dataset to another class table.

        Args:
            table: The new class table.
            new_ids: For each current class id, its id in `table`, or 255 to ignore the class.
            unknown_ids: The ids in `table` of classes that the dataset does not label, but its background may contain.

        Returns:
            A copy whose masks and pixel counts use the ids of `table`.
        """
        new_id_by_old_id = dict(enumerate(new_ids)) | {IGNORE_INDEX: IGNORE_INDEX}

        def remap_decoding(decoding: MaskDecoding) -> MaskDecoding:
            old_ids = decoding.id_by_code
            new_unknown_ids = {*unknown_ids, *(new_ids[class_id] for class_id in decoding.unknown_ids)}
            new_unknown_ids -= {IGNORE_INDEX, table.background}
            background_codes = decoding.background_codes
            if new_unknown_ids and not background_codes:
                background_codes = tuple(code for code in old_ids if old_ids[code] == self.table.background)
            return replace(
                decoding,
                id_by_code={code: new_id_by_old_id[old_id] for code, old_id in old_ids.items()},
                unknown_ids=tuple(sorted(new_unknown_ids)),
                background_codes=background_codes,
            )

        new_columns = np.minimum([*new_ids, IGNORE_INDEX], len(table))
        column_mapping = np.eye(len(table) + 1, dtype=np.int64)[new_columns]
        pixel_counts = self.count_pixels(self.frames) @ column_mapping
        keys = [frame.key for frame in self.frames]
        return replace(
            self,
            table=table,
            decoding=remap_decoding(self.decoding),
            parts=tuple(replace(part, decoding=remap_decoding(part.decoding)) for part in self.parts),
            pixel_counts=dict(zip(keys, pixel_counts, strict=True)),
        )
