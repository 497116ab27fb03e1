"""Bounded reads of text, JSON and YAML files, and atomic writes."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from surgzoo.errors import ConfigError, SurgzooError

PathLike = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"

MAX_YAML_BYTES = 1 << 20
MAX_YAML_DEPTH = 20
MAX_YAML_VALUES = 100_000
MAX_TEXT_FILE_BYTES = 1 << 30

# Any other tag, such as !include, would be dropped and its value read as plain text.
_YAML_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")}

_WRITE_HINT = "Free some disk space or choose a writable path; the files saved before are intact."

IGNORED_NAMES = {"__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information"}


def get_resource_directory(name: str) -> Path:
    """Return a data directory, which is inside the package in a wheel, and beside it in an editable install."""
    package_directory = Path(__file__).parents[1]
    packaged_path = package_directory / f"_{name}"
    return packaged_path if packaged_path.is_dir() else package_directory.parent / name


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        check_file_size(path, limit)
        return path.read_bytes()
    except OSError as error:
        raise SurgzooError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 checksum of a file of any size."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_file_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise SurgzooError(f"{path} is over the limit of {limit >> 20:,} MB. Is it the right file?")


def read_lines(path: Path) -> list[str]:
    """Return the stripped lines that are neither blank nor comments."""
    try:
        lines = read_bytes(path, MAX_TEXT_FILE_BYTES).decode("utf-8-sig").splitlines()
    except UnicodeError:
        raise SurgzooError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return [line for line in map(str.strip, lines) if line and not line.startswith("#")]


def read_json(path: Path, object_hook: Callable[[dict], Any] | None = None) -> Any:
    content = read_bytes(path, MAX_TEXT_FILE_BYTES)
    try:
        return json.loads(content, object_hook=object_hook)
    except RecursionError:
        raise SurgzooError(f"{path} is over the limit of nesting for JSON. Is it the right file?") from None
    except ValueError as error:
        raise SurgzooError(f"{path} is not valid JSON ({error}). Export it again, as UTF-8.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    data = parse_yaml(read_bytes(path, MAX_YAML_BYTES), str(path))
    if not isinstance(data, dict | None):
        raise ConfigError(f"{path}: expected `key: value` lines, with a space after each colon.")
    return data or {}


class YamlLimitError(ConfigError):
    """A YAML document is too large or too deep once its aliases are expanded."""

    def __init__(self, where: str, limit: str) -> None:
        super().__init__(f"{where} is over the limit of {limit}, with aliases expanded. Simplify it.")


def parse_yaml(content: bytes | str, where: str) -> Any:
    """Parse YAML, leaving scalars as strings until `schema` knows their type.

    YAML's own resolution reads `No` as false and `1e-3` as a string.
    """
    try:
        return _BoundedYamlLoader(content, where).load_document()
    except yaml.YAMLError as error:
        raise ConfigError(
            f"{where} is not valid YAML: {error!s:.1000}\n"
            "Save it as UTF-8, with no tabs or no-break spaces, and put patterns and paths in 'single quotes'."
        ) from None


class _BoundedYamlLoader(yaml.SafeLoader):
    """Stops at a limit while it parses, and again while it expands aliases."""

    def __init__(self, content: bytes | str, where: str) -> None:
        self.where = where
        self.depth = 0
        self.value_count = 0
        self.character_count = len(content)
        self._check_limits(0)
        super().__init__(content)

    def load_document(self) -> Any:
        root = self.get_single_node()
        self.value_count = 0
        self.character_count = 0
        return root and self._convert_node(root, 0)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.value_count += 1
        self._check_limits(self.depth)
        event = self.peek_event()
        tag = getattr(event, "tag", None)
        if tag and tag not in _YAML_TAGS:
            raise self._make_error(event, f"the tag {tag!r:.80} is not supported. Put the value in 'single quotes'.")
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def _convert_node(self, node: yaml.Node, depth: int) -> Any:
        self.value_count += 1
        self.character_count += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        self._check_limits(depth)
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._convert_node(item, depth + 1) for item in node.value]
        mapping = {}
        for key_node, item in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._make_error(key_node, "a key must be text or a number. Put it in 'single quotes'.")
            key = str(self._convert_node(key_node, depth + 1))
            if key in mapping:
                raise self._make_error(key_node, f"{key!r:.80} is given twice. Keep one.")
            mapping[key] = self._convert_node(item, depth + 1)
        return mapping

    def _check_limits(self, depth: int) -> None:
        if depth > MAX_YAML_DEPTH:
            raise YamlLimitError(self.where, f"{MAX_YAML_DEPTH} levels")
        if self.value_count > MAX_YAML_VALUES:
            raise YamlLimitError(self.where, f"{MAX_YAML_VALUES:,} values")
        if self.character_count > MAX_YAML_BYTES:
            raise YamlLimitError(self.where, f"{MAX_YAML_BYTES >> 20} MB of text")

    def _make_error(self, node: Any, message: str) -> ConfigError:
        return ConfigError(f"{self.where}, line {node.start_mark.line + 1}: {message}")


def encode_json(data: Any, indent: int | None = 2) -> bytes:
    return (json.dumps(data, indent=indent) + "\n").encode()


def write_files(
    contents: Mapping[Path, bytes | Iterable[bytes]], *, durable: bool = True, error_hint: str = _WRITE_HINT
) -> None:
    """Write each file under a temporary name, then rename them all in order.

    Args:
        contents: The bytes of each path, or an iterable of chunks if they are too large for memory.
        durable: Whether to fsync, so that the files survive a power failure.
        error_hint: The advice in the error message.
    """
    partial_paths = {path: path.with_name(f".{path.name}{PARTIAL_SUFFIX}") for path in contents}
    created_paths = []
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial_paths[path].open("wb") as file:
                created_paths.append(partial_paths[path])
                file.writelines([content] if isinstance(content, bytes) else content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        for path, partial_path in partial_paths.items():
            partial_path.replace(path)
    except OSError as error:
        raise SurgzooError(f"Cannot write {path}: {error.strerror}. {error_hint}") from error
    finally:
        for partial_path in created_paths:
            partial_path.unlink(missing_ok=True)


def is_visible(name: str) -> bool:
    """Return False for hidden files and for the metadata directories of operating systems."""
    return not name.startswith(".") and name not in IGNORED_NAMES
