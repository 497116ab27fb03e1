"""Validates a model card's metadata on the Hub, without sending the card's text."""

from typing import Any

import yaml

from surgzoo.checkpoint.card_merge import MODEL_INDEX_KEY, format_front_matter
from surgzoo.errors import HubError
from surgzoo.hub.client import REQUEST_TIMEOUT
from surgzoo.hub.errors import format_reason, translate_hub_errors


class InvalidMetadataError(HubError):
    """The Hub rejected the metadata of a model card."""


def validate_metadata(card: bytes, *, dry_run: bool) -> list[str]:
    """Raise if the Hub rejects the front matter of `card`, and return its warnings.

    A dry run sends no token, and placeholders for the dataset name, the class names and the scores.
    """
    from huggingface_hub import constants, get_session
    from huggingface_hub.errors import BadRequestError
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

    metadata = yaml.safe_load(card.partition(b"\n---\n")[0])
    if dry_run and MODEL_INDEX_KEY in metadata:
        metadata[MODEL_INDEX_KEY] = _redact_values(metadata[MODEL_INDEX_KEY])
    # The same request as `ModelCard.validate`, which has no timeout and discards the warnings.
    url = f"{constants.ENDPOINT}/api/validate-yaml"
    body = {"repoType": "model", "content": format_front_matter(metadata)}
    headers = {} if dry_run else build_hf_headers()
    with translate_hub_errors("the validation of README.md"):
        response = get_session().post(url, json=body, headers=headers, timeout=REQUEST_TIMEOUT)
        try:
            hf_raise_for_status(response)
        except BadRequestError as error:
            reason = format_reason(error.server_message or response.text)
            raise InvalidMetadataError(
                f"The Hub rejected the metadata in README.md: {reason}. Nothing was uploaded. Edit its front matter."
            ) from error
        warnings = response.json().get("warnings", [])
    return [f"The Hub warns about README.md: {format_reason(warning.get('message'))}." for warning in warnings]


def _redact_values(value: Any) -> Any:
    """Return `value` with the same structure and types, but a placeholder for each string and number."""
    if isinstance(value, dict):
        return {key: item if key == "task" else _redact_values(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_values(item) for item in value]
    return "redacted" if isinstance(value, str) else 0.0
