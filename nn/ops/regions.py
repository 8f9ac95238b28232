"""Pooling over regions that are not evenly spaced. Arrays are batch x channels x *spatial.

Regions are boxes, so they are reduced one axis at a time. Their `cells` along an axis are the positions that each
covers, as regions x cells, or as batch x channels x regions x cells where maps differ.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from nn.ops.backend import Array, Device, device_of, namespace
from nn.ops.dispatch import composite
from nn.ops.elementwise import cast, floor, maximum, minimum, where
from nn.ops.extremes import extreme
from nn.ops.indexing import gather, take
from nn.ops.pool import max_pool_gradient
from nn.ops.reduce import reduce_sum
from nn.ops.resample import along_axis, size_as_array
from nn.ops.shape import arange, expand, reshape, select, unsqueeze
from nn.ops.sizes import Shape, replaced

_LOWEST_FLOAT = float(np.finfo(np.float32).min)


def _regions(x: Array, cells: Array, axis: int) -> Array:
    """`x` with an axis replaced by regions x cells."""
    if cells.ndim == 2:
        return take(x, cells, axis)
    count = prod(cells.shape[2:])
    indices = reshape(cells, replaced((*x.shape[:2], *[1] * (x.ndim - 2)), axis, count))
    picked = gather(x, expand(indices, replaced(x.shape, axis, count)), axis)
    return reshape(picked, replaced(x.shape, axis, *cells.shape[2:]))


def region_max(x: Array, cells: Sequence[Array], lowest: float = -np.inf) -> tuple[Array, Array]:
    """Each region's maximum, and the flat 0-based place of the first one in its map.

    NaN is skipped. A region with nothing above `lowest` gives that, at place -1.
    """
    x = where(x > lowest, x, lowest)
    places = expand(reshape(arange(prod(x.shape[2:]), np.int64, device_of(x)), (1, 1, *x.shape[2:])), x.shape)
    for axis in reversed(range(2, x.ndim)):
        x, first = extreme(_regions(x, cells[axis - 2], axis), axis + 1)
        places = gather(_regions(places, cells[axis - 2], axis), first, axis + 1)
        x, places = (reshape(kept, replaced(kept.shape, axis + 1)) for kept in (x, places))
    return x, where(x > lowest, places, -1)


def adaptive_bounds(length: int, count: int, device: Device, *, exact: bool) -> tuple[Array, Array]:
    """Where each of `count` regions that cover `length` cells starts, and where it has ended.

    Torch7's max pooling is not `exact`: it divides before it multiplies, in float32, and may take in one cell more.
    """
    total, first = size_as_array(length, device), arange(count, np.float32, device)
    if exact:  # half a step inwards, for a runtime that multiplies by 1 / count and so misses a whole quotient
        start, end = (first * total + 0.5) / count, ((first + 1) * total - 0.5) / count
    else:
        start, end = first / count * total, (first + 1) / count * total
    return cast(floor(start), np.int64), cast(-floor(-end), np.int64)


def _adaptive_cells(x: Array, axis: int, count: int, *, exact: bool) -> tuple[Array, Array]:
    """The regions' cells, of which a short region repeats its last, and whether each is no such repeat."""
    start, end = (unsqueeze(edge, 1) for edge in adaptive_bounds(x.shape[axis], count, device_of(x), exact=exact))
    cells = start + arange(x.shape[axis] // count + 2, np.int64, device_of(x))
    return minimum(cells, end - 1), cells < end


@composite
def adaptive_avg_pool(x: Array, size: Shape) -> Array:
    """Maps of `size`, of the means over regions that together cover the input.

    Args:
        size: The result's spatial sizes.
    """
    for axis, count in enumerate(size, 2):
        cells, counted = _adaptive_cells(x, axis, count, exact=True)
        sums = reduce_sum(where(along_axis(counted, axis, x.ndim + 1), take(x, cells, axis), 0), axis + 1)
        x = sums / along_axis(reduce_sum(cast(counted, x.dtype), 1), axis, x.ndim)
    return x


def adaptive_avg_pool_gradient(grad: Array, size: Shape) -> Array:
    """The gradient of `adaptive_avg_pool` for an input whose maps have `size`."""
    for axis, length in enumerate(size, 2):
        start, end = adaptive_bounds(length, grad.shape[axis], device_of(grad), exact=True)
        cells = namespace(grad).arange(length)
        covered = ((cells >= start[:, None]) & (cells < end[:, None])).astype(grad.dtype)
        grad = (grad.swapaxes(axis, -1) @ (covered / covered.sum(axis=1, keepdims=True))).swapaxes(axis, -1)
    return grad


def _adaptive_max(x: Array, size: Shape) -> tuple[Array, Array]:
    cells = [_adaptive_cells(x, axis, count, exact=False)[0] for axis, count in enumerate(size, 2)]
    return region_max(x, cells, _LOWEST_FLOAT)


@composite
def adaptive_max_pool(x: Array, size: Shape) -> Array:
    """Maps of `size`, of the maxima over regions that together cover the input. None is below the lowest float32.

    Args:
        size: The result's spatial sizes.
    """
    return _adaptive_max(x, size)[0]


def adaptive_max_pool_gradient(x: Array, grad: Array) -> Array:
    return max_pool_gradient(grad, _adaptive_max(x, grad.shape[2:])[1], x.shape[2:])


@composite
def fractional_max_pool(x: Array, samples: Array, kernel: Shape, size: Shape) -> tuple[Array, Array]:
    """As `max_pool`, with `size` windows at uneven steps (Graham, 2014).

    Args:
        samples: A number in [0, 1) for each map and spatial axis, the last axis first, which sets the steps.
        kernel: A window's sizes.
        size: The result's spatial sizes.
    """
    device, cells = device_of(x), []
    for axis, (side, count) in enumerate(zip(kernel, size)):
        sample = unsqueeze(select(samples, 2, len(size) - 1 - axis), 2)
        last, final = (cast(size_as_array(n, device), x.dtype) for n in (x.shape[2 + axis] - side, count - 1))
        step, numbers = last / maximum(final, 1), arange(count, x.dtype, device)
        starts = where(numbers < final, floor((numbers + sample) * step) - floor(sample * step), last)
        cells.append(unsqueeze(cast(starts, np.int64), 3) + arange(side, np.int64, device))
    return region_max(x, cells)
