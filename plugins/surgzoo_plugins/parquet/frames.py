"""Converts the extracted rows of Parquet files to frames."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from surgzoo.data import Frame, Listing, get_relative_name, infer_videos
from surgzoo.errors import DatasetError
from surgzoo.utils import format_count
from surgzoo_plugins.parquet.extraction import Cell, Row


class FileLocator:
    """Finds the files that are not embedded by the end of their stored path, and only below `directory`."""

    def __init__(self, directory: Path, *, trust_links: bool) -> None:
        self.directory = directory
        self.stored_paths: dict[Path, str] = {}
        self._trust_links = trust_links

    def find_file(self, shard_name: str, stored_path: str) -> Path:
        components = stored_path.split("/")
        candidates = (self.directory.joinpath(*components[start:]) for start in range(len(components)))
        path = next(filter(os.path.isfile, candidates), None)
        is_inside = path and (self._trust_links or path.resolve().is_relative_to(self.directory.resolve()))
        # Two stored paths match one file if the match is too short to distinguish them.
        if not (path and is_inside and self.stored_paths.setdefault(path, stored_path) == stored_path):
            raise DatasetError(
                f"{shard_name} stores paths instead of images, and {stored_path} is not below {self.directory}. "
                "Set `images:` in dataset.yaml to the directory that contains the frames and the masks."
            )
        return path


def list_frames(
    shard_name: str, rows: list[Row], directory: Path, columns: Mapping[str, str], locator: FileLocator
) -> Listing:
    """List the rows of one file, whose embedded images are in `directory`."""

    def find_file(role: str, cell: Cell) -> Path | None:
        if cell.file_name:
            return directory / role / cell.file_name
        return locator.find_file(shard_name, cell.path) if cell.path else None

    listing = Listing()
    for row_index, row in enumerate(rows):
        image = find_file("image", row.image)
        mask = find_file("mask", row.mask)
        null_ids = [role for role in ("video", "patient") if role in columns and not row.ids.get(role)]
        if image and not mask:
            listing.unlabelled[image] = f"has no mask in the column {columns['mask']!r}"
        elif image and mask and not null_ids:
            stored_name = row.image.path if row.image.file_name else get_relative_name(image, locator.directory)
            # A bare row number identifies no video, so none is inferred from it.
            name = _add_suffix(stored_name or row.ids.get("name") or str(row_index))
            key = f"{shard_name}/row_{row_index}/{name.rpartition('/')[2]}"
            listing.frames.append(
                Frame(key, image, mask, row.ids.get("video"), row.ids.get("patient"), local_path=name)
            )
        else:
            column = columns[null_ids[0] if image else "image"]
            listing.problems.append(f"Row {row_index} of {shard_name} has no {column!r}. Add it, or remove the row.")
    return listing


def assign_videos(listing: Listing) -> None:
    """Complete the videos from the stored names, or else the patients, and add a note if any stays unknown."""
    listing.frames = [replace(frame, video=frame.video or frame.patient) for frame in infer_videos(listing.frames)]
    if unknown_count := sum(not frame.video for frame in listing.frames):
        listing.notes.append(
            f"No column or stored file name identifies the video of {format_count(unknown_count, 'frame')}. "
            "If a column does, set `columns: {video: NAME}` in dataset.yaml."
        )


def _add_suffix(name: str) -> str:
    """Make `name` a file name, since the inference of videos and the matching of predictions remove its suffix."""
    return name if re.search(r"\.[A-Za-z]{3,4}$", name) else f"{name}.png"
