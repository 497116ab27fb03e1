"""Publishes a model: on the Hub together with its edited model card, or as the files of a Python package."""

from dataclasses import asdict
from pathlib import Path

from surgzoo import schema
from surgzoo.checkpoint.directory import (
    CARD_NAME,
    encode_model_files,
    find_named_weights,
    locate_model_directory,
    read_existing_cards,
)
from surgzoo.checkpoint.encoder_reference import REFERENCE_NAME, create_encoder_reference
from surgzoo.checkpoint.transfer import PushResult, upload_model
from surgzoo.errors import ConfigError
from surgzoo.hub.client import Repo
from surgzoo.model.loading import load
from surgzoo.model.segmentation_model import Model
from surgzoo.utils.files import PathLike, encode_json, write_files


@schema.check_keywords
def push(model: Model | PathLike, repo: str, *, public: bool = False, dry_run: bool = False) -> PushResult:
    """Upload a model's weights, config and model card to the Hugging Face Hub.

    Args:
        model: A `Model`, a model directory, a run directory (its best checkpoint), or a name from `list_weights`.
        repo: The repository, as "org/name". It is created if it does not exist.
        public: Create a new repository as public, and allow uploads to a public one. A private one stays private.
        dry_run: Prepare the files without uploading them.

    Returns:
        A `PushResult` with the repository's `address` and the `files`.

    Raises:
        HubError: A request to the Hub failed.
        SurgzooError: The model is untrained or cannot be loaded, or its config contains a local path.
    """
    if isinstance(model, Model):
        return model.push_to_hub(repo, public=public, dry_run=dry_run)
    directory = locate_model_directory(model)
    loaded_model = load(model if find_named_weights(model) else directory)
    loaded_model.require_trained()
    return upload_model(
        loaded_model.get_current_config(),
        loaded_model.state_dict(),
        repo,
        public=public,
        dry_run=dry_run,
        existing_cards=read_existing_cards(directory),
    )


@schema.check_keywords
def package_weights(model: Model, out: PathLike, *, encoder: str | None = None) -> Path:
    """Write a model's weights and its config, without private data, for a card plugin to register.

    Args:
        model: A trained model.
        out: The output directory, which must not exist.
        encoder: The Hub repository of a frozen encoder, as "org/name[@revision]". The encoder is then not stored, and
            `encoder.json` records the commit and the SHA-256 of the repository's `model.safetensors`.

    Returns:
        The output directory.

    Raises:
        HubError: The download of `encoder` failed.
        SurgzooError: `out` exists, the model is untrained, its config contains a local path, or its encoder differs
            from `encoder`.
    """
    directory = Path(out).expanduser()
    if directory.exists():
        raise ConfigError(f"{directory} exists, and package_weights never overwrites. Choose another `out=`.")
    model.require_trained()
    config = model.get_current_config().sanitize_for_sharing()
    weights = model.state_dict()
    files = {}
    if encoder is not None:
        reference = create_encoder_reference(weights, Repo.parse(encoder))
        weights = {key: tensor for key, tensor in weights.items() if key not in reference.tensors}
        files[REFERENCE_NAME] = encode_json(asdict(reference))
    files |= encode_model_files(config, weights, trained=True)
    del files[CARD_NAME]  # its usage example loads the directory by path, which fails without the encoder
    write_files({directory / name: content for name, content in files.items()})
    return directory
