"""A training step never synchronizes with the host.

The meta device verifies this without a GPU: it rejects CPU tensors, and has no values that could be read back.
"""

import pytest
import torch

import surgzoo
from surgzoo import schema
from surgzoo.training.augmentation.config import AugmentationConfig
from surgzoo.training.augmentation.torch_backend import _TRANSFORMS, BatchAugmenter
from surgzoo.training.muon import orthogonalize_updates

FRAMES = torch.empty(2, 64, 96, 3, dtype=torch.uint8, device="meta")
MASKS = torch.empty(2, 64, 96, dtype=torch.uint8, device="meta")


@pytest.mark.parametrize("transform", _TRANSFORMS)
def test_augmentation_runs_on_the_meta_device(transform):
    augmenter = BatchAugmenter(schema.parse(AugmentationConfig, {transform: {"p": 1}}, "augment"))
    frames, masks = augmenter(FRAMES, MASKS, [[0], [1]])
    assert frames.shape == FRAMES.shape
    assert masks.shape == MASKS.shape
    assert frames.is_meta
    assert masks.is_meta


@pytest.mark.parametrize(
    ("decoder", "head", "loss"),
    [
        ("unet", "plain", "ce_dice"),
        ("unet", "plain", "ce_log_dice"),
        ("unet", "plain", "focal"),
        ("unet", "plain", "soft_jaccard"),
        ("unet", "plain", "generalized_dice"),
        ("deeppyram", "pyramid", "ce_log_dice"),
        ("linknet", "deep_supervision", "ce_dice"),
    ],
)
def test_forward_and_backward_run_on_the_meta_device(decoder, head, loss):
    model = surgzoo.create(f"{decoder}_test_resnet", num_classes=3, head=head)
    class_weights = [1, 2, 3] if loss.startswith("ce_") else None
    criterion = surgzoo.create_loss(loss, model=model, class_weights=class_weights)
    model.to("meta")
    criterion.to("meta")
    criterion(model.outputs(model.normalize(FRAMES)), MASKS.long()).backward()
    assert all(parameter.grad.is_meta for parameter in model.decoder.parameters())


def test_orthogonalization_runs_on_the_meta_device():
    shapes = [(8, 72), (72, 8)]
    updates = orthogonalize_updates([torch.empty(shape, device="meta") for shape in shapes])
    assert [update.shape for update in updates] == shapes
