"""Lists the images of a YOLO dataset, with the splits that its YAML file gives them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from surgzoo.data import Listing
from surgzoo.imaging import IMAGE_SUFFIXES
from surgzoo.utils import read_lines
from surgzoo_plugins.annotations.base import format_examples
from surgzoo_plugins.annotations.yolo_config import YoloConfig
from surgzoo_plugins.annotations.yolo_files import YoloFiles


class ImageOrigin(NamedTuple):
    """Why an image is part of the dataset."""

    split: str | None = None
    list_file: Path | None = None  # if a list names the image


def list_images(config: YoloConfig, files: YoloFiles, listing: Listing) -> dict[Path, ImageOrigin]:
    """Return the images of the splits in `config`, or else those of each directory with labels."""
    if not (config.file and config.entries_by_split):
        return dict.fromkeys(_iterate_labeled_directories(files), ImageOrigin())
    resolver = _EntryResolver(config.file, config.path, files, listing)
    origins: dict[Path, ImageOrigin] = {}
    images_by_split: dict[str, set[Path]] = {}
    for split in ("train", "val", "test"):
        split_origins: dict[Path, ImageOrigin] = {}
        for entry in config.entries_by_split.get(split, ()):
            split_origins |= resolver.resolve_entry(entry, split)
        images = set(split_origins)
        if not images:
            continue
        # Ultralytics requires `val`, so a dataset without one repeats `train`.
        if equal_split := next((name for name, other in images_by_split.items() if other == images), None):
            listing.notes.append(f"Not used: `{split}` in {config.file}, which has the images of `{equal_split}`.")
            continue
        if shared_images := sorted(images & origins.keys()):
            listing.notes.append(
                f"Used only for `{split}`, though {config.file} also has them in another split: "
                f"{format_examples(shared_images, 'image')}."
            )
        images_by_split[split] = images
        origins |= split_origins
    return origins


def _iterate_labeled_directories(files: YoloFiles) -> Iterator[Path]:
    """Yield all images of each directory in which any image has a label file."""
    for directory in files.tree.files:
        images = [directory / name for name in files.tree.list_images(directory)]
        if any(map(files.find_label_file, images)):
            yield from images


class _EntryResolver:
    """Finds the images of an entry of `train`, `val` or `test`, and records in `listing` those that are missing."""

    def __init__(self, yaml_file: Path, path: str, files: YoloFiles, listing: Listing) -> None:
        self.yaml_file = yaml_file
        self.files = files
        self.listing = listing
        directories = (yaml_file.parent, files.tree.root)
        base = files.find_directory(path, directories) if path else None
        self.bases = (base, *directories) if base else directories

    def resolve_entry(self, entry: str, split: str) -> dict[Path, ImageOrigin]:
        tree = self.files.tree
        if directory := self.files.find_directory(entry, self.bases):
            return {image: ImageOrigin(split) for _, image in tree.iterate_images(directory)}
        file = self.files.find_file(entry, self.bases)
        if file and not tree.escapes_root(file):
            if file.name.lower().endswith(IMAGE_SUFFIXES):
                return {file: ImageOrigin(split, self.yaml_file)}
            return dict.fromkeys(self._read_list(file), ImageOrigin(split, file))
        cause = f"`{split}: {entry}` in {self.yaml_file} is not in {tree.root}"
        if split == "train":
            self.listing.problems.append(
                f"{cause}. Correct the path. A path outside is followed only if the data is a local YAML file."
            )
        else:  # Roboflow names all three splits, even if one is empty
            self.listing.notes.append(f"Not used: {cause}.")
        return {}

    def _read_list(self, list_file: Path) -> list[Path]:
        bases = (list_file.parent, *self.bases)
        image_by_line = {line: self.files.find_file(line.replace("\\", "/"), bases) for line in read_lines(list_file)}
        if missing_lines := [repr(line[:200]) for line, image in image_by_line.items() if not image]:
            self.listing.problems.append(
                f"{list_file} lists files that are not in {self.files.tree.root}: "
                f"{format_examples(missing_lines, 'line')}. Export the dataset with its images, or correct the list."
            )
        return list(filter(None, image_by_line.values()))
