"""Max and Min: what the recorded cases cannot show."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nn
from nn import torch
from nn.ops import fast
from tests.support.models import chain, randn, values

X = np.array([[1.0, 5, 5], [7, 2, 7]])
ROUTED = [[0, 10, 0], [20, 0, 0]]
GRAD = np.array([10.0, 20])


def test_buffers_are_made_on_first_use_and_emptied_by_clear_state():
    layer = nn.Max(2)
    assert layer._output is None and layer._indices is None
    assert values(layer.forward(X)) == [5, 7]
    assert values([layer._output, layer._indices]) == [[[5], [7]], [[2], [1]]]
    assert layer.output.storage() is layer._output.storage()
    layer.clearState()
    assert [buffer.dim() for buffer in (layer._output, layer._indices, layer.output)] == [0, 0, 0]
    with pytest.raises(nn.Error, match="call forward first"):
        layer.backward(X, GRAD)


def test_backward_follows_a_cast():
    layer = nn.Max(-1)
    layer.forward(X)
    assert layer.float()._indices.type() == "torch.LongTensor"
    assert values(layer.backward(X.astype("f4"), GRAD.astype("f4"))) == ROUTED


def test_indices_from_a_file_may_be_floats_and_are_checked():
    layer = nn.Max(2)
    layer._indices = torch.FloatTensor([[2], [1]])
    assert values(layer.backward(X, GRAD)) == ROUTED
    layer._indices[2][1] = 4
    with pytest.raises(nn.RangeError, match=r"4 is outside 1\.\.3"):
        layer.backward(X, GRAD)
    layer.forward(X)
    assert layer._indices.type() == "torch.LongTensor"


def test_long_input_stays_exact():
    layer, x = nn.Max().type("torch.LongTensor"), np.array([2**60, 2**60 + 1, 2**60 - 1])
    assert values(layer.forward(x)) == values(layer.predict(x)) == [2**60 + 1]
    assert values(layer.backward(x, x[1:2])) == [0, 2**60 + 1, 0]


@pytest.mark.parametrize("kernels", ["0", "1"])
@pytest.mark.parametrize("shape", [(3, 40, 4500), (200, 3, 900), (70, 50, 1)], ids=str)
@pytest.mark.parametrize(("layer", "find"), [(nn.Max, np.argmax), (nn.Min, np.argmin)])
def test_every_route_for_large_input_picks_the_first_tie_or_nan(layer, find, shape, kernels, monkeypatch):
    monkeypatch.setenv(fast.SWITCH, kernels)
    layer, x = layer(2).float(), np.random.default_rng(0).integers(9, size=shape).astype("f4")
    x[-1, 1:, -1] = np.nan
    first, grad, want = find(x, 1)[:, None], x[:, 0] + 1, np.zeros_like(x)
    np.put_along_axis(want, first, grad[:, None], 1)
    assert np.array_equal(layer.forward(x), np.take_along_axis(x, first, 1)[:, 0], equal_nan=True)
    assert np.array_equal(layer.backward(x, grad), want)


def test_a_layer_may_be_given_its_own_output():
    layer, x = nn.Max(1), randn(3, 4, 200, 5)
    assert_array_equal(chain(layer, layer).forward(x), x.max((0, 1)))
    assert_array_equal(layer.forward(layer.output.numpy()), x.max((0, 1, 2)))


def test_errors():
    for dimension in 3, -3:
        with pytest.raises(nn.RangeError, match=f"dimension {dimension} is outside"):
            nn.Max(dimension).forward(X)
    layer = nn.Max(2)
    layer.forward(X)
    with pytest.raises(nn.ShapeError, match="expected a gradOutput of 2x1, got 3"):
        layer.backward(X, np.ones(3))
    with pytest.raises(nn.ShapeError, match="from another input"):
        layer.backward(np.ones((4, 3)), np.ones(4))
