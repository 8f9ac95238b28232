"""Maths on each element. Integers wrap around and divide towards zero, as in C."""

from __future__ import annotations

from typing import Any

import numpy as np

from nn.errors import ArgumentError, TypeMismatchError
from nn.ops.backend import Array, namespace
from nn.torch.arguments import Elements, Floats, Operand, Paired, Real
from nn.torch.operation import Operation, comparison, in_place


def _fmod(x: Array, y: Any) -> Array:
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
    """x + value, or x + value * y."""
    return x + value


@add.overload
def _add_tensor(*, x: Elements, value: Real = None, y: Paired) -> Array:
    return x + (y if value is None else value * y)


@in_place
def csub(*, x: Elements, value: Real) -> Array:
    """x - value, or x - value * y. (`sub` takes a range.)"""
    return x - value


@csub.overload
def _csub_tensor(*, x: Elements, value: Real = None, y: Paired) -> Array:
    return x - (y if value is None else value * y)


@in_place
def mul(*, x: Elements, value: Real) -> Array:
    return x * value


@in_place
def cmul(*, x: Elements, y: Paired) -> Array:
    return x * y


@in_place
def div(*, x: Elements, value: Real) -> Array:
    return _quotient(x, value)


@in_place
def cdiv(*, x: Elements, y: Paired) -> Array:
    return _quotient(x, y)


@in_place
def addcmul(*, x: Elements, value: Real = 1, a: Paired, b: Paired) -> Array:
    return x + value * a * b


@in_place
def addcdiv(*, x: Elements, value: Real = 1, a: Paired, b: Paired) -> Array:
    return x + _quotient(value * a, b)


@in_place
def fmod(*, x: Elements, value: Real) -> Array:
    """The remainder with the sign of x."""
    return _fmod(x, value)


@in_place
def cfmod(*, x: Elements, y: Paired) -> Array:
    return _fmod(x, y)


@in_place
def remainder(*, x: Elements, value: Real) -> Array:
    """The remainder with the sign of the divisor."""
    return _remainder(x, value)


@in_place
def cremainder(*, x: Elements, y: Paired) -> Array:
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
    return namespace(x).power(x.astype(np.float64), y).astype(x.dtype)


@in_place
def atan2(*, x: Floats, y: Paired) -> Array:
    return namespace(x).arctan2(x, y)


@in_place
def lerp(*, x: Floats, y: Paired, weight: Real) -> Array:
    return x + weight * (y - x)


@in_place
def clamp(*, x: Elements, low: Real, high: Real) -> Array:
    xp = namespace(x)
    return xp.where(x < low, low, xp.where(x > high, high, x))


@in_place
def cmax(*, x: Elements, y: Operand) -> Array:
    """The larger of x and y; y if either is NaN."""
    return namespace(x).where(x > y, x, y)


@in_place
def cmin(*, x: Elements, y: Operand) -> Array:
    """The smaller of x and y; y if either is NaN."""
    return namespace(x).where(x < y, x, y)


@in_place
def bitand(*, x: Elements, y: Operand) -> Array:
    return _integers(x) & y


@in_place
def bitor(*, x: Elements, y: Operand) -> Array:
    return _integers(x) | y


@in_place
def bitxor(*, x: Elements, y: Operand) -> Array:
    return _integers(x) ^ y


mod, cmod, cbitand, cbitor, cbitxor = fmod, cfmod, bitand, bitor, bitxor


@in_place
def abs(*, x: Elements) -> Array:
    return namespace(x).abs(x)


@in_place
def neg(*, x: Elements) -> Array:
    return -x


@in_place
def sign(*, x: Elements) -> Array:
    """-1, 0 or 1; 0 for NaN."""
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@in_place
def cinv(*, x: Floats) -> Array:
    return 1 / x


@in_place
def rsqrt(*, x: Floats) -> Array:
    return 1 / namespace(x).sqrt(x)


@in_place
def sigmoid(*, x: Floats) -> Array:
    return 1 / (1 + namespace(x).exp(-x))


@in_place
def frac(*, x: Floats) -> Array:
    return x - namespace(x).trunc(x)


@in_place
def round(*, x: Floats) -> Array:
    """The nearest whole number, with halves away from zero."""
    xp = namespace(x)
    whole = xp.trunc(x)
    return xp.where(xp.abs(x - whole) >= 0.5, whole + xp.sign(x), whole)


def _unary(name: str, in_numpy: str | None = None) -> Operation[Any]:
    def definition(*, x: Floats) -> Array:
        return getattr(namespace(x), in_numpy or name)(x)

    definition.__name__ = definition.__qualname__ = name
    return in_place(definition)


exp = _unary("exp")
log = _unary("log")
log1p = _unary("log1p")
sqrt = _unary("sqrt")
floor = _unary("floor")
ceil = _unary("ceil")
trunc = _unary("trunc")
sin = _unary("sin")
cos = _unary("cos")
tan = _unary("tan")
sinh = _unary("sinh")
cosh = _unary("cosh")
tanh = _unary("tanh")
asin = _unary("asin", "arcsin")
acos = _unary("acos", "arccos")
atan = _unary("atan", "arctan")


@comparison
def lt(*, x: Elements, y: Operand) -> Array:
    return x < y


@comparison
def le(*, x: Elements, y: Operand) -> Array:
    return x <= y


@comparison
def gt(*, x: Elements, y: Operand) -> Array:
    return x > y


@comparison
def ge(*, x: Elements, y: Operand) -> Array:
    return x >= y


@comparison
def eq(*, x: Elements, y: Operand) -> Array:
    return x == y


@comparison
def ne(*, x: Elements, y: Operand) -> Array:
    return x != y
