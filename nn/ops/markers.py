"""Composites that tell an exporter how a step trains, which its forward pass alone does not show."""

from __future__ import annotations

from nn.ops.activation import clip, leaky_relu
from nn.ops.backend import Array
from nn.ops.dispatch import composite
from nn.ops.elementwise import absolute, sqrt
from nn.ops.indexing import take
from nn.ops.reduce import reduce_mean
from nn.ops.shape import along_channels


@composite
def scale_gradient(x: Array, factor: float) -> Array:
    """`x` itself. On the way back, its gradient is multiplied by `factor`.

    Args:
        factor: A number.
    """
    return x


@composite
def passing_clip(x: Array, low: float, high: float) -> Array:
    """`clip`, through which the whole gradient passes."""
    return clip(x, low, high)


@composite
def rising_absolute(x: Array) -> Array:
    """|x|, whose slope at zero is 1."""
    return absolute(x)


@composite
def randomized_relu(x: Array, lower: float, upper: float) -> Array:
    """A leaky ReLU with the mean of the slopes, between which it draws in training."""
    return leaky_relu(x, (lower + upper) / 2)


@composite
def embedding(weight: Array, indices: Array, padding_index: int | None = None, by_frequency: bool = False) -> Array:
    """The rows of `weight` at the `indices`.

    Args:
        weight: The table, with a row for each index.
        indices: Long, and counted from 0.
        padding_index: The row that gets no gradient, or None.
        by_frequency: Whether each row's gradient is divided by how often it was taken.
    """
    return take(weight, indices, 0)


@composite
def instance_norm(x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array:
    """Standardises each map of batch x channels x *spatial by its own statistics, then scales and shifts it.

    Args:
        weight, bias: A factor and a shift for each channel. Either may be None.
        eps: Keeps the divisor from being zero.
    """
    axes = tuple(range(2, x.ndim))
    centred = x - reduce_mean(x, axes, keepdims=True)
    y = centred / sqrt(reduce_mean(centred * centred, axes, keepdims=True) + eps)
    y = y if weight is None else y * along_channels(weight, x.ndim)
    return y if bias is None else y + along_channels(bias, x.ndim)
