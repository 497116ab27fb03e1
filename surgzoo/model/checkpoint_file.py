"""Reads a third-party checkpoint file without running code from it."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from surgzoo.errors import SurgzooError
from surgzoo.runtime.devices import raise_if_out_of_memory

_SAFETENSORS_HEADER_OFFSET = 8  # the length of the JSON header precedes it

# Training scripts store NumPy scalars, such as a learning rate, beside the weights. NumPy 2 renamed its core module.
_NUMPY_GLOBALS = ("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")


class _DiscardedValue:
    """Replaces a pickled NumPy scalar, so that no untrusted state reaches NumPy."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_checkpoint_file(path: Path) -> Mapping[str, Any]:
    """Return the top-level dictionary of a safetensors or torch file. The content determines the format."""
    if not path.is_file():
        raise SurgzooError(f"The checkpoint {path} does not exist or is not a file. Check the path.")
    try:
        content = safetensors.torch.load_file(path) if _is_safetensors_file(path) else _read_torch_file(path)
    except PermissionError as error:
        raise SurgzooError(f"The checkpoint {path} cannot be read ({error.strerror}).") from error
    except Exception as error:  # a corrupt pickle can raise any exception
        raise_if_out_of_memory(error)
        raise SurgzooError(
            f"{path} is corrupt, predates torch's zip format, or contains pickled objects that could run code when "
            "loaded. Save only the weights, with torch.save(model.state_dict(), path)."
        ) from error
    if not isinstance(content, Mapping):
        raise SurgzooError(
            f"{path}: expected a state dict, got {type(content).__name__}. Save the model's state_dict()."
        )
    return content


def _is_safetensors_file(path: Path) -> bool:
    with path.open("rb") as stream:
        stream.seek(_SAFETENSORS_HEADER_OFFSET)
        return stream.read(1) == b"{"


def _read_torch_file(path: Path) -> Any:
    allowed_globals: list[Any] = [argparse.Namespace, *((_DiscardedValue, name) for name in _NUMPY_GLOBALS)]
    with torch.serialization.safe_globals(allowed_globals):
        return torch.load(path, map_location="cpu", weights_only=True)
