"""Pooling over fixed windows of any rank."""

from __future__ import annotations

from math import prod
from typing import Any, Literal

import numpy as np

from nn.ops.backend import Array, namespace
from nn.ops.dispatch import Spec, composite, op
from nn.ops.elementwise import maximum
from nn.ops.indexing import scatter, scatter_add
from nn.ops.shape import reshape
from nn.ops.sizes import Shape, replaced
from nn.ops.window import Window, gather_patches, scatter_patches

Divisor = Literal["none", "inside", "padded"]
"""What a window's sum is divided by: 1, its elements inside the input, or those inside the padded input."""


def _pooled(x: Array, window: Window, **_: Any) -> Spec:
    return Spec((*x.shape[:2], *window.output_size(x.shape[2:])))


def _pooled_with_indices(x: Array, window: Window) -> list[Spec]:
    values = _pooled(x, window)
    return [values, Spec(values.shape, np.int64)]


@op(_pooled_with_indices)
def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    """Each window's maximum, and the flat 0-based place of the first one in its map.

    NaN is skipped. A window with nothing above -inf gives -inf at place -1.
    """
    xp, rank = namespace(x), window.rank
    patches = gather_patches(xp.fmax(x, x.dtype.type(-np.inf)), window, -np.inf)
    counts = patches.shape[2 + rank :]
    rows = patches.transpose(0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))
    rows = rows.reshape(*x.shape[:2], *counts, -1)
    taps = rows.argmax(axis=-1)
    values = xp.take_along_axis(rows, taps[..., None], -1)[..., 0]
    places: Array = 0
    for axis in range(rank):
        tap = taps // prod(window.kernel[axis + 1 :]) % window.kernel[axis]
        start = xp.arange(counts[axis]) * window.stride[axis] - window.padding[axis]
        position = start.reshape(replaced((1,) * rank, axis, -1)) + tap * window.dilation[axis]
        places = places * x.shape[2 + axis] + position
    return values, xp.where(values > -np.inf, places, -1).astype(np.int64, copy=False)


def max_pool_gradient(grad: Array, places: Array, size: Shape) -> Array:
    """Sends each gradient to the place of its maximum, in maps of `size`."""
    flat = (*grad.shape[:2], -1)
    routed = namespace(grad).where(places >= 0, grad, grad.dtype.type(0))
    result = scatter_add(routed.reshape(flat), maximum(places, 0).reshape(flat), 2, prod(size))
    return result.reshape(*grad.shape[:2], *size)


@composite
def max_unpool(x: Array, places: Array, size: Shape) -> Array:
    """Maps of `size` that are zero but for each element of `x` at its flat 0-based place."""
    flat = (*x.shape[:2], prod(x.shape[2:]))
    return reshape(scatter(reshape(x, flat), reshape(places, flat), 2, prod(size)), (*x.shape[:2], *size))


def _divisors(like: Array, window: Window, size: Shape, divisor: Divisor) -> Array:
    xp = namespace(like)
    total: Array = xp.ones((1,) * window.rank, like.dtype)
    for axis, count in enumerate(window.output_size(size) if divisor != "none" else ()):
        margin = window.padding[axis] if divisor == "padded" else 0
        start = xp.arange(count) * window.stride[axis] - window.padding[axis]
        length = xp.minimum(start + window.kernel[axis], size[axis] + margin) - xp.maximum(start, -margin)
        total = total * length.astype(like.dtype).reshape(replaced((1,) * window.rank, axis, -1))
    return total


@op(_pooled)
def avg_pool(x: Array, window: Window, divisor: Divisor = "padded") -> Array:
    """Each window's sum over its divisor. The window is not dilated."""
    sums = gather_patches(x, window).sum(axis=tuple(range(2, 2 + window.rank)))
    return sums / _divisors(x, window, x.shape[2:], divisor)


def avg_pool_gradient(grad: Array, window: Window, size: Shape, divisor: Divisor = "padded") -> Array:
    """The gradient of `avg_pool` for an input whose maps have `size`."""
    shares = grad / _divisors(grad, window, size, divisor)
    lead, counts = grad.shape[:2], grad.shape[2:]
    shares = shares.reshape(*lead, *[1] * window.rank, *counts)
    return scatter_patches(namespace(grad).broadcast_to(shares, (*lead, *window.kernel, *counts)), window, size)
