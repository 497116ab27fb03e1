"""Per-epoch validation metrics. They match `evaluate`: float32, at the resolution of the ground truth."""

import math
from collections.abc import Iterator
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from surgzoo.data.partial_labels import PartialLabels
from surgzoo.evaluation.metrics import compute_confusion_matrix, compute_overlap_sums, summarize_scores
from surgzoo.model.processing import logits_to_mask
from surgzoo.model.segmentation_model import TorchBackend
from surgzoo.model.segmenter import Segmenter, run_in_batches
from surgzoo.runtime import distributed
from surgzoo.training.feature_cache import CacheSpec, FeatureCache, create_feature_cache
from surgzoo.training.frozen_encoder import FeatureDecoder, get_loss_stride, subsample_pixels
from surgzoo.training.run import CLASS_IOU_PREFIX
from surgzoo.training.samples import SampleCache
from surgzoo.training.setup import TrainingSetup
from surgzoo.utils.parallel import map_threaded

MAX_MASK_CACHE_BYTES = 512 << 20  # full-resolution masks beyond this are decoded in every epoch

SUMMARY_METRICS = ("foreground_iou", "mean_iou", "mean_dice")


class Validator:
    """Evaluates the model on the validation set, of which each process handles one shard."""

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup = setup
        self._frames = distributed.get_rank_shard(setup.split.val)
        self._samples = SampleCache(setup.dataset, self._frames, setup.size)
        self._labels = PartialLabels(setup.dataset)
        self._segmenter = Segmenter([TorchBackend(setup.model)])
        max_mask_bytes = max(math.prod(size) for size in setup.dataset.mask_sizes.values())
        cached_frames = self._frames[: MAX_MASK_CACHE_BYTES // max_mask_bytes]
        self._cached_masks = list(map_threaded(self._labels.read_target, cached_frames, "Reading masks"))
        self._feature_cache: FeatureCache | None = None

    def cache_features(self) -> None:
        """Compute the features of a frozen encoder, in float32 so that the scores are those of `evaluate`."""
        if not self._frames:  # a process's shard may be empty
            return
        rank = distributed.get_rank()
        topic = f"validation features of rank {rank}" if rank else "validation features"
        spec = CacheSpec(topic, self._frames, len(self._frames), precision="fp32", storage_precision="fp32")
        sample_batches = batched(self._iterate_samples(), self._setup.extraction_batch_size)
        batches = (default_collate(list(samples)) for samples in sample_batches)
        self._feature_cache = create_feature_cache(self._setup, spec, batches)

    def compute_metrics(self) -> dict[str, Any]:
        """Return the validation columns of a `HistoryRow`, aggregated over all processes."""
        setup = self._setup
        table = setup.dataset.table
        confusion_matrix = np.zeros((len(table), len(table) + 1), np.int64)
        loss_sum = 0.0
        setup.model.eval()
        loss_stride = get_loss_stride(setup.model) if setup.is_encoder_always_frozen else 1
        for index, (logits, resized_mask) in enumerate(self._iterate_logits()):
            target = subsample_pixels(resized_mask[None], loss_stride).to(logits.device).long()
            loss_sum += setup.base_loss(subsample_pixels(logits[None], loss_stride), target).item()
            ground_truth = self._get_ground_truth(index)
            prediction = logits_to_mask(logits, ground_truth.shape)
            ground_truth, prediction = self._labels.align_masks(self._frames[index], ground_truth, prediction)
            confusion_matrix += compute_confusion_matrix(ground_truth, prediction, len(table))

        rank_matrices, rank_loss_sums = zip(*distributed.all_gather((confusion_matrix, loss_sum)), strict=True)
        scores = summarize_scores(compute_overlap_sums(np.sum(rank_matrices, 0)), table)
        return {
            "val_loss": sum(rank_loss_sums) / len(setup.split.val),
            **{key: scores[key] for key in SUMMARY_METRICS},
            **{CLASS_IOU_PREFIX + entry["name"]: entry["iou"] for entry in scores["classes"]},
        }

    def _iterate_logits(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the KxHxW logits and the resized mask of each frame, in order."""
        if not self._feature_cache:
            yield from run_in_batches(self._segmenter, self._iterate_samples())
            return
        decoder = FeatureDecoder(self._setup.model, self._setup.size)
        for row_indices in batched(range(len(self._frames)), self._setup.extraction_batch_size):
            masks, *features = self._feature_cache.get_batch(row_indices)
            yield from zip(decoder.compute_logits(features), masks, strict=True)

    def _iterate_samples(self) -> Iterator[tuple[Tensor, Tensor]]:
        for index in range(len(self._samples)):
            image, mask = self._samples[index]
            yield torch.from_numpy(image), torch.from_numpy(mask)

    def _get_ground_truth(self, index: int) -> np.ndarray:
        if index < len(self._cached_masks):
            return self._cached_masks[index]
        return self._labels.read_target(self._frames[index])
