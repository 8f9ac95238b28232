"""NumPy's functions, written in `nn.ops`: what tensor maths computes with while it is recorded.

An operation is defined once, on `namespace(x)`. For a placeholder that is this module, so the same lines add nodes to
a graph. What is missing here raises ExportError, as does any look at a placeholder's elements.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from math import pi
from typing import Any, NoReturn

import numpy as np

from nn import ops
from nn.errors import ExportError
from nn.ops import Array, Shape, backend
from nn.ops.backend import Abstract
from nn.ops.dispatch import like_input, op


def namespace(x: Array) -> Any:
    """NumPy, CuPy or this module, whichever computes with `x`."""
    return sys.modules[__name__] if isinstance(x, Abstract) else backend.namespace(x)


def __getattr__(name: str) -> NoReturn:
    raise (AttributeError(name) if name.startswith("_") else ExportError(f"no export can compute {name}"))


# Elementwise

abs, floor, exp, log, sqrt, power = ops.absolute, ops.floor, ops.exp, ops.log, ops.sqrt, ops.power
sign, sin, cos, tanh, where, clip, equal = ops.sign, ops.sin, ops.cos, ops.tanh, ops.where, ops.clip, ops.equal


@op(like_input)
def arcsin(x: Array) -> Array:
    return namespace(x).arcsin(x)


@op(like_input)
def arccos(x: Array) -> Array:
    return namespace(x).arccos(x)


@op(like_input)
def arctan(x: Array) -> Array:
    return namespace(x).arctan(x)


def arctan2(y: Array, x: Array) -> Array:
    angle = arctan(y / x)
    turned = where(y < 0, angle - pi, angle + pi)
    return where(x > 0, angle, where(x < 0, turned, sign(y) * (pi / 2)))


def tan(x: Array) -> Array:
    return sin(x) / cos(x)


def sinh(x: Array) -> Array:
    return tanh(x) * cosh(x)  # a difference of exponentials would lose the digits of a small x


def cosh(x: Array) -> Array:
    return (exp(x) + exp(-x)) / 2


def log1p(x: Array) -> Array:
    return where(abs(x) < 1e-3, x - x * x / 2 + x * x * x / 3, log(x + 1))


def ceil(x: Array) -> Array:
    return -floor(-x)


def trunc(x: Array) -> Array:
    return where(x < 0, ceil(x), floor(x))


def fmod(x: Array, y: Any) -> Array:
    return x - y * trunc(x / y)


def not_equal(x: Array, y: Any) -> Array:
    return ~equal(x, y)


# Reductions


def sum(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    return ops.reduce_sum(x, axis, keepdims)


def mean(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    return ops.reduce_mean(x, axis, keepdims)


def max(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    return ops.reduce_max(x, axis, keepdims)


def min(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    return ops.reduce_min(x, axis, keepdims)


def vdot(x: Array, y: Array) -> Array:
    return sum(x * y)


@op(like_input)
def cumsum(x: Array, axis: int) -> Array:
    return x.cumsum(axis, dtype=x.dtype)


# Rearranging

concatenate, take, take_along_axis = ops.concat, ops.take, ops.gather


def copy(x: Array) -> Array:
    return x


def tile(x: Array, counts: Shape) -> Array:
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape))
    spaced = x.reshape([size for _, old in pairs for size in (1, old)])
    return ops.expand(spaced, tuple(size for pair in pairs for size in pair)).reshape([a * b for a, b in pairs])


def _diagonals(shape: Sequence[int], like: Array) -> Array:
    """For each element of a matrix, how far it lies above the main diagonal."""
    rows, columns = (ops.arange(size, np.int64, ops.device_of(like)) for size in shape)
    return ops.subtract(ops.unsqueeze(columns, 0), ops.unsqueeze(rows, 1))


def tril(x: Array, offset: int) -> Array:
    return where(_diagonals(x.shape, x) <= offset, x, 0)


def triu(x: Array, offset: int) -> Array:
    return where(_diagonals(x.shape, x) >= offset, x, 0)


def diag(x: Array, offset: int) -> Array:
    if x.ndim == 2:
        places = np.arange(int(x.size)).reshape(*map(int, x.shape)).diagonal(offset)
        return take(x.reshape(-1), ops.to_device(places.copy(), x.device), 0)
    if offset:
        raise ExportError("an export can put a vector on the main diagonal only")
    return where(equal(_diagonals(x.shape * 2, x), 0), ops.unsqueeze(x, 0), 0)
