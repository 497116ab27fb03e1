"""`predict` and `predict_proba` of a `Model` and a `Predictor`, beside eager segmentation_models.pytorch.

python benchmarks/predict.py MODEL... --images DIRECTORY [--count 1 --count 1000]

MODEL is a trained `linknet`, `ternausnet` or `unet`. The images are decoded in advance and repeated up to each count.
Results are discarded as they arrive, since 1,000 probability arrays can exceed the memory.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import batched, cycle, islice
from pathlib import Path

import click
import numpy as np
from smp_predictor import SmpPredictor
from timing import describe_machine, time_functions

import surgzoo
from surgzoo.imaging.io import read_frame
from surgzoo.runtime.devices import select_device, select_precision

MAX_DISTINCT_IMAGES = 50
SMP_BATCH_SIZE = 4  # larger batches are slower on a CPU
FRAMES_PER_TIMING = 40  # a smaller count is repeated up to this


def run_surgzoo(method: Callable, frames: list[np.ndarray]) -> None:
    if len(frames) == 1:
        method(frames[0])
    else:
        deque(method(iter(frames)), maxlen=0)


def run_smp(method: Callable, frames: list[np.ndarray]) -> None:
    for batch in batched(frames, SMP_BATCH_SIZE):
        method(batch)


@click.command()
@click.argument("models", nargs=-1, required=True)
@click.option("--images", type=Path, required=True)
@click.option("--count", "counts", multiple=True, default=(1, 1000))
def main(models: tuple[str, ...], images: Path, counts: tuple[int, ...]) -> None:
    distinct_frames = list(map(read_frame, sorted(images.iterdir())[:MAX_DISTINCT_IMAGES]))
    device = select_device()
    print(describe_machine(device))
    for path in models:
        model = surgzoo.load(path).to(device)
        snapshot_seconds = time_functions({"snapshot": partial(surgzoo.Predictor, model)}, 1)["snapshot"].first
        print(f"{model.config.name} at {model.config.size}; Predictor(model) takes {snapshot_seconds:.2f} s")
        predictors = {
            "smp": (run_smp, SmpPredictor(model.config, device, use_bf16=select_precision("auto", device) == "bf16")),
            "Model": (run_surgzoo, model),
            "Predictor": (run_surgzoo, surgzoo.Predictor(model)),
        }
        for count in counts:
            frames = list(islice(cycle(distinct_frames), count))
            for method in ("predict", "predict_proba"):
                functions = {
                    name: partial(run, getattr(predictor, method), frames)
                    for name, (run, predictor) in predictors.items()
                }
                timings = time_functions(functions, FRAMES_PER_TIMING // count)
                for name, (_, seconds) in timings.items():
                    speedup = timings["smp"].median / seconds
                    print(
                        f"  {count:>5} {method:<14}{name:<10}{1000 * seconds / count:7.1f} ms{speedup:6.2f}x",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
