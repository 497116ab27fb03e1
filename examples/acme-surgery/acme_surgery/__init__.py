"""A third-party plugin package with a decoder, a block, a loss, a recipe and a card.

pip install ./examples/acme-surgery
surgzoo train acmenet --recipe acme --data phantom --out runs/acme
"""

from pathlib import Path

from torch import Tensor, nn

from surgzoo.nn import UDecoder


class StripPool(nn.Module):
    """Strip pooling: gates each pixel by the means of its row and its column, which suits long, thin instruments."""

    role = "context"

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.rows = nn.Conv2d(channels, channels, 1)
        self.columns = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        row_logits = self.rows(x.mean(3, keepdim=True))
        column_logits = self.columns(x.mean(2, keepdim=True))
        return x * (row_logits + column_logits).sigmoid()


class AcmeNet(UDecoder):
    """A U-Net decoder with strip pooling before each upsampling."""

    paper_encoder = "resnet18"
    blocks = {"context": "strip_pool"}


class SmoothCrossEntropy(nn.CrossEntropyLoss):
    """Cross entropy with label smoothing: a plain torch loss that does not depend on surgzoo."""

    def __init__(self, ignore_index: int = -100, smoothing: float = 0.05) -> None:
        super().__init__(ignore_index=ignore_index, label_smoothing=smoothing)


RECIPE = {"loss": "smooth_ce", "epochs": 10, "lr": 2e-3, "schedule": "cosine", "augment": {"flip": {"p": 0.5}}}

CARD = Path(__file__).with_name("acmenet.md")
