"""Keeps an untrusted config from exhausting memory, by sizing each operation on the meta device before it runs."""

import sys
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from surgzoo.errors import SurgzooError
from surgzoo.runtime.devices import get_physical_memory

TENSOR_OVERHEAD_BYTES = 4096  # of a tensor and its module, so that a million empty layers exceed the limit too


class MemoryLimit(TorchDispatchMode):
    """Raises `SurgzooError(message)` before an operation takes the live tensors on a device past `max_bytes`."""

    def __init__(self, max_bytes: float, device_type: str, message: str) -> None:
        super().__init__()
        self.free_bytes = max_bytes
        self.device_type = device_type
        self.message = message

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func._schema.is_mutable or func.is_view or _get_device_type(args, kwargs) != self.device_type:
            return func(*args, **kwargs)
        if _estimate_output_bytes(func, args, kwargs) > self.free_bytes:
            raise SurgzooError(self.message)
        result = func(*args, **kwargs)
        for tensor in _list_tensors(result):
            if tensor.layout == torch.strided:
                storage = tensor.untyped_storage()
                allocated_bytes = storage.nbytes() + TENSOR_OVERHEAD_BYTES
                self.free_bytes -= allocated_bytes
                weakref.finalize(storage, self._release_bytes, allocated_bytes)
        return result

    def _release_bytes(self, byte_count: int) -> None:
        self.free_bytes += byte_count


def get_memory_limit() -> float:
    """Return the bytes that this process can use: the physical memory, or less under `ulimit -v` or `ulimit -d`."""
    if sys.platform == "win32":
        return get_physical_memory()
    import resource

    soft_limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    finite_limits = [limit for limit in soft_limits if limit != resource.RLIM_INFINITY]
    return min([get_physical_memory(), *finite_limits])


def _get_device_type(args: tuple, kwargs: dict) -> str:
    if kwargs.get("device"):
        return torch.device(kwargs["device"]).type
    tensors = _list_tensors(args)
    return tensors[0].device.type if tensors else "cpu"


def _estimate_output_bytes(func: Any, args: tuple, kwargs: dict) -> int:
    meta_args, meta_kwargs = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
    if "device" in meta_kwargs:
        meta_kwargs["device"] = torch.device("meta")
    try:
        result = func(*meta_args, **meta_kwargs)
        return sum(tensor.nbytes for tensor in _list_tensors(result))
    except RuntimeError:  # a data-dependent operation
        return 0


def _list_tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
