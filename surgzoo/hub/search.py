"""Searches the Hugging Face Hub for surgzoo models."""

from collections.abc import Iterable
from typing import TypedDict

from surgzoo import schema
from surgzoo.hub.client import HUB_PREFIX, LIBRARY_NAME
from surgzoo.hub.errors import translate_hub_errors

_LICENSE_TAG_PREFIX = "license:"


class SearchResult(TypedDict):
    """A model on the Hub.

    Attributes:
        model: Address for `load`, as `hf-hub:ORG/NAME`.
        license: License identifier from the model card, or None.
        downloads: Download count that the Hub reports.
        private: Whether the repository is private.
    """

    model: str
    license: str | None
    downloads: int
    private: bool


@schema.check_keywords
def search(query: str = "", limit: int = 30) -> list[SearchResult]:
    """Search the Hugging Face Hub for models with the `surgzoo` tag. Anyone can publish one.

    Args:
        query: Substring of the repository name. An empty string matches every model.
        limit: Maximum number of results, at least 1.

    Returns:
        A dict for each model, most downloaded first, with the keys `model` (its address), `license`, `downloads`
        and `private`.

    Raises:
        ConfigError: `query` or `limit` is invalid.
        HubError: The request fails.
    """
    from huggingface_hub import list_models

    query = schema.parse(str, query or "", "query")
    limit = schema.parse(schema.Count, limit, "limit")
    with translate_hub_errors("the search"):
        models = list(list_models(filter=LIBRARY_NAME, search=query or None, sort="downloads", limit=limit))
    return [
        SearchResult(
            model=HUB_PREFIX + model.id,
            license=_find_license(model.tags or ()),
            downloads=model.downloads or 0,
            private=bool(model.private),
        )
        for model in models
    ]


def _find_license(tags: Iterable[str]) -> str | None:
    return next((tag.removeprefix(_LICENSE_TAG_PREFIX) for tag in tags if tag.startswith(_LICENSE_TAG_PREFIX)), None)
