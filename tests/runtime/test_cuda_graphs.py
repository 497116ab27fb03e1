"""CUDA graphs do not change results."""

import random
from unittest import mock

import pytest
import torch
from torch import nn

import surgzoo
from support.builders import TINY_SETTINGS, create_scene
from surgzoo.model.optimization import OptimizedModel
from surgzoo.runtime.cuda_graphs import GraphedFunction

pytestmark = pytest.mark.cuda


@pytest.fixture
def replay_spy(monkeypatch):
    monkeypatch.setenv("SURGZOO_CUDA_GRAPHS", "1")
    graph_type = torch.cuda.CUDAGraph
    with mock.patch.object(graph_type, "replay", autospec=True, side_effect=graph_type.replay) as spy:
        yield spy


@pytest.mark.parametrize("options", [{}, {"accumulate": 2, "precision": "fp16"}, {"model": "deeppyram_test_resnet"}])
def test_graphed_training_matches_eager_training(frames, tmp_path, monkeypatch, replay_spy, options):
    settings = TINY_SETTINGS | {"data": frames, "device": "cuda", "epochs": 3} | options
    graphed = surgzoo.train(out=tmp_path / "graphed", **settings)
    assert replay_spy.call_count
    monkeypatch.setenv("SURGZOO_CUDA_GRAPHS", "0")
    eager = surgzoo.train(out=tmp_path / "eager", **settings)
    assert graphed.history[-1]["train_loss"] == pytest.approx(eager.history[-1]["train_loss"], rel=0.03)


def test_replay_uses_each_new_input(run, replay_spy):
    model = surgzoo.load(run)
    cpu_model = OptimizedModel(model, "fp32")
    cuda_model = OptimizedModel(model.cuda(), "fp32")
    for seed in range(4):
        frames = torch.from_numpy(create_scene(seed)[0])[None]
        is_equal = cuda_model(frames).argmax(1).cpu() == cpu_model(frames).argmax(1)
        assert is_equal.float().mean() > 0.99
    assert replay_spy.call_count == 3


@pytest.mark.parametrize("function", [lambda x: x * x.sum().item(), lambda x: x * random.random()])
def test_function_that_depends_on_the_host_is_not_captured(function, replay_spy):
    graphed_function = GraphedFunction(function, nn.Identity())
    factors = {graphed_function(torch.full((1,), value, device="cuda")).item() / value for value in (1.0, 2.0, 4.0)}
    assert len(factors) == 3
    assert not replay_spy.call_count
