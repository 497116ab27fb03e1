"""Detects settings that differ from the recipe's but have no effect in combination with the others."""

from collections.abc import Iterator

import numpy as np

from surgzoo.errors import ConfigError, format_unused_setting
from surgzoo.model.encoder_spec import has_default_weights
from surgzoo.model.names import explain_unused_tag
from surgzoo.training.repeat_factors import compute_repeat_factors, count_epoch_samples
from surgzoo.training.settings import Settings, get_component_names, resolve_settings
from surgzoo.training.snapshot import ModelSnapshot

NO_VALIDATION_CAUSE = "the split has no validation set"


def require_effective_settings(
    settings: Settings,
    pixel_counts: np.ndarray | None = None,
    snapshot: ModelSnapshot | None = None,
    *,
    has_validation: bool = True,
) -> None:
    """Raise for the first setting that has no effect."""
    for key, cause in find_unused_settings(settings, pixel_counts, snapshot, has_validation=has_validation).items():
        raise ConfigError(format_unused_setting(key, getattr(settings, key), cause))


def find_unused_settings(
    settings: Settings,
    pixel_counts: np.ndarray | None = None,
    snapshot: ModelSnapshot | None = None,
    *,
    has_validation: bool = True,
) -> dict[str, str]:
    """Return the key of each overridden setting that has no effect, with the cause.

    `pixel_counts` are those of the training frames. Without them, the settings that depend on the data are not checked.
    """
    recipe = resolve_settings(None, {"recipe": settings.recipe})
    causes = dict(_iterate_inapplicable_settings(settings, snapshot))
    if not has_validation:
        causes |= dict.fromkeys(["monitor", "patience"], NO_VALIDATION_CAUSE)
    if settings.repeat_threshold and pixel_counts is not None:
        # A threshold that repeats nothing still has an effect if it replaces one that does.
        threshold = max(settings.repeat_threshold, recipe.repeat_threshold or 0)
        if count_epoch_samples(compute_repeat_factors(pixel_counts, threshold)) == len(pixel_counts):
            causes["repeat_threshold"] = "no class is rare enough in the training frames for one to be repeated"
    if settings.min_epoch_size and pixel_counts is not None:
        sample_count = settings.epoch_repeats * len(pixel_counts)
        # As above, a value also has an effect if it replaces one that does.
        if max(settings.min_epoch_size, recipe.min_epoch_size or 0) <= sample_count:
            causes["min_epoch_size"] = f"an epoch already has {sample_count:,} samples"
    return {key: cause for key, cause in causes.items() if getattr(settings, key) not in (getattr(recipe, key), None)}


def _iterate_inapplicable_settings(settings: Settings, snapshot: ModelSnapshot | None) -> Iterator[tuple[str, str]]:
    if not settings.unlabelled:
        for key in ("teacher", "teacher_temperature", "unlabelled_count", "unlabelled_fraction"):
            yield key, "there are no unlabelled frames"
    if settings.schedule != "step":
        for key in ("decay", "decay_every"):
            yield key, f"schedule is {settings.schedule}, not step"
    if settings.augment_with == "torch" and settings.workers:
        yield "workers", "augment_with is torch, which uses no worker processes"
    if settings.encoder_lr_scale == 0:
        yield "layer_decay", "encoder_lr_scale is 0"
    if snapshot and snapshot.is_encoder_frozen:
        for key in ("encoder_lr_scale", "layer_decay"):
            yield key, "the encoder of the Model instance has requires_grad=False"
    if settings.is_encoder_frozen(settings.epochs) and _has_encoder_weights(settings, snapshot):
        yield "layer_decay", f"freeze_encoder={settings.freeze_encoder} freezes the encoder in every epoch"
        if not settings.is_augmented():
            yield "feature_views", "augment is off, so each frame has one view"
    else:
        for key in ("feature_views", "feature_crop"):
            yield key, "the encoder is not frozen in every epoch"
    if settings.has_saved_model():
        for key in ("weights_tag", "encoder_weights"):
            yield key, "the model is a checkpoint, which has its own weights"
    elif settings.encoder_weights is not None:
        yield "weights_tag", "encoder_weights replaces the pretrained weights"
        if not settings.pretrained:
            yield "encoder_weights", "pretrained is false"
    elif settings.weights_tag:
        cause = explain_unused_tag(str(settings.model), settings.weights_tag)
        if cause:
            yield "weights_tag", cause


def _has_encoder_weights(settings: Settings, snapshot: ModelSnapshot | None) -> bool:
    """Return whether pretrained weights exist for the model's encoder. Without them, it is never frozen."""
    _, encoder = get_component_names(snapshot.config.name if snapshot else str(settings.model))
    return settings.has_encoder_weights(has_default_weights(encoder))
