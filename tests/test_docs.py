import re
from pathlib import Path

import api_reference
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("cards/*.md")]


def get_anchors(path):
    headings = re.findall(r"^#+ (.+)$", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_api_reference_is_current():
    is_current = api_reference.OUTPUT_PATH.read_text(encoding="utf-8") == api_reference.render_reference()
    assert is_current, "run `python scripts/api_reference.py`"


def test_public_functions_document_their_parameters_and_results():
    undocumented = []
    for definitions in api_reference.load_definitions().values():
        for name, definition in definitions.items():
            assert definition.docstring, name
            if not definition.is_function:
                continue
            sections = {section.kind.value: section.value for section in definition.docstring.parse(warnings=False)}
            documented = {parameter.name.lstrip("*") for parameter in sections.get("parameters", [])}
            declared = {parameter.name for parameter in definition.parameters}
            undocumented += [f"{name}({parameter})" for parameter in declared ^ documented]
            if str(definition.returns) != "None" and not {"returns", "yields"} & sections.keys():
                undocumented.append(f"the result of {name}")
    assert undocumented == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in get_anchors(path), f"{target}#{anchor}"
