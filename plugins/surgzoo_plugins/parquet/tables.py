"""Reads the schema and streams the rows of a Parquet file. This is the only module that imports pyarrow."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from surgzoo.errors import DatasetError
from surgzoo.utils import get_first_line
from surgzoo_plugins.parquet.columns import ColumnKind

MAX_ROW_GROUP_BYTES = 4 << 30
BATCH_ROW_COUNT = 8
BUFFER_BYTES = 1 << 20


class Schema(NamedTuple):
    kinds: dict[str, ColumnKind]
    class_labels: dict[str, list[str]]  # the names of each column of `ClassLabel`s, or of lists of them


def read_schema(path: Path) -> Schema:
    with _open_file(path) as file:
        schema = file.schema_arrow
    features = _parse_features(schema.metadata or {})
    kinds = {field.name: _classify_column(field.type, features.get(field.name)) for field in schema}
    class_labels = {name: labels for name, feature in features.items() if (labels := _get_class_labels(feature))}
    return Schema(kinds, class_labels)


def iterate_rows(path: Path, columns: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield each row's values in `columns`, holding at most one row group in memory."""
    with _open_file(path) as file:
        for index in range(file.num_row_groups):
            if file.metadata.row_group(index).total_byte_size > MAX_ROW_GROUP_BYTES:
                raise DatasetError(
                    f"{path} has a row group over the limit of {MAX_ROW_GROUP_BYTES >> 30} GB. "
                    "Write it with fewer rows in each."
                )
            for batch in file.iter_batches(BATCH_ROW_COUNT, [index], list(columns), use_threads=False):
                yield from batch.to_pylist()


@contextmanager
def _open_file(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # A Python file, unlike a path, cannot be taken for the URI of a remote file system.
        with path.open("rb") as source:
            yield pq.ParquetFile(source, buffer_size=BUFFER_BYTES, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DatasetError(
            f"Cannot read {path} as a Parquet file ({get_first_line(error)}). Download or write it again."
        ) from None


def _parse_features(metadata: dict[bytes, bytes]) -> dict[str, Any]:
    """Return the feature of each column, if `datasets` wrote the file."""
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        return dict(json.loads(metadata[b"huggingface"])["info"]["features"])
    return {}


def _classify_column(data_type: pa.DataType, feature: Any) -> ColumnKind:
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    if pa.types.is_struct(data_type):
        field_types = {field.name: field.type for field in data_type}
        is_image = not isinstance(feature, dict) or feature.get("_type", "Image") == "Image"  # not audio or video
        has_bytes = _is_binary(field_types.get("bytes")) or field_types.get("bytes") == pa.null()
        return "image" if is_image and has_bytes else "other"
    if _is_binary(data_type):
        return "image"
    is_string = data_type in (pa.string(), pa.large_string(), pa.string_view())
    return "id" if is_string or pa.types.is_integer(data_type) else "other"


def _is_binary(data_type: pa.DataType | None) -> bool:
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def _get_class_labels(feature: Any) -> list[str]:
    match feature:
        case {"_type": "ClassLabel", "names": [*names]}:
            return list(map(str, names))
        case {"feature": {"_type": "ClassLabel", "names": [*names]}} | [{"_type": "ClassLabel", "names": [*names]}]:
            return list(map(str, names))
    return []
