"""Composes a base loss with the wrapper losses of a model's heads."""

from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor, nn

from surgzoo import registry, schema
from surgzoo.classes import IGNORE_INDEX
from surgzoo.errors import ConfigError, SurgzooError, create_unknown_name_error
from surgzoo.model.heads import unwrap_head
from surgzoo.model.loss_adapter import TorchLossAdapter
from surgzoo.model.loss_sum import WeightedLossSum, parse_loss_terms
from surgzoo.model.segmentation_model import Model
from surgzoo.nn import Loss, Outputs, WrapperLoss

_INJECTED_KEYWORDS = {"ignore_index", "class_weights"}


def create_loss(
    name: str | None = None,
    model: Model | None = None,
    *,
    ignore_index: int = IGNORE_INDEX,
    class_weights: Sequence[float] | Tensor | None = None,
    **options: Any,
) -> nn.Module:
    """Build a segmentation loss.

    Args:
        name: The base loss, such as "ce_dice", or a weighted sum, such as "ce_dice+0.25*lovasz". With `model`, the
            default is the decoder's `default_loss`, and the name of a wrapper head's loss selects the base loss of its
            paper.
        model: The model to train. The loss then takes `model.outputs(x)`, and includes the terms of every wrapper head.
        ignore_index: The target value of pixels that are excluded from the loss.
        class_weights: One weight per class, so two for a single output channel. They go to every term that takes them.
        **options: Keyword arguments of the loss plugins, such as `gamma` of "focal". Each goes to the wrapper losses
            that declare it, or else to every term of the base loss that does.

    Returns:
        A module that maps NxKxHxW logits (or `model.outputs(x)`) and an NxHxW target of class IDs to a scalar.

    Raises:
        ConfigError: Both `name` and `model` are None, `name` is unknown, malformed or needs a wrapper head, or no
            term accepts `class_weights` or one of `options`.
    """
    ignore_index = schema.parse(int, ignore_index, "ignore_index")
    wrapper_heads = unwrap_head(model.head)[1] if model else []
    if model:
        name = get_base_loss_name(name, model)
    if name is None:
        raise ConfigError(f"create_loss needs a model or a name: {', '.join(registry.list_plugins('loss'))}.")
    check_loss_name(name)
    weight_by_name = parse_loss_terms(name)
    first_name = next(iter(weight_by_name))
    if _is_wrapper(first_name):
        raise ConfigError(
            f'The loss {first_name!r} requires its wrapper head. Build the model with `head="{first_name}"` and pass a '
            "base loss, as in create_loss('ce_dice', model=model)."
        )
    if class_weights is not None and not accepts_class_weights(name):
        raise ConfigError(f"The loss {name!r} takes no class_weights. Omit them, or choose another loss.")

    options_by_wrapper = [_select_options(head.loss, options) for head in wrapper_heads]
    wrapper_option_names = set().union(*options_by_wrapper)
    base_options = {key: value for key, value in options.items() if key not in wrapper_option_names}
    options_by_term = _distribute_options(name, base_options)
    is_sum = _is_sum(weight_by_name)

    def build_term(term_name: str, injected_kwargs: Mapping[str, Any]) -> nn.Module:
        term_kwargs = {"ignore_index": ignore_index, **injected_kwargs}
        loss = registry.build("loss", term_name, term_kwargs, options_by_term[term_name])
        must_apply_ignore_index = ignore_index != IGNORE_INDEX and "ignore_index" not in _get_parameter_names(term_name)
        if isinstance(loss, Loss):
            if must_apply_ignore_index:
                loss.ignore_index = ignore_index
            return loss
        if model or is_sum or must_apply_ignore_index:
            return TorchLossAdapter(loss, term_name, ignore_index)
        return loss

    def build_base_loss(**injected_kwargs: Any) -> nn.Module:
        terms = [build_term(term_name, injected_kwargs) for term_name in weight_by_name]
        return WeightedLossSum(terms, list(weight_by_name.values())) if is_sum else terms[0]

    unweighted_loss = build_base_loss()
    base_loss = unweighted_loss
    if class_weights is not None:
        base_loss = build_base_loss(class_weights=torch.as_tensor(class_weights, dtype=torch.float32))
    if model is None:
        return base_loss

    loss: nn.Module = _LogitsLoss(base_loss)
    for head, wrapper_options in zip(wrapper_heads, options_by_wrapper, strict=True):
        injected_kwargs = {
            "ignore_index": ignore_index,
            "inner": loss,
            "base": base_loss,
            "unweighted": unweighted_loss,
            "head": head,
        }
        loss = registry.build("loss", head.loss, injected_kwargs, wrapper_options)
    if wrapper_heads:
        loss.register_forward_pre_hook(_check_input_is_outputs)
    return loss


def get_base_loss_name(name: str | None, model: Model) -> str:
    """Resolve None to the decoder's default loss, and the loss of a wrapper head to its `paper_base`."""
    _, wrapper_heads = unwrap_head(model.head)
    if any(head.loss == name for head in wrapper_heads):
        return registry.load("loss", str(name)).paper_base
    return name or model.default_loss


def check_loss_name(name: str) -> None:
    """Raise unless `name` is a loss plugin, or a weighted sum of base losses."""
    weight_by_name = parse_loss_terms(name)
    for term_name in weight_by_name:
        if _is_wrapper(term_name) and _is_sum(weight_by_name):
            raise ConfigError(
                f"The loss {term_name!r} belongs to a wrapper head, so it cannot be a term of {name!r}. "
                f'Remove the term: `head="{term_name}"` adds it to any loss.'
            )


def accepts_class_weights(name: str) -> bool:
    """Return whether any term of `name` takes `class_weights`."""
    return any("class_weights" in _get_parameter_names(term_name) for term_name in parse_loss_terms(name))


class _LogitsLoss(nn.Module):
    """Applies a base loss to the "logits" of a model's outputs."""

    def __init__(self, base: nn.Module) -> None:
        super().__init__()
        self.base = base

    def forward(self, outputs: Outputs | Tensor, target: Tensor) -> Tensor:
        logits = outputs if isinstance(outputs, Tensor) else outputs["logits"]
        return self.base(logits, target)


def _is_sum(weight_by_name: Mapping[str, float]) -> bool:
    return list(weight_by_name.values()) != [1]


def _is_wrapper(plugin_name: str) -> bool:
    plugin = registry.load("loss", plugin_name)
    return isinstance(plugin, type) and issubclass(plugin, WrapperLoss)


def _get_parameter_names(plugin_name: str) -> set[str]:
    """Return the names of the plugin's parameters, without `*args` and `**kwargs`."""
    parameters = schema.get_parameters(registry.load("loss", plugin_name))
    variadic_kinds = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return {name for name, parameter in parameters.items() if parameter.kind not in variadic_kinds}


def _select_options(plugin_name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    parameter_names = _get_parameter_names(plugin_name)
    return {key: value for key, value in options.items() if key in parameter_names}


def _distribute_options(name: str, options: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return the options of each term of `name`, and raise for an option that no term declares."""
    term_names = list(parse_loss_terms(name))
    if len(term_names) == 1:  # it may take `**kwargs`, and `registry.build` rejects any other unknown option
        return {term_names[0]: options}
    valid_names = set().union(*map(_get_parameter_names, term_names)) - _INJECTED_KEYWORDS
    for key in options:
        if key not in valid_names:
            raise create_unknown_name_error(f"option of the loss {name!r}:", key, valid_names)
    return {term_name: _select_options(term_name, options) for term_name in term_names}


def _check_input_is_outputs(loss: nn.Module, inputs: tuple) -> None:
    if inputs and not isinstance(inputs[0], Mapping):
        raise SurgzooError("This loss also trains the model's auxiliary heads: pass model.outputs(x), not model(x).")
