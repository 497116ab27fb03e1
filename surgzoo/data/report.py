"""`check_data`: validates a dataset, and reports the result as a dict and as a starter dataset.yaml."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import yaml

from surgzoo import schema
from surgzoo.classes import Class, Color, decode_label, encode_label
from surgzoo.data.cache import get_cache_path
from surgzoo.data.contact_sheet import encode_sheet, write_cached_sheet
from surgzoo.data.dataset import Dataset, Frame
from surgzoo.data.manifest import MANIFEST_NAMES
from surgzoo.data.pairing import PairingProblem
from surgzoo.data.sources import DataSources, list_sources
from surgzoo.data.validation import DataOptions, ValidationResult, validate_dataset
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.hub.datasets import is_dataset_address
from surgzoo.utils.files import PathLike, encode_json, write_files
from surgzoo.utils.overwrite import OutputFile

_MANIFEST_FOOTER = """
# Other keys, with examples:
# video: '^(\\d+)_'      # regex on the frame's path; the first group is the video id
# patient: '^(p\\d+)'
# merge: {instrument: [grasper, hook]}
# keep: [instrument]    # the other classes become background
# license: cc-by-4.0
"""


class SplitSummary(TypedDict):
    """The numbers of frames, videos and patients in a split, and its sorted video ids."""

    frames: int
    videos: int
    patients: int
    video_names: list[str]


class SizeSummary(TypedDict):
    """The number of frames of one size."""

    height: int
    width: int
    frames: int


class ClassSummary(TypedDict):
    """The statistics of one class.

    Attributes:
        name: Class name.
        pixels: Number of ground truth pixels.
        frames: Number of frames that contain the class.
        frames_by_split: The same number for each split.
        values: Its gray values and RGB colors in the mask files. Empty for rasterized annotations.
        color: RGB color in overlays.
        group: Group name, or None.
    """

    name: str
    pixels: int
    frames: int
    frames_by_split: dict[str, int]
    values: list[int | Color]
    color: Color
    group: str | None


class DataReport(TypedDict):
    """The result of `check_data`. Counts cover the readable frames.

    If the dataset cannot be resolved, only `frames`, `videos`, `classes`, `ignored_pixels`, `notes`, `warnings`,
    `problems` and `unpaired_files` are present.

    Attributes:
        name: Dataset name, or None.
        format: Name of the dataset reader.
        task: Selected task of a public dataset, or None.
        tasks: All of its tasks.
        license: License of the dataset, or None.
        credit: Attribution of the dataset, or None.
        synthetic: Whether the frames are synthetic.
        frames: Number of frames.
        videos: Number of videos; 0 if they are unknown.
        patients: Number of patients; 0 if they are unknown.
        video_names: Sorted video ids.
        sizes: Frame sizes, most frequent first.
        bit_depth: Significant bits per channel.
        split: Description of the split method, or None if no split is possible.
        splits: Summary of each split.
        classes: Summary of each class, by class id.
        ignored_pixels: Number of ignored pixels.
        ignored_values: Mask values that are ignored.
        notes: Irregularities that were handled automatically.
        warnings: Findings that do not prevent training.
        problems: Errors that prevent training.
        unpaired_files: Every image and mask that cannot be paired. One of `problems` summarizes them.
        yaml: Path of the dataset.yaml that was written, if any.
        sheet: Path of the contact sheet that was written, if any.
    """

    name: NotRequired[str | None]
    format: NotRequired[str]
    task: NotRequired[str | None]
    tasks: NotRequired[tuple[str, ...]]
    license: NotRequired[str | None]
    credit: NotRequired[str | None]
    synthetic: NotRequired[bool]
    frames: int
    videos: int
    patients: NotRequired[int]
    video_names: NotRequired[list[str]]
    sizes: NotRequired[list[SizeSummary]]
    bit_depth: NotRequired[int]
    split: NotRequired[str | None]
    splits: NotRequired[dict[str, SplitSummary]]
    classes: list[ClassSummary]
    ignored_pixels: int
    ignored_values: NotRequired[list[int | Color]]
    notes: list[str]
    warnings: list[str]
    problems: list[str]
    unpaired_files: list[str]
    yaml: NotRequired[str]
    sheet: NotRequired[str]


@schema.check_keywords
def check_data(
    data: DataSources,
    *,
    json: PathLike | None = None,
    sheet: PathLike | bool = False,
    write_yaml: PathLike | bool = False,
    task: str | None = None,
    keep: str | list[str] | None = None,
    merge: dict[str, str | list[str]] | None = None,
    ignore: str | list[str] | None = None,
    split: PathLike = "auto",
    split_seed: int = 0,
    val_fraction: float = 0.2,
    fold: int | None = None,
    folds: int | None = None,
) -> DataReport:
    """Validate a dataset as `train` does, and report its frames, videos, splits and classes.

    Every frame and mask is decoded, and the results are cached. Errors in the dataset, including data leakage between
    splits, are returned under `problems` instead of being raised.

    Args:
        data: Dataset directory, `dataset.yaml`, `hf://datasets/ORG/NAME` or `"phantom"`, or a list of these to
            check as one dataset.
        json: File to write the report to.
        sheet: `.jpg` or `.png` file for a contact sheet of ground truth overlays. True writes it into the cache.
        write_yaml: New `.yaml` file for a starter `dataset.yaml`. True writes it into the dataset directory.
        task: Task of a public dataset. None selects its default.
        keep: Class or group names to keep. The other classes become background.
        merge: The name of each new class, and the class or group names that it replaces.
        ignore: Class or group names to exclude from the loss and the metrics.
        split: `"auto"` (the dataset's predefined split, else by patient or video), `"patient"`, `"video"`,
            `"random"`, `"mini-data"`, `"all"`, or the path of a run or its `split.json`.
        split_seed: Random seed of the split, from 0 to 2**32 - 1.
        val_fraction: Fraction of the data for validation, from 0.01 to 0.99.
        fold: Zero-based cross-validation fold to validate on.
        folds: Number of cross-validation folds, from 2 to 1000; requires `fold`. None selects the dataset's
            predefined folds, or else 5.

    Returns:
        A `DataReport` dict. `train` accepts the dataset if its `problems` list is empty.

    Raises:
        ConfigError: An argument is invalid.
        SurgzooError: An output file cannot be written, or would overwrite another file.
    """
    options = _parse_options(
        task=task,
        keep=keep,
        merge=merge,
        ignore=ignore,
        split=split,
        split_seed=split_seed,
        val_fraction=val_fraction,
        fold=fold,
        folds=folds,
    )
    sources = list_sources(data)
    if write_yaml and len(sources) > 1:
        raise ConfigError(f"`write_yaml=` requires one dataset, got {len(sources)}. Check each one separately.")
    json_file = None if json is None else OutputFile(json, "`json=`", "data check", data)
    sheet_file = None if isinstance(sheet, bool) else OutputFile(sheet, "`sheet=`", "data check --sheet", data)
    if sheet_file and sheet_file.path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise ConfigError(f"`sheet=` must end in .jpg or .png, got {sheet}.")

    result = validate_dataset(data, options)
    report = summarize_validation(result)
    if write_yaml and result.unmapped_dataset:
        report["yaml"] = str(_write_manifest(sources[0], result.unmapped_dataset, write_yaml))
    elif write_yaml:
        report["warnings"].append("No dataset.yaml was written, since the dataset's classes cannot be resolved.")

    if sheet_file and result.dataset:
        sheet_file.write_bytes(encode_sheet(result.dataset, sheet_file.path.suffix))
        report["sheet"] = str(sheet_file.path)
    elif sheet_file:
        report["warnings"].append("No contact sheet was written, since the dataset's classes cannot be resolved.")
    elif sheet and result.dataset:
        try:
            sheet_path = get_cache_path(result.dataset.listing.root or Path(os.sep), "sheet", ".jpg")
            write_cached_sheet(result.dataset, sheet_path)
            report["sheet"] = str(sheet_path)
        except SurgzooError as error:
            report["warnings"].append(f"No contact sheet was written. {error}")

    if json_file:
        json_file.write_bytes(encode_json(report))
    return report


def _parse_options(**arguments: object) -> DataOptions:
    """Validate the arguments that differ from their defaults. Without any, the slow import of pydantic is avoided."""
    defaults = DataOptions()
    overrides = {}
    for name, value in arguments.items():
        default = getattr(defaults, name)
        if type(value) is not type(default) or value != default:
            overrides[name] = value
    return schema.parse(DataOptions, overrides, "Options") if overrides else defaults


def _write_manifest(data: PathLike, dataset: Dataset, destination: PathLike | bool) -> Path:
    """Write a dataset.yaml that declares the inferred classes, and return its path."""
    listing = dataset.listing
    if not listing.root or listing.has_manifest or is_dataset_address(data):
        raise ConfigError(f"`write_yaml=` requires a local dataset directory without a dataset.yaml, got {data}.")
    if isinstance(destination, bool) and listing.root.is_file():
        raise ConfigError(f"`write_yaml=` needs the path of a new .yaml file, since {data} is not a directory.")
    path = listing.root / MANIFEST_NAMES[0] if isinstance(destination, bool) else Path(destination).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml") or path.exists():
        raise ConfigError(f"`write_yaml=` must be a new file that ends in .yaml, got {path}.")

    content: dict[str, Any] = {}
    if path.parent.resolve() != listing.root.resolve():
        content["path"] = str(listing.root.resolve())
    if listing.task is not None:
        content["task"] = listing.task
    content["classes"] = [_build_manifest_entry(dataset, entry) for entry in dataset.table.classes]
    if not listing.drawn:
        content["ignore"] = _list_mask_values(dataset, dataset.table.ignore)
    text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None)
    write_files({path: (text + _MANIFEST_FOOTER).encode()})
    return path


def _build_manifest_entry(dataset: Dataset, entry: Class) -> dict[str, Any]:
    labels = _list_mask_values(dataset, entry.labels)
    values = [label for label in labels if isinstance(label, int)]
    colors = [f"#{bytes(label).hex()}" for label in labels if isinstance(label, tuple)]
    content: dict[str, Any] = {"name": entry.name}
    if values:
        content["value"] = values[0] if len(values) == 1 else values
    if colors:
        content["color"] = colors[0] if len(colors) == 1 else colors
    if entry.group is not None:
        content["group"] = entry.group
    return content


def summarize_validation(result: ValidationResult) -> DataReport:
    """Convert a validation result to a JSON-serializable report."""
    problems = list(map(str, result.problems))
    unpaired_files = [
        str(path)
        for problem in result.problems
        if isinstance(problem, PairingProblem)
        for path in (*problem.images, *problem.masks)
    ]
    dataset = result.dataset
    if not dataset:
        return DataReport(
            frames=0,
            videos=0,
            classes=[],
            ignored_pixels=0,
            notes=[],
            warnings=result.warnings,
            problems=problems,
            unpaired_files=unpaired_files,
        )

    listing = dataset.listing
    splits = result.frames_by_split
    pixel_counts = dataset.count_pixels(dataset.frames)
    frame_counts = {name: (dataset.count_pixels(frames) > 0).sum(axis=0) for name, frames in splits.items()}
    classes = [
        ClassSummary(
            name=entry.name,
            pixels=int(pixel_counts[:, class_id].sum()),
            frames=int((pixel_counts[:, class_id] > 0).sum()),
            frames_by_split={name: int(counts[class_id]) for name, counts in frame_counts.items()},
            values=_list_mask_values(dataset, entry.labels),
            color=dataset.table.colors[class_id],
            group=entry.group,
        )
        for class_id, entry in enumerate(dataset.table.classes)
    ]
    size_counts = Counter(tuple(inspection.size) for inspection in dataset.inspections.values()).most_common()
    return {
        "name": listing.name,
        "format": listing.format,
        "task": listing.task,
        "tasks": listing.tasks,
        "license": listing.license,
        "credit": listing.credit,
        "synthetic": listing.synthetic,
        **_summarize_frames(dataset.frames),
        "sizes": [SizeSummary(height=height, width=width, frames=count) for (height, width), count in size_counts],
        "bit_depth": dataset.bit_depth or 8,
        "split": result.split.method if result.split else None,
        "splits": {name: _summarize_frames(frames) for name, frames in splits.items()},
        "classes": classes,
        "ignored_pixels": int(pixel_counts[:, -1].sum()),
        "ignored_values": _list_mask_values(dataset, dataset.table.ignore),
        "notes": [*dataset.notes, *(result.split.notes if result.split else ())],
        "warnings": result.warnings,
        "problems": problems,
        "unpaired_files": unpaired_files,
    }


def _summarize_frames(frames: Sequence[Frame]) -> SplitSummary:
    videos = {frame.video for frame in frames if frame.video is not None}
    patients = {frame.patient for frame in frames if frame.patient is not None}
    return SplitSummary(frames=len(frames), videos=len(videos), patients=len(patients), video_names=sorted(videos))


def _list_mask_values(dataset: Dataset, labels: Sequence[int | Color]) -> list[int | Color]:
    """Return `labels` with gray colors as integers. The values of rasterized annotations are internal, so omitted."""
    return [] if dataset.listing.drawn else [decode_label(encode_label(label)) for label in labels]
