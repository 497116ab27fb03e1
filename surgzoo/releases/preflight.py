"""Checks the token and the repositories before training, so that no upload is rejected hours later."""

from collections.abc import Sequence

from surgzoo.errors import HubError
from surgzoo.hub.access import MissingTokenError, check_write_access
from surgzoo.hub.client import Repo, fetch_model_info
from surgzoo.hub.errors import HubUnavailableError, RepoNotFoundError


def check_destinations(namespace: str, repos: Sequence[Repo], *, public: bool, dry_run: bool) -> list[str]:
    """Raise if the Hub would reject an upload to `repos`, and return notes. A dry run needs no token or network."""
    try:
        check_write_access(namespace, [repo.id for repo in repos])
        is_private_by_id = {repo.id: _fetch_is_private(repo) for repo in repos}
    except (MissingTokenError, HubUnavailableError) as error:
        if not dry_run:
            raise
        return [f"The token and the repositories were not checked. {error}"]

    notes = []
    for repo_id, is_private in is_private_by_id.items():
        if is_private is False and not public:
            raise HubError(f"{repo_id} is public. Pass `public=True`, or choose another `namespace=`.")
        if is_private and public:
            notes.append(
                f"{repo_id} stays private despite `public=True`, to protect its history. "
                "Make it public in its settings on the Hub."
            )
    return notes


def _fetch_is_private(repo: Repo) -> bool | None:
    """Return whether `repo` is private, or None if it does not exist."""
    try:
        return bool(fetch_model_info(repo).private)
    except RepoNotFoundError:
        return None
