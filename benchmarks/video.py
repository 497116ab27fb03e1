"""From a video file to an overlay file, beside segmentation_models.pytorch and OpenCV on a network of the same kind.

python benchmarks/video.py MODEL VIDEO [--repeats 3]

MODEL is a trained `unet` or `linknet`. The time of smp's network does not depend on its weights, but that of encoding
depends on the image, so its loop draws surgzoo's masks in place of its own. OpenCV's wheel has no H.264 encoder, so
that loop writes MPEG-4 Part 2, and no table of areas.
"""

from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

import click
import cv2
import numpy as np
from smp_predictor import SmpPredictor
from timing import describe_machine, time_functions

import surgzoo
from surgzoo.runtime.devices import select_device


def run_smp_loop(predict: Callable, colors: np.ndarray, masks: list, video: str, out: str) -> None:
    capture = cv2.VideoCapture(video)
    height, width = masks[0].shape
    writer = cv2.VideoWriter(out, cv2.VideoWriter.fourcc(*"mp4v"), capture.get(cv2.CAP_PROP_FPS), (width, height))
    for mask in masks:
        frame = capture.read()[1]
        predict([cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)])
        overlay = cv2.addWeighted(frame, 0.6, cv2.applyColorMap(mask, colors), 0.4, 0)
        writer.write(cv2.copyTo(overlay, mask, frame))
    writer.release()


@click.command()
@click.argument("model")
@click.argument("video")
@click.option("--repeats", default=3)
def main(model: str, video: str, repeats: int) -> None:
    device = select_device()
    network = surgzoo.load(model).to(device)
    masks = [prediction.mask for prediction in surgzoo.stream(network, video)]
    colors = np.zeros((256, 1, 3), np.uint8)
    colors[: len(network.config.classes), 0] = network.config.classes.colors
    with TemporaryDirectory() as out:
        functions = {
            f"smp, {name}": partial(
                run_smp_loop,
                SmpPredictor(network.config, device, use_bf16).predict,
                colors,
                masks,
                video,
                f"{out}/a.mp4",
            )
            for name, use_bf16 in (("fp32", False), ("bf16", True))
        }
        timings = time_functions({**functions, "surgzoo": partial(surgzoo.predict, network, video, out)}, repeats)
    print(
        describe_machine(device), network.config.name, network.config.size, f"{len(masks)} frames of {masks[0].shape}"
    )
    for name, (_, seconds) in timings.items():
        print(f"{name:<10}{len(masks) / seconds:7.1f} FPS; surgzoo is {seconds / timings['surgzoo'].median:.2f}x")


if __name__ == "__main__":
    main()
