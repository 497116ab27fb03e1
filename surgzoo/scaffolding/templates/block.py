"""A block. Usage: surgzoo train unet_resnet18 --set decoder_args.context=example --data phantom --out run"""

from torch import Tensor, nn

from surgzoo.nn import average, conv


class Example(nn.Module):
    """Channel attention: scales each channel by a gate computed from global average pooling."""

    role = "context"  # preserves the shape; the other roles are "upsample" and "fusion"

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = conv(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(average(x)).sigmoid()
