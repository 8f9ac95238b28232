"""Parameter gradients come from the input that went forward. The group `overwritten` has Torch7's own numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
from nn import torch
from tests.support.models import randn

PAIRS = np.array([[1, 2.0], [3, -1.0]])


@pytest.mark.parametrize("as_table", [False, True])
def test_sparse_linear(as_table):
    layer, pairs = nn.SparseLinear(3, 1), torch.DoubleTensor(PAIRS.copy())
    input = [pairs] if as_table else pairs
    layer.forward(input)
    pairs.fill(2)
    layer.backward(input, np.ones(1))
    assert_allclose(layer.gradWeight, [[2, 0, -1]])


def test_index_linear():
    layer, input = nn.IndexLinear(3, 1), [torch.LongTensor([1, 3]), torch.DoubleTensor([2, -1])]
    layer.forward(input)
    input[1].fill(7)
    layer.backward(input, np.ones(1))
    layer.updateParameters(-1)
    assert_allclose(layer.weight, [[2], [0], [-1]])


@pytest.mark.parametrize(("tensor", "expected"), [(torch.DoubleTensor, [1, 0, 1]), (torch.LongTensor, [0, 2, 0])])
def test_lookup_table_keeps_only_the_indices_that_it_had_to_copy(tensor, expected):
    layer, indices = nn.LookupTable(3, 1), tensor([1, 3])
    layer.forward(indices)
    indices.fill(2)
    layer.backward(indices, np.ones((2, 1)))
    assert_allclose(layer.gradWeight.numpy()[:, 0], expected)


def test_dont_cast_keeps_both_of_its_copies():
    x, linear = randn(4, 3).astype("float32"), nn.Linear(3, 2)
    model = nn.DontCast(nn.Sequential().add(linear).add(nn.ReLU(True)), True).float()
    input = torch.FloatTensor(x.copy())
    passing = model.forward(input).numpy() > 0
    assert passing.any() and not passing.all()
    input.zero()
    model.backward(input, np.ones((4, 2), "float32"))
    assert_allclose(linear.gradWeight, passing.T @ x, atol=1e-6)
