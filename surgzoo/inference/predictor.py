"""`Predictor`: an optimized snapshot of a model or an ensemble."""

from collections.abc import Iterator
from typing import Any, overload

import numpy as np

from surgzoo import schema
from surgzoo.inference.backends import ModelLike, open_segmenter
from surgzoo.inference.options import InferenceOptions
from surgzoo.model.images import ImageLike
from surgzoo.model.prediction import Images, predict_images
from surgzoo.runtime.devices import Precision


class Predictor:
    """An optimized snapshot of a model or an ensemble, which several threads may call concurrently.

    Its BatchNorm layers are folded and its weights are cast once. Later changes to a `Model` do not affect it.

    Args:
        model: A trained `Model`, a run, a model directory, `"hf-hub:ORG/NAME"`, a name from `list_weights` or an
            `.onnx` file. A list is an ensemble, which averages the probabilities.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`. By default a saved model uses the best device, and
            the snapshot of a `Model` uses that model's.
        precision: `"auto"`, `"fp32"`, `"bf16"` or `"fp16"`. `"auto"` selects half precision where the hardware
            supports it.
        flip: Whether to use test-time augmentation (TTA), which averages with the horizontally flipped frame.
        tile: The (height, width) or `"HxW"` of the tiles for sliding-window inference, each from 32 to 8192.

    Attributes:
        class_names: The name of each class id.
        size: The (height, width) to which the network's input is resized, or None.

    Raises:
        ConfigError: An option is unknown or invalid, or the models of an ensemble differ in classes or size.
        SurgzooError: The model is untrained or cannot be loaded.
    """

    @schema.check_keywords
    def __init__(
        self,
        model: ModelLike,
        *,
        device: str | None = None,
        precision: Precision = "auto",
        flip: bool = False,
        tile: tuple[int, int] | str | None = None,
    ) -> None:
        arguments = {"device": device, "precision": precision, "flip": flip, "tile": tile}
        options = schema.parse(InferenceOptions, arguments, "Predictor")
        self._segmenter = open_segmenter(model, options.device, options.flip, options.precision or "auto")
        self._tile_size = options.tile
        self.class_names = list(self._segmenter.class_table.names)
        self.size = self._segmenter.size

    @overload
    def predict(self, image: ImageLike) -> np.ndarray: ...
    @overload
    def predict(self, image: list | tuple) -> list[np.ndarray]: ...
    @overload
    def predict(self, image: Iterator[ImageLike]) -> Iterator[np.ndarray]: ...
    def predict(self, image: Images) -> Any:
        """Segment one image or many.

        Args:
            image: One image or many, as for `Model.predict`.

        Returns:
            An HxW uint8 mask of class ids for each image, at its size, in the container of `Model.predict`.

        Raises:
            SurgzooError: `image` is invalid, or memory runs out.
        """
        return predict_images(self._segmenter, image, tile_size=self._tile_size)

    @overload
    def predict_proba(self, image: ImageLike) -> np.ndarray: ...
    @overload
    def predict_proba(self, image: list | tuple) -> list[np.ndarray]: ...
    @overload
    def predict_proba(self, image: Iterator[ImageLike]) -> Iterator[np.ndarray]: ...
    def predict_proba(self, image: Images) -> Any:
        """Compute the class probabilities of one image or many.

        Args:
            image: One image or many, as for `Model.predict`.

        Returns:
            KxHxW float32 probabilities for each image, as from `Model.predict_proba`.

        Raises:
            SurgzooError: `image` is invalid, or memory runs out.
        """
        return predict_images(self._segmenter, image, probabilities=True, tile_size=self._tile_size)
