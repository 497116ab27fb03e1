"""The signature of a predicted annotation: a checksum of its mask, which no longer matches after a correction."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from surgzoo.classes import normalize_class_name
from surgzoo.data import Frame, Mask

SIGNATURE_KEY = "surgzoo_prediction"  # the name of the attribute in every format

_EMPTY_SIGNATURE = "crc32:00000000"  # of a mask of any size without foreground


@dataclass(frozen=True, slots=True)
class SignedFrame(Frame):
    """A frame whose annotation began as a prediction, and still is one if its mask matches any of `signatures`."""

    signatures: frozenset[str] = field(kw_only=True)
    value_by_label: Mapping[str, int] = field(kw_only=True, compare=False)

    def open_mask(self) -> Mask:
        assert self.painter
        values = self.painter.paint()
        mask = Mask(self.mask, values)
        mask.is_prediction = compute_signature(values, self.value_by_label) in self.signatures
        return mask


def compute_signature(mask: np.ndarray, value_by_label: Mapping[str, int]) -> str:
    """Hash where each label begins and ends. Labels are hashed by name, since readers and tools renumber them."""
    code_by_value = np.zeros(256, np.int64)
    for label, value in value_by_label.items():
        name = normalize_class_name(label)
        code_by_value[value] = 0 if name == "background" else zlib.crc32(name.encode())
    pixels = mask.ravel()
    starts = np.flatnonzero(np.append(True, pixels[1:] != pixels[:-1]))
    codes = code_by_value[pixels[starts]]
    is_change = np.diff(codes, prepend=0) != 0
    changes = np.concatenate([starts[is_change], codes[is_change]])
    return f"crc32:{zlib.crc32(changes.astype('<i8').tobytes()):08x}"


def collect_signatures(values: Iterable[object], *, is_prelabeled: bool = False) -> frozenset[str]:
    """Return a frame's signatures among `values`, which are None or empty where `SIGNATURE_KEY` is not set.

    CVAT keeps only the signatures of shapes. So in a batch that `is_prelabeled`, a frame without any may be an unedited
    prediction without foreground.
    """
    signatures = frozenset(value for value in values if value and isinstance(value, str))
    return frozenset([_EMPTY_SIGNATURE]) if is_prelabeled and not signatures else signatures
