"""The forward pass of a run whose encoder is frozen in every epoch, divided at the backbone's output."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo.classes import IGNORE_INDEX
from surgzoo.model import Model
from surgzoo.model.modes import allow_single_value_batch_norm, use_precision
from surgzoo.model.processing import divide_rounding_up
from surgzoo.nn import Decoder, Outputs
from surgzoo.nn.base import get_head_outputs
from surgzoo.nn.onednn import use_tiled_gradients


def extract_frozen_features(model: Model, frames: Tensor, precision: str) -> list[Tensor]:
    """Return the backbone's NxCxHxW feature maps of NxHxWx3 uint8 `frames`."""
    images = model.pad_input(model.normalize(frames))
    with model.inference(), use_precision(precision, images.device):
        return model.encoder.extract(images)


def get_loss_stride(model: Model) -> int:
    return getattr(model.decoder, "loss_stride", Decoder.loss_stride)


def subsample_pixels(x: Tensor, stride: int) -> Tensor:
    """Keep the central pixel of each `stride` x `stride` cell in the last two axes."""
    row_offset = min(stride, x.shape[-2]) // 2
    column_offset = min(stride, x.shape[-1]) // 2
    return x[..., row_offset::stride, column_offset::stride]


class FeatureDecoder(nn.Module):
    """Runs the trainable part of `model` on the backbone's features of frames of `size`.

    With `crop_fraction`, training sees a random window of that fraction of each sample's height and width. Unlike
    the augmentation of an image, that needs no new features.
    """

    def __init__(self, model: Model, size: Sequence[int], crop_fraction: float | None = None) -> None:
        super().__init__()
        self.model = model
        self._size = size
        self._crop_fraction = crop_fraction
        # Windows are aligned to the cells of the coarsest feature map.
        cell_size = model.encoder.strides[-1]
        self._grid_size = [divide_rounding_up(side, cell_size) for side in size]
        self._padded_size = [cell_count * cell_size for cell_count in self._grid_size]

    def forward(self, masks: Tensor, *features: Tensor) -> tuple[Outputs, Tensor]:
        """Return the outputs and their target, at the decoder's `loss_stride`. `masks` are NxHxW, at `size`."""
        model = self.model
        padding = (0, self._padded_size[1] - self._size[1], 0, self._padded_size[0] - self._size[0])
        target = subsample_pixels(F.pad(masks, padding, value=IGNORE_INDEX), get_loss_stride(model))
        with allow_single_value_batch_norm(model, len(masks)), use_tiled_gradients(features[0]):
            pyramid = self._project_features(features)
            if self._crop_fraction:
                *pyramid, target = _crop_randomly([*pyramid, target[:, None]], self._grid_size, self._crop_fraction)
                target = target[:, 0]
            outputs = get_head_outputs(model.head, model.decoder(pyramid), target.shape[-2:])
        return outputs, target

    def compute_logits(self, features: Sequence[Tensor]) -> Tensor:
        """Return the NxKxHxW logits that the whole model computes in eval mode."""
        model = self.model
        with model.inference():
            logits = model.head(model.decoder(self._project_features(features)), self._padded_size)
        height, width = self._size
        return logits[..., :height, :width]

    def _project_features(self, features: Sequence[Tensor]) -> list[Tensor]:
        return self.model.encoder.project([feature.float() for feature in features], self._padded_size)


def _crop_randomly(tensors: Sequence[Tensor], grid_size: Sequence[int], fraction: float) -> list[Tensor]:
    """Crop one random window per sample from NxCxHxW `tensors`, whose sizes are multiples of `grid_size`."""
    batch_size = len(tensors[0])
    device = tensors[0].device
    window_size = [max(1, round(fraction * cell_count)) for cell_count in grid_size]
    starts = [
        torch.randint(cell_count - window_length + 1, (batch_size, 1), device=device)
        for cell_count, window_length in zip(grid_size, window_size, strict=True)
    ]

    def get_window_indices(tensor: Tensor, axis: int) -> Tensor:
        scale = tensor.shape[2 + axis] // grid_size[axis]
        return scale * starts[axis] + torch.arange(scale * window_size[axis], device=device)

    # Indexing with tensors, unlike slicing, lets a CUDA graph or a compiled step draw new windows.
    sample_indices = torch.arange(batch_size, device=device)[:, None, None]
    crops = []
    for tensor in tensors:
        _, channel_count, height, width = tensor.shape
        rows = get_window_indices(tensor, 0)[:, :, None]
        columns = get_window_indices(tensor, 1)[:, None]
        pixel_indices = (sample_indices * height + rows) * width + columns
        pixels = tensor.permute(0, 2, 3, 1).reshape(-1, channel_count).index_select(0, pixel_indices.flatten())
        crops.append(pixels.view(*pixel_indices.shape, channel_count).permute(0, 3, 1, 2))
    return crops
