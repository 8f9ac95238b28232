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
from nn.torch.operation import fresh, in_place, with_indices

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


@fresh
def sum(*, x: Elements, dim: Dim = _ALL) -> Array:
    return _reduced("sum", x, dim)


@fresh
def prod(*, x: Elements, dim: Dim = _ALL) -> Array:
    return _reduced("prod", x, dim)


@fresh
def mean(*, x: Floats, dim: Dim = _ALL) -> Array:
    return _reduced("mean", _filled(x), dim)


def _variance(x: Array, dim: int | None, biased: bool) -> Array:
    centred = wide(_filled(x)) - wide(x).mean(axis=dim, keepdims=True)
    count = x.size if dim is None else x.shape[dim]
    return (centred * centred).sum(axis=dim, keepdims=dim is not None) / (count if biased else count - 1)


@fresh
def var(*, x: Floats, dim: Dim = _ALL, biased: Flag = False) -> Array:
    """The variance, divided by n - 1, or by n if `biased`."""
    return _variance(x, dim, biased).astype(np.float64 if dim is None else x.dtype)


@fresh
def std(*, x: Floats, dim: Dim = _ALL, biased: Flag = False) -> Array:
    return (_variance(x, dim, biased) ** 0.5).astype(np.float64 if dim is None else x.dtype)


def _norm(x: Array, p: float, axes: Any) -> Array:
    sizes, options = namespace(x).abs(wide(x)), {"axis": axes, "keepdims": axes is not None}
    if p == 0:
        return (sizes != 0).sum(dtype=np.float64, **options)
    return _filled(sizes).max(**options) if p == inf else (sizes**p).sum(**options) ** (1 / p)


@fresh
def norm(*, x: Floats, p: Number = 2, dim: Dim = _ALL) -> Array:
    """(sum |x|^p)^(1/p). With p = 0, the number of elements that are not zero."""
    return _norm(x, p, dim).astype(np.float64 if dim is None else x.dtype)


@fresh
def dist(*, x: Floats, y: Paired, p: Number = 2) -> Array:
    return _norm(x - y, p, None)


@in_place
def renorm(*, x: Floats, p: Number, dim: Dim, maxnorm: Real) -> Array:
    """Scales down each slice along `dim` whose p-norm is above `maxnorm`."""
    if x.ndim < 2 or not p > 0:
        raise ArgumentError(f"needs two dimensions or more and a positive p, got {describe(x.shape)} and {p}")
    norms = _norm(x, p, tuple(axis for axis in range(x.ndim) if axis != dim))
    return x * namespace(x).where(norms > maxnorm, maxnorm / (norms + 1e-7), 1).astype(x.dtype)


@fresh
def cumsum(*, x: Elements, dim: Dim = 0) -> Array:
    return wide(x).cumsum(axis=dim).astype(x.dtype)


@fresh
def cumprod(*, x: Elements, dim: Dim = 0) -> Array:
    return wide(x).cumprod(axis=dim).astype(x.dtype)


@fresh
def trace(*, x: Matrix) -> Array:
    return wide(x.diagonal()).sum()


def _truths(x: Array) -> Array:
    if x.dtype != np.uint8:
        raise TypeMismatchError(f"needs a torch.ByteTensor, got elements of {x.dtype}; compare first, as with ne(0)")
    return _filled(x) != 0


@fresh
def all(*, x: Elements) -> Array:
    return _truths(x).all()


@fresh
def any(*, x: Elements) -> Array:
    return _truths(x).any()


@fresh
def equal(*, x: Elements, y: Elements) -> bool:
    """Whether sizes and elements are the same."""
    return bool(x.shape == y.shape and (x == y).all())


@fresh
def histc(*, x: Floats, bins: Whole = 100, low: Real = 0, high: Real = 0) -> Array:
    """Counts in equal bins from `low` to `high`, or over the range of x if those are equal."""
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


@with_indices
def max(*, x: Elements, dim: Dim = _ALL) -> Array:
    """The largest element, or the maxima along `dim` and the index of the first of each. NaN wins."""
    return _extreme(x, dim, largest=True)


@with_indices
def min(*, x: Elements, dim: Dim = _ALL) -> Array:
    return _extreme(x, dim, largest=False)


@with_indices
def sort(*, x: Elements, dim: Dim = _LAST, descending: Flag = False) -> tuple[Array, Array]:
    return _picked(x, _order(_filled(x), dim, descending), dim)


@with_indices
def topk(
    *, x: Elements, k: Whole = 1, dim: Dim = _LAST, largest: Flag = False, sorted: Flag = False
) -> tuple[Array, Array]:
    """The k smallest or largest elements. They come best first, whether or not `sorted` asks for it."""
    return _ranks(x, 1, k, dim, largest)


@with_indices
def kthvalue(*, x: Elements, k: Whole, dim: Dim = _LAST) -> tuple[Array, Array]:
    return _ranks(x, k, k, dim)


@with_indices
def median(*, x: Elements, dim: Dim = _LAST) -> tuple[Array, Array]:
    """The middle element, or the lower of the middle two."""
    middle = (_filled(x).shape[dim] + 1) // 2
    return _ranks(x, middle, middle, dim)
