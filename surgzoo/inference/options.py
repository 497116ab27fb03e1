"""The validated options that `predict`, `stream` and `Predictor` have in common."""

from dataclasses import dataclass

from surgzoo.errors import ConfigError
from surgzoo.model.tiling import TileSize
from surgzoo.runtime.devices import Precision
from surgzoo.schema import NonNegative

OUT_OF_MEMORY_HINT = "Set `tile=`, or choose another `device=`."


@dataclass(frozen=True, kw_only=True)
class InferenceOptions:
    device: str | None
    precision: Precision | None
    flip: bool
    tile: TileSize | None
    smooth: NonNegative = 0
    probabilities: bool = False

    def __post_init__(self) -> None:
        if self.smooth and self.tile:
            raise ConfigError("`smooth=` and `tile=` are mutually exclusive. Omit one.")
