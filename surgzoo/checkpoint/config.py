"""The schema of `config.json`: everything except the weights that is needed to rebuild and run a model.

The names and the order of the dataclass fields are a stored format.
"""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from surgzoo import registry
from surgzoo.checkpoint.held_out_scores import HeldOutScores
from surgzoo.checkpoint.provenance import Provenance
from surgzoo.classes import MAX_CLASSES, ClassTable
from surgzoo.errors import ConfigError
from surgzoo.imaging.io import BitDepth
from surgzoo.schema import Fraction, Natural, Positive, Range, Size, declares_parameter

FORMAT_VERSION = 1
ADAPTER_ROLES = ("context", "fusion")  # the keys of `decoder_args` that every decoder accepts

# A path that starts at the root, the home directory, the working directory, a drive or a network share.
_LOCAL_PATH_PATTERN = re.compile(r"""(?:^|[\s="'(])(?:/[^\s/]+/|(?:~\w*|\.\.?|[A-Za-z]:)[/\\]|\\\\\w|file:/)|^/\S""")

Mean = tuple[float, float, float]
Std = tuple[Positive, Positive, Positive]
ComponentKind = Literal["encoder", "decoder", "head", "block"]


@dataclass(frozen=True)
class WeightSource:
    """Pretrained encoder weights, a training dataset or a teacher, whose license the model inherits."""

    role: Literal["encoder", "data", "teacher"]
    name: str | None = None
    license: str | None = None
    credit: str | None = None
    sha256: str | None = None  # of the file that the weights were read from
    note: str | None = None  # display text


UNKNOWN_DATA = WeightSource("data", "not on record")  # stored in config.json and compared by value


@dataclass(frozen=True)
class PluginReference:
    """A model component that another distribution than surgzoo provides."""

    kind: ComponentKind
    name: str
    distribution: str | None  # None for a class that was registered in-process

    def __post_init__(self) -> None:
        if self.distribution and not re.fullmatch(r"\w[\w.-]{0,99}", self.distribution, re.ASCII):
            raise ConfigError(f"distribution: expected a package name, got {self.distribution[:100]!r}.")


@dataclass(frozen=True)
class Crop:
    """The region to which the dataset reader cropped each training frame."""

    frame_size: Size
    box: tuple[Natural, Natural, Natural, Natural]  # left, top, right, bottom

    def __post_init__(self) -> None:
        left, top, right, bottom = self.box
        height, width = self.frame_size
        if not (left < right <= width and top < bottom <= height):
            raise ConfigError(f"crop.box {self.box} is empty, or outside a frame of size {self.frame_size}.")


@dataclass(frozen=True, kw_only=True)
class TrainingRecord:
    """The run that produced the weights. It contains no path, file name or video id."""

    dataset: str | None
    license: str | None
    credit: str | None
    synthetic: bool
    split: str
    recipe: str
    epoch: int
    chosen_by_validation: bool
    scores: dict[str, float | None]  # on the validation split
    caveats: tuple[str, ...]  # display text, whose wording depends on the release that wrote it
    ious: tuple[Fraction | None, ...] = ()  # by class id
    frames: dict[str, int] = field(default_factory=dict)  # frame count by split
    videos: dict[str, int] = field(default_factory=dict)  # video count by split
    settings: dict[str, Any] = field(default_factory=dict)
    test: HeldOutScores | None = None  # recorded by `release`
    datasets: tuple[WeightSource, ...] = ()  # each of several, which `dataset`, `license` and `credit` summarize


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The architecture, preprocessing, classes and training history of a model."""

    decoder: str
    encoder: str
    head: str
    num_classes: Annotated[int, Range(1, MAX_CLASSES)]  # output channels; 1 is a sigmoid over two classes
    decoder_args: dict[str, Any] = field(default_factory=dict)
    encoder_args: dict[str, Any] = field(default_factory=dict)
    head_args: dict[str, Any] = field(default_factory=dict)
    size: Size | None = None  # input size of `predict`; None disables resizing
    mean: Mean | None = None  # of RGB in [0, 1]; None selects the encoder's default
    std: Std | None = None
    bit_depth: BitDepth | None = None  # significant bits of 16-bit training frames
    crop: Crop | None = None
    class_table: ClassTable | None = None
    training: TrainingRecord | None = None
    sources: tuple[WeightSource, ...] = (UNKNOWN_DATA,)  # excludes the dataset of `training`
    plugins: tuple[PluginReference, ...] = ()
    provenance: Provenance | None = field(default=None, repr=False)
    encoder_variant: str | None = None  # the timm architecture that the file of a registered encoder selected

    def __post_init__(self) -> None:
        if self.class_table and len(self.class_table) != max(2, self.num_classes):
            raise ConfigError(
                f"class_table lists {len(self.class_table)} classes, but num_classes is {self.num_classes}."
            )

    @property
    def name(self) -> str:
        return f"{self.decoder}_{self.encoder}"

    @property
    def classes(self) -> ClassTable:
        """`class_table`, or numbered classes if the model has none."""
        return self.class_table or ClassTable.create_numbered(max(2, self.num_classes))

    @property
    def adapter_blocks(self) -> dict[str, Any]:
        """The blocks in `decoder_args`, by role, for which the decoder has no parameter."""
        return {
            role: block
            for role, block in self.decoder_args.items()
            if role in ADAPTER_ROLES and not declares_parameter(registry.load("decoder", self.decoder), role)
        }

    @property
    def all_sources(self) -> tuple[WeightSource, ...]:
        """`sources` and the dataset of `training`, without duplicates."""
        sources = list(self.sources)
        if record := self.training:
            sources += record.datasets or [WeightSource("data", record.dataset, record.license, record.credit)]
        return tuple(dict.fromkeys(sources))

    @property
    def has_known_training(self) -> bool:
        """False if the weights were ever trained outside `train`."""
        return bool(self.provenance) and UNKNOWN_DATA not in self.sources

    def drop_scores(self) -> Self:
        """Return a config for modified weights: without the training record, whose dataset remains a source."""
        return replace(self, training=None, sources=self.all_sources)

    def record_plugins(self) -> Self:
        """Return a config that lists third-party components, so that `load` can name a missing distribution."""
        components: list[tuple[ComponentKind, Any]] = [("encoder", self.encoder), ("decoder", self.decoder)]
        for head_name in self.head.split("+"):
            components.append(("head", head_name.strip()))
        for value in self.decoder_args.values():
            components.append(("block", value.get("name") if isinstance(value, dict) else value))
        plugins = [
            PluginReference(kind, name, registry.get_distribution_name(kind, name))
            for kind, name in components
            if name in registry.list_plugins(kind)
        ]
        return replace(self, plugins=tuple(plugin for plugin in plugins if plugin.distribution != "surgzoo"))

    def sanitize_for_sharing(self) -> Self:
        """Return a config without the hashes of video and patient ids. Raise if it contains a local path."""
        content = asdict(replace(self, provenance=None))
        for key, text in _iterate_strings(content, "config"):
            if _LOCAL_PATH_PATTERN.search(text):
                raise ConfigError(
                    f"{key} contains a local path ({text[:80]}), which must not be published. "
                    "Remove it from the model's config.json."
                )
        provenance = self.provenance.drop_names() if self.provenance else None
        return replace(self.record_plugins(), provenance=provenance)


def _iterate_strings(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the text of each string in a nested value, including dict keys."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for item_key, item in items:
            yield from _iterate_strings(item_key, key)
            yield from _iterate_strings(item, f"{key}.{item_key}")
