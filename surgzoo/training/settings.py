"""Validated training settings, merged from a recipe, a configuration file and keyword arguments."""

import copy
import json
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
import yaml

from surgzoo import registry, schema
from surgzoo.checkpoint.config import Mean, Std
from surgzoo.checkpoint.directory import locate_model_directory, read_config
from surgzoo.data.discovery import is_local_dataset
from surgzoo.data.splits import Seed, is_saved_split
from surgzoo.data.validation import DataOptions
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.hub.client import is_model_address
from surgzoo.inference.backends import is_onnx
from surgzoo.model.names import is_local_model, is_saved_model, parse_model_name
from surgzoo.runtime.devices import Precision
from surgzoo.schema import Count, Fraction, Natural, NonNegative, Positive, Range, Size
from surgzoo.training.augmentation.config import AugmentationConfig
from surgzoo.training.options import AugmentationBackend, Initialization, MonitoredMetric, OptimizerName, ScheduleName
from surgzoo.training.snapshot import ModelSnapshot
from surgzoo.utils.files import PathLike, read_yaml

# These control where, how fast or how long a run trains, or locate its inputs, so they may change when it is resumed.
_MUTABLE_ON_RESUME = {
    "augment_with",
    "compile",
    "data",
    "device",
    "epochs",
    "patience",
    "precision",
    "teacher",
    "tensorboard",
    "unlabelled",
    "workers",
}

# When a run is resumed, None stands for the saved value of these.
_INHERITED_IF_NONE = {"data", "encoder_lr_scale", "head", "loss", "model", "size"}


@dataclass(frozen=True, kw_only=True)
class Settings(DataOptions):
    """The content of `settings.yaml`. `TrainingOptions` documents the fields.

    These defaults apply to the keys that a recipe omits. `prepare_training` resolves the None values that depend on
    the model, the dataset or the device.
    """

    model: str | None = None  # None in a run that started from a `Model` instance
    data: str | list[str] | None = None
    recipe: str = "default"

    pretrained: bool = True
    weights_tag: str | None = None
    encoder_weights: str | None = None
    init: Initialization = "default"
    head: str | None = None
    decoder_args: dict[str, Any] = field(default_factory=dict)
    encoder_args: dict[str, Any] = field(default_factory=dict)
    head_args: dict[str, Any] = field(default_factory=dict)
    size: Size | None = None
    mean: Mean | None = None
    std: Std | None = None

    augment: AugmentationConfig | None = None
    augment_with: AugmentationBackend = "auto"
    repeat_threshold: Fraction | None = None
    balance_videos: bool = False
    feature_views: Count | None = 4
    feature_crop: Annotated[float, Range(0.05, 1)] | None = None

    unlabelled: str | list[str] | None = None
    teacher: str | list[str] | None = None
    teacher_temperature: Annotated[float, Range(0.01, 100)] = 0.3
    unlabelled_count: Annotated[int, Range(1, 100_000)] | None = None
    unlabelled_fraction: Annotated[float, Range(0.01, 0.99)] = 0.75

    loss: str | None = None
    loss_args: dict[str, Any] = field(default_factory=dict)
    balance_classes: bool = False

    epochs: Count = 30
    epoch_repeats: Annotated[int, Range(1, 1000)] = 1
    min_epoch_size: Annotated[int, Range(1, 1_000_000)] | None = None
    batch_size: Count = 8
    accumulate: Count = 1
    optimizer: OptimizerName = "adamw"
    lr: Positive = 1e-3
    encoder_lr_scale: NonNegative | None = None
    layer_decay: Annotated[float, Range(0.01, 1)] | None = None
    momentum: Annotated[float, Range(0, 0.9999)] = 0.9
    weight_decay: NonNegative = 0.0
    schedule: ScheduleName = "constant"
    warmup: Fraction = 0.0
    decay: Fraction = 0.8
    decay_every: Count = 1
    clip_norm: Positive | None = None
    clip_value: Positive | None = None
    freeze_encoder: Natural | Literal["always"] = 0
    ema: Annotated[float, Range(0, 0.99999)] | None = None
    monitor: MonitoredMetric = "foreground_iou"
    patience: Count | None = None

    seed: Seed = 0
    device: str = "auto"
    precision: Precision = "auto"
    workers: Annotated[int, Range(0, 256)] | None = None
    compile: bool = False
    tensorboard: bool = False

    def has_saved_model(self) -> bool:
        """Return whether `model` is a checkpoint to fine-tune."""
        return self.model is not None and is_saved_model(self.model)

    def has_encoder_weights(self, has_default_weights: bool) -> bool:
        """Return whether pretrained weights exist for the encoder, whether or not the run loads them."""
        is_pretrained_instance = self.model is None and self.pretrained
        return has_default_weights or is_pretrained_instance or bool(self.get_used_encoder_weights())

    def get_used_encoder_weights(self) -> str | None:
        """Return `encoder_weights`, or None where it does not apply: from scratch, or when fine-tuning."""
        if self.encoder_weights is None or not self.pretrained or self.has_saved_model():
            return None
        return self.encoder_weights

    def is_encoder_frozen(self, epoch: int) -> bool:
        """Return whether `freeze_encoder` covers the one-based `epoch`."""
        return self.freeze_encoder == "always" or epoch <= self.freeze_encoder

    def is_augmented(self) -> bool:
        return bool(self.augment and self.augment.transforms)

    def get_augmentation_backend(self, device: torch.device) -> AugmentationBackend:
        if self.augment_with != "auto":
            return self.augment_with
        return "torch" if device.type == "cuda" else "albumentations"

    def count_feature_views(self) -> int:
        """Return the number of views per frame for which a frozen encoder's features are cached, which may be 0."""
        if not self.is_augmented():
            return 1
        return self.feature_views or 0

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON types, with `model` and `data` first and without the disabled transforms."""
        ordered_values = {"model": None, "data": None} | asdict(self)
        values = json.loads(json.dumps(ordered_values))  # converts tuples to lists
        if self.augment:
            values["augment"] = {name: transform for name, transform in values["augment"].items() if transform}
        return values

    def to_yaml(self, omit_if_default: Collection[str] = ()) -> bytes:
        omitted_keys = {key for key in omit_if_default if getattr(self, key) == getattr(Settings, key)}
        values = {key: value for key, value in self.to_dict().items() if key not in omitted_keys}
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None).encode()


def get_component_names(model: PathLike) -> tuple[str, str]:
    """Return the decoder and the encoder of a model name or a saved model."""
    if not is_saved_model(model):
        return parse_model_name(str(model))
    config, _ = read_config(locate_model_directory(model))
    return config.decoder, config.encoder


def resolve_settings(
    config: PathLike | None,
    overrides: Mapping[str, Any],
    saved: Settings | None = None,
    snapshot: ModelSnapshot | None = None,
) -> Settings:
    """Merge the recipe, the file `config` and `overrides`, whose keys may be dotted, in rising order of precedence.

    The `saved` settings of a resumed run replace the recipe. The `snapshot` of a `Model` instance replaces the part of
    the recipe that describes the model.
    """
    file_values = read_yaml(Path(config).expanduser()) if config else {}
    schema.parse(Settings, file_values, str(config))  # each source is validated alone, so that an error names it
    recipe_name = overrides.get("recipe") or file_values.get("recipe")
    if saved:
        base_values = asdict(saved)
    else:
        model = snapshot.config.name if snapshot else overrides.get("model") or file_values.get("model")
        recipe_name = str(recipe_name or _get_default_recipe(model))
        base_values = {**registry.load("recipe", recipe_name), "recipe": recipe_name}
        if snapshot:
            base_values |= snapshot.get_default_settings()
    schema.parse(Settings, base_values, f"The recipe {recipe_name!r}")

    values = copy.deepcopy({**base_values, **file_values})
    # Parents are assigned first, so that a dotted key refines its parent's value regardless of the argument order.
    for key in sorted(overrides, key=lambda key: key.count(".")):
        key_path = key.replace("-", "_").split(".")
        _set_nested_value(values, key_path, copy.deepcopy(overrides[key]))
    _make_paths_absolute(values)
    settings = schema.parse(Settings, values, "Settings")
    return _apply_resume_changes(saved, settings) if saved else settings


def _get_default_recipe(model: Any) -> str:
    """Return the recipe of the model's decoder. An invalid `model` is reported later, with more context."""
    if isinstance(model, str | os.PathLike):
        with suppress(SurgzooError):
            decoder, _ = get_component_names(model)
            return getattr(registry.load("decoder", decoder), "default_recipe", Settings.recipe)
    return Settings.recipe


def _set_nested_value(values: dict[str, Any], key_path: list[str], value: Any) -> None:
    *parent_keys, leaf_key = key_path
    for key in parent_keys:
        child = values.get(key)
        if isinstance(child, str):  # a block that was selected by name keeps that name when it gains an option
            values[key] = {"name": child}
        elif not isinstance(child, dict):
            values[key] = {}
        values = values[key]
    values[leaf_key] = value


def _make_paths_absolute(values: dict[str, Any]) -> None:
    """Resolve local paths in place, so that a run can be resumed from any working directory."""
    local_path_predicates: dict[str, Callable[[Any], bool]] = {
        "model": is_local_model,
        "data": is_local_dataset,
        "unlabelled": lambda path: True,
        "teacher": lambda model: is_local_model(model) or is_onnx(model),
        "encoder_weights": lambda weights: not is_model_address(weights),
        "split": lambda split: is_saved_split(str(split)),
    }
    for key, is_local_path in local_path_predicates.items():
        if key in values:
            values[key] = _resolve_paths(values[key], is_local_path)


def _resolve_paths(value: Any, is_local_path: Callable[[Any], bool]) -> Any:
    if isinstance(value, list | tuple):
        return [_resolve_paths(item, is_local_path) for item in value]
    if value and isinstance(value, str | os.PathLike) and is_local_path(value):
        return str(Path(value).expanduser().resolve())
    return value


def _apply_resume_changes(saved: Settings, requested: Settings) -> Settings:
    """Return `saved` with the changes in `requested`, or raise if one is not allowed on resume."""
    changes = {}
    for name, value in vars(requested).items():
        saved_value = getattr(saved, name)
        if value == saved_value or (value is None and name in _INHERITED_IF_NONE):
            continue
        if name not in _MUTABLE_ON_RESUME:
            raise ConfigError(
                f"Cannot resume with {name}={value}: the run was started with {name}={saved_value}. "
                "Remove that setting, or start a new run with a different `out=`."
            )
        changes[name] = value
    return replace(saved, **changes)
