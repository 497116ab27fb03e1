"""DeepPyram against its original design, with the same weights, input and threads.

python benchmarks/deeppyram.py [--size 512] [--batch-size 1] [--repeats 3] [--device auto] [--no-backward] [--compiled]

The original is float32. So are the others on a CPU; on CUDA they run under bf16 autocast, as training does.
`--compiled` adds `torch.compile` of surgzoo, and the tuned original: bf16, channels-last and compiled.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import click
import torch
from original import Original
from timing import describe_machine, forward, forward_and_backward, measure_peak_gib, move_to_device, time_functions

import surgzoo
from surgzoo.runtime.devices import select_device


def create_deeppyram(fusion: str, size: int) -> surgzoo.Model:
    decoder_args = {"context": {"name": "pvf", "nominal_size": (size, size)}, "fusion": fusion}
    return surgzoo.create("deeppyram_vgg16", num_classes=7, head="plain", decoder_args=decoder_args)


def benchmark_step(step: Callable, networks: dict[str, Any], images: torch.Tensor, repeats: int) -> None:
    is_cuda = images.device.type == "cuda"
    functions = {}
    for name, network in networks.items():
        if name == "original":
            functions[name] = partial(step, network, images)
        else:
            autocast = torch.autocast(images.device.type, torch.bfloat16, enabled=is_cuda or name == "tuned original")
            functions[name] = partial(step, network, images.contiguous(memory_format=torch.channels_last), autocast)
    timings = time_functions(functions, repeats)
    for name, timing in timings.items():
        memory = f", {measure_peak_gib(functions[name]):.1f} GiB" if is_cuda else ""
        speedup = timings["original"].median / timing.median
        print(
            f"{step.__name__}, batch {len(images)}: {name:<18}{1000 * timing.median:10.1f} ms"
            f"{speedup:6.1f}x  (first call {timing.first:.1f} s{memory})",
            flush=True,
        )


@click.command()
@click.option("--size", default=512)
@click.option("--batch-size", default=1)
@click.option("--repeats", default=3)
@click.option("--device", default="auto")
@click.option("--backward/--no-backward", default=True)
@click.option("--compiled", is_flag=True)
def main(size: int, batch_size: int, repeats: int, device: str, backward: bool, compiled: bool) -> None:
    torch.manual_seed(0)
    torch_device = select_device(device)
    model = create_deeppyram("dpr", size)
    networks: dict[str, Any] = {
        "original": Original(model).to(torch_device),
        "surgzoo": move_to_device(model, torch_device),
        # Plain dilated convolutions replace the deformable ones.
        "lower bound": move_to_device(create_deeppyram("aspp_plus", size), torch_device),
    }
    if compiled:
        networks["tuned original"] = torch.compile(move_to_device(Original(model), torch_device), dynamic=False)
        networks["surgzoo, compiled"] = torch.compile(model, dynamic=False)
    images = torch.randn(batch_size, 3, size, size, device=torch_device)
    expected = forward(networks["original"], images[:1])
    relative_error = (forward(model, images[:1]) - expected).norm() / expected.norm()
    print(describe_machine(torch_device))
    print(f"relative difference of float32 logits: {relative_error:.1e}")
    benchmark_step(forward, networks, images[:1], repeats)
    if backward:
        benchmark_step(forward_and_backward, networks, images, repeats)


if __name__ == "__main__":
    main()
