"""Checks that the Hugging Face token may write to a repository, without creating or changing one."""

from typing import Any

from surgzoo.errors import HubError
from surgzoo.hub.errors import LOGIN_HINT, translate_hub_errors


class MissingTokenError(HubError):
    """No Hugging Face token is set."""


def check_write_access(namespace: str, repo_ids: list[str]) -> None:
    """Raise if the token's account, role or scopes rule out an upload to any of `repo_ids` in `namespace`."""
    from huggingface_hub import get_token, whoami

    if not get_token():
        raise MissingTokenError(f"Uploads to {namespace} require a token with write access. {LOGIN_HINT}")
    with translate_hub_errors("the token"):
        account = whoami()

    role_by_namespace = {org["name"].lower(): org.get("roleInOrg") for org in account.get("orgs", [])}
    role_by_namespace[account["name"].lower()] = "admin"
    if namespace.lower() not in role_by_namespace:
        raise HubError(
            f"{namespace} is neither the token's account nor one of its organizations. "
            f"Set `namespace=` to one of: {', '.join(sorted(role_by_namespace))}."
        )
    if role_by_namespace[namespace.lower()] == "read":
        raise HubError(f"The account {account['name']} has the role 'read' in {namespace}. Ask for write access.")

    token = (account.get("auth") or {}).get("accessToken") or {}
    for repo_id in repo_ids:
        if not _has_write_scope(token, {namespace.lower(), repo_id.lower()}):
            raise HubError(f"The token has no write access to {repo_id}. Create one that has. {LOGIN_HINT}")


def _has_write_scope(token: dict[str, Any], entity_names: set[str]) -> bool:
    if token.get("role") != "fineGrained":
        return token.get("role") != "read"
    permissions = [
        permission
        for scope in token["fineGrained"]["scoped"]
        if scope["entity"].get("name", "").lower() in entity_names
        for permission in scope["permissions"]
    ]
    return any(permission.startswith("repo.") and permission.endswith(".write") for permission in permissions)
