"""Writes the images in Parquet files to separate files, which training can read in any order."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from surgzoo.data.containers import ExtractionBudget

MAX_TEXT_LENGTH = 1024
MAX_STEM_BYTES = 120

_UNSAFE_CHARACTERS = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"|?*]')


class Cell(NamedTuple):
    """An image in a row. With neither field set, the value is null."""

    file_name: str | None  # of the extracted file; None if the bytes are not embedded
    path: str  # as stored, reduced to safe components


class Row(NamedTuple):
    image: Cell
    mask: Cell
    ids: dict[str, str]  # the values for "video", "patient" and "name" that are not null or empty

    @classmethod
    def from_json(cls, values: list[Any]) -> "Row":
        image, mask, ids = values
        return cls(Cell(*image), Cell(*mask), ids)


def extract_rows(
    shard: Path, rows: Iterable[dict[str, Any]], columns: Mapping[str, str], directory: Path, budget: ExtractionBudget
) -> list[Row]:
    """Write the embedded files of `shard` to image/ and mask/ in `directory`, named for their row index."""

    def extract_cell(role: str, row_index: int, value: dict[str, Any] | bytes | None) -> Cell:
        fields = value if isinstance(value, dict) else {"bytes": value}
        content = fields.get("bytes")
        path = sanitize_path(str(fields.get("path") or ""))
        budget.reserve_file(shard, len(content or b""))
        if content is None:
            return Cell(None, path)
        short_name = path.rpartition("/")[2].encode()[-MAX_STEM_BYTES:].decode(errors="ignore")
        file_name = f"row_{row_index}_{short_name}" if short_name else f"row_{row_index}"
        (directory / role / file_name).write_bytes(content)
        return Cell(file_name, path)

    for role in ("image", "mask"):
        (directory / role).mkdir(parents=True)
    id_columns = {role: column for role, column in columns.items() if role not in ("image", "mask")}
    return [
        Row(
            image=extract_cell("image", row_index, row[columns["image"]]),
            mask=extract_cell("mask", row_index, row[columns["mask"]]),
            ids={
                role: sanitize_path(str(row[column]))
                for role, column in id_columns.items()
                if row[column] not in (None, "")
            },
        )
        for row_index, row in enumerate(rows)
    ]


def sanitize_path(text: str) -> str:
    """Return an untrusted path as a relative POSIX path without `..` or control characters."""
    components = re.split(r"[/\\]", _UNSAFE_CHARACTERS.sub("_", text[-MAX_TEXT_LENGTH:]))
    return "/".join(component for component in components if component.strip(". "))
