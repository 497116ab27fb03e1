"""Removes the empty repository that a rejected first upload would leave on the Hub."""

from collections.abc import Iterator
from contextlib import contextmanager

from surgzoo.errors import HubError
from surgzoo.hub.client import Repo, fetch_model_info
from surgzoo.hub.errors import HubUnavailableError, translate_hub_errors


@contextmanager
def delete_new_repo_on_error(repo: Repo, initial_commit: str | None) -> Iterator[None]:
    """If the Hub rejects the upload, delete `repo`, which was just created with `initial_commit`, and say so."""
    try:
        yield
    except HubError as error:
        # After a timeout or a server error, the commit may still complete.
        if not isinstance(error, HubUnavailableError) and _delete_if_unchanged(repo, initial_commit):
            outcome = "was deleted again"
        else:
            outcome = "remains, and may be empty. Retry, or delete it on the Hub"
        raise type(error)(f"{error} The new repository {repo.id} {outcome}.") from error


def _delete_if_unchanged(repo: Repo, initial_commit: str | None) -> bool:
    from huggingface_hub import delete_repo

    try:
        if fetch_model_info(repo).sha != initial_commit:
            return False
        with translate_hub_errors(repo):
            delete_repo(repo.id)
    except HubError:  # the upload's own error is the one to report
        return False
    return True
