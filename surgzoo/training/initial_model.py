"""Builds the model that a new run starts from."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from surgzoo.checkpoint.config import UNKNOWN_DATA, Crop, ModelConfig
from surgzoo.checkpoint.directory import locate_model_directory, read_config
from surgzoo.checkpoint.provenance import Provenance
from surgzoo.classes import ClassTable
from surgzoo.data import Dataset
from surgzoo.data.splits import Split
from surgzoo.imaging.io import read_image_size
from surgzoo.model import Model, create, create_loss
from surgzoo.model.class_names import count_outputs
from surgzoo.model.fine_tuning import reset_head
from surgzoo.model.heads import get_example_head_args, get_head_hooks, run_resolve_hooks
from surgzoo.model.losses import check_loss_name
from surgzoo.model.names import apply_weights_tag, is_saved_model
from surgzoo.training.automatic_settings import compute_default_size
from surgzoo.training.initialization import apply_he_initialization, initialize_class_priors
from surgzoo.training.settings import Settings

log = logging.getLogger(__name__)


def validate_model_settings(model_name: str, settings: Settings) -> None:
    """Build a throwaway model and loss, so that an invalid name or option fails before any data is read."""
    if is_saved_model(model_name):
        read_saved_config(model_name)
        if settings.loss:
            check_loss_name(settings.loss)
        return
    head_args = settings.head_args | get_example_head_args(settings.head, num_classes=2)
    model = _create_model(model_name, replace(settings, head_args=head_args), num_classes=None, pretrained=False)
    create_loss(settings.loss, model, **settings.loss_args)


def resolve_head_args(model_name: str, settings: Settings, table: ClassTable) -> Settings:
    """Return `settings` with the `head_args` that the head derives from the class table."""
    uses_saved_head = is_saved_model(model_name) and not settings.head
    saved_config = read_saved_config(model_name) if uses_saved_head else None
    head = saved_config.head if saved_config else settings.head
    if not (head and get_head_hooks(head, "resolve_args")):
        return settings
    head_args = settings.head_args
    if not head_args and saved_config and saved_config.classes.names == table.names:
        head_args = saved_config.head_args
    return replace(settings, head_args=run_resolve_hooks(head, head_args, table))


def read_saved_config(model_name: str) -> ModelConfig:
    config, _ = read_config(locate_model_directory(model_name))
    return config


def create_initial_model(
    model_name: str, settings: Settings, table: ClassTable, class_frequencies: Tensor, *, keep_head: bool
) -> Model:
    """Create or load a model for the classes of `table`, and initialize its new layers."""
    settings = resolve_head_args(model_name, settings, table)
    model = _create_model(model_name, settings, num_classes=count_outputs(table), pretrained=settings.pretrained)
    is_fine_tuning = is_saved_model(model_name)

    if is_fine_tuning and not settings.pretrained:
        log.warning("`pretrained=False` has no effect: %s is loaded with all its weights.", model_name)

    if is_fine_tuning and not model.config.provenance:
        _, was_trained = read_config(locate_model_directory(model_name))
        if was_trained:
            model.config = replace(model.config, sources=(*model.config.sources, UNKNOWN_DATA))
    if model.config.class_table and not keep_head:
        reset_head(model, model.config)
    if not model.trained:
        initialize_new_modules(model, {"head"} if is_fine_tuning else {"decoder", "head"}, settings, class_frequencies)
    return model


def initialize_new_modules(model: Model, names: set[str], settings: Settings, class_frequencies: Tensor) -> None:
    """Apply the initialization of `settings` to the child modules `names`."""
    if settings.init == "he":
        apply_he_initialization(nn.ModuleList(module for name, module in model.named_children() if name in names))
    if settings.balance_classes and "head" in names:
        initialize_class_priors(model, class_frequencies)


def record_training_data(model: Model, settings: Settings, dataset: Dataset, split: Split) -> None:
    """Set the preprocessing, the classes and the provenance in the model's config."""
    config = model.config
    provenance = config.provenance or Provenance()
    model.config = replace(
        config.drop_scores(),
        size=settings.size or config.size or compute_default_size(dataset, model),
        mean=settings.mean or config.mean,
        std=settings.std or config.std,
        bit_depth=dataset.bit_depth,
        crop=_find_crop(dataset),
        class_table=dataset.table,
        provenance=provenance.record_training(
            split.train, split.val, len(dataset.frames), split.list_excluded(dataset.frames)
        ),
    )


def _create_model(model_name: str, settings: Settings, *, num_classes: int | None, pretrained: bool) -> Model:
    options: Mapping[str, Any] = {
        "num_classes": num_classes,
        "head": settings.head,
        "decoder_args": settings.decoder_args,
        "encoder_args": settings.encoder_args,
        "head_args": settings.head_args,
    }
    if is_saved_model(model_name):
        return create(model_name, **options)
    if settings.encoder_weights is not None:
        return create(model_name, encoder_weights=settings.encoder_weights if pretrained else None, **options)
    # Only encoder weights: the full weights that a card registers may have been trained on the validation videos.
    return create(apply_weights_tag(model_name, settings.weights_tag), "encoder" if pretrained else False, **options)


def _find_crop(dataset: Dataset) -> Crop | None:
    for frame in dataset.frames:
        if frame.crop:
            return Crop(read_image_size(frame.image), frame.crop)
    return None
