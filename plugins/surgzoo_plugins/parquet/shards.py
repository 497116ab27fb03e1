"""Finds a dataset's Parquet files, and the config and the split of each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from surgzoo.data import Tree, parse_split_name
from surgzoo.errors import ConfigError, DatasetError, create_unknown_name_error
from surgzoo.schema import to_list
from surgzoo.utils import MAX_TEXT_FILE_BYTES, format_count, parse_yaml, read_bytes
from surgzoo_plugins.parquet.messages import format_manifest_lines

DEFAULT_CONFIG = "default"

_SPLIT_SYNONYMS = {"dev": "val", "eval": "test", "evaluation": "test"}  # as in `datasets`
_SHARD_NAME = re.compile(r"(\w+)-\d{5}-of-(\d{5})")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)

type _Config = list[tuple[str, str]]  # each file's relative name, and the name of its split or ""


def list_parquet_names(tree: Tree) -> list[str]:
    """Return the relative names of the Parquet files. A tree of a single file needs no suffix."""
    paths = [
        directory / name
        for directory, names in tree.files.items()
        for name in names
        if name.lower().endswith(".parquet")
    ]
    if not paths and len(tree.files) == len(tree.files[tree.root]) == 1:
        path = tree.root / tree.files[tree.root][0]
        paths = [] if path.suffix or not _has_signature(path) else [path]
    return [path.relative_to(tree.root).as_posix() for path in paths]


def select_shards(tree: Tree, config_name: str | None, notes: list[str]) -> dict[Path, str | None]:
    """Return the split of each file in the selected config, and append what is left out to `notes`."""
    names = list_parquet_names(tree)
    if not names:
        raise DatasetError(f"{tree.root} contains no Parquet files. Correct the path, or `format` in dataset.yaml.")
    configs, default_name = _read_card_configs(tree, names, notes)
    configs = configs or _infer_configs(names)
    config_name = config_name or default_name or _select_default_config(tree.root, list(configs))
    if config_name not in configs:
        raise create_unknown_name_error("`config` in dataset.yaml", config_name, configs)

    config = configs[config_name]
    has_known_splits = any(_parse_split(split_name) for _, split_name in config)
    split_by_name: dict[str, str | None] = {}
    for name, split_name in config:
        split = _parse_split(split_name)
        if (split or not has_known_splits) and split_by_name.setdefault(name, split) != split:
            raise DatasetError(f"{tree.root / 'README.md'} lists {name} in two splits. Correct its `configs`.")
    if unused_names := [name for name in names if name not in split_by_name]:
        notes.append(
            f"Not used: {format_count(len(unused_names), 'Parquet file')} outside the train, validation and test "
            f"splits of the config {config_name!r}, such as {unused_names[0]}."
        )
    notes += _describe_missing_shards(split_by_name)
    is_unsplit = set(split_by_name.values()) == {"train"}  # `datasets` gives that name to a dataset without splits
    return {tree.root / name: None if is_unsplit else split for name, split in sorted(split_by_name.items())}


def _describe_missing_shards(names: Iterable[str]) -> Iterator[str]:
    """Yield a note for each split that has fewer files than their names state."""
    matches = ((path.parent, _SHARD_NAME.match(path.name)) for path in map(PurePosixPath, names))
    counts = Counter((directory / match[1], int(match[2])) for directory, match in matches if match)
    for (prefix, expected_count), count in counts.items():
        if count < expected_count:
            yield f"Only {count:,} of the {expected_count:,} Parquet files of {prefix} were found."


def _has_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _select_default_config(root: Path, config_names: list[str]) -> str:
    if len(config_names) == 1:
        return config_names[0]
    if DEFAULT_CONFIG in config_names:
        return DEFAULT_CONFIG
    lines = format_manifest_lines("config", config_names)
    raise DatasetError(f"{root} has {len(config_names):,} configs, and no default. {lines}")


def _read_card_configs(tree: Tree, names: list[str], notes: list[str]) -> tuple[dict[str, _Config], str | None]:
    """Return the configs in the front matter of README.md that match any of `names`, and the one marked as default."""
    if "README.md" not in tree.files[tree.root]:
        return {}, None
    path = tree.root / "README.md"
    match = _FRONT_MATTER.match(read_bytes(path, MAX_TEXT_FILE_BYTES).decode("utf-8-sig", errors="replace"))
    metadata = parse_yaml(match[1], str(path)) if match else None
    configs = {}
    default_name = None
    for entry in to_list(metadata.get("configs")) if isinstance(metadata, dict) else ():
        if not isinstance(entry, dict) or not isinstance(entry.get("config_name"), str):
            raise ConfigError(f"{path}: expected a `config_name` in each item of `configs`, got {entry!r:.80}.")
        config: _Config = []
        for split_name, pattern in _iterate_patterns(entry, path):
            matches = [name for name in names if _matches_pattern(name, pattern)]
            config += [(name, split_name or _infer_split_name(name)) for name in matches]
            if not matches:
                notes.append(f"README.md lists {pattern!r:.80}, which matches no Parquet file.")
        if config:
            configs[entry["config_name"]] = config
            if str(entry.get("default")).lower() == "true":
                default_name = entry["config_name"]
    return configs, default_name


def _iterate_patterns(entry: dict[str, Any], path: Path) -> Iterator[tuple[str, str]]:
    """Yield each file pattern of a config with the name of its split, which is empty if the file names determine it."""
    directory = str(entry.get("data_dir") or "")
    if not entry.get("data_files"):
        yield "", PurePosixPath(directory, "**").as_posix()
    for item in to_list(entry.get("data_files")):
        split_name, patterns = (item.get("split"), item.get("path")) if isinstance(item, dict) else ("train", item)
        if not (patterns and all(isinstance(value, str) for value in (split_name, *to_list(patterns)))):
            raise ConfigError(f"{path}: expected a `split` and a `path` in `data_files`, got {item!r:.80}.")
        yield from ((str(split_name), PurePosixPath(directory, pattern).as_posix()) for pattern in to_list(patterns))


def _matches_pattern(name: str, pattern: str) -> bool:
    """Match a glob pattern, in which only `**` spans directories."""
    name_parts = name.split("/")
    pattern_parts = pattern.replace("**/", "").split("/")
    if len(name_parts) == len(pattern_parts) and all(map(fnmatchcase, name_parts, pattern_parts)):
        return True
    return "**" in pattern and fnmatchcase(name, pattern)


def _infer_configs(names: list[str]) -> dict[str, _Config]:
    """Group the files by directory if each has its own splits, as `push_to_hub` writes configs."""
    configs: dict[str, _Config] = {}
    for name in names:
        split_name = _infer_split_name(name)
        directory = "/".join(part for part in name.split("/")[:-1] if not _parse_split(part))
        config_name = directory if split_name and directory not in ("", "data") else DEFAULT_CONFIG
        configs.setdefault(config_name, []).append((name, split_name))
    return configs


def _infer_split_name(name: str) -> str:
    *directory_names, file_name = name.split("/")
    shard_match = _SHARD_NAME.match(file_name)
    candidates = [*reversed(directory_names), shard_match[1] if shard_match else file_name]
    return next((candidate for candidate in candidates if _parse_split(candidate)), "")


def _parse_split(name: str) -> str | None:
    tokens = re.findall("[a-z]+", name.lower())
    return parse_split_name(name) or next(
        (_SPLIT_SYNONYMS[token] for token in tokens if token in _SPLIT_SYNONYMS), None
    )
