import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import surgzoo
from surgzoo import SurgzooError
from surgzoo.classes import IGNORE_INDEX
from surgzoo_plugins.losses import _argsort_descending

BASE_LOSSES = ["ce", "ce_dice", "ce_log_dice", "dice", "focal", "generalized_dice", "lovasz", "soft_jaccard", "tversky"]

BINARY_LOGITS = torch.tensor([[2, -1, 0, 1], [-2, 0.5, 1, -1]]).view(2, 1, 2, 2)
BINARY_TARGET = torch.tensor([[1, 0, 0, 1], [0, 0, 1, 0]]).view(2, 2, 2)
BINARY_BATCH = (BINARY_LOGITS, BINARY_TARGET)

MULTICLASS_LOGITS = torch.tensor([[2.0, 0, -1], [0, 1, 0], [-1, 0, 2], [1, 1, 0]]).T.reshape(1, 3, 2, 2)
MULTICLASS_TARGET = torch.tensor([0, 1, 2, 0]).view(1, 2, 2)
MULTICLASS_BATCH = (MULTICLASS_LOGITS, MULTICLASS_TARGET)


def create_random_batch(channels, seed, size=(6, 7)):
    """Return logits, and a target in which about 30% of the pixels are ignored."""
    generator = torch.Generator().manual_seed(seed)
    target = torch.randint(max(2, channels), (2, *size), generator=generator)
    target[torch.rand(target.shape, generator=generator) < 0.3] = IGNORE_INDEX
    return 3 * torch.randn(2, channels, *size, generator=generator), target


def create_reference_loss(name, channels):
    """Return the equivalent loss of MONAI or segmentation_models.pytorch."""
    from monai_scores import losses as monai
    from segmentation_models_pytorch import losses as smp

    is_multiclass = channels > 1
    if name == "lovasz":
        lovasz = smp.LovaszLoss("multiclass" if is_multiclass else "binary")
        return lambda logits, target: lovasz(logits, target[:, 0])
    if name == "focal":  # MONAI also averages over the channels
        focal = monai.FocalLoss(to_onehot_y=is_multiclass, use_softmax=is_multiclass)
        return lambda logits, target: channels * focal(logits, target)
    activation = {"softmax": True, "to_onehot_y": True} if is_multiclass else {"sigmoid": True}
    options = activation | {"batch": True, "smooth_nr": 1e-9, "smooth_dr": 1e-9}
    return {
        "dice": monai.DiceLoss(**options),
        "ce_dice": monai.DiceCELoss(**options),
        "soft_jaccard": monai.DiceLoss(jaccard=True, **options),
        "generalized_dice": monai.GeneralizedDiceLoss(**options),
        "tversky": monai.TverskyLoss(alpha=0.3, beta=0.7, **options),
    }[name]


@pytest.mark.parametrize(
    ("name", "options", "batch", "expected"),
    [
        ("ce", {}, BINARY_BATCH, 0.3968),
        ("ce_log_dice", {}, BINARY_BATCH, 0.3827),
        ("ce_log_dice", {"per_image": False}, BINARY_BATCH, 0.3887),
        ("ce", {}, MULTICLASS_BATCH, 0.4383),
        ("ce_log_dice", {}, MULTICLASS_BATCH, 0.4091),
        ("dice", {}, MULTICLASS_BATCH, 0.3381),
        ("soft_jaccard", {}, MULTICLASS_BATCH, 0.4968),
        ("generalized_dice", {}, MULTICLASS_BATCH, 0.3521),
        ("ce_dice", {}, MULTICLASS_BATCH, 0.4383 + 0.3381),
    ],
)
def test_loss_matches_the_authors_code(name, options, batch, expected):
    loss = surgzoo.create_loss(name, **options)
    assert loss(*batch).item() == pytest.approx(expected, abs=1e-4)


@given(channels=st.integers(1, 5), seed=st.integers(0, 1000))
def test_weighted_cross_entropy_matches_torch(channels, seed):
    logits, target = create_random_batch(channels, seed)
    class_weights = torch.rand(max(2, channels)) + 0.1
    softmax_logits = torch.cat([torch.zeros_like(logits), logits], 1) if channels == 1 else logits
    expected = F.cross_entropy(softmax_logits, target, class_weights, ignore_index=IGNORE_INDEX)
    loss = surgzoo.create_loss("ce", class_weights=class_weights)
    torch.testing.assert_close(loss(logits, target), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dice", "ce_dice", "soft_jaccard", "generalized_dice", "lovasz", "focal", "tversky"])
@given(channels=st.integers(1, 4), seed=st.integers(0, 1000), has_absent_class=st.booleans())
def test_loss_and_gradient_match_reference_library(name, channels, seed, has_absent_class):
    logits, target = create_random_batch(channels, seed)
    logits.requires_grad_()
    if has_absent_class and channels > 1:
        target[target == 0] = 1
    is_valid = target != IGNORE_INDEX  # the reference receives only these pixels, as one row
    valid_logits = logits.movedim(1, 0)[:, is_valid][None, :, None]
    valid_target = target[is_valid][None, None, None]
    actual = surgzoo.create_loss(name)(logits, target)
    expected = create_reference_loss(name, channels)(valid_logits, valid_target)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(
        torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits), atol=1e-5, rtol=1e-3
    )


@pytest.mark.slow
@given(alpha=st.floats(0.1, 2), beta=st.floats(0, 2), gamma=st.floats(0.3, 3), seed=st.integers(0, 1000))
def test_focal_tversky_is_a_power_of_the_class_losses_of_monai(alpha, beta, gamma, seed):
    from monai_scores import losses as monai

    logits, target = create_random_batch(3, seed)
    target[target == IGNORE_INDEX] = 0
    reference = monai.TverskyLoss(softmax=True, to_onehot_y=True, batch=True, reduction="none", alpha=alpha, beta=beta)
    expected = (reference(logits, target[:, None]) ** gamma).mean()
    loss = surgzoo.create_loss("tversky", alpha=alpha, beta=beta, gamma=gamma)
    torch.testing.assert_close(loss(logits, target), expected)


def test_focal_tversky_has_a_finite_gradient_for_a_perfect_prediction():
    logits = (200 * BINARY_TARGET[:, None] - 100.0).requires_grad_()
    value = surgzoo.create_loss("tversky", gamma=0.5)(logits, BINARY_TARGET)
    value.backward()
    assert value == 0
    assert logits.grad.isfinite().all()


def test_tversky_raises_if_both_weights_are_zero():
    with pytest.raises(SurgzooError, match="alpha and beta are both 0"):
        surgzoo.create_loss("tversky", alpha=0, beta=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("length", [50, 40_000], ids=["comparison_sort", "radix_sort"])
def test_lovasz_order_matches_a_stable_float_sort(dtype, length):
    errors = (100 * torch.randn(3, length, dtype=dtype)).relu()  # half of the values are tied at zero
    errors[:, ::3] = errors[:, ::3].round()
    errors[:, :2] = torch.tensor([torch.inf, 1e-40])
    assert torch.equal(_argsort_descending(errors), errors.argsort(dim=1, descending=True, stable=True))


def test_sum_with_lovasz_and_tversky_does_not_synchronize_with_the_host():
    logits = torch.empty(2, 3, 8, 8, device="meta", requires_grad=True)  # a meta tensor has no values to read
    surgzoo.create_loss("lovasz+tversky")(logits, torch.empty(2, 8, 8, dtype=torch.long, device="meta")).backward()
    assert logits.grad.is_meta


def test_generalized_dice_is_not_dominated_by_epsilon_on_large_images():
    target = (torch.rand(2, 1024, 1024) < 0.5).long()
    loss = surgzoo.create_loss("generalized_dice")
    assert loss(torch.zeros(2, 2, 1024, 1024), target).item() == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("name", BASE_LOSSES)
@given(channels=st.integers(1, 4), seed=st.integers(0, 1000), fill_value=st.sampled_from([0, 1e4, float("nan")]))
def test_loss_is_independent_of_ignored_pixels(name, channels, seed, fill_value):
    loss = surgzoo.create_loss(name)
    logits, target = create_random_batch(channels, seed)
    is_ignored = (target == IGNORE_INDEX)[:, None].expand_as(logits)
    perturbed = logits.masked_fill(is_ignored, fill_value).requires_grad_()
    value = loss(perturbed, target)
    value.backward()
    assert value == loss(logits, target)
    assert not perturbed.grad[is_ignored].any()
    padded_value = loss(F.pad(logits, (0, 3)), F.pad(target, (0, 3), value=IGNORE_INDEX))
    torch.testing.assert_close(padded_value, value)


@pytest.mark.parametrize("name", BASE_LOSSES)
@pytest.mark.parametrize("channels", [1, 3])
def test_loss_is_zero_if_every_pixel_is_ignored(name, channels):
    logits = torch.randn(2, channels, 4, 4, requires_grad=True)
    value = surgzoo.create_loss(name)(logits, torch.full((2, 4, 4), IGNORE_INDEX))
    value.backward()
    assert value == 0
    assert not logits.grad.any()


@pytest.mark.parametrize("name", BASE_LOSSES)
@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_loss_does_not_overflow_in_half_precision(name, channels, dtype):
    loss = surgzoo.create_loss(name)
    target = torch.ones(1, 512, 512, dtype=torch.long)
    logits = torch.randn(1, channels, 512, 512) + 2
    half_logits = logits.to(dtype).requires_grad_()
    value = loss(half_logits, target)
    value.backward()
    assert value.item() == pytest.approx(loss(logits, target).item(), rel=1e-2)
    assert half_logits.grad.isfinite().all()


@pytest.mark.parametrize(
    "target",
    [MULTICLASS_TARGET + 1, MULTICLASS_TARGET / 4, MULTICLASS_TARGET[:, :1]],
    ids=["out_of_range", "fractional", "wrong_shape"],
)
def test_loss_raises_for_an_invalid_target(target):
    with pytest.raises(SurgzooError, match="target"):
        surgzoo.create_loss("dice")(MULTICLASS_LOGITS, target)


@pytest.mark.parametrize("channels", [1, 3])
def test_pyramid_loss_matches_the_papers_weighted_sum(channels):
    model = surgzoo.create("unet_test_resnet", num_classes=channels, head="pyramid")
    outputs = model.outputs(torch.randn(2, 3, 32, 64))
    target = torch.randint(max(2, channels), (2, 32, 64))
    base_loss = surgzoo.create_loss("ce_log_dice")
    expected = base_loss(outputs["logits"], target)
    for rank, (stride, weight) in enumerate([(2, 0.75), (4, 0.5), (8, 0.25)], 1):
        if channels == 1:
            downsampled = F.max_pool2d(target.float(), stride).long()
        else:
            downsampled = target[:, stride // 2 :: stride, stride // 2 :: stride]
        expected += weight * base_loss(outputs[f"pyramid_{rank}"], downsampled)
    torch.testing.assert_close(surgzoo.create_loss("ce_log_dice", model=model)(outputs, target), expected)


def test_pyramid_loss_pools_foreground_over_background_over_ignore():
    loss = surgzoo.create_loss("ce", model=surgzoo.create("unet_test_resnet", head="pyramid"))
    base_targets = []
    loss.base.register_forward_pre_hook(lambda _, inputs: base_targets.append(inputs[1].tolist()))
    target = torch.tensor([[[1, 255, 0, 255, 255, 255], [0, 0, 0, 0, 255, 255]]])
    loss({"logits": torch.zeros(1, 1, 2, 6), "pyramid_1": torch.zeros(1, 1, 1, 3)}, target)
    assert base_targets[1] == [[[1, 0, 255]]]


def test_deep_supervision_averages_four_full_resolution_losses():
    model = surgzoo.create("unetpp_test_resnet", num_classes=3, head="deep_supervision")
    outputs = model.outputs(torch.randn(2, 3, 33, 40))
    target = torch.randint(3, (2, 33, 40))
    assert len(outputs) == 4
    expected = sum(F.cross_entropy(logits, target) for logits in outputs.values()) / 4
    torch.testing.assert_close(surgzoo.create_loss("ce", model=model)(outputs, target), expected)


def test_loss_raises_if_auxiliary_heads_would_be_left_untrained():
    model = surgzoo.create("unet_test_resnet", head="pyramid")
    images = torch.randn(2, 3, 32, 32)
    target = torch.zeros(2, 32, 32)
    with pytest.raises(SurgzooError, match=r"model\.outputs"):
        surgzoo.create_loss("ce", model=model)(model(images), target)
    with pytest.raises(SurgzooError, match="model=model"):
        surgzoo.create_loss("ce")(model.outputs(images), target)
    with pytest.raises(SurgzooError, match=r"head=.pyramid"):
        surgzoo.create_loss("pyramid", model=surgzoo.create("unet_test_resnet"))
