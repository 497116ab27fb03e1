"""`create`: builds a model from a name or from a saved model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from surgzoo import registry, schema
from surgzoo.checkpoint.architecture_card import RegisteredWeights, find_registered_weights, suggest_weights
from surgzoo.checkpoint.config import ModelConfig
from surgzoo.errors import ConfigError
from surgzoo.model.class_names import check_num_classes, count_outputs, parse_class_names
from surgzoo.model.fine_tuning import apply_overrides
from surgzoo.model.heads import run_resolve_hooks
from surgzoo.model.loading import OUT_OF_MEMORY_HINT, load, load_registered_weights
from surgzoo.model.names import is_saved_model, parse_model_name
from surgzoo.model.segmentation_model import Model
from surgzoo.nn import Decoder
from surgzoo.runtime.devices import translate_out_of_memory
from surgzoo.utils.files import PathLike

log = logging.getLogger(__name__)


@translate_out_of_memory(OUT_OF_MEMORY_HINT)
@schema.check_keywords
def create(
    name: PathLike,
    pretrained: bool | Literal["encoder"] = False,
    *,
    num_classes: int | None = None,
    class_names: Sequence[str] | None = None,
    size: tuple[int, int] | None = None,
    head: str | None = None,
    decoder_args: Mapping[str, Any] | None = None,
    head_args: Mapping[str, Any] | None = None,
    encoder_args: Mapping[str, Any] | None = None,
    encoder_weights: PathLike | None = None,
) -> Model:
    """Build a model by name, or load a saved model for fine-tuning.

    Args:
        name: `<decoder>_<encoder>`, a decoder alone (on its paper's encoder), or a saved model as `load` takes it.
            A name of trained weights, such as "probe.endoscapes", is a saved model, and loads without `pretrained` too.
        pretrained: True loads the trained weights that a card registers for `name`, or else the encoder's pretrained
            weights. "encoder" loads only the encoder's, and is an error for a saved model.
        num_classes: The number of output channels, where 1 is a sigmoid over two classes. By default it follows
            `class_names`, or is that of the saved model, or 1. Another value gives a saved model a new head.
        class_names: The names of all classes by class ID, background included. A saved model keeps its head if it has
            these classes in this order, or as many unnamed ones. Otherwise it gets a new head.
        size: The (height, width) that the model is trained at, to which `predict` and `evaluate` resize each frame.
            A saved model of another size loses its recorded scores.
        head: A base head, wrapper heads, or both joined by "+", such as "plain+pyramid". The default is that of the
            decoder or saved model. The unchanged modules of a saved model's head keep their weights.
        decoder_args: Keyword arguments of the decoder. Every decoder accepts a `context` and a `fusion` block, as in
            `{"fusion": "dpr"}`. Fixed for a saved model.
        head_args: Keyword arguments of the heads. Each goes to every head that declares it.
        encoder_args: `input_scale` (1 or 2), `drop_path_rate` (0 to 1), and the `mean` and `std` of the input
            normalization. Fixed for a saved model.
        encoder_weights: A safetensors or torch file, or "hf-hub:org/name[/file][@revision]", to load the encoder from.
            It must contain every tensor of the encoder. It is an error with `pretrained` or a saved model.

    Returns:
        The model, on the CPU and in training mode. It maps Nx3xHxW images to NxKxHxW logits.

    Raises:
        ConfigError: A name or argument is unknown or invalid, or the encoder and decoder are incompatible.
        SurgzooError: The weights cannot be downloaded or loaded, or memory runs out.
    """
    if pretrained not in (True, False, "encoder"):
        raise ConfigError(f"pretrained must be True, False or 'encoder', got {pretrained!r}.")
    if encoder_weights is not None:
        _check_accepts_encoder_weights(name, pretrained)
    class_table = None if class_names is None else parse_class_names(class_names)
    if class_table and num_classes is not None:
        check_num_classes(num_classes, class_table)
    options = {
        "num_classes": num_classes,
        "class_table": class_table,
        "size": size,
        "head": head,
        "decoder_args": decoder_args or None,
        "head_args": head_args or None,
        "encoder_args": encoder_args or None,
    }
    overrides = {key: value for key, value in options.items() if value is not None}

    if pretrained is True and (weights := find_pretrained_weights(name)):
        return apply_overrides(load_registered_weights(weights), overrides).train()
    if is_saved_model(name):
        if pretrained == "encoder":
            raise ConfigError(
                f"pretrained='encoder' does not apply to the saved model {name}, which is loaded with all its weights. "
                "Omit it, or pass a name such as unet_resnet18."
            )
        return apply_overrides(load(name), overrides).train()

    decoder, encoder = parse_model_name(str(name))
    plugin = registry.load("decoder", decoder)
    default_head = getattr(plugin, "default_head", None) or getattr(plugin, "own_head", Decoder.own_head)
    defaults = {
        "decoder": decoder,
        "encoder": encoder,
        "head": default_head,
        "num_classes": count_outputs(class_table) if class_table else 1,
        "sources": (),
    }
    config = schema.parse(ModelConfig, defaults | overrides, str(name))
    if class_table:
        config = replace(config, head_args=run_resolve_hooks(config.head, config.head_args, class_table))
    model = Model(config, pretrained_encoder=bool(pretrained), encoder_weights=encoder_weights)
    model.mark_untrained("decoder", "head")
    _log_encoder_checkpoint(model)
    if pretrained and not model.encoder.pretrained:
        log.warning("%s has no pretrained weights: all of %s is new and needs training.", encoder, name)
    elif pretrained is True:
        hint = suggest_weights(decoder)
        log.warning(
            "Loaded the pretrained %s encoder; the %s decoder is new and needs training.%s", encoder, decoder, hint
        )
    return model


def _check_accepts_encoder_weights(name: PathLike, pretrained: bool | str) -> None:
    if is_saved_model(name):
        raise ConfigError(
            f"`encoder_weights=` does not apply to the saved model {name}, which is loaded with all its weights. "
            "Omit it, or pass a name such as unet_resnet18."
        )
    if pretrained:
        raise ConfigError(f"pretrained={pretrained!r} and `encoder_weights=` select different weights. Pass only one.")


def _log_encoder_checkpoint(model: Model) -> None:
    """Log the license and the caveats of encoder weights that are not timm's own."""
    encoder = model.encoder
    for source in encoder.sources:
        if source.sha256:
            summary = (
                f"Encoder weights: {source.name}; license: {source.license or 'unknown'}; "
                f"default normalization: mean {encoder.mean}, std {encoder.std}."
            )
            log.warning("%s", " ".join(filter(None, (summary, source.note))))


def find_pretrained_weights(name: PathLike) -> RegisteredWeights | None:
    """Return the registered weights that `create(name, pretrained=True)` loads, if any."""
    if not isinstance(name, str):
        return None
    if name in registry.list_plugins("decoder"):
        name = "_".join(parse_model_name(name))
    return find_registered_weights(name)
