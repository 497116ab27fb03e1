"""Weighted sums of losses, such as "ce_dice+0.25*lovasz": their syntax, and the module that evaluates them."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from surgzoo import registry, schema
from surgzoo.errors import ConfigError
from surgzoo.nn import Loss, Pixels


def parse_loss_terms(name: str) -> dict[str, float]:
    """Return the weight of each term of `name`, by plugin name. A plugin's name is a single term of weight 1."""
    name = schema.parse(str, name, "loss")
    if name in registry.list_plugins("loss"):  # an entry point's name may contain the operators
        return {name: 1.0}
    weight_by_name: dict[str, float] = {}
    for term in name.split("+"):
        weight_text, operator, term_name = (text.strip() for text in term.rpartition("*"))
        if not term_name:
            raise ConfigError(f'loss: expected a name in each term, as in "ce_dice+0.25*lovasz", got {name!r}.')
        if term_name in weight_by_name:
            raise ConfigError(f"loss: the term {term_name!r} is repeated in {name!r}. Give it a single weight.")
        weight_by_name[term_name] = _parse_weight(weight_text, name) if operator else 1.0
    return weight_by_name


def _parse_weight(text: str, loss_name: str) -> float:
    try:
        weight = float(text)
    except ValueError:
        weight = math.nan
    if not 0 < weight < math.inf:
        raise ConfigError(
            f'loss: expected a positive weight before "*", as in "0.25*lovasz", got {text!r} in {loss_name!r}.'
        )
    return weight


class WeightedLossSum(nn.Module):
    """The weighted sum of base losses. Terms that subclass `Loss` share one `Pixels`, and so one softmax."""

    def __init__(self, terms: Sequence[nn.Module], weights: Sequence[float]) -> None:
        super().__init__()
        self.terms = nn.ModuleList(terms)
        self.weights = tuple(weights)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        pixels_by_ignore_index: dict[int, Pixels] = {}
        values = []
        for term, weight in zip(self.terms, self.weights, strict=True):
            # A subclass that overrides `forward` may do more than call `measure`.
            if isinstance(term, Loss) and type(term).forward is Loss.forward:
                if term.ignore_index not in pixels_by_ignore_index:
                    pixels_by_ignore_index[term.ignore_index] = Pixels(logits, target, term.ignore_index)
                value = term.measure(pixels_by_ignore_index[term.ignore_index])
            else:
                value = term(logits, target)
            values.append(weight * value)
        return sum(values[1:], start=values[0])
