"""Pooling over fixed windows of any rank."""

from __future__ import annotations

from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np

from nn.ops.backend import Array, namespace
from nn.ops.dispatch import Spec, composite, op
from nn.ops.elementwise import maximum, where
from nn.ops.extremes import first_match
from nn.ops.indexing import scatter, scatter_add
from nn.ops.shape import reshape
from nn.ops.sizes import Shape, replaced
from nn.ops.window import Window, gather_patches, scatter_patches

_MOST_TAPS = 64  # up to here, a pass over the maps for each position in the kernel beats a reduction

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

    Args:
        window: The kernel's size, stride, padding and dilation.
    """
    xp, rank = namespace(x), window.rank
    patches = gather_patches(x, window, -np.inf)
    values, counts = _best(patches, window), patches.shape[2 + rank :]
    if prod(window.kernel) > _MOST_TAPS:
        found = patches == values.reshape(*x.shape[:2], *[1] * rank, *counts)
        taps = found.reshape(*x.shape[:2], -1, *counts).argmax(axis=2)
    else:
        taps = first_match(_taps(patches, window), values)
    corners = offsets = xp.zeros((), np.int64)
    for size, count, kernel, stride, padding, gap in zip(
        x.shape[2:], counts, window.kernel, window.stride, window.padding, window.dilation
    ):
        corners = corners[..., None] * size + xp.arange(count) * stride - padding
        offsets = offsets[..., None] * size + xp.arange(kernel) * gap
    places = offsets.reshape(-1).take(taps)
    places += corners + 1
    places *= values > -np.inf
    places -= 1
    return values, places


def max_pool_values(x: Array, window: Window) -> Array:
    """The maxima of `max_pool` without their places."""
    return _best(gather_patches(x, window, -np.inf), window)


def _best(patches: Array, window: Window) -> Array:
    xp, lowest = namespace(patches), patches.dtype.type(-np.inf)
    if prod(window.kernel) > _MOST_TAPS:
        return xp.fmax(patches, lowest).max(axis=tuple(range(2, 2 + window.rank)))
    best = None
    for tap in _taps(patches, window):
        best = xp.fmax(tap, lowest) if best is None else xp.fmax(best, tap, out=best)
    return best


def _taps(patches: Array, window: Window) -> list[Array]:
    return [patches[(slice(None), slice(None), *tap)] for tap in product(*map(range, window.kernel))]


def max_pool_gradient(grad: Array, places: Array, size: Shape) -> Array:
    """Sends each gradient to the place of its maximum, in maps of `size`."""
    flat = (*grad.shape[:2], -1)
    routed = where(places >= 0, grad, 0)
    result = scatter_add(routed.reshape(flat), maximum(places, 0).reshape(flat), 2, prod(size))
    return result.reshape(*grad.shape[:2], *size)


@composite
def max_unpool(x: Array, places: Array, size: Shape) -> Array:
    """Maps of `size` that are zero but for each element of `x` at its flat 0-based place.

    Args:
        places: What `max_pool` gave.
        size: The result's spatial sizes.
    """
    flat = (*x.shape[:2], prod(x.shape[2:]))
    return reshape(scatter(reshape(x, flat), reshape(places, flat), 2, prod(size)), (*x.shape[:2], *size))


def window_divisors(like: Array, window: Window, size: Shape, divisor: Divisor) -> Array:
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
    """Each window's sum over its divisor. The window is not dilated.

    Args:
        window: The kernel's size, stride, padding and dilation.
        divisor: "none" for 1, "inside" for the elements inside the input, "padded" for those inside its padding.
    """
    patches = gather_patches(x, window)
    if prod(window.kernel) > min(_MOST_TAPS, prod(patches.shape[2 + window.rank :])):
        sums = patches.sum(axis=tuple(range(2, 2 + window.rank)))
    else:
        sums = sum(_taps(patches, window))
    return sums / window_divisors(x, window, x.shape[2:], divisor)


def avg_pool_gradient(grad: Array, window: Window, size: Shape, divisor: Divisor = "padded") -> Array:
    """The gradient of `avg_pool` for an input whose maps have `size`."""
    shares = grad / window_divisors(grad, window, size, divisor)
    lead, counts = grad.shape[:2], grad.shape[2:]
    shares = shares.reshape(*lead, *[1] * window.rank, *counts)
    return scatter_patches(namespace(grad).broadcast_to(shares, (*lead, *window.kernel, *counts)), window, size)
