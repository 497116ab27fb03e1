"""Imports checkpoints that were saved by the original authors' code."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import Tensor

from surgzoo import registry, schema
from surgzoo.checkpoint.config import Mean, Std
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.model.checkpoint_file import read_checkpoint_file
from surgzoo.model.factory import create
from surgzoo.model.loading import load_weights
from surgzoo.model.names import parse_model_name
from surgzoo.model.segmentation_model import Model
from surgzoo.utils.files import PathLike

_STATE_DICT_KEYS = ("model", "state_dict", "model_state_dict")  # where training scripts nest the weights


@dataclass(frozen=True)
class Converted:
    """The result of a converter plugin, a function that takes a checkpoint's tensors and is named after its decoder.

    Args:
        weights: The state dict, with surgzoo's keys.
        num_classes: The number of output channels.
        mean: The authors' RGB mean, for values in [0, 1]. None selects the encoder's.
        std: The authors' RGB standard deviation. None selects the encoder's.
        head: The name of the head. None selects the decoder's default.
        size: The input (height, width). None runs frames at their own size.
        decoder_args: Keyword arguments of the decoder.
    """

    weights: Mapping[str, Tensor]
    num_classes: int
    mean: Mean | None = None
    std: Std | None = None
    head: str | None = None
    size: tuple[int, int] | None = None
    decoder_args: Mapping = field(default_factory=dict)


def rename(tensors: Mapping[str, Tensor], prefixes: Mapping[str, str]) -> dict[str, Tensor]:
    """Replace the longest matching prefix of each key of a state dict.

    Args:
        tensors: The state dict.
        prefixes: Maps old prefixes to new ones. A prefix matches whole dot-separated components only.

    Returns:
        The same tensors under the new keys. A key without a match is kept, so that `import_checkpoint` reports it.
    """
    longest_first = sorted(prefixes, key=len, reverse=True)

    def rename_key(key: str) -> str:
        for prefix in longest_first:
            if key == prefix or key.startswith(f"{prefix}."):
                return prefixes[prefix] + key.removeprefix(prefix)
        return key

    return {rename_key(key): tensor for key, tensor in tensors.items()}


@schema.check_keywords
def import_checkpoint(checkpoint: PathLike, model: str, out: PathLike | None = None) -> Model:
    """Convert a checkpoint from the original authors' format to a surgzoo model.

    Args:
        checkpoint: A `.pth` or `.pt` file with a state dict, which may be nested and have `module.` prefixes.
            It is read with `weights_only=True`, and determines the number of classes.
        model: The model name, such as "ternausnet_vgg16". Its decoder must have a converter.
        out: An empty or new directory to save the model to. None saves nothing.

    Returns:
        The model, on the CPU and in eval mode.

    Raises:
        ConfigError: `model` is unknown or has no converter, or `out` is not empty.
        SurgzooError: The checkpoint is missing or corrupt, or its tensors do not match `model`.
    """
    decoder, _ = parse_model_name(model)
    converter_names = registry.list_plugins("converter")
    if decoder not in converter_names:
        raise ConfigError(f"There is no converter for {decoder!r} checkpoints, only for: {', '.join(converter_names)}.")
    if out is not None and any(Path(out).expanduser().glob("*")):
        raise ConfigError(f"{out} is not empty, and importing never overwrites. Choose another `out=`.")

    convert = registry.load("converter", decoder)
    tensors = _read_state_dict(Path(checkpoint).expanduser())
    try:
        converted: Converted = convert(tensors)
    except KeyError as error:
        raise SurgzooError(
            f"{checkpoint} has no tensor {error}, so it is not in the layout of {decoder}'s authors. Check `model=`."
        ) from None

    imported = create(
        model, num_classes=converted.num_classes, head=converted.head, decoder_args=converted.decoder_args
    )
    load_weights(imported, converted.weights, str(checkpoint))
    imported.config = replace(
        imported.config,
        mean=converted.mean or imported.config.mean,
        std=converted.std or imported.config.std,
        size=converted.size,
    )
    if out is not None:
        imported.save(out)
    return imported.eval()


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    content = read_checkpoint_file(path)
    for key in _STATE_DICT_KEYS:
        if isinstance(content.get(key), Mapping):
            content = content[key]
    return {str(key).removeprefix("module."): value for key, value in content.items() if isinstance(value, Tensor)}
