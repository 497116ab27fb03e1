"""Uploads models to the Hugging Face Hub, and downloads them into a directory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from surgzoo import schema
from surgzoo.checkpoint.card_validation import InvalidMetadataError, validate_metadata
from surgzoo.checkpoint.config import ModelConfig
from surgzoo.checkpoint.directory import (
    CARD_NAME,
    CONFIG_NAME,
    MAX_FILE_BYTES,
    encode_model_files,
    is_model_directory,
    locate_model_directory,
    read_config,
    read_weights,
)
from surgzoo.checkpoint.model_card import render_model_card
from surgzoo.errors import ConfigError, HubError
from surgzoo.hub.client import Repo, download_files, fetch_model_info
from surgzoo.hub.errors import LOGIN_HINT, RepoNotFoundError, translate_hub_errors
from surgzoo.hub.uploads import delete_new_repo_on_error
from surgzoo.utils.files import PathLike, is_visible, read_bytes, write_files

if TYPE_CHECKING:
    from huggingface_hub import ModelInfo
    from torch import Tensor


@schema.check_keywords
def pull(repo: str, out: PathLike) -> Path:
    """Download a model from the Hugging Face Hub into a directory.

    Only `config.json`, `model.safetensors` and `README.md` are downloaded, all from one commit. The model is not
    built, so its plugins need not be installed yet.

    Args:
        repo: `ORG/NAME` or `ORG/NAME@REVISION`, with an optional `hf-hub:` prefix.
        out: Output directory, which must be new or empty.

    Returns:
        The output directory, which `load` accepts.

    Raises:
        ConfigError: `repo` is not a valid address, `out` is not empty, or the model's config is invalid.
        HubError: The download fails, or the repository does not contain a surgzoo model.
        SurgzooError: The weights are corrupt, or `out` is not writable.
    """
    output_directory = Path(out).expanduser()
    if output_directory.is_file() or any(is_visible(path.name) for path in output_directory.glob("*")):
        raise ConfigError(f"{output_directory} is not empty, and pull never overwrites. Choose another `out=`.")
    snapshot_directory = locate_model_directory(str(Repo.parse(repo)))
    # Validate both files before anything is written.
    read_config(snapshot_directory)
    read_weights(snapshot_directory)
    contents = {
        output_directory / name: read_bytes(snapshot_directory / name, size_limit)
        for name, size_limit in MAX_FILE_BYTES.items()
        if (snapshot_directory / name).exists()
    }
    write_files(contents)
    return output_directory


@dataclass(frozen=True)
class PushResult:
    """The result of `push` and `Model.push_to_hub`.

    Attributes:
        repo: Repository id, as `ORG/NAME`.
        files: Content of each file that was uploaded, or that a dry run would upload, by file name.
        public: Whether the repository is public, or would be after a dry run.
        commit: Hash of the new commit, or None in a dry run.
        notes: Messages about the visibility, unpackaged plugins and the validation of the model card.
    """

    repo: str
    files: dict[str, bytes]
    public: bool
    commit: str | None
    notes: list[str]

    def __repr__(self) -> str:
        return f"PushResult({self.address}, {'public' if self.public else 'private'})"

    @property
    def address(self) -> str:
        """The address for `load`, pinned to the new commit: `hf-hub:ORG/NAME@COMMIT`."""
        return str(Repo(self.repo, self.commit))


def upload_model(
    config: ModelConfig,
    state_dict: Mapping[str, Tensor],
    repo: str,
    *,
    public: bool,
    dry_run: bool,
    existing_cards: Sequence[bytes] = (),
) -> PushResult:
    """Upload a model to `ORG/NAME` in one commit. A new repository is private unless `public` is set."""
    from huggingface_hub import CommitOperationAdd, create_commit, create_repo

    target = _check_upload_arguments(repo, public=public, dry_run=dry_run)
    config = config.sanitize_for_sharing()
    # Encode before the first request, so that a local error leaves no repository behind.
    files = encode_model_files(config, state_dict, trained=True, repo_id=target.id, previous_cards=existing_cards)
    notes = [
        f"The {plugin.kind} {plugin.name!r} is not part of any package, so others cannot load this model. "
        "See `surgzoo plugin new`."
        for plugin in config.plugins
        if not plugin.distribution
    ]

    info = None
    try:
        info = fetch_model_info(target)
    except HubError as error:
        if dry_run:
            notes.append(f"This dry run assumes a new repository. {error}")
        elif not isinstance(error, RepoNotFoundError):
            raise
    if info:
        notes += _check_visibility(target, info, public)
        previous_cards = [*existing_cards, *_download_published_cards(target, info)]
        files[CARD_NAME] = render_model_card(config, trained=True, repo_id=target.id, previous_cards=previous_cards)

    if dry_run:
        notes += _validate_in_dry_run(files[CARD_NAME])
        is_public = not info.private if info else public
        return PushResult(repo=target.id, files=files, public=is_public, commit=None, notes=notes)

    validate_metadata(files[CARD_NAME], dry_run=False)  # `create_commit` reports the warnings
    cleanup: AbstractContextManager = nullcontext()
    if not info:
        with translate_hub_errors(f"the creation of {target.id}"):
            create_repo(target.id, private=not public)
        info = fetch_model_info(target)
        notes += _check_visibility(target, info, public)
        cleanup = delete_new_repo_on_error(target, info.sha)
    operations = [CommitOperationAdd(name, content) for name, content in files.items()]
    with cleanup, translate_hub_errors(f"the upload to {target.id}"):
        # With `parent_commit`, the commit fails instead of reverting an edit made since the card was downloaded.
        commit = create_commit(target.id, operations, commit_message=f"Upload {config.name}", parent_commit=info.sha)
    return PushResult(repo=target.id, files=files, public=not info.private, commit=commit.oid, notes=notes)


def _check_upload_arguments(repo: str, *, public: bool, dry_run: bool) -> Repo:
    """Validate the arguments and the login, and return the parsed `repo`."""
    from huggingface_hub import get_token

    for name, value in {"public": public, "dry_run": dry_run}.items():
        if not isinstance(value, bool):
            raise ConfigError(f"{name}: expected True or False, got {value!r}.")
    target = Repo.parse(repo)
    if target.revision:
        raise ConfigError(f"A push always commits to the main branch. Remove @{target.revision} from {repo}.")
    if not (dry_run or get_token()):
        raise HubError(f"A push requires a Hugging Face token with write access, but none is set. {LOGIN_HINT}")
    return target


def _check_visibility(target: Repo, info: ModelInfo, public: bool) -> list[str]:
    """Raise if the upload would be public without `public`. Return a note if it stays private despite `public`."""
    if not (info.private or public):
        raise HubError(
            f"{target.id} is public, so nothing was uploaded. "
            "Pass `public=True`, make the repository private, or choose another name."
        )
    if info.private and public:
        return ["The repository stays private, to protect its history. Make it public in its settings on the Hub."]
    return []


def _validate_in_dry_run(card: bytes) -> list[str]:
    """Validate the card's metadata if the Hub is reachable, and return notes on the outcome."""
    try:
        warnings = validate_metadata(card, dry_run=True)
    except InvalidMetadataError:
        raise
    except HubError as error:
        return [f"The model card's metadata was not validated. {error}"]
    return ["The Hub accepts the model card's metadata.", *warnings]


def _download_published_cards(target: Repo, info: ModelInfo) -> list[bytes]:
    """Return a list with the repository's model card, or an empty list. Raise if it is another library's model."""
    size_limits = {name: MAX_FILE_BYTES[name] for name in (CONFIG_NAME, CARD_NAME)}
    paths = download_files(target, info, size_limits)
    if CONFIG_NAME in paths and not is_model_directory(paths[CONFIG_NAME].parent):
        raise HubError(
            f"{target.id} contains a model of another library, which a push would overwrite. Choose another repository."
        )
    return [paths[CARD_NAME].read_bytes()] if CARD_NAME in paths else []
