"""A loss. Usage: surgzoo train unet_resnet18 --loss example --data phantom --out runs/example"""

from torch import Tensor

from surgzoo.nn import Loss, Pixels
from surgzoo.schema import Fraction


class Example(Loss):
    """The Tversky loss. Users set `beta`, the weight of false negatives, in `loss_args`."""

    def __init__(self, ignore_index: int = 255, beta: Fraction = 0.7) -> None:
        super().__init__(ignore_index)
        self.beta = beta

    def measure(self, pixels: Pixels) -> Tensor:
        # Soft counts for each class, which exclude the ignored pixels.
        true_positives, predicted_area, target_area = pixels.overlap(per_image=False)
        false_negatives = target_area - true_positives
        false_positives = predicted_area - true_positives
        errors = self.beta * false_negatives + (1 - self.beta) * false_positives
        tversky_index = (true_positives + 1) / (true_positives + errors + 1)
        return 1 - tversky_index.mean()
