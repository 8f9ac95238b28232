"""Sums, extremes and orders. Without a dimension the result is a number; with one, that dimension stays, as 1."""

from __future__ import annotations

from math import inf
from typing import Any

import numpy as np

from nn.errors import ArgumentError, RangeError, ShapeError, TypeMismatchError
from nn.ops.backend import Array, namespace
from nn.ops.extremes import extreme
from nn.ops.sizes import describe
from nn.torch.arguments import Dim, Elements, Flag, Floats, Matrix, Number, Paired, Real, Whole
from nn.torch.operation import extremum, fresh, in_place, predicate, reduction, scalar, tensor_or_scalar, with_indices

__all__ = [
    "all", "any", "cumprod", "cumsum", "dist", "equal", "histc", "kthvalue", "max", "mean", "median", "min", "norm",
    "prod", "renorm", "sort", "std", "sum", "topk", "trace", "var",
]  # fmt: skip

_ALL: Any = None  # the default dimension of a reduction
_LAST = -1  # and of an order


def wide(x: Array) -> Array:
    """In the type that Torch7 accumulates in."""
    return x.astype(np.float64 if x.dtype.kind == "f" else np.int64, copy=False)


def _reduced(method: str, x: Array, dim: int | None) -> Array:
    result = getattr(wide(x), method)(axis=dim, keepdims=dim is not None)
    return result if dim is None else result.astype(x.dtype)


def _filled(x: Array) -> Array:
    if not x.size:
        raise ShapeError("the tensor is empty")
    return x


@reduction
def sum(*, x: Elements, dim: Dim = _ALL) -> Array:
    """The sum of the elements of `x`.

    Args:
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
    """
    return _reduced("sum", x, dim)


@reduction
def prod(*, x: Elements, dim: Dim = _ALL) -> Array:
    """The product of the elements of `x`.

    Args:
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
    """
    return _reduced("prod", x, dim)


@reduction
def mean(*, x: Floats, dim: Dim = _ALL) -> Array:
    """The mean of the elements of `x`.

    Args:
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
    """
    return _reduced("mean", _filled(x), dim)


def _variance(x: Array, dim: int | None, biased: bool) -> Array:
    centred = wide(_filled(x)) - wide(x).mean(axis=dim, keepdims=True)
    count = x.size if dim is None else x.shape[dim]
    return (centred * centred).sum(axis=dim, keepdims=dim is not None) / (count if biased else count - 1)


@reduction
def var(*, x: Floats, dim: Dim = _ALL, biased: Flag = False) -> Array:
    """The variance of the elements of `x`.

    Args:
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
        biased: Divide by n rather than by n - 1.
    """
    return _variance(x, dim, biased).astype(np.float64 if dim is None else x.dtype)


@reduction
def std(*, x: Floats, dim: Dim = _ALL, biased: Flag = False) -> Array:
    """The standard deviation of the elements of `x`.

    Args:
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
        biased: Divide by n rather than by n - 1.
    """
    return (_variance(x, dim, biased) ** 0.5).astype(np.float64 if dim is None else x.dtype)


def _norm(x: Array, p: float, axes: Any) -> Array:
    sizes, options = namespace(x).abs(wide(x)), {"axis": axes, "keepdims": axes is not None}
    if p == 0:
        return (sizes != 0).sum(dtype=np.float64, **options)
    return _filled(sizes).max(**options) if p == inf else (sizes**p).sum(**options) ** (1 / p)


@tensor_or_scalar
def norm(*, x: Floats, p: Number = 2, dim: Dim = _ALL) -> Array:
    """(sum |x|^p)^(1/p).

    Args:
        p: The order. 0 counts the elements that are not zero, and infinity gives the largest.
        dim: The dimension to reduce, which stays with size 1. Without it, the result is a number.
    """
    return _norm(x, p, dim).astype(np.float64 if dim is None else x.dtype)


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
    return wide(x).cumsum(axis=dim).astype(x.dtype)


@fresh
def cumprod(*, x: Elements, dim: Dim = 0) -> Array:
    """The running products of `x` along `dim`, by default the first."""
    return wide(x).cumprod(axis=dim).astype(x.dtype)


@scalar
def trace(*, x: Matrix) -> Array:
    """The sum of the diagonal of the matrix `x`."""
    return wide(x.diagonal()).sum()


def _truths(x: Array) -> Array:
    if x.dtype != np.uint8:
        raise TypeMismatchError(f"needs a torch.ByteTensor, got elements of {x.dtype}; compare first, as with ne(0)")
    return _filled(x) != 0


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


@fresh
def histc(*, x: Floats, bins: Whole = 100, low: Real = 0, high: Real = 0) -> Array:
    """How many elements of `x` fall into each of some equal bins.

    Args:
        bins: How many there are.
        low: Where the first starts.
        high: Where the last ends. If it equals `low`, the bins cover the range of `x`.
    """
    xp = namespace(x)
    if low == high:
        low, high = _filled(x).min(), x.max()
    if low == high:
        low, high = low - 1, high + 1
    if bins < 1 or not 0 < high - low < inf:
        raise ArgumentError(f"cannot make {bins} bins from {float(low)} to {float(high)}")
    places = ((x[(x >= low) & (x <= high)] - low) / (high - low) * bins).astype(np.int64)
    counts = xp.zeros(bins, np.int32)
    xp.add.at(counts, xp.minimum(places, bins - 1), 1)
    return counts.astype(x.dtype)


def _extreme(x: Array, dim: int | None, largest: bool) -> Array:
    if dim is None:
        return _filled(x).max() if largest else _filled(x).min()
    return _picked(x, extreme(x, dim, largest)[1], dim)


def _picked(x: Array, indices: Array, dim: int) -> tuple[Array, Array]:
    return namespace(x).take_along_axis(x, indices, dim), indices.astype(np.int64) + 1


def _order(x: Array, dim: int, descending: bool = False) -> Array:
    """Equal elements keep their order, and NaN comes last."""
    reverse = -x if x.dtype.kind == "f" else ~x
    return namespace(x).argsort(reverse if descending else x, axis=dim, kind="stable")


def _ranks(x: Array, first: int, last: int, dim: int, descending: bool = False) -> tuple[Array, Array]:
    if not 1 <= last <= x.shape[dim]:
        raise RangeError(f"k is {last}, outside 1..{x.shape[dim]}")
    return _picked(x, _order(x, dim, descending).take(namespace(x).arange(first - 1, last), axis=dim), dim)


@extremum
def max(*, x: Elements, dim: Dim = _ALL) -> Array:
    """The largest element of `x`, or the maxima along `dim` and the index of the first of each. NaN wins."""
    return _extreme(x, dim, largest=True)


@extremum
def min(*, x: Elements, dim: Dim = _ALL) -> Array:
    """The smallest element of `x`, or the minima along `dim` and the index of the first of each. NaN wins."""
    return _extreme(x, dim, largest=False)


@with_indices
def sort(*, x: Elements, dim: Dim = _LAST, descending: Flag = False) -> tuple[Array, Array]:
    """The elements of `x` in order, and their indices.

    Args:
        dim: The dimension to sort along, by default the last.
        descending: Put the largest first.
    """
    return _picked(x, _order(_filled(x), dim, descending), dim)


@with_indices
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


@with_indices
def kthvalue(*, x: Elements, k: Whole, dim: Dim = _LAST) -> tuple[Array, Array]:
    """The `k`-th smallest element of `x` along `dim`, by default the last, and its index."""
    return _ranks(x, k, k, dim)


@with_indices
def median(*, x: Elements, dim: Dim = _LAST) -> tuple[Array, Array]:
    """The middle element of `x` along `dim`, by default the last, and its index. Of two, it is the lower."""
    middle = (_filled(x).shape[dim] + 1) // 2
    return _ranks(x, middle, middle, dim)
