"""Ops that change the size of maps. Arrays are batch x channels x *spatial."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nn.ops.backend import Array, Device, device_of, namespace
from nn.ops.dispatch import composite
from nn.ops.elementwise import cast, floor, maximum, minimum
from nn.ops.indexing import one_hot, take
from nn.ops.reduce import reduce_max, reduce_sum
from nn.ops.shape import PadMode, arange, expand, reshape, transpose
from nn.ops.sizes import Shape


def size_as_array(size: int, device: Device) -> Array:
    """A size as a float32 array of one element, for arithmetic that symbols do not have."""
    return reduce_max(arange(size + 1, np.float32, device), keepdims=True)


def along_axis(vector: Array, axis: int, rank: int) -> Array:
    """An array shaped to broadcast along `axis` and the axes that follow it, in an array of `rank`."""
    return reshape(vector, (*vector.shape, *[1] * (rank - axis - vector.ndim)))


def _blocks(shape: Shape, side: int) -> Shape:
    """`shape` with an axis of `side` after each spatial one."""
    return (*shape[:2], *[size for length in shape[2:] for size in (length, side)])


@composite
def upsample_nearest(x: Array, scale: int) -> Array:
    """Repeats each element `scale` times along every spatial axis.

    Args:
        scale: A whole number.
    """
    blocks = expand(reshape(x, _blocks(x.shape, 1)), _blocks(x.shape, scale))
    return reshape(blocks, (*x.shape[:2], *[length * scale for length in x.shape[2:]]))


def upsample_nearest_gradient(grad: Array, scale: int) -> Array:
    blocks = grad.reshape(_blocks((*grad.shape[:2], *[length // scale for length in grad.shape[2:]]), scale))
    return reduce_sum(blocks, range(3, blocks.ndim, 2))


def neighbours(length: int, count: int, like: Array) -> tuple[Array, Array, Array]:
    """For `count` points spread from the first of `length` cells to the last: the cell on either side of each, and
    the second one's weight. Torch7 works these out in float32, whatever the tensor's type.
    """
    device = device_of(like)
    last = size_as_array(length - 1, device)
    points = arange(count, np.float32, device) * (last / maximum(size_as_array(count - 1, device), 1))
    lower = floor(points)
    return cast(lower, np.int64), cast(minimum(lower + 1, last), np.int64), cast(points - lower, like.dtype)


@composite
def resize_linear(x: Array, size: Shape) -> Array:
    """Linear interpolation along every spatial axis, with the corners of input and result aligned.

    Args:
        size: The result's spatial sizes.
    """
    for axis in reversed(range(2, x.ndim)):
        lower, upper, weight = neighbours(x.shape[axis], size[axis - 2], x)
        weight = along_axis(weight, axis, x.ndim)
        x = take(x, lower, axis) * (1 - weight) + take(x, upper, axis) * weight
    return x


def resize_linear_gradient(grad: Array, size: Shape) -> Array:
    """The gradient of `resize_linear` for an input whose maps have `size`."""
    for axis, length in enumerate(size, 2):
        lower, upper, weight = neighbours(length, grad.shape[axis], grad)
        weight = weight[:, None]
        shares = one_hot(lower, length, grad.dtype) * (1 - weight) + one_hot(upper, length, grad.dtype) * weight
        grad = (grad.swapaxes(axis, -1) @ shares).swapaxes(axis, -1)
    return grad


@composite
def pixel_shuffle(x: Array, factor: int) -> Array:
    """Interleaves each run of factor^2 channels into one map, `factor` times as high and as wide.

    Args:
        factor: How many times higher and wider the maps become.
    """
    samples, channels, height, width = x.shape
    planes = channels // (factor * factor)
    blocks = transpose(reshape(x, (samples, planes, factor, factor, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(blocks, (samples, planes, height * factor, width * factor))


def pixel_shuffle_gradient(grad: Array, factor: int) -> Array:
    samples, planes, height, width = grad.shape
    size = (height // factor, width // factor)
    blocks = grad.reshape(_blocks((samples, planes, *size), factor))
    return blocks.transpose(0, 1, 3, 5, 2, 4).reshape(samples, -1, *size)


def pad_gradient(grad: Array, widths: Sequence[tuple[int, int]], mode: PadMode) -> Array:
    """The gradient of `pad` in the modes "constant", "reflect" and "edge": each border goes back to its source."""
    xp = namespace(grad)
    for axis, (before, after) in enumerate(widths):
        if before or after:
            head, middle, tail = xp.split(grad.swapaxes(axis, -1), [before, grad.shape[axis] - after], -1)
            length, middle = middle.shape[-1], middle.copy()
            if mode == "reflect":
                middle[..., 1 : before + 1] += head[..., ::-1]
                middle[..., length - after - 1 : length - 1] += tail[..., ::-1]
            elif mode == "edge":
                middle[..., 0] += head.sum(axis=-1)
                middle[..., -1] += tail.sum(axis=-1)
            grad = middle.swapaxes(axis, -1)
    return grad
