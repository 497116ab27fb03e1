"""Time and peak memory of `surgzoo data check`: a first run, a repeat, and a run after one file is corrupted.

python benchmarks/data_check.py [--frames 10000] [--size 1080x1920] [--suffix jpg] [--coco | --mask-prefix TEXT]
"""

import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
from commands import measure_command
from PIL import Image
from pycocotools import mask as coco_masks

from surgzoo.data.phantom import CLASSES, draw_scene
from surgzoo.utils.parallel import CPU_COUNT

VIDEO_COUNT = 100


def create_sample(video: int, height: int, width: int) -> tuple[Image.Image, Image.Image]:
    """Return a frame and its mask. The frame has noise, so that it compresses like a photograph."""
    image, mask = map(Image.fromarray, draw_scene(video, 0))
    noise = np.random.default_rng(video).integers(0, 4, (height, width, 3), np.uint8)
    pixels = np.array(image.resize((width, height))) & 252 | noise
    return Image.fromarray(pixels), mask.resize((width, height), Image.Resampling.NEAREST)


def save_linked_copies(image: Image.Image, paths: list[Path], **options: Any) -> None:
    """Save one file and hard links to it. That saves disk space, but the check still decodes each path."""
    image.save(paths[0], **options)
    for path in paths[1:]:
        path.hardlink_to(paths[0])


def write_dataset(root: Path, frame_count: int, size: list[int], suffix: str, coco: bool, mask_prefix: str) -> None:
    height, width = size
    images = []
    annotations = []
    for subdirectory in ("images", "masks"):
        (root / subdirectory).mkdir(parents=True)
    for video in range(VIDEO_COUNT):
        image, mask = create_sample(video, height, width)
        stems = [f"v{video}_{index}" for index in range(frame_count // VIDEO_COUNT)]
        image_paths = [root / "images" / f"{stem}.{suffix}" for stem in stems]
        save_linked_copies(image, image_paths, quality=90, compress_level=1)
        if not coco:
            save_linked_copies(mask, [root / "masks" / f"{mask_prefix}{stem}.png" for stem in stems])
            continue
        encoded_masks = {
            class_id: coco_masks.encode(np.asfortranarray(np.array(mask) == class_id, np.uint8)) for class_id in (1, 2)
        }
        for stem in stems:
            images.append({"id": stem, "file_name": f"{stem}.{suffix}", "height": height, "width": width})
            for class_id, encoded_mask in encoded_masks.items():
                annotations.append({"image_id": stem, "category_id": class_id, "segmentation": encoded_mask})
    if coco:
        categories = [{"id": index, "name": entry.name} for index, entry in enumerate(CLASSES)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (root / "coco.json").write_text(json.dumps(content, default=bytes.decode))


def measure_check(label: str, directory: Path) -> None:
    """Time the whole command, including start-up and the contact sheet."""
    seconds, cpu_seconds, megabytes = measure_command(["data", "check", "data", "--json", "report.json"], directory)
    report = json.loads((directory / "report.json").read_bytes())
    print(
        f"{label:<8} {seconds:7.2f} s  {cpu_seconds / seconds:.1f} of {CPU_COUNT} cores  {megabytes:4.0f} MB  "
        f"{report['frames']} frames, {len(report['problems'])} problems",
        flush=True,
    )


@click.command()
@click.option("--frames", default=10_000)
@click.option("--size", default="1080x1920")
@click.option("--suffix", default="jpg")
@click.option("--coco", is_flag=True, help="One COCO file in place of the masks.")
@click.option("--mask-prefix", default="", help="`tool_` needs an inferred pairing, and `9_` cannot be paired.")
def main(frames: int, size: str, suffix: str, coco: bool, mask_prefix: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_dataset(directory / "data", frames, [*map(int, size.split("x"))], suffix, coco, mask_prefix)
        changed_path = directory / "data" / "images" / f"v7_0.{suffix}"
        Path(shutil.copy(changed_path, directory / "copy")).replace(changed_path)  # no longer linked to the others
        time.sleep(2)  # results for more recently modified files are not cached
        measure_check("first", directory)
        measure_check("repeat", directory)
        changed_path.write_bytes(changed_path.read_bytes()[:999])
        measure_check("changed", directory)


if __name__ == "__main__":
    main()
