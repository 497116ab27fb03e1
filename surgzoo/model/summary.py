"""`info`: a model's architecture, parameter counts, FLOPs and training record."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal, TypedDict

from torch.utils.flop_counter import FlopCounterMode

from surgzoo import schema
from surgzoo.checkpoint.architecture_card import find_valid_card
from surgzoo.checkpoint.config import Mean, Std
from surgzoo.checkpoint.directory import find_named_weights
from surgzoo.checkpoint.model_card import get_model_license
from surgzoo.errors import ConfigError
from surgzoo.model.factory import create, find_pretrained_weights
from surgzoo.model.names import is_saved_model
from surgzoo.model.segmentation_model import DEFAULT_SIZE, Model
from surgzoo.utils.files import PathLike


class ModelInfo(TypedDict):
    """The result of `info`.

    Attributes:
        name: The model name, `<decoder>_<encoder>`.
        card: The fields of the decoder's architecture card, or None if it has none.
        head: The name of the head.
        default_loss: The loss that `train` and `create_loss` use by default.
        classes: The class names, by class ID.
        strides: The strides of the encoder's feature maps, finest first.
        parameters: The parameter counts "total", "encoder", "decoder" and "head".
        size: The input (height, width), or 512x512 for a model without one.
        gflop: The GFLOPs of one frame of `size`, or None if the forward pass is data-dependent.
        mean: The RGB mean of the input normalization, for values in [0, 1].
        std: The RGB standard deviation of the input normalization.
        trained: False while the decoder or head has its initial weights.
        training: The training record, with the validation scores, or None.
        license: The strictest license among the sources of the weights, or None if all weights are new.
        scope: The data that packaged weights are valid for, according to their card, or None.
    """

    name: str
    card: dict[str, Any] | None
    head: str
    default_loss: str
    classes: Sequence[str]
    strides: list[int]
    parameters: dict[str, int]
    size: tuple[int, int]
    gflop: float | None
    mean: Mean | None
    std: Std | None
    trained: bool
    training: dict[str, Any] | None
    license: str | None
    scope: str | None


@schema.check_keywords
def info(
    model: Model | PathLike,
    *,
    pretrained: bool | Literal["encoder"] = False,
    num_classes: int | None = None,
    head: str | None = None,
    decoder_args: Mapping[str, Any] | None = None,
    head_args: Mapping[str, Any] | None = None,
    encoder_args: Mapping[str, Any] | None = None,
) -> ModelInfo:
    """Describe a model: its architecture, classes, parameter counts, FLOPs and training record.

    Args:
        model: A `Model`, a model name, a model or run directory, a Hub address, or a name from `list_weights`.
        pretrained: Which weights to load, as in `create`.
        num_classes: The number of output channels, as in `create`.
        head: The name of the head, as in `create`.
        decoder_args: Keyword arguments of the decoder.
        head_args: Keyword arguments of the heads.
        encoder_args: Keyword arguments of the encoder.

    Returns:
        A `ModelInfo` dictionary.

    Raises:
        ConfigError: `model` is a `Model` and another argument is passed, or an argument is invalid.
        SurgzooError: The model cannot be loaded.
    """
    options: dict[str, Any] = {
        "pretrained": pretrained or None,
        "num_classes": num_classes,
        "head": head,
        "decoder_args": decoder_args,
        "head_args": head_args,
        "encoder_args": encoder_args,
    }
    overrides = {key: value for key, value in options.items() if value is not None}
    registered = None
    if not isinstance(model, Model):
        if pretrained is True:
            registered = find_pretrained_weights(model)
        elif is_saved_model(model):
            registered = find_named_weights(model)
        model = create(model, **overrides)
    elif overrides:
        raise ConfigError(
            f"info: options ({', '.join(overrides)}) do not apply to a Model instance. Pass them to `create`."
        )

    config = model.get_current_config()
    card = find_valid_card(config.decoder)
    parameter_counts = {
        name: sum(parameter.numel() for parameter in module.parameters()) for name, module in model.named_children()
    }
    return ModelInfo(
        name=config.name,
        card=asdict(card) if card else None,
        head=config.head,
        default_loss=model.default_loss,
        classes=config.classes.names,
        strides=model.encoder.strides,
        parameters={"total": sum(parameter_counts.values()), **parameter_counts},
        size=config.size or DEFAULT_SIZE,
        gflop=_count_gflop(model),
        mean=config.mean,
        std=config.std,
        trained=model.trained,
        training=asdict(config.training) if config.training else None,
        license=get_model_license(config) if config.all_sources else None,
        scope=registered.scope if registered and registered.scope else None,
    )


def _count_gflop(model: Model) -> float | None:
    """Return the GFLOPs of one frame, or None if the forward pass is data-dependent."""
    try:
        with FlopCounterMode(display=False) as counter:
            model.run_meta_forward()
    except RuntimeError:
        return None
    return counter.get_total_flops() / 1e9
