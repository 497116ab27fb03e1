"""`load_dataset`: one split of a dataset, as `train` resolves it, for a custom training loop."""

import logging
import os
from dataclasses import replace
from typing import Literal, get_args

from surgzoo import schema
from surgzoo.checkpoint.config import ModelConfig
from surgzoo.classes import ClassTable
from surgzoo.data import Dataset, Frame
from surgzoo.data.class_mapping import ClassMapping
from surgzoo.data.class_matching import convert_to_model_classes
from surgzoo.data.resolution import NO_HINTS, ResolutionHints, raise_if_invalid
from surgzoo.data.sources import DataSources
from surgzoo.data.validation import DataOptions, ValidationResult, validate_dataset
from surgzoo.errors import ConfigError, format_unused_setting
from surgzoo.model import Model, load
from surgzoo.schema import Size
from surgzoo.training.torch_dataset import SegmentationDataset, Transform
from surgzoo.utils.files import PathLike

log = logging.getLogger(__name__)

SplitName = Literal["train", "val", "test", "all"]


@schema.check_keywords
def load_dataset(
    data: DataSources,
    split: SplitName = "train",
    *,
    size: tuple[int, int] | None = None,
    model: Model | PathLike | None = None,
    transform: Transform | None = None,
    task: str | None = None,
    keep: str | list[str] | None = None,
    merge: dict[str, str | list[str]] | None = None,
    ignore: str | list[str] | None = None,
    split_method: PathLike = DataOptions.split,
    split_seed: int = DataOptions.split_seed,
    val_fraction: float = DataOptions.val_fraction,
    fold: int | None = None,
    folds: int | None = None,
) -> SegmentationDataset:
    """Open one split of a dataset as a torch `Dataset`, with the validation, the classes and the split of `train`.

    Args:
        data: A dataset directory, a `dataset.yaml`, an `hf://` address or `"phantom"`, or a list of these.
        split: `"train"`, `"val"`, `"test"`, or `"all"` for every frame that is not a test frame.
        size: The (height, width) to resize to. Defaults to the model's, or else to no resizing.
        model: A `Model` or a saved model, whose size, mean, std, border crop and class ids the items get. Without
            one, images are normalized with ImageNet's mean and std.
        transform: An albumentations transform, or any function of the keywords `image` and `mask` that returns both
            in a dict. It runs after resizing and before normalization, and must return uint8 arrays. Its random
            draws follow `torch.manual_seed`, and differ in each worker and epoch.
        task: The task of a public dataset. Defaults to the model's, or else to the dataset's.
        keep: The classes or groups to keep. All others become background.
        merge: The name of each new class, and the classes or groups that it replaces.
        ignore: The classes or groups whose pixels become `ignore_index`.
        split_method: The `split` setting of `train`: `"auto"`, `"patient"`, `"video"`, `"random"`, `"mini-data"`, or
            the path of a run or its `split.json`.
        split_seed: The random seed of the split.
        val_fraction: The fraction of the data to validate on, from 0.01 to 0.99.
        fold: The zero-based cross-validation fold to validate on.
        folds: The number of cross-validation folds. Requires `fold`. Defaults to the dataset's, or else to 5.

    Returns:
        A dataset of normalized 3xHxW float32 images and HxW int64 masks, with `class_names`, `ignore_index` and
        `videos`.

    Raises:
        ConfigError: An argument is unknown, invalid or has no effect, or `split` has no frames.
        DatasetError: The dataset fails validation, or its classes do not match the model's.
        SurgzooError: The model cannot be loaded.
    """
    if split not in get_args(SplitName):
        raise ConfigError(
            f"split: expected train, val, test or all, got {split!r}. To choose how to split, pass `split_method=`."
        )
    if split == "all" and split_method != DataOptions.split:
        raise ConfigError(format_unused_setting("split_method", split_method, 'split is "all"'))
    if split_method == "all":
        raise ConfigError('`split_method="all"` makes no split. Pass `split="all"` instead.')
    if not (transform is None or callable(transform)):
        raise ConfigError(f"transform: expected a callable, such as A.Compose([...]), got {type(transform).__name__}.")
    settings = {
        "task": task,
        "keep": keep,
        "merge": merge,
        "ignore": ignore,
        "split": "all" if split == "all" else split_method,
        "split_seed": split_seed,
        "val_fraction": val_fraction,
        "fold": fold,
        "folds": folds,
    }
    options = schema.parse(DataOptions, settings, "Options of load_dataset")
    config = None if model is None else _get_config(model)
    size = _resolve_size(size, config)

    hints = ResolutionHints(config.classes, config.bit_depth) if config else NO_HINTS
    validation = validate_dataset(data, options, hints=hints)
    dataset = raise_if_invalid(data, validation.dataset, _list_problems(validation, split, options))
    frames = _select_frames(validation, split)
    warnings = validation.warnings
    if config:
        dataset = _match_classes(validation, options, config.classes)
        if config.provenance and split in ("val", "test"):
            warnings += config.provenance.list_caveats(frames, dataset.frames)
    for warning in warnings:
        log.warning("%s", _rename_split_option(warning))
    torch_dataset = SegmentationDataset(dataset, frames, size, config, transform)
    if any(decoding.unknown_ids for decoding in dataset.decodings):
        log.warning("Not every class is labeled in every frame. Pass logits and masks through `marginalize`.")
    return torch_dataset


def _get_config(model: Model | PathLike) -> ModelConfig:
    if isinstance(model, str | os.PathLike):
        return load(model).config
    if not isinstance(model, Model):
        raise ConfigError(f"model: expected a surgzoo Model or the path of a saved one, got {type(model).__name__}.")
    return model.config


def _resolve_size(size: tuple[int, int] | None, config: ModelConfig | None) -> tuple[int, int] | None:
    model_size = config.size if config else None
    if size is None:
        return model_size
    size = schema.parse(Size, size, "size")  # type: ignore[arg-type]
    if model_size not in (None, size):
        raise ConfigError(
            f"size: expected the model's size {model_size}, at which it predicts, got {size}. "
            "Remove `size=`, or pass it to `create`."
        )
    return size


def _list_problems(validation: ValidationResult, split: SplitName, options: DataOptions) -> list[str]:
    """Return the problems of the dataset. A predefined test set needs no split of the other frames."""
    problems = [problem for problem in validation.problems if problem != validation.split_error]
    is_predefined = split == "test" and "test" in validation.frames_by_split and options.split == DataOptions.split
    if validation.split_error and not is_predefined:
        problems = validation.problems or [validation.split_error]
    return [_rename_split_option(problem) for problem in problems]


def _rename_split_option(message: str) -> str:
    """Adapt a message that was written for `train`, whose `split` is the method."""
    return message.replace("`split=", "`split_method=").replace('`split_method="all"', '`split="all"')


def _select_frames(validation: ValidationResult, split: SplitName) -> list[Frame]:
    frames_by_split = validation.frames_by_split
    if split == "all":
        return frames_by_split["train"]
    frames = [frame for frame in frames_by_split.get(split, []) if split == "train" or not frame.is_prediction]
    if not frames:
        raise ConfigError(f'`split="{split}"` selects no frames. Choose from: {", ".join(frames_by_split)}.')
    return frames


def _match_classes(validation: ValidationResult, options: DataOptions, table: ClassTable) -> Dataset:
    """Return the dataset with the class ids of a model's `table`, as `evaluate` matches them."""
    assert validation.dataset
    assert validation.unmapped_dataset
    if not options.is_active:
        return convert_to_model_classes(validation.unmapped_dataset, table)
    listing = replace(validation.dataset.listing, choice=ClassMapping())  # dataset.yaml's is already applied
    return convert_to_model_classes(replace(validation.dataset, listing=listing), table)
