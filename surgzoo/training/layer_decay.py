"""Layer-wise learning rate decay: assigns the parameters of an encoder's backbone to layers."""

import re
from typing import Any

import timm
import torch
from timm.models import group_parameters
from torch import Tensor, nn


def compute_layer_scales(backbone: nn.Module, layer_decay: float) -> dict[Tensor, float]:
    """Return the learning rate factor of each trainable parameter: `layer_decay` ** (number of later layers)."""
    layer_ids = _match_timm_layers(backbone) or _infer_layers(backbone)
    trainable_layer_ids = {parameter: layer_id for parameter, layer_id in layer_ids.items() if parameter.requires_grad}
    descending_ids = sorted(set(trainable_layer_ids.values()), reverse=True)
    scales = {layer_id: layer_decay**depth for depth, layer_id in enumerate(descending_ids)}
    return {parameter: scales[layer_id] for parameter, layer_id in trainable_layer_ids.items()}


def _match_timm_layers(backbone: nn.Module) -> dict[Tensor, int] | None:
    """Return each parameter's layer by timm's `group_matcher`, or None if `backbone` contains no model that has one."""
    classifier = _create_meta_classifier(backbone)
    if not hasattr(classifier, "group_matcher"):
        return None
    timm_layer_ids = group_parameters(classifier, classifier.group_matcher(coarse=False), reverse=True)
    layer_id_by_path = {_split_name(name): layer_id for name, layer_id in timm_layer_ids.items()}

    layer_ids: dict[Tensor, int] = {}
    layer_id = 0
    for name, parameter in backbone.named_parameters():
        path = _split_name(name)
        suffixes = (path[start:] for start in range(len(path)))  # a wrapper adds a prefix, such as `model.`
        matches = (layer_id_by_path[suffix] for suffix in suffixes if suffix in layer_id_by_path)
        layer_id = next(matches, layer_id)  # a parameter that the wrapper added joins the preceding layer
        layer_ids[parameter] = layer_id
    return layer_ids if len(set(layer_ids.values())) > 1 else None


def _create_meta_classifier(backbone: nn.Module) -> Any:
    """Return the whole timm model that `backbone` derives from, if any. `features_only` discards `group_matcher`."""
    for module in backbone.modules():
        architecture = getattr(module, "pretrained_cfg", {}).get("architecture")
        if architecture:
            with torch.device("meta"):
                return timm.create_model(architecture)
    return None


def _split_name(name: str) -> tuple[str, ...]:
    """Split a parameter's name at underscores too, since `features_only` renames `stages.0` to `stages_0`."""
    return tuple(re.split(r"[._]", name))


def _infer_layers(backbone: nn.Module) -> dict[Tensor, int]:
    """Number the layers in definition order: each element of an outermost container, and each module outside one."""
    layer_id_by_name: dict[str, int] = {}
    layer_ids: dict[Tensor, int] = {}
    for name, parameter in backbone.named_parameters():
        first_index = re.search(r"(^|[._])\d+\.", name)
        layer_name = name[: first_index.end()] if first_index else name.rpartition(".")[0]
        layer_ids[parameter] = layer_id_by_name.setdefault(layer_name, len(layer_id_by_name))
    return layer_ids
