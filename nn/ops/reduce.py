"""Reductions."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from typing import Any, TypeAlias

import numpy as np

from nn.errors import ArgumentError, RangeError, ShapeError
from nn.ops.backend import Array, device_of, is_cupy, namespace, to_device
from nn.ops.dispatch import Spec, Trait, op
from nn.ops.extremes import extreme, spread
from nn.ops.sizes import Shape, checked_axis, describe, example, replaced

Axes: TypeAlias = "int | Iterable[int] | Array | None"


def checked_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """Distinct 0-based axes in ascending order. None and an empty sequence mean all of them."""
    listed: list[Any]
    if hasattr(axes, "shape"):
        listed = _array(axes).ravel().tolist()
    else:
        listed = list(axes) if isinstance(axes, Iterable) else [] if axes is None else [axes]
    if any(isinstance(axis, bool) or not isinstance(axis, (int, np.integer)) for axis in listed):
        raise ArgumentError(f"axes must be integers, got {listed}")
    if len(listed) > rank:
        raise RangeError(f"got {len(listed)} axes for a {rank}-D array, whose range is [{-rank}, {rank - 1}]")
    return tuple(sorted({checked_axis(int(axis), rank) for axis in listed})) or tuple(range(rank))


def _array(value: Any) -> Array:
    """A NumPy or CuPy array as it is, and a tensor or anything else that NumPy takes as an array."""
    value = getattr(value, "array", value)
    return value if is_cupy(value) else np.asarray(value)


def _reduced_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape) if keepdims or axis not in axes)


def _reduced(x: Array, axes: Axes, keepdims: bool) -> Spec:
    return Spec(_reduced_shape(x.shape, checked_axes(axes, x.ndim), keepdims))


def _filled_axes(x: Array, axes: Axes) -> tuple[int, ...]:
    axes = checked_axes(axes, x.ndim)
    for axis in axes:
        if example(x.shape[axis]) == 0:
            raise ShapeError(f"axis {axis} of {describe(x.shape)} is empty, so it has no extreme")
    return axes


@op(_reduced, Trait.REDUCTION)
def reduce_sum(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    # Torch7 accumulates floats in double, which NumPy's own order of summing cannot match along outer axes.
    """The sum along the axes, accumulated in double or Long.

    Args:
        axes: An axis or several. None and () mean all.
        keepdims: Whether the reduced axes stay, with size 1.
    """
    wide = np.float64 if x.dtype.kind == "f" else np.int64
    return x.sum(axis=checked_axes(axes, x.ndim), keepdims=keepdims, dtype=wide).astype(x.dtype)


@op(_reduced, Trait.REDUCTION)
def reduce_mean(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    """The mean along the axes, accumulated in double.

    Args:
        axes: An axis or several. None and () mean all.
        keepdims: Whether the reduced axes stay, with size 1.
    """
    return x.mean(axis=checked_axes(axes, x.ndim), keepdims=keepdims, dtype=np.float64).astype(x.dtype)


@op(_reduced, Trait.REDUCTION)
def reduce_min(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    """The smallest element along the axes. NaN wins.

    Args:
        axes: An axis or several. None and () mean all.
        keepdims: Whether the reduced axes stay, with size 1.
    """
    x = _array(x)
    return namespace(x).asarray(x.min(axis=_filled_axes(x, axes), keepdims=keepdims))


@op(_reduced, Trait.REDUCTION)
def reduce_max(x: Array, axes: Axes = None, keepdims: bool = False) -> Array:
    """The largest element along the axes. NaN wins.

    Args:
        axes: An axis or several. None and () mean all.
        keepdims: Whether the reduced axes stay, with size 1.
    """
    x = _array(x)
    return namespace(x).asarray(x.max(axis=_filled_axes(x, axes), keepdims=keepdims))


def reduce_max_bp(x: Array, grad: Array, axes: Axes = None) -> Array:
    """The gradient of `reduce_max`: each slice's gradient goes to its first maximum, in row-major order.

    Args:
        grad: The gradient for the maxima, with the reduced axes or without.
        axes: An axis or several. None and () mean all.
    """
    x = _array(x)
    axes, grad = _filled_axes(x, axes), to_device(_array(grad), device_of(x))
    kept, dropped = (_reduced_shape(x.shape, axes, keepdims) for keepdims in (True, False))
    if grad.shape not in (kept, dropped) and not (dropped == () and grad.size == 1):
        raise ShapeError(f"expected a gradient of shape {dropped} or {kept}, got {grad.shape}")
    # The reduced axes gather at the first of them, which moves nothing if they are neighbours.
    first = min(axes, default=0)
    order = (*range(first), *axes, *[axis for axis in range(first, x.ndim) if axis not in axes])
    moved = x.transpose(order)
    slices = moved.reshape(prod(kept[:first]), prod(x.shape[axis] for axis in axes), prod(kept[first:]))
    result = namespace(x).empty(slices.shape, x.dtype if x.dtype.kind == "f" else grad.dtype)
    if result.size:
        _, indices = extreme(slices, 1)
        spread(grad.reshape(indices.shape).astype(result.dtype, copy=False), indices, 1, result)
    return result.reshape(moved.shape).transpose(tuple(map(order.index, range(x.ndim))))


@op(lambda x, axis, count, **_: Spec(replaced(x.shape, axis, count), np.int64))
def top_indices(x: Array, axis: int, count: int, largest: bool = True) -> Array:
    """Where the `count` largest or smallest elements along an axis are, best first; ties keep their order.

    Args:
        axis: The axis along which it works.
        count: How many are wanted.
        largest: Whether the largest elements are wanted, or the smallest.
    """
    order = namespace(x).argsort(-x if largest else x, axis=axis, kind="stable")
    return order[(slice(None),) * (axis % x.ndim) + (slice(count),)].astype(np.int64)
