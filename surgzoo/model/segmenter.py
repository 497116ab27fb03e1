"""Segmentation of frames: ensembles, test-time augmentation (TTA) and batching."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from surgzoo.checkpoint.config import ModelConfig
from surgzoo.errors import ConfigError
from surgzoo.model.processing import (
    crop_borders,
    logits_to_mask,
    logits_to_probabilities,
    resize_frame,
    restore_borders,
)
from surgzoo.utils.parallel import map_threaded

Postprocessor = Callable[[Tensor], np.ndarray]  # maps KxHxW logits to a mask or to probabilities

# On a CPU, larger batches exceed the cache and run slower.
_MAX_BATCH_PIXELS = {"cpu": 1 << 18, "cuda": 1 << 21, "mps": 1 << 20}
_MAX_BATCH_SIZE = 16  # bounds memory, since each pending frame is kept at its full size


class Backend(Protocol):
    config: ModelConfig
    device: torch.device
    precision: str

    def __call__(self, frames: Tensor) -> Tensor:
        """Map NxHxWx3 uint8 frames at the model's input size to NxKxHxW logits."""


class Segmenter:
    """Runs one backend, or averages the probabilities of an ensemble and, with `flip`, of the mirrored frames."""

    def __init__(self, backends: Sequence[Backend], flip: bool = False) -> None:
        self.backends = backends
        self.flip = flip
        self.configs = [backend.config for backend in backends]
        signatures = {(*config.classes.names, config.num_classes, config.size, config.crop) for config in self.configs}
        if len(signatures) > 1:
            raise ConfigError("The models of an ensemble must have the same classes and the same size and crop.")
        bit_depths = {config.bit_depth for config in self.configs if config.bit_depth}
        if len(bit_depths) > 1:
            raise ConfigError(f"The models of an ensemble must have the same bit_depth, got {sorted(bit_depths)}.")
        self.bit_depth = next(iter(bit_depths), None)
        model_names = ", ".join(dict.fromkeys(config.name for config in self.configs))
        self.name = model_names if len(backends) == 1 else f"an ensemble of {len(backends)} ({model_names})"
        self.device = backends[0].device
        self.size = self.configs[0].size
        self.class_table = self.configs[0].classes

    def resize_frame(self, frame: np.ndarray) -> Tensor:
        """Resize an HxWx3 uint8 frame to the models' input size."""
        return resize_frame(frame, self.size)

    def prepare_frame(
        self, frame: np.ndarray, output_size: Sequence[int], *, probabilities: bool = False
    ) -> tuple[Tensor, Postprocessor]:
        """Return the network input, and the function that converts its logits to an output of `output_size`."""
        config = self.configs[0]
        is_full_size = tuple(output_size) == frame.shape[:2]
        cropped_frame = crop_borders(frame, config) if is_full_size else frame
        cropped_size = output_size if cropped_frame is frame else cropped_frame.shape[:2]
        convert_logits = logits_to_probabilities if probabilities else logits_to_mask

        def postprocess(logits: Tensor) -> np.ndarray:
            return restore_borders(convert_logits(logits, cropped_size), output_size, config)

        return self.resize_frame(cropped_frame), postprocess

    def compute_logits(self, frames: Tensor) -> Tensor:
        """Map NxHxWx3 uint8 frames at the models' input size to NxKxHxW logits."""
        outputs = [backend(frames) for backend in self.backends]
        if self.flip:
            outputs += [backend(frames.flip(2)).flip(3) for backend in self.backends]
        if len(outputs) == 1:
            return outputs[0]
        stacked_logits = torch.stack([output.float().to(self.device) for output in outputs])
        if stacked_logits.shape[2] == 1:
            return stacked_logits.sigmoid().mean(0).logit(1e-7)
        return stacked_logits.log_softmax(2).logsumexp(0)

    def segment_frame(self, frame: np.ndarray, *, probabilities: bool = False) -> np.ndarray:
        """Return the HxW uint8 class ids, or the KxHxW probabilities, of an HxWx3 uint8 frame."""
        network_input, postprocess = self.prepare_frame(frame, frame.shape[:2], probabilities=probabilities)
        return postprocess(self.compute_logits(network_input[None])[0])


def run_in_batches[T](segmenter: Segmenter, inputs: Iterable[tuple[Tensor, T]]) -> Iterator[tuple[Tensor, T]]:
    """Map each (HxWx3 uint8 frame, tag) to (KxHxW logits, tag) in order, batching consecutive frames of one size."""
    max_pixels = _MAX_BATCH_PIXELS.get(segmenter.device.type, 1)
    batch: list[tuple[Tensor, T]] = []

    def flush_batch() -> Iterator[tuple[Tensor, T]]:
        frames, tags = zip(*batch, strict=True)
        batch.clear()
        return zip(segmenter.compute_logits(torch.stack(frames)), tags, strict=True)

    for frame, tag in inputs:
        if batch and frame.shape != batch[0][0].shape:
            yield from flush_batch()
        batch.append((frame, tag))
        pixel_count = frame.shape[0] * frame.shape[1]
        if len(batch) >= min(_MAX_BATCH_SIZE, max_pixels // pixel_count):
            yield from flush_batch()
    if batch:
        yield from flush_batch()


def segment_frames[T](
    segmenter: Segmenter,
    items: Iterable[T],
    load_frame: Callable[[T], tuple[np.ndarray, Sequence[int]]],
    *,
    probabilities: bool = False,
) -> Iterator[tuple[T, np.ndarray]]:
    """Yield each item with its mask or its probabilities, in order.

    `load_frame` runs on threads, and returns a frame and the size of its output.
    """

    def prepare_item(item: T) -> tuple[Tensor, tuple[T, Postprocessor]]:
        frame, output_size = load_frame(item)
        network_input, postprocess = segmenter.prepare_frame(frame, output_size, probabilities=probabilities)
        return network_input, (item, postprocess)

    for logits, (item, postprocess) in run_in_batches(segmenter, map_threaded(prepare_item, items)):
        yield item, postprocess(logits)
