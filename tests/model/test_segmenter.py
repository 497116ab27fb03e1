"""Mask upsampling, tiling and ensembles."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F

import surgzoo
from support.builders import create_scene, save_image
from surgzoo.checkpoint.config import ModelConfig
from surgzoo.errors import ConfigError
from surgzoo.inference.backends import open_segmenter
from surgzoo.model.processing import _upsample_mask_sparsely
from surgzoo.model.segmenter import Segmenter
from surgzoo.model.tiling import segment_tiled


def make_size_strategy(min_side, max_side):
    return st.tuples(st.integers(min_side, max_side), st.integers(min_side, max_side))


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 5]), make_size_strategy(20, 300))
def test_boundary_only_upsampling_matches_full_upsampling(seed, channel_count, size):
    torch.manual_seed(seed)
    logits = F.interpolate(torch.randn(1, channel_count, 3, 4), (40, 57), mode="bicubic")[0]
    scores = F.interpolate(logits[None].double(), size, mode="bilinear")[0]
    if channel_count == 1:
        scores = torch.cat([torch.zeros_like(scores), scores])
    mask = torch.from_numpy(_upsample_mask_sparsely(logits, size)).long()
    selected_scores = scores.gather(0, mask[None])[0]
    assert (scores.amax(0) - selected_scores).max() < 1e-5


class RedChannelSegmenter(Segmenter):
    """Predicts the red channel, except near a tile's inner edges. Green and blue are the frame coordinates."""

    def compute_logits(self, frames):
        is_top_tile = frames[:, :1, :1, 1] == 0
        is_left_tile = frames[:, :1, :1, 2] == 0
        class_ids = frames[..., 0].long()
        class_ids[:, :4] *= is_top_tile
        class_ids[:, :, :4] *= is_left_tile
        return F.one_hot(class_ids, 4).permute(0, 3, 1, 2).float()


@given(make_size_strategy(1, 200), make_size_strategy(32, 90))
def test_segment_tiled_covers_every_pixel_away_from_tile_edges(frame_size, tile_size):
    config = ModelConfig(decoder="unet", encoder="test_resnet", head="plain", num_classes=4)
    segmenter = RedChannelSegmenter([SimpleNamespace(config=config, device=torch.device("cpu"))])
    expected = np.random.default_rng(0).integers(1, 4, frame_size)
    frame = np.dstack([expected, *np.indices(frame_size)]).astype(np.uint8)
    assert np.array_equal(segment_tiled(segmenter, frame, tile_size), expected)


def test_tiling_keeps_a_large_frame_at_the_training_scale(run, cli, tmp_path):
    samples = [[create_scene(4 * row + column) for column in range(4)] for row in range(4)]
    frame = np.vstack([np.hstack([image for image, _ in row]) for row in samples])
    ground_truth = np.block([[mask for _, mask in row] for row in samples])
    cli("predict", run.path, save_image(frame, tmp_path / "large.png"), "--out", tmp_path / "out", "--tile", "48x64")
    tiled_mask = np.array(Image.open(tmp_path / "out/masks/large.png"))
    untiled_mask = open_segmenter(run, None).segment_frame(frame)
    assert (tiled_mask != ground_truth).mean() < 0.7 * (untiled_mask != ground_truth).mean()
    (prediction,) = surgzoo.stream(run, [frame], tile=(48, 64), precision="fp32")
    assert np.array_equal(prediction.mask, tiled_mask)


def test_ensemble_rejects_different_bit_depths(run):
    models = [surgzoo.load(run), surgzoo.load(run)]
    for model, bit_depth in zip(models, (10, 12), strict=True):
        model.config = replace(model.config, bit_depth=bit_depth)
    with pytest.raises(ConfigError, match=r"same bit_depth, got \[10, 12\]"):
        surgzoo.stream(models, [])
