"""The dataset plugin `parquet`."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from surgzoo.data import Listing, Tree, get_relative_name
from surgzoo.data.containers import ExtractionBudget, extract_once
from surgzoo.errors import DatasetError
from surgzoo_plugins.parquet.class_names import find_classes
from surgzoo_plugins.parquet.columns import select_columns
from surgzoo_plugins.parquet.extraction import Row, extract_rows
from surgzoo_plugins.parquet.frames import FileLocator, assign_videos, list_frames
from surgzoo_plugins.parquet.shards import list_parquet_names, select_shards

MAX_LOOSE_FILES = 16  # with more images or JSON files, those are the dataset, and the Parquet files its metadata


class Parquet:
    """Reads a column of frames and a column of masks. It imports pyarrow only then, since that is optional."""

    generic = True

    def __init__(
        self,
        images: Path | None = None,
        config: str | None = None,
        columns: Mapping[str, str] | None = None,
        is_untrusted: bool = False,
    ) -> None:
        self.images = images
        self.config = config
        self.columns = columns or {}
        self.is_untrusted = is_untrusted

    @staticmethod
    def recognises(tree: Tree) -> bool:
        if not list_parquet_names(tree):
            return False
        image_count = sum(len(tree.list_images(directory)) for directory in tree.files)
        json_count = sum(name.lower().endswith(".json") for names in tree.files.values() for name in names)
        return image_count + json_count <= MAX_LOOSE_FILES

    def read(self, tree: Tree) -> Listing:
        if not find_spec("pyarrow"):
            raise DatasetError(
                f"Reading the Parquet files in {tree.root} needs pyarrow, surgzoo's `parquet` extra. "
                "Run `pip install pyarrow`."
            )
        listing = Listing()
        split_by_shard = select_shards(tree, self.config, listing.notes)
        shards = list(split_by_shard)
        columns, class_labels = self._read_columns(shards)
        listing.classes = find_classes(tree.root, shards[0], class_labels, listing.notes)

        directory, rows_by_shard = self._extract_shards(tree, shards, columns)
        listing.origins[str(directory)] = str(tree.root)
        locator = FileLocator(self.images or tree.root, trust_links=self.is_untrusted)
        for shard, json_rows in zip(shards, rows_by_shard, strict=True):
            rows = list(map(Row.from_json, json_rows))
            shard_directory = directory / shard.relative_to(tree.root)
            shard_listing = list_frames(get_relative_name(shard, tree.root), rows, shard_directory, columns, locator)
            listing.include(shard_listing, split=split_by_shard[shard])
        if self.images and not locator.stored_paths:
            raise DatasetError("`images` in dataset.yaml has no effect, since the images are embedded. Remove it.")
        assign_videos(listing)
        return listing

    def _read_columns(self, shards: list[Path]) -> tuple[dict[str, str], dict[str, list[str]]]:
        """Return the column of each role, which every file must have, and the class labels of the other columns."""
        from surgzoo_plugins.parquet.tables import read_schema

        schema = read_schema(shards[0])
        columns = select_columns(shards[0], schema.kinds, self.columns)
        for shard in shards[1:]:
            kinds = read_schema(shard).kinds
            if any(kinds.get(column) != schema.kinds[column] for column in columns.values()):
                raise DatasetError(
                    f"{shard}: expected the columns {list(columns.values())} with the types that they have in "
                    f"{shards[0]}, got {list(kinds)!r:.400}. Pass the files of a single dataset."
                )
        return columns, {name: labels for name, labels in schema.class_labels.items() if name not in columns.values()}

    def _extract_shards(self, tree: Tree, shards: list[Path], columns: dict[str, str]) -> tuple[Path, list[list]]:
        from surgzoo_plugins.parquet.tables import iterate_rows

        def extract_files(directory: Path, budget: ExtractionBudget) -> list[list[Row]]:
            rows_by_shard = []
            for shard in shards:
                values = iterate_rows(shard, set(columns.values()))
                rows_by_shard.append(
                    extract_rows(shard, values, columns, directory / shard.relative_to(tree.root), budget)
                )
            return rows_by_shard

        names = list_parquet_names(tree)
        single_name = names[0] if len(names) == 1 else None  # its directory may contain other datasets
        return extract_once(tree.root, f"parquet {(single_name, self.config, columns)}", shards, extract_files)
