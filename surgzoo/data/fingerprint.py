"""Content hashes of a dataset, which detect changes before a run or a study is resumed."""

import hashlib

from surgzoo.data.dataset import Dataset
from surgzoo.imaging.io import BitDepth


def compute_fingerprint(dataset: Dataset) -> str:
    """Hash the frames' keys and pixels, each pixel's class and the class names, but no timestamp or absolute path."""
    decodings = dataset.decodings
    records = []
    for frame in dataset.frames:
        decoding = decodings[frame.part_index]
        inspection = dataset.inspections[frame.key]
        # JPEG decoders round differently, so a lossy file is identified by its bytes.
        image_digest = inspection.file_digest if inspection.is_lossy else inspection.pixel_digest
        codes = dataset.mask_statistics[frame.key].get_codes(decoding.palette_by_color)
        class_ids = [decoding.id_by_code.get(code) for code in codes]
        records.append((frame.key, image_digest, inspection.bit_depth, inspection.mask_digest, class_ids))
    part_records = [(part.decoding.unknown_ids, part.listing.bit_depth) for part in dataset.parts]
    return _hash_repr((sorted(records), dataset.table.names, dataset.bit_depth, *part_records))


def compute_v1_fingerprints(dataset: Dataset) -> list[str]:
    """Return each fingerprint that a run or a study of format version 1 may have stored for `dataset`.

    That version hashed only the pixel counts of masks. It omitted the digests of blank frames, and tested a 16-bit
    frame for blankness either at its own bit depth or at 16 bits.
    """
    bit_depths: list[BitDepth | None] = [None, 16] if dataset.bit_depth else [None]
    fingerprints = []
    for bit_depth in bit_depths:
        records = []
        for key, inspection in dataset.inspections.items():
            digest = "" if inspection.is_blank(bit_depth) else inspection.file_digest
            records.append((key, digest, dataset.pixel_counts[key].tolist()))
        fingerprints.append(_hash_repr((sorted(records), dataset.table.names)))
    return fingerprints


def _hash_repr(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
