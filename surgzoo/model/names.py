"""Parses and lists model names: `<decoder>_<encoder>`, or a decoder alone, which selects its paper's encoder."""

import json
import os
import shlex
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path

import timm

from surgzoo import registry, schema
from surgzoo.checkpoint.architecture_card import check_weights_installed, find_registered_weights, suggest_weights
from surgzoo.checkpoint.directory import find_named_weights
from surgzoo.errors import ConfigError, SurgzooError, create_unknown_name_error
from surgzoo.hub.client import is_model_address
from surgzoo.model.heads import get_example_head_args
from surgzoo.nn.blocks import get_block_role
from surgzoo.utils.files import PathLike

_EXAMPLE_ENCODER = "resnet18"


@schema.check_keywords
def list_models(pattern: str = "*") -> list[str]:
    """List the model names that `create` accepts: every decoder with every encoder.

    Args:
        pattern: A case-sensitive shell-style pattern, such as "deeppyram_*".

    Returns:
        The matching `<decoder>_<encoder>` names, sorted by decoder and then by encoder.
    """
    encoders = _list_encoders()
    names = (f"{decoder}_{encoder}" for decoder in registry.list_plugins("decoder") for encoder in encoders)
    return [name for name in names if fnmatchcase(name, pattern)]


def parse_model_name(name: str) -> tuple[str, str]:
    """Validate the name of an architecture, and return its decoder and encoder."""
    try:
        return _split_model_name(name)
    except ConfigError as error:
        if "." not in name:  # only a tag distinguishes the name of trained weights
            raise
        if find_registered_weights(name):
            raise ConfigError(
                f"{name} names trained weights: expected an architecture, such as unet_resnet18."
            ) from None
        check_weights_installed(name)
        raise ConfigError(f"{error}{suggest_weights(name)}") from None


def check_encoder(encoder: str) -> None:
    """Raise unless `encoder` is an encoder plugin, or a timm architecture with an optional weights tag."""
    # This also rejects timm's "hf-hub:" and "local-dir:" sources, which an untrusted config must not reach.
    if encoder in registry.list_plugins("encoder"):
        return
    architecture, separator, _ = encoder.partition(".")
    if not timm.is_model(architecture):
        raise create_unknown_name_error("encoder", architecture, _list_encoders())
    if separator:
        tagged_names = _list_tagged_names(architecture)
        if encoder not in tagged_names:
            raise create_unknown_name_error("encoder weights", encoder, tagged_names)


def apply_weights_tag(name: str, tag: str | None) -> str:
    """Append `tag` to a model name that has none, if timm or a plugin has encoder weights with that tag."""
    decoder, encoder = parse_model_name(name)
    if f"{encoder}.{tag}" in _list_tagged_names(encoder):
        return f"{decoder}_{encoder}.{tag}"
    return f"{decoder}_{encoder}"


def explain_unused_tag(name: str, tag: str) -> str | None:
    """Return why `apply_weights_tag` does not apply `tag`, or None if its result has that tag."""
    _, encoder = parse_model_name(name)
    architecture, _, explicit_tag = encoder.partition(".")
    if explicit_tag:
        return None if explicit_tag == tag else f"{name} names the weights {explicit_tag!r}"
    tags = [tagged_name.partition(".")[2] for tagged_name in _list_tagged_names(architecture)]
    if tag in tags:
        return None
    return f"{architecture} has no such weights (its tags: {', '.join(tags) or 'none'})"


def is_saved_model(model: PathLike) -> bool:
    """Return whether `model` is a path, a Hub address or the name of registered weights.

    An architecture's name never is, so that a run directory or registered weights with that name are not loaded by
    accident. Those weights may have been trained on the validation videos.
    """
    if not isinstance(model, str) or "/" in model or os.sep in model or is_model_address(model):
        return True
    try:
        _split_model_name(model)
    except SurgzooError:
        return bool(model) and (Path(model).exists() or find_registered_weights(model) is not None)
    return False


def is_local_model(model: PathLike) -> bool:
    """Return whether `model` is the path of a saved model, as opposed to a name or a Hub address."""
    return is_saved_model(model) and not is_model_address(model) and not find_named_weights(model)


def _split_model_name(name: str) -> tuple[str, str]:
    decoder, _, encoder = name.partition("_")
    if decoder not in registry.list_plugins("decoder"):
        _raise_if_other_plugin_kind(name)
    plugin = registry.load("decoder", decoder)
    encoder = encoder or getattr(plugin, "paper_encoder", None) or ""
    if not encoder:
        raise ConfigError(
            f"The decoder {decoder!r} has no default encoder. Name one, as in {decoder}_{_EXAMPLE_ENCODER}."
        )
    check_encoder(encoder)
    return decoder, encoder


def _raise_if_other_plugin_kind(name: str) -> None:
    """Raise an error with a usage example if `name` starts with a block, head or loss in place of a decoder."""
    matches = [
        (kind, plugin_name)
        for kind in ("block", "head", "loss")
        for plugin_name in registry.list_plugins(kind)
        if f"{name}_".startswith(f"{plugin_name}_")
    ]
    if not matches:
        return
    # The longest name wins ("dpr_shared" over "dpr"), and a wrapper head precedes its loss of the same name.
    kind, plugin_name = max(matches, key=lambda match: len(match[1]))
    encoder = name.removeprefix(plugin_name).removeprefix("_") or _EXAMPLE_ENCODER
    model_name = f"unet_{encoder}"
    call, flags = _format_usage_examples(kind, plugin_name, model_name)
    message = (
        f"{plugin_name!r} is a {kind}, not a decoder. "
        f"Use it with any decoder, as in `{call}` (CLI: `surgzoo train {model_name} {flags}`)."
    )
    if similar_decoders := get_close_matches(plugin_name, registry.list_plugins("decoder"), n=1):
        message += f" Did you mean the decoder {similar_decoders[0]!r}?"
    raise ConfigError(message)


def _format_usage_examples(kind: str, plugin_name: str, model_name: str) -> tuple[str, str]:
    """Return a Python call, and the flags of `surgzoo train`, that use a block, loss or head."""
    if kind == "block":
        role = get_block_role(plugin_name)
        call = f'create("{model_name}", decoder_args={json.dumps({role: plugin_name})})'
        return call, f"--set decoder_args.{role}={plugin_name}"
    if kind == "loss":
        return f'create_loss("{plugin_name}", model=create("{model_name}"))', f"--loss {plugin_name}"
    if head_args := get_example_head_args(plugin_name, num_classes=1):
        assignments = [shlex.quote(f"head_args.{key}={json.dumps(value)}") for key, value in head_args.items()]
        call = f'create("{model_name}", head="{plugin_name}", head_args={head_args!r})'
        return call, " --set ".join([f"--head {plugin_name}", *assignments])
    return f'create("{model_name}", head="{plugin_name}")', f"--head {plugin_name}"


def _list_encoders() -> list[str]:
    return sorted({*timm.list_models(), *registry.list_plugins("encoder")})


def _list_tagged_names(architecture: str) -> list[str]:
    plugin_names = [name for name in registry.list_plugins("encoder") if name.startswith(f"{architecture}.")]
    return [*timm.list_models(f"{architecture}.*", include_tags=True), *plugin_names]
