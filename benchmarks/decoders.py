"""Each decoder's time, beside that of segmentation_models.pytorch where it has one of the same name.

python benchmarks/decoders.py [DECODER...] [--size 256] [--batch-size 2] [--repeats 5] [--device auto] [--cpu-time]
"""

import time
from functools import partial
from typing import Any

import click
import segmentation_models_pytorch as smp
import torch
from timing import describe_machine, forward, forward_and_backward, move_to_device, time_functions
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import surgzoo
from surgzoo.runtime.devices import select_device

NUM_CLASSES = 7
ENCODER = "resnet34"
VIT = "vit_small_patch16_224"

# smp's PSPNet is not listed: it stops at stride 8 and has none of PSPNet+'s four blocks.
SMP_MODELS = {
    "deeplabv3plus": partial(smp.DeepLabV3Plus, ENCODER),
    "dpt": partial(smp.DPT, f"tu-{VIT}", dynamic_img_size=True),
    "fpn": partial(smp.FPN, ENCODER),
    "linknet": partial(smp.Linknet, ENCODER),
    "segformer": partial(smp.Segformer, ENCODER),
    "unet": partial(smp.Unet, ENCODER),
    "unetpp": partial(smp.UnetPlusPlus, ENCODER),
    "upernet": partial(smp.UPerNet, ENCODER),
}

# These papers' layouts do more work than smp's; the options make them comparable.
SMP_LAYOUT_OPTIONS: dict[str, dict[str, Any]] = {
    "deeplabv3plus": {"separable": {"decoder_args": {"separable": True}}},
    "fpn": {"no output convs": {"decoder_args": {"output_convs": False}}},
    "linknet": {"plain head": {"head": "plain"}},
    "upernet": {"width 256": {"decoder_args": {"width": 256}}},
}


def create_networks(decoder: str) -> dict[str, nn.Module]:
    name = f"{decoder}_{VIT if decoder == 'dpt' else ENCODER}"
    # By default, the DeepPyram family upsamples the input 2x for this encoder.
    create = partial(surgzoo.create, name, num_classes=NUM_CLASSES, encoder_args={"input_scale": 1})
    networks: dict[str, nn.Module] = {"surgzoo": create()}
    networks |= {
        f"surgzoo, {label}": create(**options) for label, options in SMP_LAYOUT_OPTIONS.get(decoder, {}).items()
    }
    if decoder in SMP_MODELS:
        networks["smp"] = SMP_MODELS[decoder](encoder_weights=None, classes=NUM_CLASSES)
    return networks


def count_gflop(network: nn.Module, images: Tensor) -> float:
    with FlopCounterMode(display=False) as counter:
        forward(network, images[:1])
    return counter.get_total_flops() / 1e9


@click.command()
@click.argument("decoders", nargs=-1)
@click.option("--size", default=256)
@click.option("--batch-size", default=2)
@click.option("--repeats", default=5)
@click.option("--device", default="auto")
@click.option("--cpu-time", is_flag=True, help="Measure the CPU time of this process, not the wall-clock time.")
def main(decoders: tuple[str, ...], size: int, batch_size: int, repeats: int, device: str, cpu_time: bool) -> None:
    torch.manual_seed(0)
    clock = time.process_time if cpu_time else time.perf_counter
    torch_device = select_device(device)
    images = torch.randn(batch_size, 3, size, size, device=torch_device).contiguous(memory_format=torch.channels_last)
    print(describe_machine(torch_device))
    print("\n| Decoder | Library | GFLOP per frame | Forward, ms | Forward and backward, ms |")
    for decoder in decoders or surgzoo.list_plugins("decoder"):
        networks = {name: move_to_device(network, torch_device) for name, network in create_networks(decoder).items()}
        timings_by_step = [
            time_functions({name: partial(step, network, images) for name, network in networks.items()}, repeats, clock)
            for step in (forward, forward_and_backward)
        ]
        for name, network in networks.items():
            cells = " | ".join(f"{1000 * timings[name].median:.1f}" for timings in timings_by_step)
            print(f"| `{decoder}` | {name} | {count_gflop(network, images):.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
