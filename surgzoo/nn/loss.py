"""The base class of segmentation losses, and the per-pixel terms that they are computed from."""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.classes import IGNORE_INDEX
from surgzoo.errors import ConfigError, SurgzooError


class Pixels:
    """Logits and their ground truth, flattened to P = H * W pixels. Ignored pixels are excluded from every sum.

    Args:
        logits: NxKxHxW logits. K = 1 means a sigmoid, whose only class is the foreground.
        target: NxHxW class IDs.
        ignore_index: The target value of ignored pixels.

    Attributes:
        logits: NxKxP, in at least float32, and zero at ignored pixels.
        target: Nx1xP int64 class IDs, and zero at ignored pixels.
        valid: Nx1xP booleans, False at ignored pixels.
        binary: Whether K = 1.

    Raises:
        SurgzooError: The shapes do not match, or a `target` on the CPU has a value that is no class ID.
    """

    def __init__(self, logits: Tensor, target: Tensor, ignore_index: int = IGNORE_INDEX) -> None:
        _validate_inputs(logits, target, ignore_index)
        target = target.flatten(1).unsqueeze(1).long()
        self.binary = logits.shape[1] == 1
        self.valid = target != ignore_index
        self.target = target * self.valid
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32)).contiguous()
        # Unlike multiplication by zero, `where` also removes a NaN at an ignored pixel.
        self.logits = torch.where(self.valid, logits.flatten(2), 0)

    @cached_property
    def _log_softmax(self) -> Tensor:
        return self.logits.log_softmax(1)

    @cached_property
    def probabilities(self) -> Tensor:
        """The predicted probabilities: NxKxP, and zero at ignored pixels."""
        probabilities = self.logits.sigmoid() if self.binary else self._log_softmax.exp()
        return probabilities * self.valid

    @cached_property
    def truth(self) -> Tensor:
        """The one-hot ground truth: NxKxP, and zero at ignored pixels."""
        first_class_id = 1 if self.binary else 0
        class_ids = torch.arange(self.logits.shape[1], device=self.logits.device)[:, None] + first_class_id
        return ((self.target == class_ids) & self.valid).to(self.logits)

    def compute_cross_entropy(self) -> Tensor:
        """Return the cross entropy of each pixel, as Nx1xP. `mean` excludes the ignored pixels."""
        if self.binary:
            return F.softplus(torch.where(self.target == 1, -self.logits, self.logits))
        return -self._log_softmax.gather(1, self.target)

    def mean(self, values: Tensor, class_weights: Tensor | None = None) -> Tensor:
        """Average per-pixel values over the pixels that are not ignored.

        Args:
            values: An Nx1xP tensor.
            class_weights: One weight per class, so two for K = 1. A pixel has the weight of its ground-truth class.

        Returns:
            The weighted mean, a scalar. It is zero if all pixels are ignored.

        Raises:
            ConfigError: `class_weights` has another length.
        """
        weights = self.valid.to(values)
        if class_weights is not None:
            class_count = max(2, self.logits.shape[1])
            if class_weights.shape != (class_count,):
                raise ConfigError(
                    f"class_weights: expected {class_count} values, got shape {tuple(class_weights.shape)}."
                )
            weights = weights * class_weights.to(values)[self.target]
        return (values * weights).sum() / weights.sum().clamp(min=1e-12)

    def overlap(self, *, per_image: bool) -> Tensor:
        """Compute the sums for soft Dice and IoU: the intersection, the predicted area and the ground-truth area.

        Args:
            per_image: Sum over each image instead of over the batch.

        Returns:
            The three sums for each class, as 3xNxK if `per_image`, or else as 3x1xK.
        """
        terms = self.probabilities * self.truth, self.probabilities, self.truth
        sums = torch.stack([term.sum(2) for term in terms])
        return sums if per_image else sums.sum(1, keepdim=True)


class Loss(nn.Module):
    """The base class of losses. It handles ignored pixels, one-channel logits and half precision.

    A subclass implements `measure`.

    Args:
        ignore_index: The target value of ignored pixels.
    """

    def __init__(self, ignore_index: int = IGNORE_INDEX) -> None:
        super().__init__()
        self.ignore_index = ignore_index

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the scalar loss of NxKxHxW `logits` and an NxHxW `target` of class IDs."""
        return self.measure(Pixels(logits, target, self.ignore_index))

    def measure(self, pixels: Pixels) -> Tensor:
        """Compute the loss.

        Args:
            pixels: The logits and ground truth of a batch.

        Returns:
            A scalar.
        """
        raise NotImplementedError


def _validate_inputs(logits: Tensor, target: Tensor, ignore_index: int) -> None:
    if not isinstance(logits, Tensor):
        raise SurgzooError(
            "This loss takes logits. For `model.outputs(x)`, build it with create_loss(name, model=model)."
        )
    if logits.ndim != 4 or target.squeeze(1).shape != logits[:, 0].squeeze(1).shape:
        raise SurgzooError(
            f"Expected NxKxHxW logits and an NxHxW target, got {tuple(logits.shape)} and {tuple(target.shape)}."
        )
    if target.device.type != "cpu" or torch.compiler.is_compiling():
        return  # reading the values would synchronize with the GPU
    class_count = max(2, logits.shape[1])
    is_invalid = ((target < 0) | (target >= class_count) | (target != target.long())) & (target != ignore_index)
    if is_invalid.any():
        raise SurgzooError(
            f"target: expected class ids 0 to {class_count - 1} or ignore_index={ignore_index}, "
            f"got {target[is_invalid][0].item()}. Map the mask to class ids, or increase num_classes."
        )
