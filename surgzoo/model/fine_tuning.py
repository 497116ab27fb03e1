"""Adapts a saved model to other classes, head options or another size."""

import itertools
import logging
from dataclasses import replace
from typing import Any

from surgzoo import schema
from surgzoo.checkpoint.config import ModelConfig
from surgzoo.errors import ConfigError
from surgzoo.model.class_names import count_outputs, rename_classes
from surgzoo.model.heads import build_head, run_resolve_hooks, select_head_args, unwrap_head
from surgzoo.model.segmentation_model import Model
from surgzoo.nn import WrapperHead
from surgzoo.utils.text import format_count

log = logging.getLogger(__name__)


def apply_overrides(model: Model, overrides: dict[str, Any]) -> Model:
    """Apply the arguments of `create` to a saved model, in place."""
    old_config = model.config
    config = _parse_overrides(old_config, overrides)
    new_table = config.class_table
    kept_table = rename_classes(old_config.classes, new_table) if new_table else old_config.class_table
    has_other_classes = bool(new_table) and not kept_table

    saved_args = select_head_args(config.head, model.decoder, old_config.head_args)
    head_args = config.head_args if "head_args" in overrides else {}
    if new_table:
        # The saved arguments can refer to class IDs, which mean nothing for other classes.
        valid_saved_args = {} if has_other_classes else saved_args
        head_args = run_resolve_hooks(config.head, valid_saved_args | head_args, new_table)
    config = replace(config, head_args=saved_args | head_args)

    if has_other_classes or config.num_classes != old_config.num_classes:
        reset_head(model, config)
        model.config = replace(model.config, class_table=new_table)
        return model
    config = replace(config, class_table=kept_table)
    if (config.head, config.head_args) != (old_config.head, old_config.head_args):
        _replace_head(model, config)
    else:
        model.config = config if config.size == old_config.size else config.drop_scores()
    return model


def _parse_overrides(saved_config: ModelConfig, overrides: dict[str, Any]) -> ModelConfig:
    """Return `saved_config` with `overrides`. Its `class_table` is that of `overrides`, if any."""
    defaults = vars(saved_config) | {"class_table": None}
    table = overrides.get("class_table")
    if table and len(table) != len(saved_config.classes):
        defaults["num_classes"] = count_outputs(table)
    config = schema.parse(ModelConfig, defaults | overrides, saved_config.name)
    if (config.decoder_args, config.encoder_args) != (saved_config.decoder_args, saved_config.encoder_args):
        raise ConfigError(
            "decoder_args and encoder_args cannot change on trained weights. "
            "Omit them, or pass a model name with pretrained='encoder'."
        )
    return config


def reset_head(model: Model, config: ModelConfig) -> None:
    """Replace the head of `model` with an untrained one for the classes of `config`."""
    model.head = build_head(config.head, model.decoder, config.num_classes, config.head_args)
    model.config = replace(config.drop_scores(), class_table=None)
    model.mark_untrained("head")
    output_count = format_count(config.num_classes, "output")
    log.warning("The head is reset for %s; the old class names are dropped.", output_count)


def _replace_head(model: Model, config: ModelConfig) -> None:
    """Build the head of `config` for the same classes. Each module whose structure is unchanged keeps its weights."""
    old_config = model.config
    was_trained = model.trained
    old_base, old_wrappers = unwrap_head(model.head)
    model.head = build_head(config.head, model.decoder, config.num_classes, config.head_args)
    model.config = config.drop_scores()

    base, wrappers = unwrap_head(model.head)
    keeps_base = repr(base) == repr(old_base)
    if keeps_base:
        base.load_state_dict(old_base.state_dict())
        # A wrapper's weights can affect the prediction, as those of Super-Label's second head do.
        for wrapper, old_wrapper in itertools.product(wrappers, old_wrappers):
            arg_names = schema.get_parameters(type(wrapper))
            has_same_args = all(config.head_args.get(key) == old_config.head_args.get(key) for key in arg_names)
            if type(wrapper) is type(old_wrapper) and has_same_args:
                _copy_wrapper_weights(old_wrapper, wrapper)

    untrained_modules = [] if keeps_base and was_trained else ["head"]
    model.mark_untrained(*untrained_modules)
    outcome = "base keeps its weights" if keeps_base else "weights are new"
    log.warning("The head is now %r; its %s.", config.head, outcome)


def _copy_wrapper_weights(source: WrapperHead, destination: WrapperHead) -> None:
    weights = {key: tensor for key, tensor in source.state_dict().items() if not key.startswith("inner.")}
    destination.load_state_dict(weights, strict=False)
