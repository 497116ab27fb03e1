"""IoU, Dice, NSD and HD95 beside MONAI's, on a model's real predictions: one frame after another, from memory.

python benchmarks/scores.py MODEL DATA [--frames 20]
"""

import click
import monai_scores
import numpy as np
import torch
from PIL import Image
from timing import describe_machine, time_functions

import surgzoo
from surgzoo.classes import IGNORE_INDEX
from surgzoo.data import open_dataset
from surgzoo.evaluation.metrics import compute_class_scores, measure_frame


def compare_times(pairs: list[list[np.ndarray]], num_classes: int) -> str:
    functions = {
        "MONAI": lambda: [monai_scores.compute_scores(truth, predicted, num_classes) for truth, predicted in pairs],
        "surgzoo": lambda: [
            compute_class_scores(measure_frame(truth, predicted, num_classes).sums) for truth, predicted in pairs
        ],
    }
    timings = time_functions(functions, 3)
    monai_ms = 1000 * timings["MONAI"].median / len(pairs)
    surgzoo_ms = 1000 * timings["surgzoo"].median / len(pairs)
    return f"MONAI {monai_ms:.1f} ms, surgzoo {surgzoo_ms:.1f} ms per frame: {monai_ms / surgzoo_ms:.1f}x"


@click.command()
@click.argument("model")
@click.argument("data")
@click.option("--frames", default=20)
def main(model: str, data: str, frames: int) -> None:
    network = surgzoo.load(model)
    dataset = open_dataset(data)
    sampled_frames = dataset.frames[:: max(1, len(dataset.frames) // frames)][:frames]
    pairs = [(dataset.read_mask(frame), network.predict(frame.read_image())) for frame in sampled_frames]
    pairs = [(truth * (truth != IGNORE_INDEX), predicted) for truth, predicted in pairs]
    print(describe_machine(torch.device("cpu")))
    for height, width in ((256, 256), pairs[0][0].shape, (1080, 1920)):
        resized = [[np.array(Image.fromarray(mask).resize((width, height), 0)) for mask in pair] for pair in pairs]
        print(f"{height}x{width}: {compare_times(resized, len(dataset.table))}")


if __name__ == "__main__":
    main()
