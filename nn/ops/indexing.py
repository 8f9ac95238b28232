"""Ops that address elements through an array of 0-based indices, or of the lengths of runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nn.errors import ArgumentError, RangeError, ShapeError
from nn.ops.backend import Array, device_of, namespace
from nn.ops.dispatch import Spec, composite, op
from nn.ops.elementwise import cast, equal
from nn.ops.shape import arange, unsqueeze
from nn.ops.sizes import DataSize, example, replaced


@op(lambda x, **_: Spec(x.shape, np.int64))
def zero_based(x: Array, count: int, what: str = "index") -> Array:
    """Lua's indices 1..count, of any element type, as 0-based Long ones.

    This is where indices are checked: NumPy would wrap a 0 around silently, and CuPy any index.

    Args:
        count: The largest index allowed.
        what: The word for an index in an error.
    """
    indices = x.astype(np.int64) - 1
    wrong = (indices < 0) | (indices >= count)
    if wrong.any():
        value = float(x[wrong][0])
        hint = ": Torch7 counts from 1" if value == 0 else ""
        raise RangeError(f"{what} {value:.15g} is outside 1..{count}{hint}")
    return indices


@op(lambda x, indices, axis: Spec(replaced(x.shape, axis, *indices.shape), x.dtype))
def take(x: Array, indices: Array, axis: int) -> Array:
    """Whole slices of `x`: the axis is replaced by the axes of `indices`.

    Args:
        indices: Long, and counted from 0.
        axis: The axis along which it works.
    """
    return x.take(indices, axis)


@op(lambda x, indices, axis: Spec(indices.shape, x.dtype))
def gather(x: Array, indices: Array, axis: int) -> Array:
    """Single elements of `x`. `indices` has the shape of `x`, except along the axis.

    Args:
        indices: Long, and counted from 0.
        axis: The axis along which it works.
    """
    return namespace(x).take_along_axis(x, indices, axis)


@op(lambda x, indices, axis, size: Spec(replaced(x.shape, axis, size), x.dtype))
def scatter(x: Array, indices: Array, axis: int, size: int) -> Array:
    """Zeros with `size` along the axis, and each element of `x` at its index. `indices` has the shape of `x`.

    Args:
        indices: Long, and counted from 0.
        axis: The axis along which it works.
        size: The result's size along the axis.
    """
    result = namespace(x).zeros(replaced(x.shape, axis, size), x.dtype)
    result[index_grid(indices, axis)] = x
    return result


@op(lambda x, mask: Spec((DataSize(example(x.size)),), x.dtype))  # type: ignore[arg-type]
def masked(x: Array, mask: Array) -> Array:
    """A vector of the elements of `x` at which a mask of the same shape, all 0 and 1, is 1.

    Args:
        mask: A Byte array.
    """
    if (mask > 1).any():
        raise ArgumentError(f"expected a mask of 0 and 1, got {int(mask.max())}")
    return x[mask == 1]


def scatter_add(x: Array, indices: Array, axis: int, size: int) -> Array:
    """The adjoint of `gather`: as `scatter`, but elements with the same index add up.

    Args:
        indices: Long, and counted from 0.
        axis: The axis along which it works.
        size: The result's size along the axis.
    """
    xp = namespace(x)
    result = xp.zeros(replaced(x.shape, axis, size), x.dtype)
    places = sum(grid * (step // x.itemsize) for grid, step in zip(index_grid(indices, axis), result.strides))
    add_at(result.reshape(-1), xp.ravel(places), x.reshape(-1))
    return result


def add_at(total: Array, subscript: Any, values: Array) -> None:
    """`total[subscript] += values`, where an index that occurs twice adds twice."""
    xp = namespace(total)
    if xp is np or total.dtype.kind == "f":
        xp.add.at(total, subscript, values)
    else:  # CuPy takes few integer types. Sums that wrap around are the same in this one.
        wide = total.astype(np.uint64)
        xp.add.at(wide, subscript, values.astype(np.uint64))
        total[...] = wide


def index_grid(indices: Array, axis: int) -> tuple[Array, ...]:
    """The subscript that follows `indices` along one axis, and stays in place along the others."""
    xp, rank = namespace(indices), indices.ndim
    return tuple(
        indices if other == axis % rank else xp.arange(size).reshape(replaced((1,) * rank, other, size))
        for other, size in enumerate(indices.shape)
    )


@composite
def one_hot(indices: Array, count: int, dtype: Any) -> Array:
    """A new last axis of `count` zeros, with a one at each index.

    Args:
        indices: Long, and counted from 0.
        count: The number of classes.
        dtype: The result's element type.
    """
    return cast(equal(unsqueeze(indices, -1), arange(count, np.int64, device_of(indices))), dtype)


def rounds(rows: Array) -> Iterator[Array]:
    """The places of each row's first occurrence, then of its second, and so on: what can be done at once."""
    xp = namespace(rows)
    order = xp.argsort(rows, kind="stable")
    turns = xp.arange(len(rows)) - xp.searchsorted(rows[order], rows[order])
    yield from xp.split(order[xp.argsort(turns)], xp.bincount(turns).cumsum()[:-1].tolist())


def segment_of_rows(lengths: Array, count: int) -> Array:
    """For each of `count` rows, the number of the run that it lies in."""
    xp, lengths = namespace(lengths), lengths.astype(np.int64)
    if int(lengths.min()) < 0 or int(lengths.sum()) != count:
        raise ShapeError(f"expected lengths of 0 or more that add up to {count}, got a sum of {int(lengths.sum())}")
    return xp.searchsorted(lengths.cumsum(), xp.arange(count), side="right")


@op(lambda x, lengths: Spec((lengths.shape[0], *x.shape[1:]), x.dtype))
def segment_sum(x: Array, lengths: Array) -> Array:
    """Row i of the result adds up the next `lengths[i]` rows of `x`.

    Args:
        lengths: A vector that adds up to the number of rows.
    """
    xp = namespace(x)
    sums = xp.zeros((lengths.shape[0], *x.shape[1:]), x.dtype)
    xp.add.at(sums, segment_of_rows(lengths, x.shape[0]), x)
    return sums
