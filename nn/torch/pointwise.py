"""Maths on each element. Integers wrap around and divide towards zero, as in C."""

from __future__ import annotations

from typing import Any

import numpy as np

from nn import ops
from nn.errors import ArgumentError, ExportError, TypeMismatchError
from nn.ops.backend import Abstract, Array
from nn.torch.arguments import Elements, Floats, Operand, Paired, Real
from nn.torch.operation import comparison, in_place
from nn.torch.reductions import wide
from nn.torch.traced import namespace
from nn.torch.types import is_number

__all__ = [
    "abs", "acos", "add", "addcdiv", "addcmul", "asin", "atan", "atan2", "bitand", "bitor", "bitxor", "cbitand",
    "cbitor", "cbitxor", "cdiv", "ceil", "cfmod", "cinv", "clamp", "clshift", "cmax", "cmin", "cmod", "cmul", "cos",
    "cosh", "cpow", "cremainder", "crshift", "csub", "div", "eq", "exp", "floor", "fmod", "frac", "ge", "gt", "le",
    "lerp", "log", "log1p", "lshift", "lt", "mod", "mul", "ne", "neg", "pow", "remainder", "round", "rshift", "rsqrt",
    "sigmoid", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
]  # fmt: skip


def _fmod(x: Array, y: Any) -> Array:
    if x.dtype.kind != "f" and isinstance(x, Abstract):
        raise ExportError("no export divides integers as C does")
    if x.dtype.kind != "f" and (y == 0).any():
        raise ArgumentError("integer division by zero")
    return namespace(x).fmod(x, y)


def _quotient(x: Array, y: Any) -> Array:
    return x / y if x.dtype.kind == "f" else (x - _fmod(x, y)) // y


def _remainder(x: Array, y: Any) -> Array:
    return x - y * namespace(x).floor(x / y) if x.dtype.kind == "f" else _fmod(x, y) % y


def _integers(x: Array) -> Array:
    if x.dtype.kind == "f":
        raise TypeMismatchError(f"needs an integer type, got {x.dtype}")
    return x


@in_place
def add(*, x: Elements, value: Real) -> Array:
    """x + value for a number `value`; x + y or x + value * y for a tensor `y` of as many elements."""
    return x + value


@add.overload
def _add_tensor(*, x: Elements, value: Real = None, y: Paired) -> Array:
    return x + (y if value is None else value * y)


@in_place
def csub(*, x: Elements, value: Real) -> Array:
    """x - value for a number `value`; x - y or x - value * y for a tensor `y`. (`sub` takes a range.)"""
    return x - value


@csub.overload
def _csub_tensor(*, x: Elements, value: Real = None, y: Paired) -> Array:
    return x - (y if value is None else value * y)


@in_place
def mul(*, x: Elements, value: Real) -> Array:
    """`x` times the number `value`."""
    return x * value


@in_place
def cmul(*, x: Elements, y: Paired) -> Array:
    """`x` times the tensor `y`, element by element."""
    return x * y


@in_place
def div(*, x: Elements, value: Real) -> Array:
    """`x` divided by the number `value`."""
    return _quotient(x, value)


@in_place
def cdiv(*, x: Elements, y: Paired) -> Array:
    """`x` divided by the tensor `y`, element by element."""
    return _quotient(x, y)


@in_place
def addcmul(*, x: Elements, value: Real = 1, a: Paired, b: Paired) -> Array:
    """x + value * a * b, for tensors `a` and `b`, element by element."""
    return x + a * value * b


@in_place
def addcdiv(*, x: Elements, value: Real = 1, a: Paired, b: Paired) -> Array:
    """x + value * a / b, for tensors `a` and `b`, element by element."""
    return x + _quotient(a * value, b)


@in_place
def fmod(*, x: Elements, value: Real) -> Array:
    """The remainder of `x` divided by the number `value`, with the sign of `x`."""
    return _fmod(x, value)


@in_place
def cfmod(*, x: Elements, y: Paired) -> Array:
    """The remainder of `x` divided by the tensor `y`, with the sign of `x`."""
    return _fmod(x, y)


@in_place
def remainder(*, x: Elements, value: Real) -> Array:
    """The remainder of `x` divided by the number `value`, with the sign of `value`."""
    return _remainder(x, value)


@in_place
def cremainder(*, x: Elements, y: Paired) -> Array:
    """The remainder of `x` divided by the tensor `y`, with the sign of `y`."""
    return _remainder(x, y)


@in_place
def pow(*, x: Floats, value: Real) -> Array:
    """x ^ value, or value ^ x if the number comes first."""
    return namespace(x).power(x, value)


@pow.overload
def _power_of_number(*, value: Real, x: Floats) -> Array:
    return namespace(x).power(value, x)


@in_place
def cpow(*, x: Elements, y: Paired) -> Array:
    """`x` to the power of the tensor `y`, element by element."""
    return namespace(x).power(wide(x) if x.dtype.kind == "f" else x.astype(np.float64), y).astype(x.dtype)


@in_place
def atan2(*, x: Floats, y: Paired) -> Array:
    """The angle whose tangent is x / y, from -pi to pi by the signs of both."""
    return namespace(x).arctan2(x, y)


@in_place
def lerp(*, x: Floats, y: Paired, weight: Real) -> Array:
    """x + weight * (y - x): the point at `weight` on the line from `x` to `y`."""
    return x + weight * (y - x)


@in_place
def clamp(*, x: Elements, low: Real, high: Real) -> Array:
    """`x`, but no less than `low` and no more than `high`."""
    xp = namespace(x)
    if is_number(low) and is_number(high) and low <= high:
        return xp.clip(x, low, high)
    return xp.where(x < low, low, xp.where(x > high, high, x))


@in_place
def cmax(*, x: Elements, y: Operand) -> Array:
    """The larger of `x` and `y`, a tensor or a number; `y` if either is NaN."""
    return namespace(x).where(x > y, x, y)


@in_place
def cmin(*, x: Elements, y: Operand) -> Array:
    """The smaller of `x` and `y`, a tensor or a number; `y` if either is NaN."""
    return namespace(x).where(x < y, x, y)


@in_place
def bitand(*, x: Elements, y: Operand) -> Array:
    """The bits that are set in both `x` and `y`, a tensor or a number."""
    return namespace(x).bitwise_and(_integers(x), y)


@in_place
def bitor(*, x: Elements, y: Operand) -> Array:
    """The bits that are set in `x` or in `y`, a tensor or a number."""
    return namespace(x).bitwise_or(_integers(x), y)


@in_place
def bitxor(*, x: Elements, y: Operand) -> Array:
    """The bits that differ between `x` and `y`, a tensor or a number."""
    return namespace(x).bitwise_xor(_integers(x), y)


@in_place
def lshift(*, x: Elements, y: Operand) -> Array:
    """`x` with its bits moved `y` places up. For a floating type, x * 2^y."""
    return x * 2**y if x.dtype.kind == "f" else namespace(x).left_shift(x, y)


@in_place
def rshift(*, x: Elements, y: Operand) -> Array:
    """`x` with its bits moved `y` places down, and zeros above them. For a floating type, x / 2^y."""
    if x.dtype.kind == "f":
        return x / 2**y
    unsigned = f"u{x.dtype.itemsize}"
    return namespace(x).right_shift(x.astype(unsigned), y.astype(unsigned)).astype(x.dtype)


mod, cmod, cbitand, cbitor, cbitxor, clshift, crshift = fmod, cfmod, bitand, bitor, bitxor, lshift, rshift


@in_place
def abs(*, x: Elements) -> Array:
    """The absolute value of `x`."""
    return namespace(x).abs(x)


@in_place
def neg(*, x: Elements) -> Array:
    """-x."""
    return -x


@in_place
def sign(*, x: Elements) -> Array:
    """-1, 0 or 1 as `x` is negative, zero or positive; 0 for NaN."""
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@in_place
def cinv(*, x: Floats) -> Array:
    """1 / x."""
    return 1 / x


@in_place
def rsqrt(*, x: Floats) -> Array:
    """1 / sqrt(x)."""
    return 1 / namespace(x).sqrt(x)


@in_place
def sigmoid(*, x: Floats) -> Array:
    """1 / (1 + exp(-x))."""
    return ops.sigmoid(x)


@in_place
def frac(*, x: Floats) -> Array:
    """What `x` has after the point, with its sign."""
    return x - namespace(x).trunc(x)


@in_place
def round(*, x: Floats) -> Array:
    """The whole number nearest to `x`, with halves away from zero."""
    xp = namespace(x)
    whole = xp.trunc(x)
    return xp.where(xp.abs(x - whole) >= 0.5, whole + xp.sign(x), whole)


@in_place
def exp(*, x: Floats) -> Array:
    """e to the power of each element of `x`."""
    return namespace(x).exp(x)


@in_place
def log(*, x: Floats) -> Array:
    """The natural logarithm of `x`."""
    return namespace(x).log(x)


@in_place
def log1p(*, x: Floats) -> Array:
    """log(1 + x), exact for small `x` too."""
    return namespace(x).log1p(x)


@in_place
def sqrt(*, x: Floats) -> Array:
    """The square root of `x`."""
    return namespace(x).sqrt(x)


@in_place
def floor(*, x: Floats) -> Array:
    """`x` rounded down."""
    return namespace(x).floor(x)


@in_place
def ceil(*, x: Floats) -> Array:
    """`x` rounded up."""
    return namespace(x).ceil(x)


@in_place
def trunc(*, x: Floats) -> Array:
    """`x` rounded towards zero."""
    return namespace(x).trunc(x)


@in_place
def sin(*, x: Floats) -> Array:
    """The sine of `x`, which is in radians."""
    return namespace(x).sin(x)


@in_place
def cos(*, x: Floats) -> Array:
    """The cosine of `x`, which is in radians."""
    return namespace(x).cos(x)


@in_place
def tan(*, x: Floats) -> Array:
    """The tangent of `x`, which is in radians."""
    return namespace(x).tan(x)


@in_place
def sinh(*, x: Floats) -> Array:
    """The hyperbolic sine of `x`."""
    return namespace(x).sinh(x)


@in_place
def cosh(*, x: Floats) -> Array:
    """The hyperbolic cosine of `x`."""
    return namespace(x).cosh(x)


@in_place
def tanh(*, x: Floats) -> Array:
    """The hyperbolic tangent of `x`."""
    return namespace(x).tanh(x)


@in_place
def asin(*, x: Floats) -> Array:
    """The angle whose sine is `x`."""
    return namespace(x).arcsin(x)


@in_place
def acos(*, x: Floats) -> Array:
    """The angle whose cosine is `x`."""
    return namespace(x).arccos(x)


@in_place
def atan(*, x: Floats) -> Array:
    """The angle whose tangent is `x`."""
    return namespace(x).arctan(x)


@comparison
def lt(*, x: Elements, y: Operand) -> Array:
    """A ByteTensor that is 1 where x < y, for a tensor or a number `y`."""
    return x < y


@comparison
def le(*, x: Elements, y: Operand) -> Array:
    """A ByteTensor that is 1 where x <= y, for a tensor or a number `y`."""
    return x <= y


@comparison
def gt(*, x: Elements, y: Operand) -> Array:
    """A ByteTensor that is 1 where x > y, for a tensor or a number `y`."""
    return x > y


@comparison
def ge(*, x: Elements, y: Operand) -> Array:
    """A ByteTensor that is 1 where x >= y, for a tensor or a number `y`."""
    return x >= y


@comparison
def eq(*, x: Elements, y: Operand) -> Array:
    """A ByteTensor that is 1 where x == y, for a tensor or a number `y`."""
    return namespace(x).equal(x, y)


@comparison
def ne(*, x: Elements, y: Operand) -> Array:
    """A ByteTensor that is 1 where x != y, for a tensor or a number `y`."""
    return namespace(x).not_equal(x, y)
