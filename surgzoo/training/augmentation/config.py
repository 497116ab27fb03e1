"""The parameters of data augmentation, which `albumentations_backend` and `torch_backend` both implement."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from surgzoo.classes import IGNORE_INDEX, ChannelValue
from surgzoo.errors import create_unknown_name_error
from surgzoo.schema import Count, Fraction, NonNegative, Range

Degrees = Annotated[float, Range(0, 180)]

# The bounds of a uniform distribution. Lengths are fractions of the image's shorter side.
Interval = tuple[NonNegative, NonNegative]


@dataclass(frozen=True)
class Transform:
    """A transform that is applied with probability `p`."""

    p: Fraction = 0.5

    @property
    def parameters(self) -> dict[str, Any]:
        """The fields other than `p`."""
        return {name: value for name, value in vars(self).items() if name != "p"}


@dataclass(frozen=True)
class Cutout(Transform):
    holes: Count = 8
    side: Annotated[float, Range(0.001, 0.99)] = 1 / 32  # a fraction of the image's height and width


@dataclass(frozen=True)
class Rotate(Transform):
    degrees: Degrees = 10


@dataclass(frozen=True)
class Affine(Rotate):
    shift: Fraction = 0.1
    scale: Annotated[float, Range(0, 0.9)] = 0.1


@dataclass(frozen=True)
class BrightnessContrast(Transform):
    brightness: Fraction = 0.2
    contrast: Fraction = 0.2


@dataclass(frozen=True)
class Gamma(Transform):
    limit: Annotated[float, Range(0, 0.9)] = 0.2


@dataclass(frozen=True)
class HueSaturationValue(Transform):
    hue: Degrees = 5  # on OpenCV's scale, where 180 is a full rotation
    saturation: Annotated[float, Range(0, 255)] = 20
    value: Annotated[float, Range(0, 255)] = 10


@dataclass(frozen=True)
class GaussianBlur(Transform):
    sigma: Interval = (0.004, 0.009)


@dataclass(frozen=True)
class MotionBlur(Transform):
    kernel: Annotated[int, Range(3, 99)] = 7  # the maximum size, in pixels


@dataclass(frozen=True)
class Spotlight(Transform):
    radius: Interval = (0.12, 0.2)
    strength: Interval = (0.3, 0.7)


@dataclass(frozen=True)
class CircleCrop(Transform):
    radius: Interval = (0.444, 0.611)
    label: ChannelValue = IGNORE_INDEX  # the class id outside the circle


@dataclass(frozen=True)
class AugmentationConfig:
    """The transforms, in order of application. A scalar limit `x` means a uniform distribution on [-x, x]."""

    cutout: Cutout | None = None
    flip: Transform | None = None
    vertical_flip: Transform | None = None
    affine: Affine | None = None
    rotate: Rotate | None = None
    brightness_contrast: BrightnessContrast | None = None
    gamma: Gamma | None = None
    hsv: HueSaturationValue | None = None
    gaussian_blur: GaussianBlur | None = None
    motion_blur: MotionBlur | None = None
    spotlight: Spotlight | None = None
    circle_crop: CircleCrop | None = None
    one_of: list[list[str]] = field(default_factory=list)  # groups of mutually exclusive transforms

    def __post_init__(self) -> None:
        valid_names = vars(self).keys() - {"one_of"}
        for group in self.one_of:
            for name in group:
                if name not in valid_names:
                    raise create_unknown_name_error("transform of augment.one_of", name, valid_names)

    @property
    def transforms(self) -> dict[str, Transform]:
        """The transforms that have a nonzero probability, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Transform) and value.p}

    @property
    def exclusive_groups(self) -> list[list[str]]:
        """The names of `transforms` in mutually exclusive groups. A group runs at the position of its first member."""
        groups: dict[int | str, list[str]] = {}
        for name in self.transforms:
            one_of_indices = [index for index, group in enumerate(self.one_of) if name in group]
            group_key = one_of_indices[0] if one_of_indices else name
            groups.setdefault(group_key, []).append(name)
        return list(groups.values())
