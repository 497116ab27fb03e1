"""The public functions `evaluate` and `compare`."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from surgzoo import schema
from surgzoo.data import Dataset, Frame
from surgzoo.data.sources import DataSources
from surgzoo.errors import ConfigError
from surgzoo.evaluation.confidence_intervals import Estimate, ResamplingUnits, classify_difference, compute_estimates
from surgzoo.evaluation.metrics import DEFAULT_NSD_TOLERANCE, METRICS, get_max_score, group_by_class, to_json_value
from surgzoo.evaluation.report import render_report
from surgzoo.evaluation.results import (
    ComparisonResult,
    EvaluationConditions,
    EvaluationResult,
    Interval,
    PairedDifference,
)
from surgzoo.evaluation.scoring import EvaluationOptions, collect_caveats, open_predictors, score_frames
from surgzoo.evaluation.selection import select_frames, select_shared_frames
from surgzoo.evaluation.tables import format_headline
from surgzoo.inference.backends import ModelLike
from surgzoo.runtime import distributed
from surgzoo.utils.files import PathLike, encode_json
from surgzoo.utils.overwrite import OutputFile


@distributed.distributed_entry_point
@schema.check_keywords
def evaluate(
    model: ModelLike,
    data: DataSources,
    *,
    split: str | None = None,
    task: str | None = None,
    size: tuple[int, int] | None = None,
    flip: bool = False,
    tolerance: float = DEFAULT_NSD_TOLERANCE,
    mask_values: str | None = None,
    device: str | None = None,
    devices: int | None = None,  # consumed by `distributed_entry_point`
    json: PathLike | None = None,
    report: PathLike | None = None,
) -> EvaluationResult:
    """Compute mIoU, Dice, NSD, HD95, precision and recall against the ground truth, with 95% confidence intervals.

    Inference runs in float32, and the metrics are computed at the resolution of the ground truth masks.

    Args:
        model: A `Model`, a run, a model directory, an `.onnx` file, `hf-hub:ORG/NAME`, a name from `list_weights`,
            or a directory of predicted masks. A list of models is evaluated as one ensemble.
        data: The dataset with the ground truth: a directory, a `dataset.yaml`, an `hf://` address or `"phantom"`.
            A list of these is evaluated as one dataset.
        split: `"test"`, `"val"`, `"train"` or `"all"`. Defaults to the first of test, val and all that has frames.
        task: The task of a public dataset. Defaults to the model's.
        size: The (height, width) that a model without a size was trained at. Without it, the frames are not resized.
        flip: Whether to average with the horizontally flipped frame (test-time augmentation).
        tolerance: The boundary tolerance of NSD, in pixels, at least 0.
        mask_values: What a directory of predicted masks contains, if that is ambiguous: class ids (`"ids"`), or the
            dataset's mask values and colors (`"labels"`).
        device: The device, such as `"cpu"` or `"cuda:1"`. Defaults to the best available one.
        devices: The number of processes that share the frames, one per GPU. Defaults to one.
        json: A file to write the result to.
        report: An HTML file to write the tables, the confusion matrix and the worst and best frames to.

    Returns:
        The means over classes (`foreground_iou`, `mean_iou` and others), `classes`, `intervals`, `per_video`,
        `per_frame` and `confusion`. HD95 is in pixels, and the other metrics are fractions in [0, 1]. `caveats` lists
        the reasons why the scores may be biased, such as data leakage; read it before reporting a score.

    Raises:
        ConfigError: An option is unknown, invalid or has no effect, `split` has no frames, or the model needs `size`.
        DatasetError: The dataset or the predicted masks cannot be read.
        SurgzooError: The model cannot be loaded, its classes do not match the dataset's, or an output file would
            overwrite one that surgzoo did not write for the same inputs.
    """
    options = _parse_options(
        "evaluate",
        split=split,
        task=task,
        size=size,
        device=device,
        flip=flip,
        tolerance=tolerance,
        mask_values=mask_values,
    )
    # The third argument is hashed into the output manifest, so it must not change.
    json_file = None if json is None else OutputFile(json, "`json=`", "evaluate", model, data)
    report_file = None if report is None else OutputFile(report, "`report=`", "evaluate --report", model, data)
    if json_file and report_file and json_file.path.resolve() == report_file.path.resolve():
        raise ConfigError(f"`json=` and `report=` both name {json_file.path}. Use two different files.")

    (predictor,) = open_predictors([model], options)
    dataset = predictor.open_dataset(data, options.task)
    split, frames = select_frames(predictor, dataset, options.split)
    result: EvaluationResult = {
        "model": predictor.name,
        **_describe_conditions(dataset, frames, split, options),
        "caveats": collect_caveats(predictor, dataset, frames),
        **score_frames(predictor, dataset, frames, options.tolerance).compute_summary(),
    }
    if json_file and distributed.is_main_process():
        json_file.write_bytes(encode_json(result))
    if report_file and distributed.is_main_process():
        headline = format_headline(result, model, data)
        report_file.write_bytes(render_report(result, headline, predictor, dataset, frames))
    return result


@schema.check_keywords
def compare(
    first: ModelLike,
    second: ModelLike,
    data: DataSources,
    *,
    split: str | None = None,
    task: str | None = None,
    size: tuple[int, int] | None = None,
    flip: bool = False,
    tolerance: float = DEFAULT_NSD_TOLERANCE,
    mask_values: str | None = None,
    device: str | None = None,
    json: PathLike | None = None,
) -> ComparisonResult:
    """Evaluate two models on the same frames, and compute the 95% confidence interval of each paired difference.

    The intervals cover the choice of videos, not the training seed. Use `study` to compare over several seeds.

    Args:
        first: Model A: a model, an ensemble or a directory of predicted masks, as in `evaluate`.
        second: Model B, in the same forms.
        data: The dataset with the ground truth: a directory, a `dataset.yaml`, an `hf://` address or `"phantom"`.
            A list of these is evaluated as one dataset.
        split: `"test"`, `"val"`, `"train"` or `"all"`. Defaults to the first of test, val and all that has frames.
            Only the frames that this selects for both models are evaluated.
        task: The task of a public dataset. Defaults to each model's.
        size: The (height, width) that a model without a size was trained at. Without it, the frames are not resized.
        flip: Whether to average both models with the horizontally flipped frame (test-time augmentation).
        tolerance: The boundary tolerance of NSD, in pixels, at least 0.
        mask_values: What a directory of predicted masks contains, if that is ambiguous: class ids (`"ids"`), or the
            dataset's mask values and colors (`"labels"`).
        device: The device, such as `"cpu"` or `"cuda:1"`. Defaults to the best available one.
        json: A file to write the result to.

    Returns:
        For each mean over classes, and for each metric of each entry of `classes`: both `scores`, the `difference`
        A minus B, its `interval`, and the `verdict` on A, which is `"better"`, `"worse"`, `"no difference shown"` or
        `"too few videos"`. `caveats` lists the reasons why either model's scores may be biased.

    Raises:
        ConfigError: An option is unknown, invalid or has no effect, or the models have different classes or no
            frames in common.
        DatasetError: The dataset or the predicted masks cannot be read.
        SurgzooError: A model cannot be loaded, or `json` would overwrite a file that surgzoo did not write for the
            same inputs.
    """
    options = _parse_options(
        "compare",
        split=split,
        task=task,
        size=size,
        device=device,
        flip=flip,
        tolerance=tolerance,
        mask_values=mask_values,
    )
    json_file = None if json is None else OutputFile(json, "`json=`", "compare", first, second, data)
    predictors = open_predictors([first, second], options)
    datasets = [predictor.open_dataset(data, options.task) for predictor in predictors]
    split, frames = select_shared_frames(predictors, datasets, options.split)
    first_dataset, second_dataset = datasets
    table = first_dataset.table
    class_orders = [list(range(len(table))), _align_classes(first_dataset, second_dataset, frames)]
    units = ResamplingUnits.from_frames(frames)

    estimates = []
    caveats = []
    for label, predictor, dataset, class_order in zip("AB", predictors, datasets, class_orders, strict=True):
        # Each dataset has its own frame objects: `phantom` generates new files every time it is opened.
        frames_by_key = {frame.key: frame for frame in dataset.frames}
        dataset_frames = [frames_by_key[frame.key] for frame in frames]
        sums = score_frames(predictor, dataset, dataset_frames, options.tolerance).sums
        estimates.append(compute_estimates(units.sum_by_unit(sums[:, class_order]), table))
        caveats += [f"{label}: {caveat}" for caveat in collect_caveats(predictor, dataset, frames)]

    first_estimates, second_estimates = estimates
    diagonal = max(math.hypot(*first_dataset.mask_sizes[frame.key]) for frame in frames)
    differences = {
        key: _compute_differences(key, first_estimates[key], second_estimates[key], diagonal) for key in first_estimates
    }
    result = {
        "models": [predictor.name for predictor in predictors],
        **_describe_conditions(first_dataset, frames, split, options),
        "frames": len(frames),
        "caveats": caveats,
        "intervals": units.describe_method(),
        **group_by_class(differences, table),
    }
    if json_file:
        json_file.write_bytes(encode_json(result))
    return cast(ComparisonResult, result)


def _parse_options(function_name: str, **options: Any) -> EvaluationOptions:
    return schema.parse(EvaluationOptions, options, f"Options of {function_name}")


def _describe_conditions(
    dataset: Dataset, frames: Sequence[Frame], split: str, options: EvaluationOptions
) -> EvaluationConditions:
    mask_sizes = {dataset.mask_sizes[frame.key] for frame in frames}
    return {
        "split": split,
        "size": list(options.size) if options.size else None,
        "flip": options.flip,
        "tolerance": options.tolerance,
        "mask_sizes": [list(size) for size in sorted(mask_sizes)],
        "ignored_pixels": int(dataset.count_pixels(frames)[:, -1].sum()),
        "notes": dataset.notes,
    }


def _align_classes(first: Dataset, second: Dataset, frames: Sequence[Frame]) -> list[int]:
    """Return the id in `second` of each class of `first`. Raise unless their ground truth pixel counts agree."""
    if sorted(first.table.names) == sorted(second.table.names):
        class_order = [second.table.get_class_id(name) for name in first.table.names]
    else:
        class_order = list(range(len(second.table)))
    if not np.array_equal(first.count_pixels(frames)[:, :-1], second.count_pixels(frames)[:, class_order]):
        raise ConfigError(
            f"The two models have different classes, ({', '.join(first.table.names)}) and "
            f"({', '.join(second.table.names)}), so their scores cannot be compared. Evaluate each separately."
        )
    return class_order


def _compute_differences(
    key: str, first: Estimate, second: Estimate, diagonal: float
) -> PairedDifference | list[PairedDifference]:
    """Return the paired difference of a mean, or one for each class if `key` is a per-class metric."""

    def create_entry(
        first_score: float | None, second_score: float | None, difference: float | None, interval: Interval | None
    ) -> PairedDifference:
        return {
            "scores": [first_score, second_score],
            "difference": difference,
            "interval": interval,
            "verdict": classify_difference(key, interval),
        }

    paired_estimate = first - second
    max_score = get_max_score(key, diagonal)
    columns = (
        to_json_value(first.value),
        to_json_value(second.value),
        to_json_value(paired_estimate.value),
        paired_estimate.compute_interval(-max_score, max_score),
    )
    return list(map(create_entry, *columns)) if key in METRICS else create_entry(*columns)
