"""Each argument of `create_loss` either takes effect or raises."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import surgzoo
from surgzoo import SurgzooError
from surgzoo.nn import Loss


class FixedSignatureLoss(Loss):
    def __init__(self):
        super().__init__()

    def measure(self, pixels):
        return pixels.mean(pixels.compute_cross_entropy())


class BackgroundLoss(nn.Module):
    """Accepts any target value without an error."""

    def forward(self, logits, target):
        return (logits.softmax(1)[:, 0] - (target == 0).float()).square().mean()


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize("ignore_index", [2, 77])
@pytest.mark.parametrize(
    "plugin",
    [FixedSignatureLoss, BackgroundLoss, nn.CrossEntropyLoss()],
    ids=["loss_subclass", "module_class", "module_instance"],
)
def test_ignore_index_applies_to_a_loss_without_that_parameter(plugin, ignore_index, with_model):
    surgzoo.register("loss", "custom", plugin)
    model = surgzoo.create("unet_test_resnet", num_classes=3) if with_model else None
    logits = torch.randn(2, 3, 8, 8, requires_grad=True)
    target = torch.randint(2, (2, 8, 8))
    target[:, :4] = ignore_index
    surgzoo.create_loss("custom", model, ignore_index=ignore_index)(logits, target).backward()
    assert not logits.grad[:, :, :4].any()
    assert logits.grad[:, :, 4:].any()


@pytest.mark.parametrize("weight_count", [2, 4])
def test_class_weights_must_match_the_class_count(weight_count):
    loss = surgzoo.create_loss("ce", class_weights=[1] * weight_count)
    with pytest.raises(SurgzooError, match="class_weights: expected 3 values"):
        loss(torch.randn(1, 3, 4, 4), torch.zeros(1, 4, 4))


@pytest.mark.parametrize("per_image", [False, True])
def test_include_background_applies_to_binary_logits(per_image):
    loss = surgzoo.create_loss("ce_log_dice", include_background=True, per_image=per_image)
    logits = torch.randn(2, 1, 8, 8)
    target = torch.randint(2, (2, 8, 8))
    target[0, :3] = 255
    two_channel_logits = F.pad(logits, (0, 0, 0, 0, 1, 0))
    torch.testing.assert_close(loss(logits, target), loss(two_channel_logits, target))
