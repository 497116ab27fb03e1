"""`OptimizedModel`, the inference snapshot of a model."""

import torch

import surgzoo
from support.builders import create_scene
from surgzoo.model.optimization import OptimizedModel
from surgzoo.model.segmentation_model import TorchBackend


def test_optimized_model_ignores_later_weight_changes(run):
    model = surgzoo.load(run)
    frames = torch.from_numpy(create_scene(0)[0])[None]
    expected = TorchBackend(model)(frames)
    optimized_model = OptimizedModel(model, "fp32")
    model.head.classifier.bias.data += 9
    torch.testing.assert_close(optimized_model(frames), expected, atol=1e-3, rtol=1e-3)
