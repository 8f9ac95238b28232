"""Reading and writing the elements that a tensor of indices or a mask selects."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from nn.errors import ShapeError
from nn.ops.backend import Array, namespace
from nn.ops.indexing import add_at, index_grid
from nn.ops.sizes import describe, replaced
from nn.torch.arguments import Dim, Elements, Indices, Mask, Real
from nn.torch.operation import fresh, in_place
from nn.torch.storage import position


def _checked(indices: Array, size: int) -> Array:
    if indices.size:
        position(int(indices.min()) + 1, size)
        position(int(indices.max()) + 1, size)
    return indices


def _slices(x: Array, dim: int, indices: Array) -> tuple[Any, ...]:
    """The NumPy index of whole slices along `dim`."""
    if indices.ndim != 1:
        raise ShapeError(f"expected a vector of indices, got {describe(indices.shape)}")
    return (*[slice(None)] * dim, _checked(indices, x.shape[dim]))


def _as_slices(source: Array, x: Array, dim: int, indices: Array) -> Array:
    shape = replaced(x.shape, dim, indices.size)
    if source.ndim <= dim or source.shape[dim] != indices.size or source.size != prod(shape):
        raise ShapeError(f"expected slices of {describe(shape)} for these indices, got {describe(source.shape)}")
    moved = namespace(x).moveaxis(source, dim, 0).reshape(indices.size, *replaced(shape, dim))
    return namespace(x).moveaxis(moved, 0, dim)


def _cells(x: Array, dim: int, indices: Array) -> Any:
    """The NumPy index of one element for each of `indices`, which gives its place along `dim`."""
    if indices.ndim != x.ndim or replaced(indices.shape, dim) != replaced(x.shape, dim):
        raise ShapeError(
            f"indices of {describe(indices.shape)} must match {describe(x.shape)} in all but dimension {dim + 1}"
        )
    return index_grid(_checked(indices, x.shape[dim]), dim)


def _with(x: Array, places: Any, values: Any) -> Array:
    result = x.copy()
    result[places] = values
    return result


@fresh
def index(*, x: Elements, dim: Dim, indices: Indices) -> Array:
    """A copy of the slices at `indices` along `dim`."""
    return x[_slices(x, dim, indices)]


@in_place
def indexCopy(*, x: Elements, dim: Dim, indices: Indices, source: Elements) -> Array:
    return _with(x, _slices(x, dim, indices), _as_slices(source, x, dim, indices))


@in_place
def indexFill(*, x: Elements, dim: Dim, indices: Indices, value: Real) -> Array:
    return _with(x, _slices(x, dim, indices), value)


@in_place
def indexAdd(*, x: Elements, dim: Dim, indices: Indices, source: Elements) -> Array:
    """An index that occurs twice adds twice."""
    result = x.copy()
    add_at(result, _slices(x, dim, indices), _as_slices(source, x, dim, indices))
    return result


@fresh
def gather(*, x: Elements, dim: Dim, indices: Indices) -> Array:
    """result[i, j] = x[indices[i, j], j] for dimension 1, and likewise for the others."""
    return x[_cells(x, dim, indices)]


@in_place
def scatter(*, x: Elements, dim: Dim, indices: Indices, source: Elements) -> Array:
    """x[indices[i, j], j] = source[i, j] for dimension 1, and likewise for the others. The source may be a number."""
    places = _cells(x, dim, indices)
    matching = source.ndim == x.ndim and replaced(source.shape, dim) == replaced(x.shape, dim)
    if not matching or source.shape[dim] < indices.shape[dim]:
        raise ShapeError(f"expected a source of {describe(indices.shape)}, got {describe(source.shape)}")
    return _with(x, places, source[tuple(map(slice, indices.shape))])


@scatter.overload
def _scatter_number(*, x: Elements, dim: Dim, indices: Indices, value: Real) -> Array:
    return _with(x, _cells(x, dim, indices), value)


@fresh
def maskedSelect(*, x: Elements, mask: Mask) -> Array:
    return x[mask]


@in_place
def maskedFill(*, x: Elements, mask: Mask, value: Real) -> Array:
    return _with(x, mask, value)


@in_place
def maskedCopy(*, x: Elements, mask: Mask, source: Elements) -> Array:
    """Puts the leading elements of `source`, in order, where the mask is 1."""
    count = int(mask.sum())
    if source.size < count:
        raise ShapeError(f"the mask selects {count} elements, but the source has {source.size}")
    return _with(x, mask, source.ravel()[:count])


@fresh
def nonzero(*, x: Elements) -> Array:
    """A row of indices for each element that is not zero."""
    return namespace(x).stack(x.nonzero(), 1).astype(np.int64) + 1
