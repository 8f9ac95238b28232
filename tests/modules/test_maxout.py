"""MaxOut, the bare activation, and how it relates to Torch7's Maxout."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nn
from nn import torch
from tests.support.models import chain, randn, values

SHAPES = [((6,), -1), ((1, 6), -1), ((4, 6), -1), ((6, 1), -2), ((6, 2, 5), -3), ((1, 6, 1, 1), -3), ((2, 6, 4, 5), -3)]


def test_blocks_are_compared_and_the_first_tie_gets_the_gradient():
    layer, x = nn.MaxOut(3), np.array([1.0, 9, 5, 2, 5, 3])
    assert values(layer.forward(x)) == [5, 9]
    assert values(layer.backward(x, np.array([10.0, 20]))) == [0, 20, 10, 0, 0, 0]


@pytest.mark.parametrize("batch", [(), (1,), (4,)])
def test_linear_then_maxout_is_torch7s_layer(batch):
    layer, x, grad = nn.Maxout(5, 2, 3), randn(*batch, 5), randn(*batch, 2)
    parts = chain(layer.get(1).clone(), nn.MaxOut(3))
    assert_array_equal(parts.forward(x), layer.forward(x), strict=True)
    assert_allclose(parts.backward(x, grad), layer.backward(x, grad))
    assert_allclose(parts.get(1).gradWeight, layer.get(1).gradWeight)


def saved(layer):
    return nn.t7.load(io.BytesIO(torch.serialize(layer)))


def loaded(record):
    return torch.deserialize(torch.serialize(record))


@pytest.mark.parametrize(("shape", "dimension"), SHAPES)
def test_it_is_saved_as_stock_modules_that_compute_the_same(shape, dimension):
    layer, x = nn.MaxOut(3, dimension=dimension).float(), randn(*shape).astype("f4")
    want = np.maximum.reduce(np.split(x, 3, dimension))
    routed = x * (x == np.concatenate([want] * 3, dimension))
    record = saved(layer)
    again = loaded(record)
    del record.fields["maxOut"]
    stock = loaded(record)
    assert again.equals(layer) and type(stock) is nn.Sequential
    for model in layer, again, stock:
        assert_array_equal(model.predict(x), want, strict=True)
        assert_array_equal(model.forward(x), want)
        assert_array_equal(model.backward(x, want), routed)


def test_a_module_that_lua_added_to_the_saved_form_is_not_lost():
    record = saved(nn.MaxOut(2))
    record["modules"][5] = saved(nn.MulConstant(10))
    assert values(loaded(record).forward(np.array([1.0, 2]))) == [20]


@pytest.mark.parametrize(
    "call",
    [
        lambda: nn.MaxOut(784, 240, 5),
        lambda: nn.MaxOut(inputSize=784, outputSize=240, maxoutNumber=5),
        lambda: nn.Maxout(5),
        lambda: nn.Maxout(5, dimension=-3),
    ],
)
def test_the_others_arguments_name_the_other(call):
    with pytest.raises(nn.ArgumentError, match=r"nn\.Maxout\(inputSize.*nn\.MaxOut\(pieces"):
        call()


@pytest.mark.parametrize(("pieces", "dimension"), [(0, -1), (1.5, -1), ("2", -1), (np.nan, -1), (2, 1), (2, -1.5)])
def test_bad_settings(pieces, dimension):
    with pytest.raises(nn.Error, match=r"pieces|dimension"):
        nn.MaxOut(pieces, dimension=dimension)


def test_bad_input():
    with pytest.raises(nn.ShapeError, match="multiple of 4"):
        nn.MaxOut(4).forward(randn(6))
    with pytest.raises(nn.TypeMismatchError, match="floating"):
        nn.MaxOut(2).type("torch.LongTensor").forward(np.arange(4))
