"""Time, recall and false positives of the near-duplicate search, on real frames among synthetic ones.

python benchmarks/duplicates.py DATA... [--frames 10000 --frames 100000]
"""

import io
import time
from collections.abc import Callable

import click
import numpy as np
from PIL import Image, ImageOps

from surgzoo.data import open_dataset
from surgzoo.data.disjoint_set import DisjointSet
from surgzoo.data.duplicates import THUMBNAIL_SIDE, create_thumbnail, find_near_duplicates


def recompress_image(image: Image.Image) -> Image.Image:
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=30)
    return Image.open(jpeg)


def shift_image(image: Image.Image) -> Image.Image:
    """Shift by 0.5% of the width, as between adjacent frames under a slow camera motion."""
    return image.transform(image.size, Image.Transform.AFFINE, (1, 0, image.width / 200, 0, 1, 0))


COPIES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "recompressed": recompress_image,
    "mirrored": ImageOps.mirror,
    "shifted": shift_image,
}


def generate_thumbnails(count: int) -> bytes:
    """Return smooth random textures."""
    noise = np.random.default_rng(0).normal(128, 40, (count, THUMBNAIL_SIDE + 1, THUMBNAIL_SIDE + 1))
    smooth = (noise[:, 1:, 1:] + noise[:, 1:, :-1] + noise[:, :-1, 1:] + noise[:, :-1, :-1]) / 4
    return smooth.clip(0, 255).astype(np.uint8).tobytes()


@click.command()
@click.argument("datasets", nargs=-1, required=True)
@click.option("--frames", "frame_counts", type=int, multiple=True, default=[10_000, 100_000])
def main(datasets: tuple[str, ...], frame_counts: tuple[int, ...]) -> None:
    frames = [frame for data in datasets for frame in open_dataset(data).frames if frame.digest]
    _, videos = np.unique([str(frame.video) for frame in frames], return_inverse=True)
    originals = b"".join(create_thumbnail(frame.open_image()) for frame in frames)
    for name, make_copy in COPIES.items():
        copies = b"".join(create_thumbnail(make_copy(frame.open_image())) for frame in frames)
        for frame_count in frame_counts:
            thumbnails = originals + copies + generate_thumbnails(frame_count - 2 * len(frames))
            # Each copy and each synthetic frame is a group of its own.
            groups = np.concatenate([videos, np.arange(len(frames), frame_count)])
            true_videos = np.concatenate([videos, videos, np.arange(2 * len(frames), frame_count)])
            start = time.perf_counter()
            pairs = find_near_duplicates(thumbnails, groups)
            seconds = time.perf_counter() - start
            sets = DisjointSet[int]()
            for first, second in pairs:
                sets.merge_sets(int(groups[first]), int(groups[second]))
            recall = np.mean([sets.find_root(len(frames) + index) == video for index, video in enumerate(videos)])
            false_count = sum(true_videos[first] != true_videos[second] for first, second in pairs)
            accuracy = f"recall {recall:.1%}  {false_count} false positives"
            print(f"{name:<13}{frame_count:>8,} frames {seconds:6.2f} s  {accuracy}")


if __name__ == "__main__":
    main()
