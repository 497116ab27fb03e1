"""Translates the exceptions of parsing and rasterization into `DatasetError`."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from surgzoo.errors import DatasetError, SurgzooError
from surgzoo.utils import get_first_line
from surgzoo_plugins.annotations.limits import LimitError

# The readers index parsed JSON and XML without a schema, for speed, so malformed content can raise any of these.
_PARSE_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    OSError,
    zlib.error,
    Image.DecompressionBombError,
)


@contextmanager
def translate_errors(file: Path, image_name: str | None = None) -> Iterator[None]:
    """Reraise an error caused by the content of `file` as a `DatasetError` that names it and `image_name`."""
    context = f" (image {image_name})" if image_name else ""
    try:
        yield
    except SurgzooError:
        raise
    except LimitError as error:
        raise DatasetError(f"{file}: {error}{context}. Simplify or remove that annotation.") from None
    except _PARSE_ERRORS as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else get_first_line(error)
        raise DatasetError(f"Cannot parse {file}: {cause}{context}. Correct the file, or export it again.") from None
