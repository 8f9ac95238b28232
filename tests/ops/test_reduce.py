"""`reduce_max` and its gradient."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nn
from nn.ops import reduce_max, reduce_max_bp

X = np.array([[[1, 7], [7, 2], [0, 3]], [[5, 5], [4, 5], [9, 1]]])
ALL_AXES = [axes for count in range(1, 5) for axes in itertools.combinations(range(4), count)]


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", "i4", "i8", "u8", "f2", "f4", "f8"])
def test_any_element_type(dtype):
    x = np.array([[0, 1, 1], [1, 0, 0]], dtype)
    assert_array_equal(reduce_max(x, 1), np.ones(2, dtype), strict=True)
    assert_array_equal(reduce_max_bp(x, np.ones(2, dtype), 1), np.array([[0, 1, 0], [1, 0, 0]], dtype), strict=True)


def test_long_stays_exact():
    x = np.array([2**62, 2**62 + 1, 2**62 - 1])
    assert reduce_max(x).item() == 2**62 + 1
    assert reduce_max_bp(x, np.array(2**53 + 1)).tolist() == [0, 2**53 + 1, 0]


@pytest.mark.parametrize("axes", [None, (), [], np.array([], int), (0, 1, 2), range(3)])
def test_all_axes(axes):
    assert_array_equal(reduce_max(X, axes), np.array(9), strict=True)
    assert reduce_max(X, axes, keepdims=True).tolist() == [[[9]]]
    for grad in 2, np.array(2), np.array([2]), np.array([[[2]]]):
        assert_array_equal(reduce_max_bp(X, grad, axes), 2 * (X == 9))


@pytest.mark.parametrize(
    "axes", [(1, 2), [2, 1], (-1, -2), {1, 2}, np.array([1, -1], "i4"), nn.torch.LongTensor([1, 2]), (1, 2, -1)]
)
def test_ways_to_give_axes(axes):
    assert reduce_max(X, axes).tolist() == [7, 9]
    assert reduce_max(X, axes, True).tolist() == [[[7]], [[9]]]


@pytest.mark.parametrize("axes", ALL_AXES, ids=str)
def test_each_gradient_goes_to_the_first_maximum(axes):
    x = np.random.default_rng(0).integers(3, size=(3, 4, 9, 8)).astype(float)[::-1]
    shape = reduce_max(x, axes, keepdims=True).shape
    grad, want = np.arange(1.0, 1 + np.prod(shape)).reshape(shape), np.zeros_like(x)
    for place in np.ndindex(shape):
        part = tuple(slice(None) if axis in axes else slice(i, i + 1) for axis, i in enumerate(place))
        want[part].flat[x[part].argmax()] = grad[place]
    assert_array_equal(reduce_max_bp(x, grad, axes), want)
    assert_array_equal(reduce_max_bp(x, grad.squeeze(axes), axes), want)


def test_nan_wins_and_an_infinite_gradient_stays_in_its_place():
    x = np.array([[1, np.nan, np.nan], [-np.inf] * 3])
    assert_array_equal(reduce_max(x, 1), [np.nan, -np.inf])
    assert reduce_max_bp(x, np.array([np.inf, 2]), 1).tolist() == [[0, np.inf, 0], [2, 0, 0]]


def test_scalars_tensors_and_empty_batches():
    assert (reduce_max(np.array(3.0)).item(), reduce_max_bp(np.array(3.0), 2).item()) == (3, 2)
    tensor = nn.torch.Tensor([[1, 2]])
    assert reduce_max(tensor, 1).tolist() == [2]
    assert reduce_max_bp(tensor, nn.torch.Tensor([5]), 1).tolist() == [[0, 5]]
    assert reduce_max(np.ones((0, 3)), 1).shape == (0,)
    assert reduce_max_bp(np.ones((0, 3)), np.ones(0), 1).shape == (0, 3)


@pytest.mark.parametrize("function", [reduce_max, lambda x, axes: reduce_max_bp(x, np.ones(1), axes)])
def test_errors(function):
    for axes in 3, -4, (0, 1, 2, 0):
        with pytest.raises(nn.RangeError, match=r"\[-3, 2\]"):
            function(X, axes)
    for axes in 1.5, "1", True:
        with pytest.raises(nn.ArgumentError, match="integers"):
            function(X, axes)
    with pytest.raises(nn.ShapeError, match="axis 1 of 1x0 is empty"):
        function(np.ones((1, 0)), 1)


def test_a_gradient_of_another_shape():
    with pytest.raises(nn.ShapeError, match=r"\(2, 3\) or \(2, 3, 1\), got \(3, 2\)"):
        reduce_max_bp(X, np.ones((3, 2)), 2)
