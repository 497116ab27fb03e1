"""The class table: the mapping from mask values and colors to class ids."""

import colorsys
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

from surgzoo.errors import ConfigError, create_unknown_name_error
from surgzoo.schema import Range

IGNORE_INDEX = 255  # the class id of pixels that losses and metrics exclude
MAX_CLASSES = 255

ChannelValue = Annotated[int, Range(0, 255)]
Color = tuple[ChannelValue, ChannelValue, ChannelValue]
MaskValue = Annotated[int, Range(0, 65535)]

# A label code maps gray values and colors to one integer range, so that gray 3 and RGB (3, 3, 3) are the same label:
# a color is 0xRRGGBB, and 16-bit values above 255 follow the colors.
UINT16_CODE_OFFSET = 1 << 24
_GRAY_CODE_STEP = 0x010101

_BACKGROUND_NAME = re.compile(r"(background|bg|void|unlabell?ed|black background)\b", re.IGNORECASE)
_GENERATED_NAME = re.compile(r"background|foreground|class_\d+|color_[0-9a-f]{6}")

# No red, which has little contrast with tissue, and no gray, which marks ignored pixels.
_PALETTE = [
    (0, 200, 255), (255, 225, 25), (60, 220, 75), (70, 90, 255), (240, 50, 230), (120, 255, 210),
    (245, 130, 48), (0, 128, 128), (145, 30, 180), (128, 128, 0), (220, 190, 255),
]  # fmt: skip


def encode_label(label: int | Sequence[int]) -> int:
    """Return the code of a mask value or an RGB color."""
    if isinstance(label, int):
        return label * _GRAY_CODE_STEP if label < 256 else UINT16_CODE_OFFSET + label
    return label[0] << 16 | label[1] << 8 | label[2]


def decode_label(code: int) -> int | Color:
    """Invert `encode_label`. A gray color is returned as its mask value."""
    if code >= UINT16_CODE_OFFSET:
        return code - UINT16_CODE_OFFSET
    if code % _GRAY_CODE_STEP == 0:
        return code // _GRAY_CODE_STEP
    return code >> 16, code >> 8 & 255, code & 255


def normalize_class_name(name: str) -> str:
    """Return the same string for `Cystic Duct`, `cystic_duct` and `cystic-duct`."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def is_generated_name(name: str) -> bool:
    """Return whether `name` is one that surgzoo gives to a mask value without a name, such as `class_3`."""
    return _GENERATED_NAME.fullmatch(name) is not None


@dataclass(frozen=True)
class Class:
    """One segmentation class.

    Attributes:
        name: The class name, unique within a dataset.
        labels: The mask values and RGB colors that encode this class.
        color: The RGB color of overlays and plots. By default it comes from a palette.
        group: The name of the class's group, for `keep`, `ignore` and heads that predict groups.
        members: The dataset's classes that were merged into this one.
        is_partial: Whether one of several training datasets did not label this class.
    """

    name: str
    labels: tuple[MaskValue | Color, ...] = ()
    color: Color | None = None
    group: str | None = None
    members: tuple[str, ...] = ()
    is_partial: bool = False

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the dataset's classes that map to this class."""
        return self.members or (self.name,)


@dataclass(frozen=True)
class ClassTable:
    """The classes of a dataset or a model.

    Attributes:
        classes: The classes, in order of class id.
        ignore: The mask values and colors that losses and metrics exclude.
        ignored_classes: The names of the dataset's classes that are excluded.
        task: The task of a public dataset.
    """

    classes: tuple[Class, ...]
    ignore: tuple[MaskValue | Color, ...] = ()
    ignored_classes: tuple[str, ...] = ()
    task: str | None = None

    def __post_init__(self) -> None:
        if not 2 <= len(self.classes) <= MAX_CLASSES:
            raise ConfigError(f"classes: expected 2 to {MAX_CLASSES} classes, background included, got {len(self)}.")
        codes = [encode_label(label) for labels in self._get_labels_by_id().values() for label in labels]
        _check_unique("name", self.names)
        _check_unique("value or color", [decode_label(code) for code in codes])

    @classmethod
    def create_numbered(cls, size: int) -> "ClassTable":
        """Return a table of `size` classes with generated names, for a model whose classes are unknown."""
        names = ["foreground"] if size == 2 else [f"class_{index}" for index in range(1, size)]
        return cls(tuple(map(Class, ["background", *names])))

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def names(self) -> list[str]:
        """The class names, in order of class id."""
        return [entry.name for entry in self.classes]

    @property
    def groups(self) -> list[list[int]]:
        """The class ids of each group. The classes without a group form one together."""
        ids_by_group: dict[str, list[int]] = {}
        for class_id, entry in enumerate(self.classes):
            ids_by_group.setdefault((entry.group or "").casefold(), []).append(class_id)
        return list(ids_by_group.values())

    def get_class_id(self, name: str) -> int:
        """Return the id of the class `name`."""
        if name not in self.names:
            raise create_unknown_name_error("class", name, self.names)
        return self.names.index(name)

    @property
    def has_custom_names(self) -> bool:
        """Whether any class name was chosen by a person, rather than generated."""
        return not all(map(is_generated_name, self.names))

    @cached_property
    def ids(self) -> dict[int, int]:
        """The class id, or `IGNORE_INDEX`, of each label code."""
        labels_by_id = self._get_labels_by_id()
        return {encode_label(label): class_id for class_id, labels in labels_by_id.items() for label in labels}

    @cached_property
    def background(self) -> int | None:
        """The class id that `foreground_iou` and overlays exclude, or None if there is no background class."""
        for class_id, name in enumerate(self.names):
            if _BACKGROUND_NAME.match(normalize_class_name(name)):
                return class_id
        if len(self) > 2:
            return None
        return 1 if self.ids.get(encode_label(0)) == 1 else 0

    @cached_property
    def colors(self) -> list[Color]:
        """The RGB color of each class."""
        default_colors = map(_get_default_color, range(MAX_CLASSES))
        colors = []
        for class_id, entry in enumerate(self.classes):
            if entry.color:
                colors.append(entry.color)
            elif class_id == self.background:
                colors.append((0, 0, 0))
            else:
                colors.append(next(default_colors))
        return colors

    def assign_colors(self) -> "ClassTable":
        """Return a copy in which every class has an explicit color."""
        classes = (replace(entry, color=color) for entry, color in zip(self.classes, self.colors, strict=True))
        return replace(self, classes=tuple(classes))

    def _get_labels_by_id(self) -> dict[int, tuple[int | Color, ...]]:
        return {class_id: entry.labels for class_id, entry in enumerate(self.classes)} | {IGNORE_INDEX: self.ignore}


def _check_unique(description: str, values: Sequence[object]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ConfigError(f"The {description} {value!r} is used twice among the classes and `ignore`. Keep one.")


def _get_default_color(index: int) -> Color:
    if index < len(_PALETTE):
        return _PALETTE[index]
    hue = index * 0.618034 % 1  # steps of the golden ratio keep any number of hues apart
    saturation = 0.9 - index % 3 * 0.2
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, 255)
    return round(red), round(green), round(blue)
