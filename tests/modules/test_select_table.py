"""SelectTable: what the recorded cases cannot show."""

import numpy as np
import pytest

import nn
from nn import torch
from tests.support.models import values

A, B, C = np.array([1.0]), np.array([2.0, 3]), np.array([[4]])


def test_the_output_is_the_entry_itself():
    table = [torch.ones(1), [torch.ones(2)]]
    assert [nn.SelectTable(index).forward(table) for index in (1, 2, -1, -2)] == [*table, *table[::-1]]


def test_the_gradient_follows_an_input_whose_structure_changes():
    layer = nn.SelectTable(-1)
    for input, grad, want in [
        ([A, [B, C], B], B, [[0], [[0, 0], [[0]]], [2, 3]]),
        ([[A], {"x": B, "y": [C]}], {"x": B}, [[[0]], {"x": [2, 3], "y": [[[0]]]}]),
        ({1: B, "name": A}, B, {1: [2, 3], "name": [0]}),
        ([A], A, [[1]]),
    ]:
        layer.forward(input)
        assert values(layer.backward(input, grad)) == want


def test_the_gradient_is_a_copy_in_the_inputs_types():
    grad = B.copy()
    first, second = nn.SelectTable(2).backward([C, B], grad)
    grad[...] = 0
    assert (first.type(), values(second)) == ("torch.LongTensor", [2, 3])


@pytest.mark.parametrize("method", ["forward", "predict"])
@pytest.mark.parametrize("index", [3, -3, -4, 0, "name", "1", 1.5])
def test_a_missing_index(method, index):
    with pytest.raises(nn.RangeError, match="index does not exist in the input table"):
        getattr(nn.SelectTable(index), method)([A, B])


def test_a_cast_and_clear_state_leave_the_callers_table_alone():
    layer, inner = nn.SelectTable(1), [torch.ones(2)]
    for release in layer.float, layer.clearState:
        layer.forward([inner])
        release()
        assert (inner[0].type(), inner[0].shape) == ("torch.DoubleTensor", (2,))
