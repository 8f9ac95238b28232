"""The extremes along one axis together with their places, and the adjoint of that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from nn.ops import cuda
from nn.ops.backend import Array, namespace
from nn.ops.dispatch import Spec, op
from nn.ops.elementwise import where
from nn.ops.indexing import index_grid
from nn.ops.sizes import replaced
from nn.ops.threads import for_each

_BLOCK = 1 << 19
_SHORT_AXIS = 32  # up to here, a pass for each position along the axis beats NumPy's argmax


def first_match(candidates: Sequence[Array], wanted: Array) -> Array:
    """For each element, which of up to 256 arrays is the first to equal `wanted`; the last if none does."""
    pending = namespace(wanted).ones(wanted.shape, bool)
    passed = namespace(wanted).zeros(wanted.shape, np.uint8)
    for candidate in candidates[:-1]:
        pending &= candidate != wanted
        passed += pending.view(np.uint8)
    return passed


def _extreme(x: Array, axis: int, **_: Any) -> list[Spec]:
    shape = replaced(x.shape, axis, 1)
    return [Spec(shape), Spec(shape, np.int64)]


@op(_extreme)
def extreme(x: Array, axis: int, largest: bool = True) -> tuple[Array, Array]:
    """The maxima or minima along an axis, which stays with size 1, and where the first of each is. NaN wins.

    Args:
        axis: The axis along which it works.
        largest: Whether the largest elements are wanted, or the smallest.
    """
    xp = namespace(x)
    if cuda.takes(x):
        shape = replaced(x.shape, axis, 1)
        values, indices = xp.empty(shape, x.dtype), xp.empty(shape, np.int64)
        cuda.extreme(x, axis, largest, values, indices, origin=0)
        return values, indices
    if xp is np and x.shape[axis] <= _SHORT_AXIS and x.size > 64 * x.shape[axis]:
        slices = np.split(x, x.shape[axis], axis)
        values = slices[0].copy()
        for other in slices[1:]:
            (np.maximum if largest else np.minimum)(other, values, out=values)
        if not (values != values).any():
            return values, first_match(slices, values).astype(np.int64)
    indices = x.argmax(axis) if largest else x.argmin(axis)
    if xp is not np and x.dtype.kind == "f":  # CuPy gives any of several NaNs
        nan = xp.isnan(x)
        indices = xp.where(nan.any(axis), nan.argmax(axis), indices)
    indices = xp.expand_dims(indices, axis).astype(np.int64, copy=False)
    return xp.take_along_axis(x, indices, axis), indices


def spread(values: Array, indices: Array, axis: int, out: Array, origin: int = 0) -> None:
    """The adjoint of `extreme`: fills `out` with zeros, but for one value in each slice along the axis.

    The indices count from `origin`, and the caller answers for their range.
    """
    if cuda.takes(out, values):
        cuda.spread(values, indices, axis, out, origin)
        return
    if not are_contiguous(out, values, indices):
        out[...] = 0
        out[index_grid(indices - origin, axis)] = values
        return
    out = _three_axes(out, axis)
    values, indices = (array.reshape(len(out), -1) for array in (values, indices))

    def fill(first: int, last: int, start: int, stop: int) -> None:
        given, places = (array[first:last, None, start:stop] for array in (values, indices))
        target = out[first:last, :, start:stop]
        if out.shape[1] <= _SHORT_AXIS and out.shape[2] > 1:
            target[...] = where(places == np.arange(origin, origin + out.shape[1])[:, None], given, 0)
        else:
            target[...] = 0
            np.put_along_axis(target, places - origin, given, 1)

    _in_parts(out, fill)


def extreme_into(x: Array, axis: int, largest: bool, values: Array, indices: Array) -> None:
    """`extreme` on all threads, written to the given arrays, with the indices counted from 1 as Lua keeps them."""
    if cuda.takes(x):
        cuda.extreme(x, axis, largest, values, indices, origin=1)
        return
    if not are_contiguous(x, values, indices):
        values[...], places = extreme(x, axis, largest)
        indices[...] = places + 1
        return
    x = _three_axes(x, axis)
    values, indices = (array.reshape(len(x), -1) for array in (values, indices))

    def reduce(first: int, last: int, start: int, stop: int) -> None:
        best, places = extreme(x[first:last, :, start:stop], 1, largest)
        values[first:last, start:stop] = best[:, 0]
        np.add(places[:, 0], 1, out=indices[first:last, start:stop])

    _in_parts(x, reduce)


def are_contiguous(*arrays: Array) -> bool:
    return all(isinstance(array, np.ndarray) and array.flags.c_contiguous for array in arrays)


def _three_axes(x: Array, axis: int) -> Array:
    return x.reshape(prod(x.shape[:axis]), x.shape[axis], -1)


def _in_parts(x: Array, task: Callable[[int, int, int, int], None]) -> None:
    """Calls `task` with ranges of the first and the last axis that together cover `x`."""
    outer, length, inner = x.shape
    width = min(inner, max(_BLOCK // length, 1024), 4096)
    height = max(_BLOCK // (length * width), 1)
    parts = [
        (first, min(first + height, outer), start, min(start + width, inner))
        for first in range(0, outer, height)
        for start in range(0, inner, width)
    ]
    for_each(lambda part: task(*part), parts)
