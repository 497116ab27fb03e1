"""Writes docs/api.md from the docstrings of the public names: `python scripts/api_reference.py`."""

import importlib
import inspect
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

import surgzoo

ROOT = Path(__file__).parents[1]
OUTPUT_PATH = ROOT / "docs" / "api.md"
MAX_LINE_LENGTH = 100

# The documented names of each module. None stands for all of its `__all__`.
PUBLIC_NAMES: dict[str, list[str] | None] = {
    "surgzoo": None,
    "surgzoo.errors": ["ConfigError", "DatasetError", "HubError", "CorruptVideoError"],
    "surgzoo.nn": None,
    "surgzoo.data": ["Frame", "Listing", "Painter", "Tree", "pair_files"],
    "surgzoo.inference": None,
    "surgzoo.classes": ["Class", "ClassTable"],
    "surgzoo.model": ["Converted", "PretrainedEncoder", "package_weights", "rename"],
    "surgzoo.testing": ["Case", "cases"],
}

# These classes also have methods for the core's own use, so only the listed members are public.
PUBLIC_MEMBERS = {
    "ClassTable": ["names", "groups", "background", "colors", "get_class_id"],
    "Model": [
        "forward",
        "outputs",
        "predict",
        "predict_proba",
        "normalize",
        "save",
        "push_to_hub",
        "default_loss",
        "trained",
    ],
    "Run": ["history"],
    "Tree": ["find", "find_child", "list_images", "iterate_images"],
}

HEADER = """# API reference

<!-- Generated from the docstrings by scripts/api_reference.py. -->
"""

_SECTION_TITLES = {"parameters": "Args", "other parameters": "Keyword args"}


def collect_public_objects() -> dict[str, dict[str, Any]]:
    """Return each section's classes and functions by name, ending with the types that `surgzoo`'s functions use."""
    sections = {}
    for module_name, names in PUBLIC_NAMES.items():
        module = importlib.import_module(module_name)
        objects = {f"{module_name}.{name}": getattr(module, name) for name in names or module.__all__}
        sections[f"`{module_name}`"] = {name: value for name, value in objects.items() if _is_own_definition(value)}
    documented = [value for objects in sections.values() for value in objects.values()]
    related_types: dict[str, Any] = {}
    for function in filter(inspect.isfunction, sections["`surgzoo`"].values()):
        for annotation in typing.get_type_hints(function).values():
            for related_type in _find_own_types(annotation):
                if related_type not in documented:
                    related_types[related_type.__name__] = related_type
    sections["Result and option types"] = dict(sorted(related_types.items()))
    return sections


def _is_own_definition(value: Any) -> bool:
    return (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__.startswith("surgzoo")


def _find_own_types(annotation: Any) -> Iterator[type]:
    """Yield surgzoo's classes in `annotation`, and those in the fields of its TypedDicts."""
    children = list(typing.get_args(annotation))
    if _is_own_definition(annotation):
        yield annotation
        if typing.is_typeddict(annotation):
            children += typing.get_type_hints(annotation).values()
    for child in children:
        yield from _find_own_types(child)


def load_definitions() -> dict[str, dict[str, Any]]:
    """Return the result of `collect_public_objects` as griffe objects, which keep annotations as they are written."""
    loader = griffe.GriffeLoader(search_paths=[Path(surgzoo.__file__).parents[1]], docstring_parser="google")
    loader.load("surgzoo")
    return {
        title: {
            name: loader.modules_collection[f"{value.__module__}.{value.__name__}"] for name, value in objects.items()
        }
        for title, objects in collect_public_objects().items()
    }


def get_documented_members(definition: Any) -> list[Any]:
    """Return the public methods and properties of a class that have a docstring."""
    if definition.name in PUBLIC_MEMBERS:
        return [definition.members[name] for name in PUBLIC_MEMBERS[definition.name]]
    members = definition.members.values() if definition.is_class else []
    return [member for member in members if not member.name.startswith("_") and member.docstring]


def format_signature(name: str, definition: Any) -> str:
    parameters = []
    has_star = False
    for parameter in definition.parameters:
        if parameter.name in ("self", "cls"):
            continue
        prefix = {"var_positional": "*", "var_keyword": "**"}.get(parameter.kind.name, "")
        if parameter.kind.name == "keyword_only" and not has_star:
            parameters.append("*")
        has_star = has_star or parameter.kind.name in ("keyword_only", "var_positional")
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default is not None and not prefix else ""
        parameters.append(f"{prefix}{parameter.name}{annotation}{default}")
    returns = f" -> {definition.returns}" if definition.is_function and definition.returns else ""
    signature = f"{name}({', '.join(parameters)}){returns}"
    if len(signature) > MAX_LINE_LENGTH:
        signature = f"{name}(\n{''.join(f'    {parameter},\n' for parameter in parameters)}){returns}"
    return f"```python\n{signature}\n```"


def format_docstring(definition: Any) -> Iterator[str]:
    """Yield the Markdown paragraphs of a Google-style docstring."""
    if not definition.docstring:
        return
    for section in definition.docstring.parse(returns_multiple_items=False, returns_named_value=False, warnings=False):
        kind = section.kind.value
        if kind == "text":
            yield section.value
        elif kind == "examples":
            yield from (f"```python\n{code}\n```" for _, code in section.value)
        elif kind == "admonition":
            yield f"**{section.title}:** {section.value.contents}"
        elif kind in ("returns", "yields"):
            yield f"**{kind.capitalize()}:** {_join_lines(section.value[0].description)}"
        else:
            yield f"**{_SECTION_TITLES.get(kind, kind.capitalize())}:**"
            yield "\n".join(_format_item(item, show_type=kind == "attributes") for item in section.value)


def _format_item(item: Any, show_type: bool) -> str:
    name = getattr(item, "name", item.annotation)
    annotation = f" (`{item.annotation}`)" if show_type and item.annotation else ""
    return f"- `{name}`{annotation}: {_join_lines(item.description)}"


def _join_lines(text: str) -> str:
    return " ".join(text.split())


def format_definition(name: str, definition: Any, level: int) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if definition.is_function or "__init__" in definition.members:
        yield format_signature(definition.name, definition)
    yield from format_docstring(definition)
    for member in get_documented_members(definition):
        yield from format_definition(f"{definition.name}.{member.name}", member, level + 1)


def render_reference() -> str:
    paragraphs = [HEADER.strip()]
    for title, definitions in load_definitions().items():
        paragraphs.append(f"## {title}")
        for name, definition in definitions.items():
            paragraphs.extend(format_definition(name, definition, level=3))
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
