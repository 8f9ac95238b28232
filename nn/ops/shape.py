"""Ops that make or rearrange elements without computing on them. Axes and positions are 0-based."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

from nn.errors import RangeError, ShapeError
from nn.ops.backend import Array, Device, device_of, namespace, namespace_on
from nn.ops.dispatch import Spec, Trait, like_input, op
from nn.ops.sizes import Shape, checked_axis, describe, example, is_rearranged, replaced, same_shape, same_size

PadMode = Literal["constant", "reflect", "edge", "wrap"]


@op(lambda shape, value, dtype, device: Spec(shape, dtype, device))
def full(shape: Shape, value: float, dtype: Any, device: Device) -> Array:
    """An array of one value.

    Args:
        shape: The result's shape.
        value: A number.
        dtype: The result's element type.
        device: "cpu" or "cuda".
    """
    return namespace_on(device).full(shape, value, dtype)


def full_like(x: Array, value: float, shape: Shape | None = None) -> Array:
    """An array of `value` with the type and device of `x`, and its shape unless another is given.

    Args:
        value: A number.
        shape: The result's shape.
    """
    return full(x.shape if shape is None else shape, value, x.dtype, device_of(x))


@op(lambda count, dtype, device: Spec((count,), dtype, device))
def arange(count: int, dtype: Any, device: Device) -> Array:
    """The vector 0, 1, ..., count - 1.

    Args:
        count: Its length.
        dtype: The result's element type.
        device: "cpu" or "cuda".
    """
    return namespace_on(device).arange(count, dtype=dtype)


def _reshaped(x: Array, shape: Shape) -> Spec:
    if not same_size(prod(shape), x.size):
        raise ShapeError(f"cannot view {describe(x.shape)} as {describe(shape)}")
    return Spec(tuple(shape))


@op(_reshaped, Trait.REARRANGEMENT)
def reshape(x: Array, shape: Shape) -> Array:
    """`x` in a shape that is given in full. The arrays' own `reshape` method also takes a -1.

    Args:
        shape: The result's shape.
    """
    return x.reshape(shape)


def completed(shape: Sequence[int], count: int) -> Shape:
    """`shape` with its -1, if it has one, replaced by the size that gives `count` elements."""
    known = prod(size for size in shape if example(size) != -1)
    return tuple(count // known if example(size) == -1 and example(known) else size for size in shape)


def shaped_like(x: Array, shape: Shape) -> Array:
    """`x` in `shape`. Torch7 pairs the elements of two tensors by count, and never broadcasts.

    Args:
        shape: The result's shape.
    """
    if not is_rearranged(x.shape, shape) and same_shape(x.shape, shape):
        return x
    if not same_size(x.size, prod(shape)):
        raise ShapeError(f"expected as many elements as in {describe(shape)}, got {describe(x.shape)}")
    return reshape(x, shape)


def unsqueeze(x: Array, axis: int) -> Array:
    """`x` with a new axis of size 1.

    Args:
        axis: Where it goes.
    """
    axis = checked_axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def along_channels(vector: Array, rank: int) -> Array:
    """A vector with one entry per channel, shaped to broadcast along axis 1 of an array of `rank`.

    Args:
        vector: One number for each channel.
        rank: That of the array that it will meet.
    """
    return vector if rank <= 2 else reshape(vector, (vector.size, *[1] * (rank - 2)))


@op(lambda x, axes: Spec(tuple(x.shape[axis] for axis in axes)), Trait.REARRANGEMENT)
def transpose(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with its axes in another order.

    Args:
        axes: For each axis of the result, the one of `x` that it is.
    """
    return x.transpose(axes)


def swap_axes(x: Array, first: int, second: int) -> Array:
    """`x` with two axes exchanged.

    Args:
        first, second: The axes.
    """
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return transpose(x, tuple(axes))


def _narrowed(x: Array, axis: int, start: int, length: int) -> Spec:
    shape = replaced(x.shape, axis, length)
    first, count, size = example(start), example(length), example(x.shape[axis])
    if first < 0 or count < 1 or first + count > size:
        raise RangeError(f"cannot take {count} elements after the first {first} from a dimension of {size}")
    return Spec(shape)


@op(_narrowed, Trait.REARRANGEMENT)
def narrow(x: Array, axis: int, start: int, length: int) -> Array:
    """A run of slices of `x` along an axis.

    Args:
        axis: The axis along which it works.
        start, length: The first slice, and how many.
    """
    _narrowed(x, axis, start, length)
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, start + length),)]


@op(None, Trait.REARRANGEMENT)
def select(x: Array, axis: int, index: int) -> Array:
    """One slice of `x`, without that axis.

    Args:
        axis: The axis along which it works.
        index: Which slice.
    """
    return reshape(narrow(x, axis, index, 1), replaced(x.shape, axis))


@op(lambda x, shape: Spec(tuple(shape)))
def expand(x: Array, shape: Shape) -> Array:
    """`x` repeated along its axes of size 1.

    Args:
        shape: The result's shape.
    """
    return namespace(x).broadcast_to(x, shape)


def _joined(arrays: Sequence[Array], axis: int) -> Spec:
    first = arrays[0].shape
    for x in arrays[1:]:
        if x.ndim != len(first) or not same_shape(replaced(x.shape, axis), replaced(first, axis)):
            raise ShapeError(
                f"cannot join {describe(first)} and {describe(x.shape)} along dimension {axis % len(first) + 1}"
            )
    return Spec(replaced(first, axis, sum(x.shape[axis] for x in arrays)))


@op(_joined, Trait.REARRANGEMENT)
def concat(arrays: Sequence[Array], axis: int) -> Array:
    """The arrays end to end along an axis.

    Args:
        arrays: Of equal sizes along the other axes.
        axis: The axis along which it works.
    """
    _joined(arrays, axis)
    return namespace(arrays[0]).concatenate(arrays, axis)


@op(None, Trait.REARRANGEMENT)
def stack(arrays: Sequence[Array], axis: int) -> Array:
    """The arrays side by side along a new axis.

    Args:
        arrays: Of one shape.
        axis: Where the new axis goes.
    """
    return concat([unsqueeze(x, axis) for x in arrays], axis)


@op(like_input, Trait.REARRANGEMENT)
def flip(x: Array, axis: int) -> Array:
    """`x` in reverse order along an axis.

    Args:
        axis: The axis along which it works.
    """
    return namespace(x).flip(x, axis)


@op(lambda x, widths, **_: Spec(tuple(size + sum(pair) for size, pair in zip(x.shape, widths))))
def pad(x: Array, widths: Sequence[tuple[int, int]], mode: PadMode = "constant", value: float = 0) -> Array:
    """Adds (before, after) elements along every axis. Widths are not negative: `narrow` crops.

    Args:
        widths: A pair for each axis.
        mode: As for `numpy.pad`.
        value: What the constant mode fills in.
    """
    xp = namespace(x)
    if mode != "constant":
        return xp.pad(x, tuple(widths), mode)
    padded = xp.full(tuple(size + sum(pair) for size, pair in zip(x.shape, widths)), value, x.dtype)
    padded[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, widths))] = x
    return padded
