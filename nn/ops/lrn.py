"""Local response normalisation across channels (Krizhevsky, Sutskever and Hinton, 2012)."""

from __future__ import annotations

from math import prod

from nn.ops.backend import Array
from nn.ops.dispatch import composite
from nn.ops.elementwise import power
from nn.ops.pool import avg_pool
from nn.ops.shape import pad, reshape
from nn.ops.window import Window


def _channel_means(x: Array, before: int, after: int) -> Array:
    """The mean over each channel and its neighbours, of which those that do not exist count as zero."""
    rows = reshape(x, (x.shape[0], 1, x.shape[1], prod(x.shape[2:])))
    rows = pad(rows, [(0, 0), (0, 0), (before, after), (0, 0)])
    return reshape(avg_pool(rows, Window((before + 1 + after, 1), (1, 1), (0, 0))), x.shape)


def _scale(x: Array, size: int, alpha: float, k: float) -> Array:
    return _channel_means(x * x, (size - 1) // 2, size // 2) * alpha + k


@composite
def local_response_norm(x: Array, size: int, alpha: float, beta: float, k: float) -> Array:
    """x / (k + alpha * mean of x^2 over `size` channels)^beta. An even window reaches one further up than down."""
    return x * power(_scale(x, size, alpha, k), -beta)


def local_response_norm_gradient(
    x: Array, grad: Array, size: int, alpha: float, beta: float, k: float, *, seen: Array, y: Array
) -> Array:
    """As in Torch7, the scale is that of the input `seen` going forward, and `x` and the output `y` are as by now."""
    scale = _scale(seen, size, alpha, k)
    shared = _channel_means(grad * y / scale, size // 2, (size - 1) // 2)
    return grad * power(scale, -beta) - x * shared * (2 * alpha * beta)
