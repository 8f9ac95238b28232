"""Further activations that PyTorch or ONNX know by name, each written in other ops."""

from __future__ import annotations

from nn.ops.activation import clip, sigmoid
from nn.ops.backend import Array
from nn.ops.dispatch import composite
from nn.ops.elementwise import absolute, equal, exp, log, minimum, tanh, where
from nn.ops.shape import narrow


def _log1p(x: Array) -> Array:
    """log(1 + x), corrected for the rounding of the sum so that a tiny x is not lost."""
    total = 1 + x
    return where(equal(total, 1), x, log(total) * (x / (total - 1)))


@composite
def elu(x: Array, alpha: float) -> Array:
    return where(x <= 0, (exp(x) - 1) * alpha, x)


@composite
def softplus(x: Array, beta: float, threshold: float) -> Array:
    """log(1 + exp(beta x)) / beta, or x itself where beta x exceeds the threshold."""
    scaled = x * beta
    return where(scaled > threshold, x, _log1p(exp(minimum(scaled, threshold))) / beta)


@composite
def softsign(x: Array) -> Array:
    return x / (1 + absolute(x))


@composite
def log_sigmoid(x: Array) -> Array:
    return minimum(x, 0) - log(1 + exp(-absolute(x)))


@composite
def tanh_shrink(x: Array) -> Array:
    return x - tanh(x)


@composite
def hard_tanh(x: Array, low: float, high: float, keep_nan: bool = True) -> Array:
    """`clip`, but NaN becomes `high` unless it is kept."""
    clipped = clip(x, low, high)
    return clipped if keep_nan else where(x <= high, clipped, high)


@composite
def hard_shrink(x: Array, width: float) -> Array:
    """Zero within `width` of zero and for NaN; x elsewhere."""
    return where(absolute(x) > width, x, 0)


@composite
def soft_shrink(x: Array, width: float) -> Array:
    """Zero within `width` of zero and for NaN; elsewhere x moved towards zero by `width`."""
    return where(x > width, x - width, where(x < -width, x + width, 0))


@composite
def glu(x: Array, axis: int) -> Array:
    """The first half of an axis, times the sigmoid of the second."""
    half = x.shape[axis] // 2
    return narrow(x, axis, 0, half) * sigmoid(narrow(x, axis, half, half))
