"""`new_plugin`: renders a plugin package. Each template is a working plugin called "example"."""

import importlib.util
import re
from collections.abc import Mapping
from pathlib import Path

from surgzoo import registry
from surgzoo.errors import ConfigError, create_unknown_name_error
from surgzoo.schema import check_keywords
from surgzoo.utils.files import PathLike, write_files

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")

# For each template, the attribute that each kind of entry point refers to. The default is the class `Example`.
_ENTRY_POINT_TARGETS = {
    "recipe": {"recipe": "RECIPE"},
    "card": {"card": "CARD"},
    "converter": {"decoder": "Example", "converter": "convert_checkpoint"},  # a converter requires its decoder
}


@check_keywords
def new_plugin(name: str, kind: str = "decoder", out: PathLike | None = None) -> Path:
    """Write an installable package with one working plugin, its entry point and its tests.

    The distribution is called `surgzoo-<name>`, and its module `surgzoo_<name>`.

    Args:
        name: The name of the plugin: lowercase letters, digits and underscores. The name of a decoder or a converter
            has no underscore.
        kind: "decoder", "encoder", "block", "head", "loss", "dataset", "recipe", "card", "converter" or "writer". A
            converter's package also contains a decoder of the same name.
        out: The output directory, which must be new or empty. Default: `surgzoo-<name>` in the working directory.

    Returns:
        The output directory, to install with `pip install -e`.

    Raises:
        ConfigError: `kind` is unknown, `name` is invalid or belongs to an installed plugin or module, or `out` is not
            empty.
        SurgzooError: The files cannot be written.
    """
    if kind not in registry.KINDS:
        raise create_unknown_name_error("kind of plugin", kind, registry.KINDS)
    targets = _ENTRY_POINT_TARGETS.get(kind, {kind: "Example"})
    for entry_point_kind in targets:
        registry.check_name(entry_point_kind, name)
    if "." in name:
        raise ConfigError(f"name: expected no tag, got {name!r}. The encoder template is a module, not timm weights.")
    module_name = f"surgzoo_{name}"
    distribution_name = module_name.replace("_", "-")
    if importlib.util.find_spec(module_name):
        raise ConfigError(f"The module {module_name} is already installed. Choose a name other than {name!r}.")
    output_directory = Path(out or distribution_name).expanduser()
    if output_directory.is_file() or any(output_directory.glob("*")):
        raise ConfigError(f"{output_directory} is not empty. Choose a new or empty directory with `out=`.")

    class_suffix = "Decoder" if kind == "converter" else kind.title()
    substitutions = {
        "example": name,
        "Example": name.title().replace("_", "") + class_suffix,
        "MODULE": module_name,
        "DISTRIBUTION": distribution_name,
        "KIND": kind,
    }
    entry_points = _format_entry_points(targets)
    contents = {
        output_directory / path: _render_template(template_name, entry_points, substitutions)
        for path, template_name in _select_templates(kind, module_name).items()
    }
    write_files(contents)
    return output_directory


def _select_templates(kind: str, module_name: str) -> dict[str, str]:
    """Map each relative path in the package to the name of its template."""
    templates = {
        "pyproject.toml": "pyproject.toml.txt",
        "README.md": "README.md",
        f"{module_name}/__init__.py": f"{kind}.py",
        "tests/test_contracts.py": "test_contracts.py.txt",
    }
    if kind == "card":
        templates[f"{module_name}/card.md"] = "card.md"
    test_template = f"test_{kind}.py.txt"
    if (TEMPLATE_DIRECTORY / test_template).exists():
        templates[f"tests/test_{kind}.py"] = test_template
    return templates


def _format_entry_points(targets: Mapping[str, str]) -> str:
    """Return the entry-point tables of pyproject.toml, with their placeholders."""
    return "\n\n".join(
        f'[project.entry-points."surgzoo.{registry.KINDS[kind]}"]\nexample = "MODULE:{target}"'
        for kind, target in targets.items()
    )


def _render_template(template_name: str, entry_points: str, substitutions: Mapping[str, str]) -> bytes:
    """Replace each placeholder that is a whole word, or a component of a name such as `unet_example`."""
    text = (TEMPLATE_DIRECTORY / template_name).read_text("utf-8").replace("ENTRY_POINTS", entry_points)
    placeholder_pattern = rf"(?:\b|(?<=_))({'|'.join(substitutions)})(?=\b|_)"
    return re.sub(placeholder_pattern, lambda match: substitutions[match[0]], text).encode()
