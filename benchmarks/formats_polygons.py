"""Writes datasets of small frames in the YOLO and Label Studio formats, on which to time `surgzoo data check`."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

HEIGHT = 108
WIDTH = 192
VIDEO_COUNT = 10
VERTEX_COUNT = 40
CLASS_NAMES = ("liver", "grasper")

_BLOCK_SIDE = 12
_MAX_PACKET_LENGTH = 1 << 16


def write_yolo(root: Path, frame_count: int) -> None:
    """Write the layout of Ultralytics, with two polygons per frame. The last video is the validation set."""
    for index, (video, stem) in enumerate(_iterate_frames(frame_count)):
        split = "val" if video == VIDEO_COUNT - 1 else "train"
        random = np.random.default_rng(index)
        _write_image(root / "images" / split / f"{stem}.jpg", random)
        rows = []
        for class_index in range(len(CLASS_NAMES)):
            coordinates = " ".join(f"{value:.6f}" for value in _create_polygon(random).ravel())
            rows.append(f"{class_index} {coordinates}\n")
        label_file = root / "labels" / split / f"{stem}.txt"
        label_file.parent.mkdir(parents=True, exist_ok=True)
        label_file.write_text("".join(rows))
    (root / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: [{', '.join(CLASS_NAMES)}]\n")


def write_label_studio(root: Path, frame_count: int) -> None:
    """Write a JSON export of uploaded images, with a polygon and a brush mask per frame."""
    tasks = []
    for index, (_, stem) in enumerate(_iterate_frames(frame_count)):
        random = np.random.default_rng(index)
        _write_image(root / "images" / f"{stem}.jpg", random)
        polygon = {"points": (100 * _create_polygon(random)).tolist(), "polygonlabels": [CLASS_NAMES[0]]}
        brush = {"format": "rle", "rle": _encode_brush_mask(_create_disk(random)), "brushlabels": [CLASS_NAMES[1]]}
        common = {"from_name": "tag", "to_name": "image", "original_height": HEIGHT, "original_width": WIDTH}
        results = [
            {"type": "polygonlabels", "value": polygon, **common},
            {"type": "brushlabels", "value": brush, **common},
        ]
        data = {"image": f"/data/upload/1/{random.integers(1 << 32):08x}-{stem}.jpg"}
        tasks.append({"id": index, "annotations": [{"id": index, "result": results}], "data": data})
    (root / "project-1.json").write_text(json.dumps(tasks))


def _iterate_frames(frame_count: int) -> Iterator[tuple[int, str]]:
    """Yield the video and the stem of each frame."""
    for index in range(frame_count):
        frame_number, video = divmod(index, VIDEO_COUNT)
        yield video, f"video{video:02}_{frame_number:06}"


def _write_image(path: Path, random: np.random.Generator) -> None:
    """Write random blocks, so that no two frames are near-duplicates."""
    blocks = random.integers(0, 256, (HEIGHT // _BLOCK_SIDE, WIDTH // _BLOCK_SIDE, 3), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(blocks.repeat(_BLOCK_SIDE, 0).repeat(_BLOCK_SIDE, 1)).save(path)


def _create_polygon(random: np.random.Generator) -> np.ndarray:
    """Return points in fractions of the image size."""
    angles = np.linspace(0, 2 * np.pi, VERTEX_COUNT, endpoint=False)
    radii = random.uniform(0.15, 0.25, (VERTEX_COUNT, 1))
    return random.uniform(0.3, 0.7, 2) + radii * np.column_stack([np.cos(angles), np.sin(angles)])


def _create_disk(random: np.random.Generator) -> np.ndarray:
    rows, columns = np.ogrid[:HEIGHT, :WIDTH]
    return np.hypot(rows - random.integers(HEIGHT), columns - random.integers(WIDTH)) < HEIGHT / 4


def _encode_brush_mask(mask: np.ndarray) -> list[int]:
    """Return an RLE of four equal channels, in which every packet repeats one sample and has a 16-bit length."""
    samples = (mask * 255).ravel().repeat(4)
    is_start = np.diff(samples, prepend=-1) != 0
    is_start[::_MAX_PACKET_LENGTH] = True
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=samples.size)
    packets = (f"111{length - 1:016b}{sample:08b}" for length, sample in zip(lengths, samples[starts], strict=True))
    bits = f"{samples.size:032b}{7:05b}{'1111' * 4}{''.join(packets)}"
    return np.packbits(np.frombuffer(bits.encode(), np.uint8) == ord("1")).tolist()
