"""The class names and the splits of a YOLO dataset, from its YAML file or its classes.txt."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from surgzoo.classes import MAX_CLASSES
from surgzoo.data import Tree, parse_split_name
from surgzoo.errors import DatasetError
from surgzoo.utils import read_lines, read_yaml
from surgzoo_plugins.annotations.detection import read_head_and_tail
from surgzoo_plugins.annotations.errors import translate_errors
from surgzoo_plugins.annotations.shapes import parse_label

_KEYS = ("path", "names", "nc", "task", "download", "roboflow", "channels", "colors", "kpt_shape", "flip_idx")
_CLASS_KEY = re.compile(rb"""\b(names|nc)["']?\s*:""")
_YAML_NAME = re.compile(r".*\.ya?ml", re.IGNORECASE)
_CLASS_LIST_NAME = re.compile(r"classes\.txt|obj\.names", re.IGNORECASE)


@dataclass(frozen=True)
class YoloConfig:
    """What a dataset states about itself. It may state nothing."""

    file: Path | None = None
    name_by_index: dict[str, str] = field(default_factory=dict)  # the index is in decimal
    entries_by_split: dict[str, list[str]] = field(default_factory=dict)  # paths of directories, lists and images
    path: str = ""  # the directory that the entries are relative to
    task: str | None = None


def list_yaml_keys(content: dict[str, Any]) -> list[str]:
    """Return the keys that belong to YOLO, or none unless `content` has both classes and a split."""
    split_keys = [key for key in content if parse_split_name(key, strict=True)]
    has_classes = "names" in content or "nc" in content
    return [*_KEYS, *split_keys] if has_classes and split_keys else []


def load_config(tree: Tree, yaml_file: Path | None) -> YoloConfig:
    """Read `yaml_file`, or else the topmost YAML file of `tree` that has classes, or else its lists of classes."""
    if yaml_file:
        return read_config(yaml_file)
    yaml_files = list(filter(_has_classes, _find_files(tree, _YAML_NAME)))
    if not yaml_files:
        return _read_class_lists(_find_files(tree, _CLASS_LIST_NAME))
    first_file, *other_files = sorted(yaml_files, key=lambda file: len(file.parts))
    if other_files and len(other_files[0].parts) == len(first_file.parts):
        raise DatasetError(f"Both {first_file} and {other_files[0]} describe a YOLO dataset. Pass one as the data.")
    return read_config(first_file)


def read_config(file: Path) -> YoloConfig:
    content = read_yaml(file)
    entries_by_split: dict[str, list[str]] = {}
    with translate_errors(file):
        for key, value in content.items():
            split = parse_split_name(key, strict=True)  # CVAT's keys are its subsets, such as `Validation`
            if split and value and key.lower() != "trainval":
                entries = value if isinstance(value, list) else [value]
                entries_by_split.setdefault(split, []).extend(_parse_path(key, entry) for entry in entries)
        task = "pose" if content.get("kpt_shape") else content.get("task")
        path = _parse_path("path", content.get("path") or "")
        return YoloConfig(file, _parse_names(content), entries_by_split, path, task)


def find_root(file: Path) -> Path:
    """Return the directory that contains the splits of a local YAML file, relative to the file or absolute."""
    config = read_config(file)
    entries = [entry for entries in config.entries_by_split.values() for entry in entries]
    directory = file.parent.absolute()
    # Ultralytics resolves a relative `path` against the working directory.
    for base in (directory / config.path, directory, Path(config.path or directory).absolute()):
        paths = [Path(os.path.normpath(base / entry)) for entry in entries if os.access(base / entry, os.F_OK)]
        if paths:
            root = Path(os.path.normpath(base))
            if not all(path.is_relative_to(root) for path in paths):
                root = Path(os.path.commonpath([_get_dataset_directory(path) for path in paths]))
            return Path() if root in (directory, Path(root.anchor)) else root
    return Path()


def _get_dataset_directory(entry: Path) -> Path:
    """Return the directory that contains both the images of `entry` and their labels."""
    image_directories = (path for path in (entry, *entry.parents) if path.name.lower() == "images")
    return next(image_directories, entry).parent


def _find_files(tree: Tree, name_pattern: re.Pattern[str]) -> list[Path]:
    files = []
    for directory, names in tree.files.items():
        files += [directory / name for name in filter(name_pattern.fullmatch, names)]
    return [file for file in files if not tree.escapes_root(file)]


def _has_classes(file: Path) -> bool:
    if not _CLASS_KEY.search(read_head_and_tail(file)):
        return False
    content = read_yaml(file)
    return "names" in content or bool(list_yaml_keys(content))  # the YAML file of a model also has `nc`


def _read_class_lists(files: list[Path]) -> YoloConfig:
    if not files:
        return YoloConfig()
    names = read_lines(files[0])
    for file in files[1:]:
        if read_lines(file) != names:
            raise DatasetError(f"{files[0]} and {file} list different classes. Use one list for all label files.")
    return YoloConfig(files[0], _parse_names({"names": names}))


def _parse_path(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a path in `{key}`, got {value!r:.80}")
    return os.path.expanduser(value.replace("\\", "/"))  # noqa: PTH111 (pathlib raises for a stale `~user`)


def _parse_names(content: dict[str, Any]) -> dict[str, str]:
    names = content.get("names")
    class_count = content.get("nc")
    if class_count is not None and not (str(class_count).isdecimal() and int(class_count) < MAX_CLASSES):
        raise ValueError(f"expected an integer below {MAX_CLASSES} in `nc`, got {class_count!r:.80}")
    if names is None:
        names = [get_default_name(index) for index in range(int(class_count or 0))]
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    is_mapping = isinstance(names, dict) and all(map(str.isdecimal, names))
    if not (is_mapping and all(isinstance(name, str) for name in names.values())):
        raise TypeError(f"expected a list of names or `index: name` lines in `names`, got {content['names']!r:.80}")
    if class_count is not None and int(class_count) != len(names):
        raise ValueError(f"`nc` is {class_count}, but `names` has {len(names)} entries")
    return {str(int(index)): parse_label(names[index]) for index in sorted(names, key=int)}


def get_default_name(class_index: int | str) -> str:
    """Return the name that Ultralytics gives a class without one."""
    return f"class_{class_index}"
