"""Weight initialization that speeds up the convergence of new layers."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from surgzoo.model import Model
from surgzoo.model.heads import unwrap_head


def apply_he_initialization(module: nn.Module) -> None:
    """Apply He initialization to each convolution in `module` that is directly followed by a ReLU.

    Without a BatchNorm to restore it, PyTorch's default initialization loses most of the variance at every such layer.
    """
    for container in module.modules():
        if not isinstance(container, nn.Sequential):
            continue
        for layer, next_layer in pairwise(container):
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and isinstance(next_layer, nn.ReLU):
                taps_per_output: float = math.prod(layer.kernel_size)
                if layer.transposed:
                    taps_per_output /= math.prod(layer.stride)
                std = math.sqrt(2 * layer.groups / (layer.in_channels * taps_per_output))
                nn.init.normal_(layer.weight, std=std)


@torch.no_grad()
def initialize_class_priors(model: Model, class_frequencies: Tensor) -> None:
    """Set the classifier's bias to the optimal constant logits under class weights of 1/sqrt(frequency)."""
    base_head = unwrap_head(model.head)[0]
    classifier = getattr(base_head, "classifier", None)
    if classifier is None or classifier.bias is None:
        return
    log_priors = class_frequencies.log() / 2
    is_binary = len(classifier.bias) == 1
    classifier.bias.copy_(log_priors[1:] - log_priors[0] if is_binary else log_priors)
