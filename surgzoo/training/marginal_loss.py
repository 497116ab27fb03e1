"""The marginal likelihood of a background pixel that may have any class that its dataset does not label."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.classes import IGNORE_INDEX
from surgzoo.data.partial_labels import PartialLabels
from surgzoo.model.loss_adapter import SATURATED_LOGIT
from surgzoo.nn import Outputs, WrapperLoss


class Marginalization(nn.Module):
    """Converts logits and a target of `PartialLabels` into the arguments of an ordinary loss.

    At a pixel with several candidate classes, the background's logit becomes their log-sum-exp, and the others get
    probability 0. `channel_ids` has the channel of each class, for logits whose channels are not the classes.
    """

    is_candidate: Tensor  # (channels, target ids)
    class_ids: Tensor  # by target id
    background_channels: Tensor  # by target id

    def __init__(self, labels: PartialLabels, channel_ids: Sequence[int] | None = None) -> None:
        super().__init__()
        channel_ids = channel_ids or range(labels.class_count)
        is_candidate = torch.zeros(max(channel_ids) + 1, IGNORE_INDEX + 1, dtype=torch.bool)
        class_ids = torch.arange(IGNORE_INDEX + 1)
        background_channels = torch.full_like(class_ids, -1)
        for target_id, candidate_ids in enumerate(labels.candidate_sets, labels.class_count):
            is_candidate[[channel_ids[class_id] for class_id in candidate_ids], target_id] = True
            class_ids[target_id] = candidate_ids[0]
            background_channels[target_id] = channel_ids[candidate_ids[0]]
        self.register_buffer("is_candidate", is_candidate, persistent=False)
        self.register_buffer("class_ids", class_ids, persistent=False)
        self.register_buffer("background_channels", background_channels, persistent=False)

    def forward(self, logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Convert NxKxHxW `logits` and an NxHxW int64 `target`."""
        return self.merge_logits(logits, target), self.class_ids[target]

    def merge_logits(self, logits: Tensor, target: Tensor) -> Tensor:
        if logits.shape[-2:] != target.shape[-2:]:  # an auxiliary output
            target = F.interpolate(target[:, None].float(), logits.shape[-2:], mode="nearest-exact")[:, 0].long()
        is_candidate = self.is_candidate[:, target].transpose(0, 1)
        merged = logits.masked_fill(~is_candidate, torch.finfo(logits.dtype).min).logsumexp(1, keepdim=True)
        channels = torch.arange(logits.shape[1], device=logits.device)[:, None, None]
        is_background = channels == self.background_channels[target][:, None]
        # A finite offset from the background keeps every loss finite, including one with label smoothing.
        return torch.where(is_candidate, torch.where(is_background, merged, merged - SATURATED_LOGIT), logits)


class MarginalLoss(nn.Module):
    """Applies the training `loss` to marginalized outputs. As in `loss`, `base` is the loss on the main logits."""

    def __init__(self, loss: nn.Module, labels: PartialLabels) -> None:
        super().__init__()
        self.loss = loss
        self.base = _MarginalBaseLoss(loss.get_submodule("base"), Marginalization(labels))
        self._class_count = labels.class_count
        self.marginalizations = nn.ModuleDict()  # of the outputs whose channels are not the classes
        for module in loss.modules():
            if isinstance(module, WrapperLoss):
                for name, channel_ids in module.get_channel_ids().items():
                    self.marginalizations[name] = Marginalization(labels, channel_ids)

    def forward(self, outputs: Outputs, target: Tensor) -> Tensor:
        marginalization = self.base.marginalization
        merged_outputs = dict(outputs)
        for name, output in outputs.items():
            if name in self.marginalizations:
                merged_outputs[name], _ = self.marginalizations[name](output, target)
            elif output.ndim == 4 and output.shape[1] == self._class_count:
                merged_outputs[name] = marginalization.merge_logits(output, target)
        return self.loss(merged_outputs, marginalization.class_ids[target])


class _MarginalBaseLoss(nn.Module):
    def __init__(self, loss: nn.Module, marginalization: Marginalization) -> None:
        super().__init__()
        self.loss = loss
        self.marginalization = marginalization

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return self.loss(*self.marginalization(logits, target))
