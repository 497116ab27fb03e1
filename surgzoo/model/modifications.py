"""Finds what user code has changed in a model since `create` or `load`."""

from itertools import zip_longest

import torch
from torch import Tensor, nn

from surgzoo.model.checksums import match_checksums
from surgzoo.model.segmentation_model import Model

OUTPUT_TOLERANCE = 1e-3  # relative to the largest value of a tensor


def find_modified_modules(model: Model) -> set[str]:
    """Return the child modules, such as "encoder", that have a parameter other than `config` describes."""
    checksums = model._config_checksums
    return {
        name.partition(".")[0]
        for name, parameter in model.named_parameters()
        if name not in checksums or not match_checksums({name: parameter}, {name: checksums[name]})
    }


def find_untrained_modules(model: Model) -> set[str]:
    """Return the child modules that `mark_untrained` named, unless one of them has changed since."""
    return set() if model.trained else {name.partition(".")[0] for name in model._untrained_checksums}


def describe_layer_difference(model: Model, reference: Model) -> str | None:
    """Describe the first layer or tensor in which the architecture of `model` differs from that of `reference`."""
    for actual, expected in zip_longest(_list_layers(model), _list_layers(reference), fillvalue="nothing"):
        if actual != expected:
            return f"expected {expected}, got {actual}"
    return None


def have_same_outputs(model: Model, reference: Model) -> bool:
    """Compare two models on one random image, which reveals a hook or a replaced method that changes the result."""
    side = 2 * model.encoder.strides[-1]
    image = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    image = image.to(next(model.parameters()).device)
    output_pairs = zip(_compute_outputs(model, image), _compute_outputs(reference, image), strict=False)
    return all(
        actual.shape == expected.shape and (actual - expected).abs().max() <= OUTPUT_TOLERANCE * expected.abs().max()
        for actual, expected in output_pairs
    )


def count_hooks(model: nn.Module) -> int:
    """Return the number of forward and backward hooks on the modules and the parameters of `model`."""
    tables: list = []
    for module in model.modules():
        tables += [module._forward_pre_hooks, module._forward_hooks, module._backward_pre_hooks, module._backward_hooks]
    for parameter in model.parameters():
        tables += [parameter._backward_hooks, parameter._post_accumulate_grad_hooks]
    return sum(len(table or ()) for table in tables)


def _compute_outputs(model: Model, image: Tensor) -> list[Tensor]:
    """Return the logits and the feature maps. The logits of a new model may hardly depend on its features."""
    with model.inference():
        features = model.encoder(image)
        return [model(image), *features, *model.decoder(features)]


def _list_layers(model: Model) -> list[str]:
    modules = [
        f"{name}: {type(module).__name__}({module.extra_repr()})" for name, module in model.named_modules() if name
    ]
    tensors = [f"{name} of shape {tuple(tensor.shape)}" for name, tensor in model.state_dict().items()]
    return modules + tensors
