"""The bundled plugins use only the API that third-party plugins can rely on."""

import ast
import importlib
from pathlib import Path

import surgzoo_plugins

PUBLIC_MODULES = {"surgzoo.classes", "surgzoo.errors", "surgzoo.schema"}  # public as a whole


def iter_core_imports(path):
    """Yield each (module, name) that `path` imports from surgzoo. The name is None for a plain `import`."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "surgzoo":
            yield from ((node.module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names if alias.name.startswith("surgzoo."))


def is_public(module_name, name):
    return module_name in PUBLIC_MODULES or name in getattr(importlib.import_module(module_name), "__all__", ())


def test_plugins_import_only_public_names():
    private_imports = [
        f"{path.name}: {module_name}.{name}"
        for path in Path(surgzoo_plugins.__file__).parent.rglob("*.py")
        for module_name, name in iter_core_imports(path)
        if not is_public(module_name, name)
    ]
    assert private_imports == []
