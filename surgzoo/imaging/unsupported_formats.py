"""Image formats that are recognized but not read, so that an error can name them and say how to convert them."""

import mimetypes
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class UnsupportedFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    conversion: str


_SLICES = "Save each slice or frame as a PNG file, with the case id in its name"
_ARRAYS = "Save each 2D array as a PNG file, with the case id in its name"

_DICOM = UnsupportedFormat("DICOM", (".dcm", ".dicom"), f"{_SLICES}; pydicom reads DICOM.")
_VIDEO = UnsupportedFormat("video", (), "Extract its frames, as with `ffmpeg -i case1.mp4 images/case1_%06d.png`.")
_FORMATS = (
    _DICOM,
    UnsupportedFormat("NIfTI", (".nii", ".nii.gz"), f"{_SLICES}; nibabel reads NIfTI."),
    UnsupportedFormat("NRRD", (".nrrd", ".nhdr"), f"{_SLICES}; SimpleITK reads NRRD."),
    UnsupportedFormat("MetaImage", (".mha", ".mhd"), f"{_SLICES}; SimpleITK reads MetaImage."),
    UnsupportedFormat("HDF5", (".h5", ".hdf5"), f"{_ARRAYS}; h5py reads HDF5."),
    UnsupportedFormat("NumPy", (".npy", ".npz"), f"{_ARRAYS}."),
    UnsupportedFormat("MATLAB", (".mat",), f"{_ARRAYS}; scipy.io.loadmat reads MATLAB files."),
)

_DICOM_PREAMBLE_BYTES = 128
_DICOM_SIGNATURE = b"DICM"


def identify_unsupported_format(path: Path) -> UnsupportedFormat | None:
    """Identify a file by its suffix, or else by the DICOM signature, since scanners write DICOM without a suffix."""
    if not path.is_file():
        return None
    for candidate in _FORMATS:
        if path.name.lower().endswith(candidate.suffixes):
            return candidate
    with suppress(OSError), path.open("rb") as file:
        file.seek(_DICOM_PREAMBLE_BYTES)
        if file.read(len(_DICOM_SIGNATURE)) == _DICOM_SIGNATURE:
            return _DICOM
    media_type, _ = mimetypes.guess_type(f"file{path.suffix}")
    return _VIDEO if media_type and media_type.startswith("video/") else None


def describe_unsupported_file(path: Path) -> str | None:
    """Return the error message for a file in an unsupported format, or None for any other file."""
    file_format = identify_unsupported_format(path)
    if not file_format:
        return None
    return (
        f"{path}: {file_format.name} files are not read; expected 2D images such as PNG or JPEG. "
        f"{file_format.conversion}"
    )
