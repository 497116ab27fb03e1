"""Validates a `Model` instance for `train`, and gives it the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from surgzoo.checkpoint.config import UNKNOWN_DATA, ModelConfig
from surgzoo.checkpoint.directory import CONFIG_NAME, encode_config, parse_config, read_config, read_weights
from surgzoo.errors import ConfigError
from surgzoo.model import Model
from surgzoo.model.modifications import (
    count_hooks,
    describe_layer_difference,
    find_modified_modules,
    find_untrained_modules,
    have_same_outputs,
)
from surgzoo.runtime import distributed
from surgzoo.training.run import BEST_CHECKPOINT_NAME, Run, StateDict
from surgzoo.training.snapshot import ModelSnapshot


@contextmanager
def borrow_model(model: Model, run: Run, *, in_place: bool) -> Iterator[ModelSnapshot]:
    """Yield a snapshot of `model` to train from. On exit, give `model` the best checkpoint of `run`.

    After an error, its own weights are restored instead. Its device, modes and `requires_grad` flags always are.
    """
    reference = _rebuild_model(model)
    if not in_place and count_hooks(model) > count_hooks(reference):
        raise ConfigError(
            "The Model instance has hooks, which would not run: with several processes, each trains a copy. "
            "Remove the hooks, or train on one device."
        )
    snapshot = _take_snapshot(model, reference)
    with _preserve_attributes(model):
        try:
            if in_place:
                for parameter, default in zip(model.parameters(), reference.parameters(), strict=True):
                    parameter.requires_grad &= default.requires_grad  # a resumed run freezes the unused layers too
                yield replace(snapshot, instance=model)
            else:
                yield distributed.run_on_main_process(lambda: snapshot)  # under torchrun, each process has its own
        except BaseException:
            _assign_weights(model, snapshot.config, snapshot.weights, snapshot.untrained_modules)
            raise
        directory = run / BEST_CHECKPOINT_NAME
        config, weights = distributed.run_on_main_process(lambda: (read_config(directory)[0], read_weights(directory)))
        _assign_weights(model, config, weights, untrained_modules=set())


def _rebuild_model(model: Model) -> Model:
    """Return the model that saving and loading `model` would give. Raise unless the two are equivalent."""
    for name, parameter in model.named_parameters():
        if parameter.dtype != torch.float32 or parameter.is_meta:
            raise ConfigError(
                f"model: expected float32 weights, got {parameter.dtype} on {parameter.device} in {name}. "
                "Call `model.float()`; `precision=` selects mixed precision."
            )
        if not parameter.isfinite().all():
            raise ConfigError(
                f"model: expected finite weights, got NaN or infinity in {name}. Create or load it again."
            )
    config, _ = parse_config(encode_config(model.config, trained=True), Path(CONFIG_NAME))
    with torch.random.fork_rng(devices=[]):
        reference = Model(config)
    difference = describe_layer_difference(model, reference)
    if not difference:
        reference.load_state_dict(model.state_dict())
        if not have_same_outputs(model, reference.to(next(model.parameters()).device)):
            difference = "a hook or a replaced method changes its outputs"
    if difference:
        raise ConfigError(
            f"The Model instance differs from the {config.name} that its checkpoints would load as: {difference}. "
            "Make the change in a plugin (`surgzoo plugin new`), or train the model in your own loop."
        )
    return reference.cpu()


def _take_snapshot(model: Model, reference: Model) -> ModelSnapshot:
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ConfigError("model: expected trainable parameters, but all have requires_grad=False. Unfreeze some.")
    modified_modules = find_modified_modules(model)
    # A forward pass of a new model changes its BatchNorm statistics, but does not train it.
    config = model.get_current_config() if modified_modules or model.trained else model.config
    has_training_data = model.trained or any(source.role == "data" for source in config.all_sources)
    if has_training_data and not config.provenance:
        config = replace(config, sources=(*config.sources, UNKNOWN_DATA))
    parameter_pairs = zip(model.named_parameters(), reference.parameters(), strict=True)
    return ModelSnapshot(
        config=config,
        weights=reference.state_dict(),
        untrained_modules=find_untrained_modules(model),
        frozen_parameters=[
            name for (name, parameter), default in parameter_pairs if default.requires_grad > parameter.requires_grad
        ],
        has_pretrained_encoder=bool(model.config.all_sources) or "encoder" in modified_modules,
        is_encoder_frozen=not any(parameter.requires_grad for parameter in model.encoder.backbone.parameters()),
        instance=None,
    )


@contextmanager
def _preserve_attributes(model: Model) -> Iterator[None]:
    """Clear the gradients on entry and on exit, and restore the device, the modes and the `requires_grad` flags."""
    device = next(model.parameters()).device
    modes = {module: module.training for module in model.modules()}
    trainable_flags = [parameter.requires_grad for parameter in model.parameters()]
    model.zero_grad()
    try:
        yield
    finally:
        model.zero_grad()
        model.to(device)
        for module, is_training in modes.items():
            module.training = is_training
        for parameter, is_trainable in zip(model.parameters(), trainable_flags, strict=True):
            parameter.requires_grad_(is_trainable)


def _assign_weights(model: Model, config: ModelConfig, weights: StateDict, untrained_modules: set[str]) -> None:
    model.load_state_dict(weights)
    model.config = config
    model.mark_untrained(*untrained_modules)
