"""Lua's `5 / 2` is 2.5, and Torch7 cuts the fraction off where it uses the number."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nn

X = np.arange(1.0, 6.0)


@pytest.mark.parametrize(
    ("name", "arguments", "input", "expected"),
    [
        ("Narrow", (1, 1, 2.5), X, [1, 2]),
        ("Narrow", (1, 2.5, 2), X, [2, 3]),
        ("Narrow", (1, 2.5, -1), X, [2, 3, 4]),  # the length is 5 - 2.5 + 1 before it is cut
        ("Narrow", (1, -1, 2.5), X, [1, 2]),
        ("Select", (2, 2.5), X[None], [2]),
        ("Select", (2, -1.5), X[None], [4]),
        ("Padding", (1, 1.5), X, [1, 2, 3, 4, 5, 0]),
        ("Padding", (1, -1.5), X, [0, 1, 2, 3, 4, 5]),
        ("Replicate", (2.5,), X, [X, X]),
        ("OneHot", (2.5,), X[:2], [[1, 0], [0, 1]]),
        ("PReLU", (2.5,), -X[:2], [-0.25, -0.5]),
        ("View", (5.5, 1), X, X[:, None]),
    ],
)
def test_a_fraction_is_cut_off(name, arguments, input, expected):
    layer = getattr(nn, name)(*arguments)
    for twin in layer, nn.torch.deserialize(nn.torch.serialize(layer)):
        assert_array_equal(twin.forward(input), expected)
        assert_array_equal(twin.predict(input), expected)
        assert twin.backward(input, np.array(expected, float)).shape == input.shape


def test_the_sizes_of_parameters_are_cut():
    assert nn.Linear(5 / 2, 7 / 2).weight.shape == (3, 2)


@pytest.mark.parametrize(
    ("name", "argument", "field"), [("Unsqueeze", 1.5, "pos"), ("SpatialZeroPadding", 1.5, "pad_t")]
)
def test_a_fraction_that_lua_mishandles_is_refused(name, argument, field):
    with pytest.raises(nn.ArgumentError, match=f"whole number for {field}, got 1.5"):
        getattr(nn, name)(argument).forward(np.ones((1, 3, 3)))
