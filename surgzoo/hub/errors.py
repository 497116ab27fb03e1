"""Translates the exceptions of huggingface_hub and its HTTP transport into `HubError`, keeping the server's reason."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from json import JSONDecodeError
from typing import TYPE_CHECKING

from surgzoo.errors import HubError

if TYPE_CHECKING:
    from huggingface_hub.errors import HfHubHTTPError

LOGIN_HINT = "Run `hf auth login`, or set HF_TOKEN."
MAX_REASON_LENGTH = 2000  # characters


class HubUnavailableError(HubError):
    """A temporary failure: no connection, a server error or a rate limit. A cached copy may be used instead."""


class RepoNotFoundError(HubError):
    """The repository does not exist, or the token has no access to it."""


@contextmanager
def translate_hub_errors(subject: object) -> Iterator[None]:
    """Re-raise client and transport exceptions as a `HubError` about `subject`. Other exceptions propagate."""
    try:
        yield
    except Exception as error:
        if not _is_client_error(error):
            raise
        raise _translate_error(error, subject) from error


def format_reason(reason: object) -> str:
    """Return a server or client message as one line of bounded length, without control characters."""
    text = str(reason)[:MAX_REASON_LENGTH]
    printable_text = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(printable_text.split()).rstrip(".")


def _is_client_error(error: Exception) -> bool:
    from huggingface_hub.utils import httpx

    client_packages = {"huggingface_hub", httpx.__name__}
    if type(error).__module__.partition(".")[0] in client_packages:
        return True
    # The client also raises built-in types, which only the traceback distinguishes from a bug in surgzoo.
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    is_raised_in_client = any(module.partition(".")[0] in client_packages for module in modules)
    return is_raised_in_client and isinstance(error, OSError | ValueError | RuntimeError)


def _translate_error(error: BaseException, subject: object) -> HubError:
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx

    # These types wrap the actual failure of a download, an upload and a model card validation.
    is_wrapper = isinstance(error, errors.LocalEntryNotFoundError) or type(error) in (RuntimeError, ValueError)
    if is_wrapper and error.__cause__:
        return _translate_error(error.__cause__, subject)
    if isinstance(error, errors.HfHubHTTPError):
        return _translate_http_error(error, subject)
    reason = format_reason(error) or type(error).__name__
    if isinstance(error, errors.OfflineModeIsEnabled):
        return HubUnavailableError(f"HF_HUB_OFFLINE is set, so the Hub was not contacted for {subject}.")
    if isinstance(error, JSONDecodeError):
        return HubUnavailableError(f"The Hub's response for {subject} is not JSON. Check HF_ENDPOINT and any proxy.")
    if isinstance(error, httpx.RequestError | ConnectionError | TimeoutError):
        return HubUnavailableError(f"The Hub cannot be reached for {subject} ({reason}). Check the connection.")
    if isinstance(error, OSError) and error.errno:
        return HubError(f"Cannot store {subject} ({reason}). Free disk space, or set HF_HOME to another directory.")
    return HubError(f"The Hub client failed on {subject}: {reason}.")


def _translate_http_error(error: "HfHubHTTPError", subject: object) -> HubError:
    from huggingface_hub import errors, get_token

    status = error.response.status_code
    reason = f"HTTP {status}: {format_reason(error.server_message or error.response.reason_phrase)}"
    if isinstance(error, errors.GatedRepoError):
        return HubError(f"The repository of {subject} is gated ({reason}). Accept its terms on the Hub. {LOGIN_HINT}")
    if isinstance(error, errors.RepositoryNotFoundError):
        cause = "your token has no access to it" if get_token() else "you are not logged in"
        hint = "Check the repository name." if get_token() else LOGIN_HINT
        return RepoNotFoundError(f"{subject} does not exist, or it is private and {cause} ({reason}). {hint}")
    if isinstance(error, errors.RevisionNotFoundError):
        return HubError(f"{subject} has no such revision ({reason}). Specify a branch, a tag or a commit after the @.")
    if status == 401:
        return HubError(f"Authentication failed for {subject} ({reason}). {LOGIN_HINT}")
    if status == 429:
        retry_time = _format_retry_time(error.response.headers)
        return HubUnavailableError(f"The Hub's rate limit was reached for {subject} ({reason}). Retry {retry_time}.")
    if status >= 500:
        return HubUnavailableError(f"The Hub had a server error for {subject} ({reason}). Retry later.")
    if status == 403 and not error.server_message:  # an exceeded quota is also a 403, but has a message
        return HubError(f"Your token has no permission for {subject} ({reason}). Check its scope.")
    return HubError(f"The Hub rejected {subject} ({reason}).")


def _format_retry_time(headers: Mapping[str, str]) -> str:
    from huggingface_hub.utils import parse_ratelimit_headers

    rate_limit = parse_ratelimit_headers(headers)
    if rate_limit and rate_limit.remaining == 0:  # otherwise a different limit was reached
        return f"in {rate_limit.reset_in_seconds} seconds"
    retry_after = format_reason(headers.get("Retry-After", ""))  # seconds or a date
    if retry_after.isdecimal():
        return f"in {retry_after} seconds"
    return f"after {retry_after}" if retry_after else "later"
