"""Activations that exporters and fused inference know by name."""

from __future__ import annotations

import numpy as np

from nn.ops.backend import Array, namespace
from nn.ops.dispatch import Trait, composite, like_input, op
from nn.ops.elementwise import absolute, equal, exp, log, minimum, tanh, where
from nn.ops.shape import along_channels, narrow


def zero_for(x: Array) -> Array:
    """Zero, to compare `x` with. NumPy's maximum is three times faster between two arrays than against a scalar."""
    return np.zeros(x.shape[-2:], x.dtype) if isinstance(x, np.ndarray) else x.dtype.type(0)


@op(like_input, Trait.ACTIVATION)
def relu(x: Array, keep_nan: bool = True) -> Array:
    """max(x, 0). Torch7's ReLU keeps NaN when in place, and turns it into 0 otherwise.

    Args:
        keep_nan: Whether NaN stays NaN.
    """
    xp = namespace(x)
    return (xp.maximum if keep_nan else xp.fmax)(x, zero_for(x))


@op(like_input, Trait.ACTIVATION)
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + namespace(x).exp(-x))


@op(like_input, Trait.ACTIVATION)
def clip(x: Array, low: float, high: float) -> Array:
    """Limits each element to [low, high]. NaN stays NaN.

    Args:
        low, high: The bounds.
    """
    return namespace(x).clip(x, x.dtype.type(low), x.dtype.type(high))


@op(None, Trait.ACTIVATION)
def leaky_relu(x: Array, slope: float) -> Array:
    """x where it is positive, and slope x elsewhere.

    Args:
        slope: A number.
    """
    return where(x > 0, x, x * slope)


@composite
def prelu(x: Array, slopes: Array) -> Array:
    """A leaky ReLU with one slope for all, or one for each channel.

    Args:
        slopes: A vector.
    """
    return where(x > 0, x, x * along_channels(slopes, x.ndim))


@op(like_input)
def softmax(x: Array, axis: int) -> Array:
    """exp(x) over its sum along an axis.

    Args:
        axis: The axis along which it works.
    """
    powers = namespace(x).exp(x - x.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


@op(like_input)
def log_softmax(x: Array, axis: int) -> Array:
    """The logarithm of `softmax`, computed without underflow.

    Args:
        axis: The axis along which it works.
    """
    xp = namespace(x)
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


def _log1p(x: Array) -> Array:
    """log(1 + x), corrected for the rounding of the sum so that a tiny x is not lost."""
    total = 1 + x
    return where(equal(total, 1), x, log(total) * (x / (total - 1)))


@op(None, Trait.ACTIVATION)
def elu(x: Array, alpha: float) -> Array:
    """x where it is positive, and alpha (exp(x) - 1) elsewhere.

    Args:
        alpha: How far below zero the result can go.
    """
    return where(x <= 0, (exp(x) - 1) * alpha, x)


@op(None, Trait.ACTIVATION)
def softplus(x: Array, beta: float, threshold: float) -> Array:
    """log(1 + exp(beta x)) / beta, or x itself where beta x exceeds the threshold.

    Args:
        beta: The sharpness of the bend.
        threshold: Where the function becomes linear.
    """
    scaled = x * beta
    return where(scaled > threshold, x, _log1p(exp(minimum(scaled, threshold))) / beta)


@op(None, Trait.ACTIVATION)
def softsign(x: Array) -> Array:
    """x / (1 + |x|)."""
    return x / (1 + absolute(x))


@op(None, Trait.ACTIVATION)
def log_sigmoid(x: Array) -> Array:
    """log(1 / (1 + exp(-x)))."""
    return minimum(x, 0) - log(1 + exp(-absolute(x)))


@op(None, Trait.ACTIVATION)
def tanh_shrink(x: Array) -> Array:
    """x - tanh(x)."""
    return x - tanh(x)


@op(None, Trait.ACTIVATION)
def hard_tanh(x: Array, low: float, high: float, keep_nan: bool = True) -> Array:
    """`clip`, but NaN becomes `high` unless it is kept.

    Args:
        low, high: The bounds.
        keep_nan: Whether NaN stays NaN.
    """
    clipped = clip(x, low, high)
    return clipped if keep_nan else where(x <= high, clipped, high)


@op(None, Trait.ACTIVATION)
def hard_shrink(x: Array, width: float) -> Array:
    """Zero within `width` of zero and for NaN; x elsewhere.

    Args:
        width: Half the width of the dead zone.
    """
    return where(absolute(x) > width, x, 0)


@op(None, Trait.ACTIVATION)
def soft_shrink(x: Array, width: float) -> Array:
    """Zero within `width` of zero and for NaN; elsewhere x moved towards zero by `width`.

    Args:
        width: Half the width of the dead zone.
    """
    return where(x > width, x - width, where(x < -width, x + width, 0))


@composite
def glu(x: Array, axis: int) -> Array:
    """The first half of an axis, times the sigmoid of the second.

    Args:
        axis: The axis along which it works.
    """
    half = x.shape[axis] // 2
    return narrow(x, axis, 0, half) * sigmoid(narrow(x, axis, half, half))
