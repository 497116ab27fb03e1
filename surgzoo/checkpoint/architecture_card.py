"""Card plugins: Markdown files that describe an architecture, register pretrained weights, or both."""

import codecs
import logging
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from surgzoo import registry, schema
from surgzoo.errors import ConfigError, SurgzooError
from surgzoo.hub.client import Repo
from surgzoo.utils.files import MAX_YAML_BYTES, get_resource_directory, parse_yaml, read_bytes

logger = logging.getLogger(__name__)

CARDS_DIRECTORY = get_resource_directory("cards")

_SIMILARITY_CUTOFF = 0.8


@dataclass(frozen=True)
class PackagedWeights:
    """A model that is installed together with its card."""

    directory: str  # relative to the card's directory
    scope: str = ""  # the data that the model is valid for


@dataclass(frozen=True)
class ArchitectureCard:
    """The YAML front matter of a card."""

    title: str = ""
    summary: str = ""
    citation: str = ""
    reinterpretation: bool = False  # no reference code is public, so the plugin supplies part of the design
    weights: dict[str, str | PackagedWeights] = field(default_factory=dict)  # a string is a Hub address
    install_hints: dict[str, str] = field(default_factory=dict)  # by the name of weights in another distribution

    def __post_init__(self) -> None:
        for name, entry in self.weights.items():
            if isinstance(entry, str):
                Repo.parse(entry)
            if "_" not in name and "." not in name:
                raise ConfigError(
                    f"weights: expected keys of the form <decoder>_<encoder>[.<tag>] or <decoder>.<tag>, got {name!r}."
                )


class RegisteredWeights(NamedTuple):
    """An entry of a card's `weights`."""

    card_name: str
    name: str
    location: Repo | Path
    scope: str = ""

    @property
    def origin(self) -> str:
        """The Hub address, or the distribution that contains the files."""
        if isinstance(self.location, Repo):
            return str(self.location)
        return registry.get_distribution_name("card", self.card_name) or str(self.location)


def read_card(name: str) -> ArchitectureCard | None:
    """Parse the Markdown file that the card plugin `name` points to. Return None if there is no such plugin."""
    if name not in registry.list_plugins("card"):
        return None
    path = registry.load("card", name)
    if not isinstance(path, str | Path):
        raise ConfigError(f"The card {name!r} must be the path of a Markdown file, got {type(path).__name__}.")
    content = read_bytes(Path(path), MAX_YAML_BYTES).removeprefix(codecs.BOM_UTF8)
    front_matter = content.removeprefix(b"---").partition(b"\n---")[0]
    return schema.parse(ArchitectureCard, parse_yaml(front_matter, str(path)), str(path))


def find_valid_card(name: str) -> ArchitectureCard | None:
    """Like `read_card`, but log a warning and return None for an invalid card."""
    try:
        return read_card(name)
    except SurgzooError as error:
        logger.warning("Skipped the card %r. %s", name, error)
        return None


def list_weights() -> dict[str, str]:
    """List the pretrained weights that installed card plugins register.

    No request is made. An invalid card is skipped with a warning.

    Returns:
        For each name, the Hub address (`hf-hub:ORG/NAME[@REVISION]`) of the weights, or the name of the distribution
        that contains them. `load(name)` and `create(name, pretrained=True)` load these weights.
    """
    return {weights.name: weights.origin for weights in _collect_registered_weights()}


def list_missing_weights() -> dict[str, str]:
    """Return the installation instructions for each name that a card announces, but that no card registers."""
    installed_names = list_weights()
    hints = {name: hint for card in _read_valid_cards().values() for name, hint in card.install_hints.items()}
    return {name: hint for name, hint in hints.items() if name not in installed_names}


def find_registered_weights(name: str) -> RegisteredWeights | None:
    """Return the weights registered as `name`, or else the first that a card lists as `<decoder>_<encoder>.<tag>`."""
    registered = _collect_registered_weights()
    matches = [weights for weights in registered if weights.name == name]
    # `<decoder>.<tag>` is never a default, so that installing it does not change the meaning of `<decoder>`.
    if not matches and "_" in name:
        matches = [weights for weights in registered if weights.name.startswith(f"{name}.")]
    first_by_card: dict[str, RegisteredWeights] = {}
    for weights in matches:
        first_by_card.setdefault(weights.card_name, weights)
    if len({weights.location for weights in first_by_card.values()}) > 1:
        candidates = [f"{weights.origin} (card {card!r})" for card, weights in sorted(first_by_card.items())]
        raise ConfigError(
            f"{name} is ambiguous: it matches {' and '.join(candidates)}. "
            "Pass the Hub address or a name with a tag from `surgzoo list weights`, or uninstall one of the cards."
        )
    return next(iter(first_by_card.values()), None)


def check_weights_installed(name: str) -> None:
    """Raise with the installation instructions if `name` denotes weights that are not installed."""
    if hint := list_missing_weights().get(name):
        raise ConfigError(f"The trained weights {name} are not installed. {hint}")


def suggest_weights(name: str) -> str:
    """Return a sentence to append to a message about `name`, with the names of similar weights, or else ""."""
    names = [*list_weights(), *list_missing_weights()]
    same_model_names = [other for other in names if other.partition(".")[0] == name.partition(".")[0]]
    suggestions = get_close_matches(name.lower(), names, cutoff=_SIMILARITY_CUTOFF) or same_model_names
    return f" For trained weights, did you mean {' or '.join(map(repr, suggestions))}?" if suggestions else ""


def _read_valid_cards() -> dict[str, ArchitectureCard]:
    return {name: card for name in registry.list_plugins("card") if (card := find_valid_card(name))}


def _collect_registered_weights() -> list[RegisteredWeights]:
    registered = []
    for card_name, card in _read_valid_cards().items():
        for name, entry in card.weights.items():
            if isinstance(entry, PackagedWeights):
                directory = Path(registry.load("card", card_name)).parent / entry.directory
                registered.append(RegisteredWeights(card_name, name, directory, entry.scope))
            else:
                registered.append(RegisteredWeights(card_name, name, Repo.parse(entry)))
    return registered
