"""A model keeps its scores only while every parameter and buffer is unchanged."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import surgzoo
from surgzoo.model.checksums import CHUNK_LENGTH, compute_checksums, match_checksums


@pytest.fixture(scope="module")
def model(run):
    return surgzoo.load(run)


@given(data=st.data())
def test_current_config_drops_scores_after_the_smallest_weight_edit(model, data):
    edited = copy.deepcopy(model)
    weights = {name: tensor for name, tensor in edited.state_dict().items() if tensor.is_floating_point()}
    tensor = weights[data.draw(st.sampled_from(list(weights)))]
    index = tuple(data.draw(st.integers(0, length - 1)) for length in tensor.shape)
    assert edited.get_current_config().training
    tensor[index] = tensor[index].nextafter(torch.tensor(torch.inf))
    assert edited.get_current_config().training is None


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_current_config_keeps_scores_after_a_cast(model, dtype):
    cast = copy.deepcopy(model).to(dtype)
    assert cast.get_current_config().training
    assert cast.float().to(memory_format=torch.contiguous_format).get_current_config().training
    cast.head.classifier.bias.data[-1] *= 1 + 1e-6
    assert cast.get_current_config().training is None


def test_current_config_drops_scores_after_a_parameter_is_added(model):
    extended = copy.deepcopy(model)
    extended.head.scale = torch.nn.Parameter(torch.ones(1))
    assert extended.get_current_config().training is None


def test_match_checksums_detects_values_swapped_between_chunks():
    tensors = {"weight": torch.randn(CHUNK_LENGTH + 1), "empty": torch.ones(0), "flag": torch.tensor(True)}
    checksums = compute_checksums(tensors)
    assert match_checksums(tensors, checksums)
    tensors["weight"][[0, -1]] = tensors["weight"][[-1, 0]]
    assert not match_checksums(tensors, checksums)
