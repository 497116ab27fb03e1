"""Muon, compared with references that use the singular value decomposition."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from surgzoo.training.muon import Muon, orthogonalize_updates, select_matrix_parameters


@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(8, 60), st.integers(8, 60)),
    scale=st.sampled_from([1e-6, 1, 1e4]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_orthogonalize_updates_equalizes_singular_values_and_keeps_the_vectors(seed, shape, scale, dtype):
    torch.manual_seed(seed)
    left_vectors, _, right_vectors = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left_vectors * torch.linspace(scale, scale / 10, min(shape)) @ right_vectors
    (update,) = orthogonalize_updates([matrix.to(dtype)])
    projection = left_vectors.T @ update.float() @ right_vectors.T
    singular_values = projection.diag()
    assert singular_values.min() > 0.45 * singular_values.max()
    assert (projection - singular_values.diag()).norm() < 0.15 * projection.norm()


@pytest.mark.parametrize("scale", [0, 1e-30, 1e-12, 1e-9, 1, 1e6])
def test_step_is_bounded_for_a_rank_one_gradient(scale):
    weight = nn.Parameter(torch.zeros(8, 300))
    weight.grad = scale * torch.randn(8, 1) * torch.randn(300)
    Muon([weight], lr=1, weight_decay=0, momentum=0.9, dtype=torch.bfloat16).step()
    assert weight.square().mean().sqrt() < 0.21


def orthogonalize_with_svd(matrix):
    left_vectors, singular_values, right_vectors = np.linalg.svd(matrix, full_matrices=False)
    eigenvalues = singular_values**2 / np.linalg.norm(singular_values**2) + 1e-3
    for _ in range(3):
        factor = 3.4445 - 4.775 * eigenvalues + 2.0315 * eigenvalues**2
        singular_values = singular_values * factor
        eigenvalues = eigenvalues * factor**2
    return left_vectors * singular_values @ right_vectors


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (40, 8, 1, 1)])
def test_step_matches_the_svd_reference(memory_format, shape):
    weight = nn.Parameter(torch.randn(shape).contiguous(memory_format=memory_format))
    optimizer = Muon([weight], lr=0.1, weight_decay=0.5, momentum=0.9, dtype=torch.float32)
    momentum_buffer = 0
    expected = weight.detach().flatten(1).double().numpy()
    for gradient in torch.randn(3, *shape):
        weight.grad = gradient.clone(memory_format=memory_format)
        optimizer.step()
        flat_gradient = gradient.flatten(1).double().numpy()
        momentum_buffer = 0.9 * momentum_buffer + 0.1 * flat_gradient
        update = orthogonalize_with_svd(0.9 * momentum_buffer + 0.1 * flat_gradient)
        expected = 0.95 * expected - 0.1 * 0.2 * update / np.sqrt(np.mean(update**2))
    np.testing.assert_allclose(weight.detach().flatten(1), expected, atol=1e-4)
    assert optimizer.state[weight].keys() == {"average", "length"}  # state.pt stores these keys


@pytest.mark.parametrize("weight_rms", [0.02, 0.25])
def test_relative_step_is_proportional_to_the_weight(weight_rms):
    initial_weight = weight_rms * torch.randn(16, 40).sign()
    weight = nn.Parameter(initial_weight.clone())
    weight.grad = torch.randn(16, 40)
    Muon([{"params": [weight], "relative": True}], lr=0.01, weight_decay=0, momentum=0.9, dtype=torch.float32).step()
    relative_change = (weight - initial_weight).norm() / initial_weight.norm()
    assert relative_change.item() == pytest.approx(0.02, rel=1e-3)


def test_select_matrix_parameters_skips_input_and_depthwise_layers():
    pointwise = nn.Conv2d(16, 8, 1)
    layers = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 3, groups=16), nn.BatchNorm2d(16), pointwise)
    assert set(select_matrix_parameters(layers)) == {pointwise.weight}
