"""The torch `Dataset` that `load_dataset` returns."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from surgzoo.checkpoint.config import ModelConfig
from surgzoo.classes import IGNORE_INDEX
from surgzoo.data import Dataset, Frame
from surgzoo.data.partial_labels import PartialLabels
from surgzoo.errors import ConfigError
from surgzoo.model.pretrained_encoder import IMAGENET_MEAN, IMAGENET_STD
from surgzoo.model.processing import crop_borders, resize_frame
from surgzoo.training.marginal_loss import Marginalization
from surgzoo.utils.parallel import map_threaded

Transform = Callable[..., Mapping[str, Any]]


class SegmentationDataset(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """Pairs of a normalized 3xHxW float32 image and its HxW int64 mask, which are decoded on access.

    Create one with `load_dataset`.

    Attributes:
        class_names: The name of each class id, including the background.
        ignore_index: The mask value of pixels without ground truth, which is 255.
        size: The (height, width) that frames are resized to, or None.
        keys: Each item's image path, relative to the dataset.
        videos: Each item's video id. It is empty if unknown, since a `DataLoader` cannot collate None.
        patients: Each item's patient id, likewise.
        transform: The albumentations transform, or None.
    """

    ignore_index = IGNORE_INDEX

    def __init__(
        self,
        dataset: Dataset,
        frames: Sequence[Frame],
        size: tuple[int, int] | None,
        config: ModelConfig | None,
        transform: Transform | None,
    ) -> None:
        self.class_names = dataset.table.names
        self.size = size
        self.keys = [frame.key for frame in frames]
        self.videos = [frame.video or "" for frame in frames]
        self.patients = [frame.patient or "" for frame in frames]
        self.transform = transform
        # `dataset` itself is not kept: its thumbnails and statistics would be copied to every worker.
        self._frames = frames
        self._labels = PartialLabels(dataset)
        listings = [dataset.listing, *(part.listing for part in dataset.parts)]
        self._temporary_directories = [listing.scratch for listing in listings]  # they exist as long as this reference
        self._config = config
        statistics = (config.mean, config.std) if config else (IMAGENET_MEAN, IMAGENET_STD)
        self._mean, self._std = 255 * np.array(statistics, np.float32)[..., None, None]

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self._create_item(*self._decode_frame(index))

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        """Return a batch to a `DataLoader`. Without workers the other cores are idle, so threads decode the frames."""
        if len(indices) == 1 or torch.utils.data.get_worker_info():
            return [self[index] for index in indices]
        return [self._create_item(image, mask) for image, mask in map_threaded(self._decode_frame, indices)]

    def pair_with_videos(self) -> torch.utils.data.Dataset:
        """Add each item's video id, which `Metrics` needs for confidence intervals.

        Returns:
            A dataset whose items are `((image, mask), video)`.
        """
        return torch.utils.data.StackDataset(self, self.videos)  # type: ignore[arg-type]

    def marginalize(self, logits: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Prepare a batch for a loss or for `Metrics`, if one of several datasets does not label a class.

        The background of such a dataset may contain that class, so in the masks it has an id above the class ids.

        Args:
            logits: NxKxHxW logits.
            masks: NxHxW masks of this dataset.

        Returns:
            Logits in which the background includes the classes that it may contain, and masks of class ids. If every
            class is labeled, they are the arguments.
        """
        if not self._labels.candidate_sets:
            return logits, masks
        return Marginalization(self._labels).to(logits.device)(logits, masks)

    def _decode_frame(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        frame = self._frames[index]
        return frame.read_image(), self._labels.read_target(frame)

    def _create_item(self, image: np.ndarray, mask: np.ndarray) -> tuple[Tensor, Tensor]:
        image, mask = self._resize_sample(image, mask)
        if self.transform is not None:
            id_count = len(self.class_names) + len(self._labels.candidate_sets)
            image, mask = _apply_transform(self.transform, image, mask, id_count)
        channels = image.transpose(2, 0, 1).astype(np.float32, order="C")
        channels -= self._mean
        channels /= self._std
        return torch.from_numpy(channels), torch.from_numpy(mask.astype(np.int64, order="C"))

    def _resize_sample(self, image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Crop and resize the image as prediction does, and the mask to match."""
        mask_image = Image.fromarray(mask)
        if self._config and self._config.crop and image.shape[:2] == mask.shape:
            image = crop_borders(image, self._config)
            if image.shape[:2] != mask.shape:
                mask_image = mask_image.crop(self._config.crop.box)
        height, width = self.size or image.shape[:2]
        mask_image = mask_image.resize((width, height), Image.Resampling.NEAREST)
        return resize_frame(image, self.size).numpy(), np.array(mask_image)


def _apply_transform(
    transform: Transform, image: np.ndarray, mask: np.ndarray, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the transformed image and mask, and raise unless they are still uint8 pixels and class ids."""
    _seed_transform(transform)
    result = transform(image=image, mask=mask)
    if not (isinstance(result, Mapping) and {"image", "mask"} <= result.keys()):
        raise ConfigError(f"transform: expected it to return a dict with image and mask, got {type(result).__name__}.")
    image = result["image"]
    mask = result["mask"]
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)):
        raise ConfigError(
            f"transform: expected it to return an HxWx3 uint8 image, got {_describe_array(image)}. Remove Normalize, "
            "ToFloat and ToTensorV2, since the dataset normalizes the image and converts it to a tensor."
        )
    if not (isinstance(mask, np.ndarray) and mask.dtype.kind in "iu" and mask.shape == image.shape[:2]):
        raise ConfigError(
            f"transform: expected it to return an integer mask of shape {image.shape[:2]}, got {_describe_array(mask)}."
        )
    is_invalid = ((mask < 0) | (mask >= class_count)) & (mask != IGNORE_INDEX)
    if is_invalid.any():
        raise ConfigError(
            f"transform: expected it to return class ids from 0 to {class_count - 1} or {IGNORE_INDEX}, got "
            f"{mask[is_invalid][0]}. Interpolate masks by nearest neighbor, and pad them with fill_mask={IGNORE_INDEX}."
        )
    return image, mask


def _seed_transform(transform: Any) -> None:
    """Seed an albumentations transform from torch's generator, which differs in each worker and epoch.

    The transform's own generators are copied to each worker, so they would repeat their draws.
    """
    if hasattr(transform, "set_random_state"):
        seed = int(torch.randint(2**62, ())) + (transform.seed or 0)
        transform.set_random_state(np.random.default_rng(seed), random.Random(seed))


def _describe_array(value: object) -> str:
    if isinstance(value, np.ndarray | Tensor):
        return f"{value.dtype} of shape {tuple(value.shape)}"
    return type(value).__name__
