"""Super-Label: a second head predicts groups of classes, and its probabilities scale those of the classes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from surgzoo.classes import IGNORE_INDEX, ClassTable
from surgzoo.errors import ConfigError
from surgzoo.nn import Outputs, WrapperHead, WrapperLoss
from surgzoo.schema import Natural, NonNegative, parse


class SuperLabelHead(WrapperHead):
    """Adds each group's logit to those of its classes, which multiplies their probabilities.

    The class logits and the group logits are trained separately, as the auxiliary outputs "sub" and "super".

    Args:
        inner: The wrapped head, which predicts the classes.
        new_head: Builds a base head with a given number of output channels.
        num_classes: The number of output channels.
        groups: The class ids of each group. There must be two or more groups, and each class must be in exactly one.
    """

    loss = "superlabel"
    group_ids: Tensor  # indexed by class id

    def __init__(
        self,
        inner: nn.Module,
        new_head: Callable[[int], nn.Module],
        num_classes: int,
        groups: Sequence[Sequence[Natural]] = (),
    ) -> None:
        super().__init__(inner)
        class_count = max(2, num_classes)  # one output channel stands for two classes
        _check_groups(groups, class_count)
        group_id_by_class = {class_id: group_id for group_id, group in enumerate(groups) for class_id in group}
        group_ids = torch.tensor([group_id_by_class[class_id] for class_id in range(class_count)])
        self.register_buffer("group_ids", group_ids, persistent=False)
        self.super_head = new_head(len(groups))

    @classmethod
    def resolve_args(cls, args: dict[str, Any], class_table: ClassTable) -> dict[str, Any]:
        """Return `args` with `groups` as class ids, from `args` (ids, names or "auto") or else from `class_table`."""
        groups = args.get("groups") or class_table.groups
        if groups == "auto":
            groups = _infer_groups(class_table)
        id_groups = [
            [class_table.get_class_id(member) if isinstance(member, str) else member for member in group]
            for group in parse(list[list[int | str]], groups, "head_args.groups")
        ]
        return args | {"groups": id_groups}

    @classmethod
    def get_example_args(cls, num_classes: int) -> dict[str, Any]:
        """Return valid `groups` for use without a dataset."""
        return {"groups": [[0], list(range(1, max(2, num_classes)))]}

    def forward(self, features: list[Tensor], size: Sequence[int]) -> Tensor:
        return self._combine_logits(self.inner(features, size), self.super_head(features, size))

    def outputs(self, features: list[Tensor], size: Sequence[int]) -> Outputs:
        outputs = super().outputs(features, size)
        class_logits = outputs["logits"]
        group_logits = self.super_head(features, size)
        logits = self._combine_logits(class_logits, group_logits)
        return outputs | {"logits": logits, "sub": class_logits, "super": group_logits}

    def _combine_logits(self, class_logits: Tensor, group_logits: Tensor) -> Tensor:
        offsets = group_logits.index_select(1, self.group_ids)
        if class_logits.shape[1] == 1:  # a sigmoid logit is the foreground's minus the background's
            offsets = offsets[:, 1:] - offsets[:, :1]
        return class_logits + offsets


def _check_groups(groups: Sequence[Sequence[int]], class_count: int) -> None:
    class_ids = sorted(class_id for group in groups for class_id in group)
    if len(groups) < 2 or not all(groups) or class_ids != list(range(class_count)):
        raise ConfigError(
            f"head_args.groups: Super-Label expects two or more non-empty groups that contain each class id from 0 to "
            f"{class_count - 1} once, got {list(groups)}. Give the classes a `group` in dataset.yaml, or set "
            "head_args.groups, as in [[0], [1, 2]]."
        )


def _infer_groups(class_table: ClassTable) -> list[list[int]]:
    """Return the dataset's groups if it has several, or else the background and the foreground."""
    if len(class_table.groups) > 1:
        return class_table.groups
    background_id = class_table.background or 0
    foreground_ids = [class_id for class_id in range(len(class_table)) if class_id != background_id]
    return [[background_id], foreground_ids]


class SuperLabelLoss(WrapperLoss):
    """L(sub) + λ·L(super).

    Args:
        inner: The wrapped loss, which is applied to the class logits.
        base: The base loss.
        unweighted: The base loss without class weights, which is applied to the group logits.
        head: The head that this loss trains.
        ignore_index: The target value of ignored pixels.
        super_weight: λ.
    """

    paper_base = "dice"
    group_ids: Tensor

    def __init__(
        self,
        inner: nn.Module,
        base: nn.Module,
        unweighted: nn.Module,
        head: SuperLabelHead,
        ignore_index: int = IGNORE_INDEX,
        super_weight: NonNegative = 0.5,
    ) -> None:
        super().__init__(inner, base)
        self.on_groups = unweighted
        self.ignore_index = ignore_index
        self.super_weight = super_weight
        self.register_buffer("group_ids", head.group_ids.clone(), persistent=False)

    def forward(self, outputs: Outputs, target: Tensor) -> Tensor:
        class_loss = self.inner(outputs | {"logits": outputs["sub"]}, target)
        group_loss = self.on_groups(outputs["super"], self._map_to_groups(target))
        return class_loss + self.super_weight * group_loss

    def get_channel_ids(self) -> dict[str, list[int]]:
        return {"super": self.group_ids.tolist()}

    def _map_to_groups(self, target: Tensor) -> Tensor:
        is_ignored = target == self.ignore_index
        class_ids = target.long().masked_fill(is_ignored, 0)
        group_target = self.group_ids.to(target.device)[class_ids]
        return group_target.masked_fill(is_ignored, self.ignore_index)
