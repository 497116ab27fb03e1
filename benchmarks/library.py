"""`load_dataset` and `compute_metrics` beside their segmentation_models.pytorch equivalents, on 1 and 1,000 images.

python benchmarks/library.py DATA [--size 256 448] [--count 1000] [--workers 0]

DATA needs masks of class ids in image files. Its training frames are repeated up to the count.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle, islice

import click
import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
from PIL import Image
from timing import describe_machine, time_functions
from torch.utils.data import DataLoader, Dataset

import surgzoo
from surgzoo.classes import IGNORE_INDEX
from surgzoo.data import Frame, open_dataset
from surgzoo.model.pretrained_encoder import IMAGENET_MEAN, IMAGENET_STD

BATCH_SIZE = 8
MEAN, STD = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]


class PlainDataset(Dataset):
    """A dataset as smp's examples write it: decode, map the mask values in a loop, resize and normalize."""

    def __init__(self, frames: Sequence[Frame], num_classes: int, size: tuple[int, int], library: str) -> None:
        self.frames = frames
        self.num_classes = num_classes
        self.width_height = size[::-1]
        self.read_frame = {"OpenCV": self.read_with_opencv, "Pillow": self.read_with_pillow}[library]

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image, mask = self.read_frame(self.frames[index])
        channels = torch.tensor(image).float().permute(2, 0, 1) / 255
        return (channels - MEAN) / STD, torch.tensor(mask).long()

    def read_with_opencv(self, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        image = cv2.cvtColor(cv2.imread(str(frame.image)), cv2.COLOR_BGR2RGB)
        mask = self.map_values(np.asarray(cv2.imread(str(frame.mask), cv2.IMREAD_GRAYSCALE)))
        resized_mask = cv2.resize(mask, self.width_height, interpolation=cv2.INTER_NEAREST)
        return cv2.resize(image, self.width_height), resized_mask

    def read_with_pillow(self, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        image = Image.open(frame.image).convert("RGB").resize(self.width_height, Image.Resampling.BILINEAR)
        mask = Image.fromarray(self.map_values(np.array(Image.open(frame.mask))))
        return np.array(image), np.array(mask.resize(self.width_height, Image.Resampling.NEAREST))

    def map_values(self, values: np.ndarray) -> np.ndarray:
        mask = np.zeros_like(values)
        for class_id in range(self.num_classes):
            mask[values == class_id] = class_id
        return mask


def read_batches(dataset: Dataset, indices: Sequence[int], worker_count: int) -> None:
    for _ in DataLoader(dataset, BATCH_SIZE, sampler=indices, num_workers=worker_count):
        pass


def compute_smp_iou(predictions: torch.Tensor, targets: torch.Tensor, num_classes: int) -> torch.Tensor:
    counts = smp.metrics.get_stats(predictions, targets, "multiclass", IGNORE_INDEX, num_classes=num_classes)
    return smp.metrics.iou_score(*counts, reduction="macro")


def print_times(label: str, functions: Mapping[str, Callable[[], object]], count: int) -> None:
    timings = time_functions(functions, 50 if count == 1 else 3)
    surgzoo_seconds = timings.pop("surgzoo").median
    baselines = [
        f"{name} {1000 * timing.median:,.1f} ms ({timing.median / surgzoo_seconds:.2f}x)"
        for name, timing in timings.items()
    ]
    print(f"{label} of {count:,}: surgzoo {1000 * surgzoo_seconds:,.1f} ms, {', '.join(baselines)}")


@click.command()
@click.argument("data")
@click.option("--size", nargs=2, default=(256, 448))
@click.option("--count", default=1000)
@click.option("--workers", default=0)
def main(data: str, size: tuple[int, int], count: int, workers: int) -> None:
    print(describe_machine(torch.device("cpu")))
    open_split = partial(surgzoo.load_dataset, data, size=size)
    first_seconds, cached_seconds = time_functions({"open": open_split}, 3)["open"]
    dataset = open_split()
    print(f"Opening {len(dataset):,} frames: {first_seconds:.2f} s, then {cached_seconds:.2f} s")

    num_classes = len(dataset.class_names)
    frame_by_key = {frame.key: frame for frame in open_dataset(data).frames}
    frames = [frame_by_key[key] for key in dataset.keys]
    datasets: dict[str, Dataset] = {
        name: PlainDataset(frames, num_classes, size, name) for name in ("OpenCV", "Pillow")
    }
    datasets["surgzoo"] = dataset
    for image_count in (1, count):
        indices = list(islice(cycle(range(len(dataset))), image_count))
        readers = {name: partial(read_batches, source, indices, workers) for name, source in datasets.items()}
        print_times("Loading", readers, image_count)

        targets = torch.stack([dataset[index][1] for index in indices])
        predictions = targets.roll(5, -1)
        predictions[predictions == IGNORE_INDEX] = 0
        videos = [dataset.videos[index] for index in indices]
        scorers: dict[str, Callable[[], object]] = {
            "smp": partial(compute_smp_iou, predictions, targets, num_classes),
            "surgzoo": partial(surgzoo.compute_metrics, predictions, targets, num_classes, videos=videos),
        }
        print_times("Metrics", scorers, image_count)


if __name__ == "__main__":
    main()
