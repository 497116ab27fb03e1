"""Another tool's YAML file in the place of dataset.yaml: passed as the data, or named dataset.yaml itself.

A reader plugin claims such a file with `list_yaml_keys(content)`. The file may also contain surgzoo's own keys.
"""

import logging
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from surgzoo import registry
from surgzoo.data.manifest import MANIFEST_NAMES, Manifest, parse_manifest
from surgzoo.utils.files import read_yaml

log = logging.getLogger(__name__)

_MANIFEST_KEYS = frozenset(field.name for field in fields(Manifest))


@dataclass(frozen=True)
class ToolYaml:
    """A YAML file that a reader plugin has claimed."""

    path: Path
    format: str  # the name of the plugin
    other_content: dict[str, Any]  # without the keys of the tool

    @property
    def manifest_content(self) -> dict[str, Any]:
        return {key: value for key, value in self.other_content.items() if key in _MANIFEST_KEYS}

    def read_manifest(self) -> Manifest:
        """Return surgzoo's keys in this file, over those of a dataset.yaml beside it, to which error messages refer."""
        for name in MANIFEST_NAMES:
            sibling = self.path.with_name(name)
            if sibling != self.path and sibling.exists():
                content = read_yaml(sibling)
                tool_yaml = claim_yaml(sibling, content)
                defaults = tool_yaml.manifest_content if tool_yaml else content
                return parse_manifest(defaults | self.manifest_content, sibling)
        return parse_manifest(self.manifest_content, self.path)

    def find_root(self) -> str:
        """Return the dataset's root directory, relative to this file or absolute."""
        return str(registry.load("dataset", self.format).find_root(self.path))

    def describe_unused_keys(self) -> list[str]:
        """Return a note, since the tool allows any key, but this one may be a misspelling of surgzoo's."""
        keys = ", ".join(f"`{key}`" for key in self.other_content if key not in _MANIFEST_KEYS)
        return [f"Not used: {keys} in {self.path}."] if keys else []


def claim_yaml(path: Path, content: dict[str, Any]) -> ToolYaml | None:
    """Return the file as the first plugin claims it, or None if it is surgzoo's own manifest."""
    if content.keys() <= _MANIFEST_KEYS:
        return None
    for name in registry.list_plugins("dataset"):
        try:
            reader_class = registry.load("dataset", name)
            tool_keys = reader_class.list_yaml_keys(content) if hasattr(reader_class, "list_yaml_keys") else ()
        except Exception as error:  # a broken plugin must not affect the others
            log.warning("Skipped the dataset plugin %r: %s", name, error)
            continue
        if tool_keys:
            return ToolYaml(path, name, {key: value for key, value in content.items() if key not in tool_keys})
    return None
