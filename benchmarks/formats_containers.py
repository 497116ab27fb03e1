"""Writers of synthetic datasets in archives and Parquet files, for timing `data check`."""

import io
import json
import tarfile
import zipfile
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image

SIZE = (108, 192)
VIDEO_COUNT = 10
ROW_GROUP_SIZE = 100


def generate_samples(frame_count: int) -> Iterator[tuple[str, bytes, bytes]]:
    """Yield the stem, the JPEG image and the PNG mask of each frame."""
    random = np.random.default_rng(0)
    for index in range(frame_count):
        texture = Image.fromarray(random.integers(0, 256, (9, 16, 3), np.uint8))
        image = texture.resize(SIZE[::-1], Image.Resampling.BICUBIC)
        mask = np.zeros(SIZE, np.uint8)
        top, left = random.integers(0, 50, 2)
        mask[top : top + 40, left : left + 40] = 1
        mask[top : top + 30, left + 80 : left + 130] = 2
        stem = f"video{index % VIDEO_COUNT:02}_{index:06}"
        yield stem, _encode_image(image, "JPEG"), _encode_image(Image.fromarray(mask), "PNG")


def write_zip(root: Path, frame_count: int) -> None:
    root.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(root / "frames.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in _generate_members(frame_count):
            archive.writestr(name, content)


def write_tar(root: Path, frame_count: int) -> None:
    root.mkdir(parents=True, exist_ok=True)
    with tarfile.open(root / "frames.tar.gz", "w:gz") as archive:
        for name, content in _generate_members(frame_count):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def write_parquet(root: Path, frame_count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    (root / "data").mkdir(parents=True, exist_ok=True)
    (root / "id2label.json").write_text(json.dumps(dict(enumerate(["background", "liver", "tool"]))))
    image_type = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    schema = pa.schema({"image": image_type, "mask": image_type})
    with pq.ParquetWriter(root / "data" / "train-00000-of-00001.parquet", schema) as writer:
        for samples in batched(generate_samples(frame_count), ROW_GROUP_SIZE):
            rows = [
                {"image": {"bytes": image, "path": f"{stem}.jpg"}, "mask": {"bytes": mask, "path": f"{stem}.png"}}
                for stem, image, mask in samples
            ]
            writer.write_table(pa.Table.from_pylist(rows, schema))


def _generate_members(frame_count: int) -> Iterator[tuple[str, bytes]]:
    for stem, image, mask in generate_samples(frame_count):
        yield f"frames/images/{stem}.jpg", image
        yield f"frames/masks/{stem}.png", mask


def _encode_image(image: Image.Image, format_name: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format_name)
    return buffer.getvalue()
