"""Finds plugins through entry points. Listing reads metadata only; a plugin is imported when it is used."""

import copy
import re
import sys
from collections.abc import Mapping
from functools import cache, partial
from importlib import metadata
from importlib.metadata import EntryPoint, EntryPoints
from typing import Any

from surgzoo import schema
from surgzoo.errors import ConfigError, SurgzooError, create_unknown_name_error
from surgzoo.utils.text import get_first_line

KINDS = {
    "decoder": "decoders",
    "encoder": "encoders",
    "block": "blocks",
    "head": "heads",
    "loss": "losses",
    "dataset": "datasets",
    "recipe": "recipes",
    "card": "cards",
    "converter": "converters",
    "writer": "writers",
}


_in_process: dict[tuple[str, str], Any] = {}  # by group and name


def register(kind: str, name: str, plugin: Any = None) -> Any:
    """Register a plugin for this process only, as in a notebook.

    Registering a name again replaces the plugin, but an installed plugin cannot be replaced.

    Args:
        kind: "decoder", "encoder", "block", "head", "loss", "dataset", "recipe", "card", "converter" or "writer".
        name: Lowercase letters, digits and underscores. A decoder's name has no underscore. The name of a
            `PretrainedEncoder` is `<timm architecture>.<tag>`.
        plugin: The object that an entry point would name. Omit it to use `register` as a decorator.

    Returns:
        `plugin`, or a decorator if it is omitted.

    Raises:
        ConfigError: `kind` is unknown, or `name` is invalid or belongs to an installed plugin.
    """
    if plugin is None:
        return partial(register, kind, name)
    check_name(kind, name)
    _in_process[_get_group_name(kind), name] = plugin
    return plugin


def has_in_process_plugins() -> bool:
    return bool(_in_process)


def check_name(kind: str, name: str) -> None:
    """Raise unless a new plugin may take `name`."""
    tag_pattern = r"(\.[a-z0-9_]+)?" if _get_group_name(kind) == "surgzoo.encoders" else ""
    if not re.fullmatch(f"[a-z][a-z0-9_]*{tag_pattern}", name):
        raise ConfigError(f"name: expected lowercase letters, digits and underscores, as in mynet2, got {name!r}.")
    if _get_group_name(kind) == "surgzoo.decoders" and "_" in name:
        raise ConfigError(f"A decoder's name ends at the first underscore. Call it {name.replace('_', '')!r}.")
    if distribution_name := get_distribution_name(kind, name):
        raise ConfigError(f"The {kind} {name!r} already comes from {distribution_name}. Choose another name.")


def list_plugins(kind: str, distribution: str | None = None) -> list[str]:
    """List the plugins of one kind, without importing them.

    Args:
        kind: A kind of plugin, singular or plural, such as "decoder" or "losses".
        distribution: List only the plugins of this installed distribution.

    Returns:
        The sorted names.

    Raises:
        ConfigError: `kind` is unknown, or `distribution` is not installed.
    """
    group_name = _get_group_name(kind)
    if distribution is None:
        in_process_names = {name for group, name in _in_process if group == group_name}
        return sorted(_get_entry_points(kind).names | in_process_names)
    try:
        entry_points = metadata.distribution(distribution).entry_points
    except metadata.PackageNotFoundError:
        raise ConfigError(f"The distribution {distribution!r} is not installed. Install it with pip.") from None
    return sorted(entry_points.select(group=group_name).names)


def load(kind: str, name: str) -> Any:
    """Import a plugin and return the object that its entry point names."""
    key = (_get_group_name(kind), name)
    if key in _in_process:
        return _in_process[key]
    entry_points = list(_get_entry_points(kind).select(name=name))
    if not entry_points:
        raise create_unknown_name_error(kind, name, list_plugins(kind))
    if len(entry_points) > 1:
        providers = " and ".join(sorted(map(_format_provider, entry_points)))
        raise SurgzooError(f"The {kind} {name!r} is provided by {providers}. Uninstall all but one.")
    try:
        return entry_points[0].load()
    except (Exception, SystemExit) as error:  # a script may exit as it is imported
        raise SurgzooError(
            f"The {kind} {name!r} from {_format_provider(entry_points[0])} cannot be imported "
            f"({type(error).__name__}: {get_first_line(error)}). Reinstall or remove that package."
        ) from error


def build(kind: str, name: str, injected_kwargs: Mapping[str, Any], options: Mapping[str, Any] | None = None) -> Any:
    """Construct a plugin from the `injected_kwargs` that it declares, and from the user's `options`."""
    plugin = load(kind, name)
    is_module_instance = hasattr(plugin, "forward") and not isinstance(plugin, type)
    factory = (lambda: copy.deepcopy(plugin)) if is_module_instance else plugin
    kwargs = schema.bind_arguments(factory, injected_kwargs, options or {}, f"The {kind} {name!r}")
    return factory(**kwargs)


def get_distribution_name(kind: str, name: str) -> str | None:
    """Return the distribution that provides a plugin, or None for an unknown or in-process plugin."""
    entry_points = _get_entry_points(kind).select(name=name)
    return next((entry_point.dist.name for entry_point in entry_points if entry_point.dist), None)


def _get_entry_points(kind: str) -> EntryPoints:
    return _scan_entry_points(tuple(sys.path)).select(group=_get_group_name(kind))


def _get_group_name(kind: str) -> str:
    plural = KINDS.get(kind, kind)
    if plural not in KINDS.values():
        raise create_unknown_name_error("kind of plugin", kind, KINDS)
    return f"surgzoo.{plural}"


@cache
def _scan_entry_points(search_path: tuple[str, ...]) -> EntryPoints:
    """Return surgzoo's entry points. `search_path` is the cache key, so a change of `sys.path` causes a new scan."""
    group_names = {f"surgzoo.{plural}" for plural in KINDS.values()}
    return EntryPoints(entry_point for entry_point in metadata.entry_points() if entry_point.group in group_names)


def _format_provider(entry_point: EntryPoint) -> str:
    return f"{entry_point.dist.name} {entry_point.dist.version}" if entry_point.dist else entry_point.value
