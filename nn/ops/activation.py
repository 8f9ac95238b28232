"""Activations that exporters and fused inference know by name."""

from __future__ import annotations

import numpy as np

from nn.ops.backend import Array, namespace
from nn.ops.dispatch import composite, like_input, op
from nn.ops.elementwise import where
from nn.ops.shape import along_channels


def zero_for(x: Array) -> Array:
    """Zero, to compare `x` with. NumPy's maximum is three times faster between two arrays than against a scalar."""
    return np.zeros(x.shape[-2:], x.dtype) if isinstance(x, np.ndarray) else x.dtype.type(0)


@op(like_input)
def relu(x: Array, keep_nan: bool = True) -> Array:
    """max(x, 0). Torch7's ReLU keeps NaN when in place, and turns it into 0 otherwise."""
    xp = namespace(x)
    return (xp.maximum if keep_nan else xp.fmax)(x, zero_for(x))


@op(like_input)
def sigmoid(x: Array) -> Array:
    return 1 / (1 + namespace(x).exp(-x))


@op(like_input)
def clip(x: Array, low: float, high: float) -> Array:
    """Limits each element to [low, high]. NaN stays NaN."""
    return namespace(x).clip(x, x.dtype.type(low), x.dtype.type(high))


@composite
def leaky_relu(x: Array, slope: float) -> Array:
    return where(x > 0, x, x * slope)


@composite
def prelu(x: Array, slopes: Array) -> Array:
    """A leaky ReLU with one slope for all, or one for each channel."""
    return where(x > 0, x, x * along_channels(slopes, x.ndim))


@op(like_input)
def softmax(x: Array, axis: int) -> Array:
    powers = namespace(x).exp(x - x.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


@op(like_input)
def log_softmax(x: Array, axis: int) -> Array:
    xp = namespace(x)
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))
