"""Contract checks that build no network: for readers, writers, recipes, cards, converters and pretrained encoders.

Each takes the plugin's name. Its docstring states the contract, and is shown to the user when the check fails.
"""

import tempfile
from pathlib import Path, PurePosixPath

import numpy as np
import timm
from PIL import Image

from surgzoo import registry
from surgzoo.checkpoint.architecture_card import read_card
from surgzoo.classes import ClassTable
from surgzoo.data.file_index import Tree
from surgzoo.hub.weight_files import FileAddress
from surgzoo.inference.writer_protocol import PredictedFrame, create_annotation_writer
from surgzoo.model.losses import check_loss_name
from surgzoo.model.names import parse_model_name
from surgzoo.model.pretrained_encoder import find_pretrained_encoder
from surgzoo.training.settings import resolve_settings


def check_dataset_reader(name: str) -> None:
    """A reader has `read`, and its static `recognises` rejects an empty directory and a generic images/masks layout."""
    reader = registry.load("dataset", name)
    assert callable(getattr(reader, "read", None)), "the reader has no method read(tree)"
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        assert not reader.recognises(Tree(root)), "`recognises` returns true for an empty directory"
        for subdirectory in (root / "images", root / "masks"):
            subdirectory.mkdir()
            Image.fromarray(np.tri(8, dtype=np.uint8)).save(subdirectory / "1_0001.png")
        assert not reader.recognises(Tree(root)), "`recognises` returns true for a generic images/masks layout"


def check_writer(name: str) -> None:
    """A writer returns the bytes of the files that it lists, inside the output directory, and they depend on masks."""
    writer = create_annotation_writer(name, ClassTable.create_numbered(3), Path("prelabels"))
    frame_names = ["video1/0001.png", "video2_0001.jpg"]
    listed_paths = sorted(writer.list_files(frame_names))
    for path in map(PurePosixPath, listed_paths):
        is_outside = path.is_absolute() or ".." in path.parts
        assert not is_outside, f"{path} is outside the output directory"

    def build_files(mask: np.ndarray) -> dict[str, bytes]:
        records = [writer.encode_frame(PredictedFrame(frame_name, mask)) for frame_name in frame_names]
        files = dict(writer.build_files(records))
        assert sorted(files) == listed_paths, f"`list_files` returns {listed_paths}, but `build_files` {sorted(files)}"
        for path, content in files.items():
            assert isinstance(content, bytes), f"{path}: expected bytes, got {type(content).__name__}"
        return files

    mask = np.tri(24, 32, dtype=np.uint8) + np.tri(24, 32, 8, dtype=np.uint8)
    assert build_files(mask) != build_files(np.zeros_like(mask)), "the files are the same with and without foreground"


def check_recipe(name: str) -> None:
    """A recipe is a dictionary of valid settings, whose loss and head are installed."""
    settings = resolve_settings(None, {"recipe": name})
    if settings.loss:
        check_loss_name(settings.loss)
    for head in (settings.head or "").split("+"):
        if head.strip():
            registry.load("head", head.strip())


def check_card(name: str) -> None:
    """A card is a Markdown file whose front matter has a title, or weights for valid model names."""
    card = read_card(name)
    assert card, f"the card {name!r} is not installed"
    assert card.title or card.weights, "the front matter has neither `title` nor `weights`"
    for tagged_name in card.weights:
        model_name, _, _ = tagged_name.partition(".")
        parse_model_name(model_name)


def check_converter(name: str) -> None:
    """A converter has the name of its decoder, and raises KeyError for a checkpoint that lacks the expected tensors."""
    registry.load("decoder", name)
    convert_checkpoint = registry.load("converter", name)
    try:
        convert_checkpoint({})
    except KeyError:
        return
    raise AssertionError("expected KeyError for an empty checkpoint, but the converter accepted it")


def check_pretrained_encoder(name: str) -> None:
    """An encoder with a tag is a PretrainedEncoder for timm architectures, with a valid Hub address."""
    plugin = find_pretrained_encoder(name)
    assert plugin, f"the encoder {name!r} is not installed"
    FileAddress.parse(plugin.address)
    for architecture in plugin.variants.values():
        assert timm.is_model(architecture), f"variants: expected a timm architecture, got {architecture!r}"


PRETRAINED_ENCODER_CHECKS = {"registration": check_pretrained_encoder}

# The inner keys are part of the case ids, which `check_plugin` returns.
CHECKS_BY_KIND = {
    "dataset": {"recognition": check_dataset_reader},
    "writer": {"files": check_writer},
    "recipe": {"settings": check_recipe},
    "card": {"front_matter": check_card},
    "converter": {"other_layouts": check_converter},
}
