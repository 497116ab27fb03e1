"""`predict` and `predict_proba` of `Model` and `Predictor`: one image or many, with results in the same container."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from torch import Tensor

from surgzoo.errors import SurgzooError
from surgzoo.imaging.io import BitDepth, infer_bit_depth
from surgzoo.model.images import ImageLike, convert_to_frame
from surgzoo.model.segmenter import Segmenter, segment_frames
from surgzoo.model.tiling import TileSize, segment_tiled
from surgzoo.runtime.devices import get_physical_memory, translate_out_of_memory

Images = ImageLike | Sequence[ImageLike] | Iterator[ImageLike]

_SIZE_SAMPLE_COUNT = 8  # the results from which the size of all is estimated


def predict_images(
    segmenter: Segmenter, image: Images, *, probabilities: bool = False, tile_size: TileSize | None = None
) -> Any:
    """Return an array for one image or a batch array, a list for a sequence, and an iterator for an iterator."""
    pipeline = _Pipeline(segmenter, probabilities, tile_size)
    if isinstance(image, Iterator):
        return pipeline.generate_outputs(_copy_images(image, segmenter.bit_depth), segmenter.bit_depth)
    if isinstance(image, np.ndarray | Tensor) and image.ndim == 4:
        if not len(image):
            raise SurgzooError(f"image: expected a batch of at least 1 image, got shape {tuple(image.shape)}.")
        outputs = pipeline.generate_outputs(image, None)
        return _stack_outputs(_check_total_size(outputs, len(image)), len(image))
    if isinstance(image, Sequence) and not isinstance(image, str | bytes):
        paths = [item for item in image if isinstance(item, str | os.PathLike)]
        bit_depth = segmenter.bit_depth or infer_bit_depth(paths)
        return list(_check_total_size(pipeline.generate_outputs(image, bit_depth), len(image)))
    return pipeline.compute_output(image, "image", segmenter.bit_depth)


def _copy_images(images: Iterator[ImageLike], bit_depth: BitDepth | None) -> Iterator[ImageLike]:
    """Copy in-memory images, since several are read ahead and an iterator may reuse one buffer."""
    for index, image in enumerate(images):
        is_path = isinstance(image, str | os.PathLike)
        yield image if is_path else convert_to_frame(image, f"image[{index}]", bit_depth).copy()


@dataclass(frozen=True)
class _Pipeline:
    segmenter: Segmenter
    probabilities: bool
    tile_size: TileSize | None

    @property
    def _out_of_memory_hint(self) -> str:
        return f"Reduce the model's size ({self.segmenter.size or 'that of the image'})."

    def compute_output(self, image: object, parameter: str, bit_depth: BitDepth | None) -> np.ndarray:
        with translate_out_of_memory(self._out_of_memory_hint):
            frame = convert_to_frame(image, parameter, bit_depth)
            if self.tile_size:
                return segment_tiled(self.segmenter, frame, self.tile_size, probabilities=self.probabilities)
            return self.segmenter.segment_frame(frame, probabilities=self.probabilities)

    def generate_outputs(self, images: Iterable[object], bit_depth: BitDepth | None) -> Iterator[np.ndarray]:
        named_images = ((image, f"image[{index}]") for index, image in enumerate(images))
        if self.tile_size:  # frames that need tiling are too large to prefetch
            yield from (self.compute_output(*named_image, bit_depth) for named_image in named_images)
            return

        def load_frame(named_image: tuple[object, str]) -> tuple[np.ndarray, Sequence[int]]:
            frame = convert_to_frame(*named_image, bit_depth)
            return frame, frame.shape[:2]

        with translate_out_of_memory(self._out_of_memory_hint):
            for _, output in segment_frames(self.segmenter, named_images, load_frame, probabilities=self.probabilities):
                yield output


def _check_total_size(outputs: Iterator[np.ndarray], output_count: int) -> Iterator[np.ndarray]:
    """Yield `outputs`, but raise early if they will not fit in memory, since the system would kill the process."""
    byte_count = 0
    for count, output in enumerate(outputs, 1):
        byte_count += output.nbytes
        if count == _SIZE_SAMPLE_COUNT and (total_bytes := byte_count / count * output_count) > get_physical_memory():
            raise SurgzooError(
                f"image: the results of {output_count:,} images need about {total_bytes / 2**30:,.1f} GiB, more than "
                "this machine's memory. Pass `iter(images)` to get them one at a time."
            )
        yield output


def _stack_outputs(outputs: Iterator[np.ndarray], output_count: int) -> np.ndarray:
    """Stack arrays of one shape without holding all of them twice, as `np.stack` would."""
    first_outputs = list(islice(outputs, _SIZE_SAMPLE_COUNT))  # `_check_total_size` runs before the allocation
    row_dtype = np.dtype((first_outputs[0].dtype, first_outputs[0].shape))
    return np.fromiter(chain(first_outputs, outputs), row_dtype, output_count)
