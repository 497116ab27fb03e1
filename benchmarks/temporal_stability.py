"""The effect of temporal smoothing and half precision on a video's masks: flicker, and IoU on its labelled frames.

python benchmarks/temporal_stability.py MODEL VIDEO MASKS [--every 3]

MASKS is a directory of ground truth masks (class ids) for every third frame, in the order of their names.
"""

from pathlib import Path

import click
import numpy as np
from PIL import Image

import surgzoo
from surgzoo.evaluation.metrics import compute_all_scores, compute_confusion_matrix, compute_overlap_sums
from surgzoo.inference.recording import TemporalStability
from surgzoo.runtime.devices import Precision

SETTINGS: list[tuple[Precision, float]] = [("fp32", 0), ("bf16", 0), ("fp32", 0.05), ("fp32", 0.1), ("fp32", 0.2)]


@click.command()
@click.argument("model")
@click.argument("video")
@click.argument("masks", type=Path)
@click.option("--every", default=3)
def main(model: str, video: str, masks: Path, every: int) -> None:
    network = surgzoo.load(model)
    class_table = network.config.classes
    ground_truths = [np.array(Image.open(path)) for path in sorted(masks.glob("*.png"))]
    fp32_masks: list[np.ndarray] = []
    for precision, smooth in SETTINGS:
        predictions = surgzoo.stream(network, video, precision=precision, smooth=smooth)
        predicted_masks = [prediction.mask for prediction in predictions]
        fp32_masks = fp32_masks or predicted_masks
        stability = TemporalStability()
        for mask in predicted_masks:
            stability.add_mask(mask)
        changed, flicker = stability.means
        pairs = zip(ground_truths, predicted_masks[::every], strict=False)
        matrix = np.sum([compute_confusion_matrix(*pair, len(class_table)) for pair in pairs], 0)
        score = compute_all_scores(compute_overlap_sums(matrix), class_table)["foreground_iou"]
        agreement = (np.array(predicted_masks) == fp32_masks).mean()
        print(
            f"{precision}, smooth {smooth}: {changed:.1%} change, {flicker:.1%} flicker, foreground IoU {score:.1%}, "
            f"{agreement:.2%} of pixels as in fp32"
        )


if __name__ == "__main__":
    main()
