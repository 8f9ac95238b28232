"""Norms of vectors, and normalisation over a batch or across channels, which lie along axis 1."""

from __future__ import annotations

from math import inf, prod

import numpy as np

from nn.ops import cuda
from nn.ops.backend import Array
from nn.ops.dispatch import composite
from nn.ops.elementwise import absolute, power, sqrt
from nn.ops.pool import avg_pool
from nn.ops.reduce import reduce_max, reduce_mean, reduce_sum
from nn.ops.shape import along_channels, pad, reshape
from nn.ops.window import Window

_LONGEST_RUN = 1 << 14


def other_axes(x: Array) -> tuple[int, ...]:
    """Every axis but the channels'."""
    return (0, *range(2, x.ndim))


def channel_sums(x: Array, factor: Array | None = None) -> Array:
    """Each channel's sum of `x`, or of `x * factor`, for a backward pass."""
    if not isinstance(x, np.ndarray) or x.ndim < 3:
        return reduce_sum(x if factor is None else x * factor, other_axes(x))
    # Short runs are summed in one pass in their own type, and only their totals in double.
    length = x[0, 0].size if x[0, 0].size <= _LONGEST_RUN else x.shape[-1]
    runs = [array.reshape(*x.shape[:2], -1, length) for array in (x, factor) if array is not None]
    return reduce_sum(np.einsum(",".join(["ncrl"] * len(runs)) + "->ncr", *runs), (0, 2))


@composite
def channel_moments(x: Array) -> tuple[Array, Array]:
    """The mean and the biased variance of each channel."""
    mean = reduce_mean(x, other_axes(x))
    centred = x - along_channels(mean, x.ndim)
    return mean, reduce_mean(centred * centred, other_axes(x))


@composite
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    momentum: float | None = None,
) -> Array:
    """(x - mean) / sqrt(variance + eps) * weight + bias, for each channel.

    Args:
        mean, variance: The statistics of each channel.
        weight, bias: A factor and a shift for each channel. Either may be None.
        eps: Keeps the divisor from being zero.
        momentum: Says that the statistics are running ones, which an exported layer goes on updating when it is
            trained. It has no effect on the result.
    """
    if cuda.takes_channels(x, mean, variance, weight, bias):
        return cuda.batch_norm(x, mean, variance, weight, bias, eps)
    gain = (1 if weight is None else weight) / sqrt(variance + eps)
    y = x - along_channels(mean, x.ndim)
    y *= along_channels(gain, x.ndim)
    if bias is not None:
        y += along_channels(bias, x.ndim)
    return y


@composite
def vector_norm(x: Array, axis: int, p: float = 2, eps: float = 0) -> Array:
    """(sum(|x|^p) + eps)^(1/p) along an axis, which stays with size 1. An infinite p gives max(|x|) + eps.

    Args:
        axis: The axis along which it works.
        p: The norm's order.
        eps: Keeps the divisor from being zero.
    """
    if p == inf:
        return reduce_max(absolute(x), axis, keepdims=True) + eps
    total = reduce_sum(x * x if p == 2 else power(absolute(x), p), axis, keepdims=True)
    total = total + eps if eps else total
    return sqrt(total) if p == 2 else power(total, 1 / p)


def _channel_means(x: Array, before: int, after: int) -> Array:
    """The mean over each channel and its neighbours, of which those that do not exist count as zero."""
    rows = reshape(x, (x.shape[0], 1, x.shape[1], prod(x.shape[2:])))
    rows = pad(rows, [(0, 0), (0, 0), (before, after), (0, 0)])
    return reshape(avg_pool(rows, Window((before + 1 + after, 1), (1, 1), (0, 0))), x.shape)


def _lrn_scale(x: Array, size: int, alpha: float, k: float) -> Array:
    return _channel_means(x * x, (size - 1) // 2, size // 2) * alpha + k


@composite
def local_response_norm(x: Array, size: int, alpha: float, beta: float, k: float) -> Array:
    """x / (k + alpha * mean of x^2 over `size` channels)^beta. An even window reaches one further up than down.

    Args:
        size: How many channels a window covers.
        alpha, beta, k: The formula's factor, exponent and offset.
    """
    return x * power(_lrn_scale(x, size, alpha, k), -beta)


def local_response_norm_gradient(
    x: Array, grad: Array, size: int, alpha: float, beta: float, k: float, *, seen: Array, y: Array
) -> Array:
    """As in Torch7, the scale is that of the input `seen` going forward, and `x` and the output `y` are as by now."""
    scale = _lrn_scale(seen, size, alpha, k)
    shared = _channel_means(grad * y / scale, size // 2, (size - 1) // 2)
    return grad * power(scale, -beta) - x * shared * (2 * alpha * beta)
