"""`create_block("double_conv")` beside smp's `UnetCenterBlock`, the only block that both have with the same layers.

python benchmarks/blocks.py [--channels 256] [--side 32] [--count 1000] [--repeats 5]
"""

from functools import partial

import click
import torch
from segmentation_models_pytorch.decoders.unet.decoder import UnetCenterBlock
from timing import describe_machine, forward, time_functions
from torch import Tensor, nn

import surgzoo

BATCH_SIZE = 8


def run_batches(block: nn.Module, batches: tuple[Tensor, ...]) -> None:
    for batch in batches:
        forward(block, batch)


@click.command()
@click.option("--channels", default=256)
@click.option("--side", default=32, help="The height and width of the feature map.")
@click.option("--count", default=1000, help="The number of feature maps in the long run.")
@click.option("--repeats", default=5)
def main(channels: int, side: int, count: int, repeats: int) -> None:
    factories = {
        "smp": partial(UnetCenterBlock, channels, channels),
        "surgzoo": partial(surgzoo.create_block, "double_conv", channels=channels, mid_channels=channels, bias=False),
    }
    functions_by_task = {"construction": factories}
    for map_count in (1, count):
        batches = torch.randn(map_count, channels, side, side).split(BATCH_SIZE)
        functions = {name: partial(run_batches, create(), batches) for name, create in factories.items()}
        functions_by_task[f"forward on {map_count}"] = functions
    print(describe_machine(torch.device("cpu")))
    for task, functions in functions_by_task.items():
        timings = time_functions(functions, repeats)
        print(f"{task}: {', '.join(f'{name} {1000 * timing.median:.2f} ms' for name, timing in timings.items())}")


if __name__ == "__main__":
    main()
