"""Composes a base head and wrapper heads from a name such as "plain", "pyramid" or "plain+pyramid"."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import nn

from surgzoo import registry, schema
from surgzoo.classes import ClassTable
from surgzoo.errors import ConfigError, create_unknown_name_error
from surgzoo.nn import Decoder, WrapperHead
from surgzoo.nn.block_adapter import AdaptedDecoder

_INJECTED_KEYWORDS = {"decoder", "channels", "strides", "num_classes", "inner", "new_head"}


def build_head(name: str, decoder: Any, num_classes: int, head_args: Mapping[str, Any]) -> nn.Module:
    """Build the head `name` for `decoder`. Each of `head_args` goes to every head that declares it."""
    base_name, wrapper_names = _resolve_head_names(name, decoder)
    arg_names_by_head = {head_name: get_head_arg_names(head_name) for head_name in (base_name, *wrapper_names)}
    valid_arg_names = set().union(*arg_names_by_head.values())
    for arg_name in head_args:
        if arg_name not in valid_arg_names:
            raise create_unknown_name_error(f"option of the head {name!r}:", arg_name, valid_arg_names)

    def build_module(head_name: str, num_classes: int, **wrapper_kwargs: Any) -> nn.Module:
        injected_kwargs = {
            "decoder": decoder.inner if isinstance(decoder, AdaptedDecoder) else decoder,
            "channels": decoder.channels,
            "strides": decoder.strides,
            "num_classes": num_classes,
            **wrapper_kwargs,
        }
        options = {key: value for key, value in head_args.items() if key in arg_names_by_head[head_name]}
        return registry.build("head", head_name, injected_kwargs, options)

    head = build_module(base_name, num_classes)
    for wrapper_name in wrapper_names:
        head = build_module(wrapper_name, num_classes, inner=head, new_head=partial(build_module, base_name))
    return head


def get_head_arg_names(name: str) -> set[str]:
    """Return the keys of `head_args` that any of the heads in `name` accepts."""
    return {key for plugin in _load_heads(name) for key in schema.get_parameters(plugin)} - _INJECTED_KEYWORDS


def get_head_hooks(name: str | None, hook_name: str) -> list[Callable[..., dict[str, Any]]]:
    """Return the optional classmethod `hook_name` of each head in `name` that defines it."""
    plugins = _load_heads(name) if name else []
    return [getattr(plugin, hook_name) for plugin in plugins if hasattr(plugin, hook_name)]


def run_resolve_hooks(name: str, head_args: dict[str, Any], class_table: ClassTable) -> dict[str, Any]:
    """Return `head_args` with the values that the heads in `name` derive from `class_table`."""
    for resolve_args in get_head_hooks(name, "resolve_args"):
        head_args = resolve_args(head_args, class_table)
    return head_args


def get_example_head_args(name: str | None, num_classes: int) -> dict[str, Any]:
    """Return placeholders for the `head_args` that depend on a dataset, valid for `num_classes`."""
    args: dict[str, Any] = {}
    for get_example_args in get_head_hooks(name, "get_example_args"):
        args |= get_example_args(num_classes)
    return args


def select_head_args(name: str, decoder: Any, head_args: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `head_args` that the head `name` accepts on `decoder`."""
    base_name, wrapper_names = _resolve_head_names(name, decoder)
    arg_names = get_head_arg_names("+".join([base_name, *wrapper_names]))
    return {key: value for key, value in head_args.items() if key in arg_names}


def unwrap_head(head: nn.Module) -> tuple[nn.Module, list[WrapperHead]]:
    """Return the base head, and its wrappers from the innermost to the outermost."""
    wrappers: list[WrapperHead] = []
    while isinstance(head, WrapperHead):
        wrappers.insert(0, head)
        head = head.inner
    return head, wrappers


def _split_head_name(name: str) -> list[str]:
    return [head_name.strip() for head_name in name.split("+")]


def _load_heads(name: str) -> list[Any]:
    return [registry.load("head", head_name) for head_name in _split_head_name(name)]


def _resolve_head_names(name: str, decoder: Any) -> tuple[str, list[str]]:
    """Return the name of the base head, by default the decoder's `own_head`, and those of its wrappers."""
    head_names = _split_head_name(name)
    wrapper_names = [head_name for head_name in head_names if _is_wrapper(head_name)]
    base_names = [head_name for head_name in head_names if head_name not in wrapper_names]
    if len(base_names) > 1 or len(set(wrapper_names)) < len(wrapper_names):
        raise ConfigError(f"head: expected at most one base head and each wrapper once, got {name!r}.")
    base_name = base_names[0] if base_names else getattr(decoder, "own_head", Decoder.own_head)
    return base_name, wrapper_names


def _is_wrapper(name: str) -> bool:
    plugin = registry.load("head", name)
    return isinstance(plugin, type) and issubclass(plugin, WrapperHead)
