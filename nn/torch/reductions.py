"""Sums, extremes and orders. Without a dimension the result is a number; with one, that dimension stays, as 1."""

from __future__ import annotations

from math import inf
from typing import Any

import numpy as np

from nn import ops
from nn.errors import ArgumentError, RangeError, ShapeError, TypeMismatchError
from nn.ops.backend import Abstract, Array
from nn.ops.extremes import extreme
from nn.ops.sizes import describe
from nn.torch.arguments import Dim, Elements, Flag, Floats, Matrix, Number, Paired, Real, Whole
from nn.torch.operation import extremum, fresh, in_place, pair, predicate, reduction, scalar, tensor_or_scalar
from nn.torch.traced import namespace

__all__ = [
    "all", "any", "bhistc", "cumprod", "cumsum", "dist", "equal", "histc", "kthvalue", "max", "mean", "median", "min",
    "mode", "norm", "prod", "renorm", "sort", "std", "sum", "topk", "trace", "var",
]  # fmt: skip

_ALL: Any = None  # the default dimension of a reduction
_LAST = -1  # and of an order


def wide(x: Array) -> Array:
    """In the type that Torch7 accumulates in. An export keeps to its own floating type, since runtimes lack double."""
    if isinstance(x, Abstract) and x.dtype.kind == "f":
        return x
    return ops.cast(x, np.float64 if x.dtype.kind == "f" else np.int64)


def _reduced(function: str, x: Array, dim: Any) -> Array:
    return getattr(namespace(x), function)(wide(x), axis=dim, keepdims=dim is not None)


def _result(reduced: Array, x: Array) -> Array:
    """A number stays wide, and a tensor takes the type of `x`."""
    return reduced.astype(x.dtype) if reduced.ndim else reduced


def _filled(x: Array) -> Array:
    if not ops.example(x.size):
        raise ShapeError("the tensor is empty")
    return x


@reduction
def sum(*, x: Elements, dim: Dim = _ALL) -> Array:
    """The sum of the elements of `x`.

    Args:
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
    """
    return _result(_reduced("sum", x, dim), x)


@reduction
def prod(*, x: Elements, dim: Dim = _ALL) -> Array:
    """The product of the elements of `x`.

    Args:
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
    """
    return _result(_reduced("prod", x, dim), x)


@reduction
def mean(*, x: Floats, dim: Dim = _ALL) -> Array:
    """The mean of the elements of `x`.

    Args:
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
    """
    return _result(_reduced("mean", _filled(x), dim), x)


def _variance(x: Array, dim: int | None, biased: bool) -> Array:
    centred = wide(_filled(x)) - namespace(x).mean(wide(x), axis=dim, keepdims=True)
    count = x.size if dim is None else x.shape[dim]
    return _reduced("sum", centred * centred, dim) / (count if biased else count - 1)


@reduction
def var(*, x: Floats, dim: Dim = _ALL, biased: Flag = False) -> Array:
    """The variance of the elements of `x`.

    Args:
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
        biased: Divide by n rather than by n - 1.
    """
    return _result(_variance(x, dim, biased), x)


@reduction
def std(*, x: Floats, dim: Dim = _ALL, biased: Flag = False) -> Array:
    """The standard deviation of the elements of `x`.

    Args:
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
        biased: Divide by n rather than by n - 1.
    """
    return _result(_variance(x, dim, biased) ** 0.5, x)


def _norm(x: Array, p: float, axes: Any) -> Array:
    sizes = namespace(x).abs(wide(x))
    if p == 0:
        return _reduced("sum", namespace(x).not_equal(sizes, 0).astype(sizes.dtype), axes)
    return _reduced("max", _filled(sizes), axes) if p == inf else _reduced("sum", sizes**p, axes) ** (1 / p)


@tensor_or_scalar
def norm(*, x: Floats, p: Number = 2, dim: Dim = _ALL) -> Array:
    """(sum |x|^p)^(1/p).

    Args:
        p: The order. 0 counts the elements that are not zero, and infinity gives the largest.
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
    """
    return _result(_norm(x, p, dim), x)


@scalar
def dist(*, x: Floats, y: Paired, p: Number = 2) -> Array:
    """The `p`-norm of x - y, as a number."""
    return _norm(x - y, p, None)


@in_place
def renorm(*, x: Floats, p: Number, dim: Dim, maxnorm: Real) -> Array:
    """Scales down each slice of `x` along `dim` whose `p`-norm is above `maxnorm`."""
    if x.ndim < 2 or not p > 0:
        raise ArgumentError(f"needs two dimensions or more and a positive p, got {describe(x.shape)} and {p}")
    norms = _norm(x, p, tuple(axis for axis in range(x.ndim) if axis != dim))
    return x * namespace(x).where(norms > maxnorm, maxnorm / (norms + 1e-7), 1).astype(x.dtype)


@fresh
def cumsum(*, x: Elements, dim: Dim = 0) -> Array:
    """The running sums of `x` along `dim`, by default the first."""
    return namespace(x).cumsum(wide(x), dim).astype(x.dtype)


@fresh
def cumprod(*, x: Elements, dim: Dim = 0) -> Array:
    """The running products of `x` along `dim`, by default the first."""
    return wide(x).cumprod(axis=dim).astype(x.dtype)


@scalar
def trace(*, x: Matrix) -> Array:
    """The sum of the diagonal of the matrix `x`."""
    return _reduced("sum", namespace(x).diag(x, 0), None)


def _truths(x: Array) -> Array:
    if x.dtype != np.uint8:
        raise TypeMismatchError(f"needs a torch.ByteTensor, got elements of {x.dtype}; compare first, as with ne(0)")
    return _filled(x).astype(np.bool_)


@predicate
def all(*, x: Elements) -> Array:
    """Whether no element of the ByteTensor `x` is 0."""
    return _truths(x).all()


@predicate
def any(*, x: Elements) -> Array:
    """Whether some element of the ByteTensor `x` is not 0."""
    return _truths(x).any()


@predicate
def equal(*, x: Elements, y: Elements) -> bool:
    """Whether `x` and `y` have the same sizes and elements."""
    return bool(x.shape == y.shape and (x == y).all())


def _counts(rows: Array, bins: int, low: Any, high: Any) -> Array:
    xp = namespace(rows)
    if low == high:
        low, high = _filled(rows).min(), rows.max()
    if low == high:
        low, high = low - 1, high + 1
    if bins < 1 or not 0 < high - low < inf:
        raise ArgumentError(f"cannot make {bins} bins from {float(low)} to {float(high)}")
    inside = (rows >= low) & (rows <= high)
    places = ((rows[inside] - low) / (high - low) * bins).astype(np.int64)
    counts = xp.zeros((len(rows), bins), np.int32)
    xp.add.at(counts, (inside.nonzero()[0], xp.minimum(places, bins - 1)), 1)
    return counts.astype(rows.dtype)


@fresh
def histc(*, x: Floats, bins: Whole = 100, low: Real = 0, high: Real = 0) -> Array:
    """How many elements of `x` fall into each of some equal bins.

    Args:
        bins: How many there are.
        low: Where the first starts.
        high: Where the last ends. If it equals `low`, the bins cover the range of `x`.
    """
    return _counts(x.reshape(1, -1), bins, low, high).reshape(-1)


@fresh
def bhistc(*, x: Matrix, bins: Whole = 100, low: Real = 0, high: Real = 0) -> Array:
    """As histc, with a row of counts for each row of `x`. All rows have the same `bins`, from `low` to `high`."""
    return _counts(x, bins, low, high)


def _extreme(x: Array, dim: int | None, largest: bool) -> Array:
    if dim is None:
        return (namespace(x).max if largest else namespace(x).min)(_filled(x))
    values, indices = extreme(x, dim, largest)
    return values, indices + 1


def _ranks(x: Array, first: int, last: int, dim: int, descending: bool = False) -> tuple[Array, Array]:
    """The elements from place `first` to place `last` in order. Equal ones keep their order, and NaN comes last."""
    if not 1 <= ops.example(last) <= ops.example(x.shape[dim]):
        raise RangeError(f"k is {last}, outside 1..{ops.example(x.shape[dim])}")
    axis, keys = dim % x.ndim, wide(x) if x.dtype.kind != "f" else x  # a narrow integer has no negative
    indices = ops.narrow(ops.top_indices(keys, axis, last, descending), axis, first - 1, last - first + 1)
    return ops.gather(x, indices, axis), indices + 1


@extremum
def max(*, x: Elements, dim: Dim = _ALL) -> Array:
    """The largest element of `x`, or the maxima along `dim` and the index of the first of each. NaN wins."""
    return _extreme(x, dim, largest=True)


@extremum
def min(*, x: Elements, dim: Dim = _ALL) -> Array:
    """The smallest element of `x`, or the minima along `dim` and the index of the first of each. NaN wins."""
    return _extreme(x, dim, largest=False)


@pair
def sort(*, x: Elements, dim: Dim = _LAST, descending: Flag = False) -> tuple[Array, Array]:
    """The elements of `x` in order, and their indices.

    Args:
        dim: The dimension to sort along, by default the last.
        descending: Put the largest first.
    """
    return _ranks(x, 1, _filled(x).shape[dim], dim, descending)


@pair
def topk(
    *, x: Elements, k: Whole = 1, dim: Dim = _LAST, largest: Flag = False, sorted: Flag = False
) -> tuple[Array, Array]:
    """The `k` smallest elements of `x`, and their indices.

    Args:
        dim: The dimension to search, by default the last.
        largest: Take the largest instead.
        sorted: Has no effect: they always come best first.
    """
    return _ranks(x, 1, k, dim, largest)


@pair
def kthvalue(*, x: Elements, k: Whole, dim: Dim = _LAST) -> tuple[Array, Array]:
    """The `k`-th smallest element of `x` along `dim`, by default the last, and its index."""
    return _ranks(x, k, k, dim)


@pair
def median(*, x: Elements, dim: Dim = _LAST) -> tuple[Array, Array]:
    """The middle element of `x` along `dim`, by default the last, and its index. Of two, it is the lower."""
    middle = (_filled(x).shape[dim] + 1) // 2
    return _ranks(x, middle, middle, dim)


@pair
def mode(*, x: Elements, dim: Dim = _LAST) -> tuple[Array, Array]:
    """The commonest element of `x` along `dim`, by default the last, and its last index. Of several, the smallest."""
    axis = dim % _filled(x).ndim
    values, indices = (ops.to_device(part, "cpu") for part in _ranks(x, 1, x.shape[axis], axis))
    places = np.indices(x.shape, sparse=True)[axis]
    run_starts = np.maximum.accumulate(np.where(values != np.roll(values, 1, axis), places, 0), axis)
    longest = np.expand_dims((places - run_starts).argmax(axis), axis)
    return np.take_along_axis(values, longest, axis), np.take_along_axis(indices, longest, axis)
