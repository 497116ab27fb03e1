"""Base losses. Each takes NxKxHxW logits (K = 1 for a sigmoid) and NxHxW class ids, and computes in float32."""

import torch
from torch import Tensor

from surgzoo.classes import IGNORE_INDEX
from surgzoo.errors import ConfigError
from surgzoo.nn import Loss, Pixels
from surgzoo.schema import Fraction, NonNegative, Positive

EPSILON = 1e-7


class CrossEntropy(Loss):
    """The mean cross entropy of the pixels, each weighted by the `class_weights` entry of its class."""

    class_weights: Tensor | None

    def __init__(self, ignore_index: int = IGNORE_INDEX, class_weights: Tensor | None = None) -> None:
        super().__init__(ignore_index)
        self.register_buffer("class_weights", class_weights)

    def measure(self, pixels: Pixels) -> Tensor:
        return pixels.mean(pixels.compute_cross_entropy(), self.class_weights)


class Focal(CrossEntropy):
    """Cross entropy times (1 - p)^`gamma`, where p is the probability of the true class (Lin et al., 2017)."""

    def __init__(
        self, ignore_index: int = IGNORE_INDEX, class_weights: Tensor | None = None, gamma: NonNegative = 2
    ) -> None:
        super().__init__(ignore_index, class_weights)
        self.gamma = gamma

    def measure(self, pixels: Pixels) -> Tensor:
        cross_entropy = pixels.compute_cross_entropy()
        error_probability = -torch.expm1(-cross_entropy)  # 1 - p
        modulation = error_probability.clamp(min=EPSILON) ** self.gamma  # for gamma < 1, the gradient at 0 is infinite
        return pixels.mean(modulation * cross_entropy, self.class_weights)


class Dice(Loss):
    """One minus the mean soft Dice of all classes, with sums over the batch."""

    def measure(self, pixels: Pixels) -> Tensor:
        return _compute_dice_loss(pixels)


class CrossEntropyDice(CrossEntropy):
    """The sum of the `ce` and `dice` losses."""

    def measure(self, pixels: Pixels) -> Tensor:
        return super().measure(pixels) + _compute_dice_loss(pixels)


class CrossEntropyLogDice(CrossEntropy):
    """The DeepPyram paper's "CE-Dice": λ·CE - (1 - λ)·ln(mean Dice), with Dice smoothed by one pixel.

    The defaults follow the authors' code.

    Args:
        ignore_index: The target value of ignored pixels.
        class_weights: The weight of each class in the cross entropy.
        ce_weight: λ, from 0 to 1.
        per_image: Compute Dice for each image, rather than from sums over the batch.
        include_background: Include class 0 in the mean Dice.
    """

    def __init__(
        self,
        ignore_index: int = IGNORE_INDEX,
        class_weights: Tensor | None = None,
        ce_weight: Fraction = 0.8,
        per_image: bool = True,
        include_background: bool = False,
    ) -> None:
        super().__init__(ignore_index, class_weights)
        self.ce_weight = ce_weight
        self.per_image = per_image
        self.include_background = include_background

    def measure(self, pixels: Pixels) -> Tensor:
        dice = self._compute_class_dice(pixels)
        cross_entropy = super().measure(pixels)
        return self.ce_weight * cross_entropy - (1 - self.ce_weight) * dice.mean().log()

    def _compute_class_dice(self, pixels: Pixels) -> Tensor:
        intersection, predicted_area, target_area = pixels.overlap(per_image=self.per_image)
        dice = (2 * intersection + 1) / (predicted_area + target_area + 1)
        if not pixels.binary:
            return dice if self.include_background else dice[:, 1:]
        if not self.include_background:
            return dice
        # The background has no channel, so its sums are the complements of the foreground's.
        valid_count = pixels.valid.sum(2) if self.per_image else pixels.valid.sum()
        background_total = 2 * valid_count - predicted_area - target_area
        background_intersection = valid_count - predicted_area - target_area + intersection
        background_dice = (2 * background_intersection + 1) / (background_total + 1)
        return torch.cat([background_dice, dice], dim=1)


class SoftJaccard(Loss):
    """One minus the mean soft IoU of all classes, with sums over the batch (Rahman and Wang, 2016)."""

    def measure(self, pixels: Pixels) -> Tensor:
        intersection, predicted_area, target_area = pixels.overlap(per_image=False)
        union = predicted_area + target_area - intersection
        iou = (intersection + EPSILON) / (union + EPSILON)
        return 1 - iou.mean()


class GeneralizedDice(Loss):
    """Dice with each class weighted by its inverse squared area in the batch (Sudre et al., 2017)."""

    def measure(self, pixels: Pixels) -> Tensor:
        intersection, predicted_area, target_area = pixels.overlap(per_image=False)
        # The weights are relative to the smallest class that is present, which keeps the sums far above EPSILON.
        # An absent class gets the weight of that class.
        min_area = torch.where(target_area > 0, target_area, target_area.max()).min().clamp(min=1)
        weights = (min_area / target_area.clamp(min=min_area)).square()
        numerator = 2 * (weights * intersection).sum() + EPSILON
        denominator = (weights * (predicted_area + target_area)).sum() + EPSILON
        return 1 - numerator / denominator


class Tversky(Loss):
    """The mean over all classes of (1 - TI)^`gamma`, with sums over the batch (Salehi et al., 2017).

    The Tversky index TI is TP / (TP + `alpha`·FP + `beta`·FN).

    Args:
        ignore_index: The target value of ignored pixels.
        alpha: The weight of false positives.
        beta: The weight of false negatives.
        gamma: The exponent of the focal Tversky loss. The code of Abraham and Khan uses 0.75.
    """

    def __init__(
        self, ignore_index: int = IGNORE_INDEX, alpha: NonNegative = 0.3, beta: NonNegative = 0.7, gamma: Positive = 1
    ) -> None:
        super().__init__(ignore_index)
        if alpha == beta == 0:
            raise ConfigError("The loss 'tversky' is constant if alpha and beta are both 0. Make one of them positive.")
        self.alpha = alpha
        self.beta = beta
        self.gamma = gamma

    def measure(self, pixels: Pixels) -> Tensor:
        intersection, predicted_area, target_area = pixels.overlap(per_image=False)
        errors = self.alpha * (predicted_area - intersection) + self.beta * (target_area - intersection)
        class_losses = errors / (intersection + errors + EPSILON)
        focal_losses = class_losses.clamp(min=EPSILON) ** self.gamma  # for gamma < 1, the gradient at 0 is infinite
        return (focal_losses * (class_losses != 0)).mean()


class Lovasz(Loss):
    """The Lovász extension of the Jaccard loss over the batch (Berman et al., 2018).

    It is the Lovász hinge for one channel, and otherwise Lovász-Softmax over the classes that are present.
    """

    def measure(self, pixels: Pixels) -> Tensor:
        one_hot = pixels.truth
        if pixels.binary:
            signs = 2 * one_hot - 1
            errors = (1 - pixels.logits * signs).relu()
        else:
            errors = (one_hot - pixels.probabilities).abs()
        # Ignored pixels have zero error, so they sort last and contribute nothing.
        errors = _flatten_per_class(errors * pixels.valid)
        order = _argsort_descending(errors.detach())
        gradient, target_area = _compute_lovasz_gradient(_flatten_per_class(one_hot.bool()).gather(1, order))
        class_losses = (errors.gather(1, order) * gradient).sum(1)
        is_present = (target_area > 0) | pixels.binary
        return (class_losses * is_present).sum() / is_present.sum().clamp(min=1)


def _flatten_per_class(values: Tensor) -> Tensor:
    """Reshape NxKxP values to Kx(N·P)."""
    return values.transpose(0, 1).flatten(1)


def _argsort_descending(errors: Tensor) -> Tensor:
    """Return the stable descending order of each row of non-negative float32 or float64 `errors`."""
    if errors.device.type != "cpu":
        return errors.argsort(dim=1, descending=True, stable=True)
    # On the CPU, torch uses a radix sort, which is ten times as fast, only for a vector of integers in ascending order.
    # Non-negative floats have the same order as their bit patterns.
    keys = -errors.view(torch.int64 if errors.dtype == torch.float64 else torch.int32)
    return torch.stack([row.argsort(stable=True) for row in keys])


def _compute_lovasz_gradient(sorted_target: Tensor) -> tuple[Tensor, Tensor]:
    """Return each pixel's increment of the Jaccard loss, and each class's area, for a target sorted by error."""
    positive_counts = sorted_target.cumsum(1, dtype=torch.int32)
    target_area = positive_counts[:, -1:]
    error_counts = torch.arange(1, positive_counts.shape[1] + 1, dtype=torch.int32, device=positive_counts.device)
    # One minus the IoU, if exactly the first `error_counts` pixels are mispredicted.
    jaccard_loss = error_counts / (target_area + error_counts - positive_counts)
    gradient = jaccard_loss.diff(prepend=jaccard_loss.new_zeros(len(jaccard_loss), 1))
    return gradient, target_area[:, 0]


def _compute_dice_loss(pixels: Pixels) -> Tensor:
    intersection, predicted_area, target_area = pixels.overlap(per_image=False)
    dice = (2 * intersection + EPSILON) / (predicted_area + target_area + EPSILON)
    return 1 - dice.mean()
