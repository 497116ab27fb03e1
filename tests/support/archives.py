"""Writers of zip and tar archives with arbitrary members."""

import io
import stat
import tarfile
import zipfile
from typing import NamedTuple

from surgzoo.data import open_dataset
from surgzoo.data.fingerprint import compute_fingerprint


class Symlink(NamedTuple):
    target: str


def read_members(directory, prefix=""):
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {prefix + path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_archive(path, members, **tar_options):
    """Write the format that the suffix names. `members` maps each name to its bytes or a `Symlink`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                entry = zipfile.ZipInfo(name)
                is_link = isinstance(content, Symlink)
                entry.external_attr = (stat.S_IFLNK if is_link else stat.S_IFREG) << 16
                archive.writestr(entry, content.target if is_link else content, zipfile.ZIP_DEFLATED)
        return path
    compression = "" if path.suffix == ".tar" else path.suffix[1:]
    with tarfile.open(path, f"w:{compression}", **tar_options) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, Symlink):
                entry.type = tarfile.SYMTYPE
                entry.linkname = content.target
                archive.addfile(entry)
            else:
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return path


def summarize_dataset(data):
    """Return what must not depend on whether a dataset is in an archive."""
    dataset = open_dataset(data)
    frames = [(frame.key, frame.video, frame.patient, frame.split) for frame in dataset.frames]
    return frames, dataset.listing.format, dataset.table, compute_fingerprint(dataset)
