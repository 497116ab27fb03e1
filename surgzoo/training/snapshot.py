"""The state of a `Model` instance at the start of `train`, and the settings that it determines."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from surgzoo.checkpoint.config import ModelConfig
from surgzoo.errors import ConfigError
from surgzoo.model import Model

_COMPONENT_KEYS = ("head", "decoder_args", "encoder_args", "head_args")  # in both `Settings` and `ModelConfig`
_ARCHITECTURE_KEYS = ("decoder", "encoder", "encoder_variant", "num_classes", *_COMPONENT_KEYS)


@dataclass(frozen=True, kw_only=True)
class ModelSnapshot:
    """A copy of an instance's weights, and what else training needs to know about it.

    Attributes:
        config: The config that describes `weights`.
        weights: The state dict, on the CPU.
        untrained_modules: The child modules that still have the weights that `create` gave them.
        frozen_parameters: The names of the parameters that user code has frozen.
        has_pretrained_encoder: Whether the encoder has other weights than random ones.
        is_encoder_frozen: Whether no parameter of the backbone is trainable.
        instance: The model to train in place, or None if each process trains a copy.
    """

    config: ModelConfig
    weights: dict[str, Tensor]
    untrained_modules: set[str]
    frozen_parameters: list[str]
    has_pretrained_encoder: bool
    is_encoder_frozen: bool
    instance: Model | None

    def get_default_settings(self) -> dict[str, Any]:
        """Return the settings that replace the recipe's."""
        settings = {"model": None, "pretrained": self.has_pretrained_encoder}
        settings |= dict.fromkeys(["weights_tag", "encoder_weights"])
        return settings | {"size": self.config.size} if self.config.size else settings

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        """Raise for a setting that asks for another model than this one."""
        expected_values = self.get_default_settings()
        expected_values |= {key: getattr(self.config, key) for key in _COMPONENT_KEYS if settings[key]}
        for key, expected in expected_values.items():
            value = settings[key]
            if value is not None and value != expected:
                conflict = "has its own weights" if expected is None else f"has {key}={expected!r}"
                raise ConfigError(
                    f"The setting {key}={value!r} conflicts with the Model instance, which {conflict}. "
                    "Remove it from the arguments, `config=` or the recipe, or create the model accordingly."
                )

    def check_resumable(self, saved_config: ModelConfig, frozen_parameters: list[str]) -> None:
        """Raise unless this model can take the weights of a run, and continue it unchanged."""
        value_pairs = {key: (getattr(saved_config, key), getattr(self.config, key)) for key in _ARCHITECTURE_KEYS}
        if self.config.size:
            value_pairs["size"] = saved_config.size, self.config.size
        if self.config.classes.has_custom_names:
            value_pairs["class_names"] = saved_config.classes.names, self.config.classes.names
        value_pairs["frozen parameters"] = frozen_parameters, self.frozen_parameters
        for key, (expected, actual) in value_pairs.items():
            if actual != expected:
                raise ConfigError(
                    f"Cannot resume with this Model instance: expected the run's {key} {expected!r:.200}, "
                    f"got {actual!r:.200}. Omit the model, or start a new run with a different `out=`."
                )
