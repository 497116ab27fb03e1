"""Weight checksums, which detect any changed value. A cast to half precision does not count as a change."""

import zlib
from collections.abc import Mapping

import torch
from torch import Tensor

CHUNK_LENGTH = 1 << 17  # elements; the casts of one chunk stay in the CPU cache
HALF_DTYPES = (torch.float16, torch.bfloat16)

Checksums = dict[str, dict[torch.dtype, int]]  # by tensor name, then by the dtype that the tensor was cast to


def compute_checksums(tensors: Mapping[str, Tensor]) -> Checksums:
    """Return the CRC-32 of each tensor in each precision. Meta tensors have no values and are skipped."""
    return {name: _compute_crcs(tensor) for name, tensor in tensors.items() if not tensor.is_meta}


def match_checksums(tensors: Mapping[str, Tensor], checksums: Checksums) -> bool:
    """Return whether each tensor named in `checksums` has its recorded values, or those in half precision."""
    return all(name in tensors and _match_crcs(tensors[name], crcs) for name, crcs in checksums.items())


def _match_crcs(tensor: Tensor, expected: dict[torch.dtype, int]) -> bool:
    # Only a lossless cast is compared, or an edit below the resolution of half precision would go undetected.
    return any(
        _compute_crcs(tensor, dtype)[dtype] == crc and _is_lossless(tensor, dtype) for dtype, crc in expected.items()
    )


def _is_lossless(tensor: Tensor, dtype: torch.dtype) -> bool:
    return tensor.dtype == dtype or torch.equal(tensor.to(dtype).to(tensor.dtype), tensor)


def _compute_crcs(tensor: Tensor, *dtypes: torch.dtype) -> dict[torch.dtype, int]:
    if not dtypes:
        dtypes = (tensor.dtype, *HALF_DTYPES) if tensor.is_floating_point() else (tensor.dtype,)
    crcs = dict.fromkeys(dtypes, 0)
    values = tensor.detach().cpu().contiguous().view(-1)
    for chunk in values.split(CHUNK_LENGTH):
        for dtype, crc in crcs.items():
            crcs[dtype] = zlib.crc32(chunk.to(dtype).view(torch.uint8).numpy(), crc)
    return crcs
