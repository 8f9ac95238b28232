"""Ops that work on each element alone. Binary ops broadcast, and take a Python number on either side."""

from __future__ import annotations

from typing import Any

import numpy as np

from nn.ops.backend import Array, Device, namespace, to_device
from nn.ops.dispatch import Spec, Trait, like_input, op
from nn.ops.sizes import broadcast


def _arrays(*operands: Any) -> list[Array]:
    return [x for x in operands if hasattr(x, "shape") and not isinstance(x, np.generic)]


def _binary(a: Any, b: Any) -> Spec:
    arrays = _arrays(a, b)
    return Spec(broadcast(*[x.shape for x in arrays]), np.result_type(*[x.dtype for x in arrays]))


def _comparison(a: Any, b: Any) -> Spec:
    return Spec(_binary(a, b).shape, np.bool_)


def _apply(name: str, a: Any, b: Any) -> Array:
    """Calls a binary ufunc, with a number converted to the array's type as Torch7 does."""
    if isinstance(a, (int, float, np.generic)):
        return getattr(namespace(b), name)(b.dtype.type(a), b)
    if isinstance(b, (int, float, np.generic)):
        b = a.dtype.type(b)
    return getattr(namespace(a), name)(a, b)


@op(like_input)
def negative(x: Array) -> Array:
    """-x."""
    return namespace(x).negative(x)


@op(like_input, Trait.ACTIVATION)
def absolute(x: Array) -> Array:
    """|x|."""
    return namespace(x).abs(x)


@op(like_input)
def sign(x: Array) -> Array:
    """-1, 0 or 1, as x is negative, zero or positive."""
    return namespace(x).sign(x)


@op(like_input)
def floor(x: Array) -> Array:
    """x rounded down."""
    return namespace(x).floor(x)


@op(like_input)
def exp(x: Array) -> Array:
    """e to the power x."""
    return namespace(x).exp(x)


@op(like_input)
def log(x: Array) -> Array:
    """The natural logarithm of x."""
    return namespace(x).log(x)


@op(like_input)
def sqrt(x: Array) -> Array:
    """The square root of x."""
    return namespace(x).sqrt(x)


@op(like_input)
def sin(x: Array) -> Array:
    """The sine of x, in radians."""
    return namespace(x).sin(x)


@op(like_input)
def cos(x: Array) -> Array:
    """The cosine of x, in radians."""
    return namespace(x).cos(x)


@op(like_input, Trait.ACTIVATION)
def tanh(x: Array) -> Array:
    """The hyperbolic tangent of x."""
    return namespace(x).tanh(x)


@op(like_input, Trait.LOGICAL)
def logical_not(x: Array) -> Array:
    """Whether x is zero."""
    return namespace(x).logical_not(x)


@op(_binary, Trait.ARITHMETIC | Trait.COMMUTATIVE)
def add(a: Array | float, b: Array | float) -> Array:
    """a + b."""
    return _apply("add", a, b)


@op(_binary, Trait.ARITHMETIC)
def subtract(a: Array | float, b: Array | float) -> Array:
    """a - b."""
    return _apply("subtract", a, b)


@op(_binary, Trait.ARITHMETIC | Trait.COMMUTATIVE)
def multiply(a: Array | float, b: Array | float) -> Array:
    """a * b."""
    return _apply("multiply", a, b)


@op(_binary, Trait.ARITHMETIC)
def divide(a: Array | float, b: Array | float) -> Array:
    """True division, for floating types."""
    return _apply("divide", a, b)


@op(_binary, Trait.ARITHMETIC)
def power(a: Array | float, b: Array | float) -> Array:
    """a to the power b."""
    return _apply("power", a, b)


@op(_binary, Trait.ARITHMETIC)
def maximum(a: Array | float, b: Array | float) -> Array:
    """The larger of each pair; NaN wins."""
    return _apply("maximum", a, b)


@op(_binary, Trait.ARITHMETIC)
def minimum(a: Array | float, b: Array | float) -> Array:
    """The smaller of each pair; NaN wins."""
    return _apply("minimum", a, b)


@op(_comparison, Trait.COMPARISON)
def greater(a: Array | float, b: Array | float) -> Array:
    """a > b, as booleans."""
    return _apply("greater", a, b)


@op(_comparison, Trait.COMPARISON)
def greater_equal(a: Array | float, b: Array | float) -> Array:
    """a >= b, as booleans."""
    return _apply("greater_equal", a, b)


@op(_comparison, Trait.COMPARISON)
def equal(a: Array | float, b: Array | float) -> Array:
    """a == b, as booleans."""
    return _apply("equal", a, b)


@op(_comparison, Trait.LOGICAL)
def logical_and(a: Array | float, b: Array | float) -> Array:
    """Whether both a and b are other than zero."""
    return _apply("logical_and", a, b)


@op(_comparison, Trait.LOGICAL)
def logical_or(a: Array | float, b: Array | float) -> Array:
    """Whether a or b is other than zero."""
    return _apply("logical_or", a, b)


def _selection(condition: Array, a: Any, b: Any) -> Spec:
    values = _binary(a, b)
    return Spec(broadcast(condition.shape, values.shape), values.dtype)


@op(_selection)
def where(condition: Array, a: Array | float, b: Array | float) -> Array:
    """`a` where the condition holds and `b` elsewhere. At least one of the two is an array.

    Args:
        condition: An array of booleans.
    """
    dtype = _arrays(a, b)[0].dtype
    if isinstance(a, np.ndarray) and isinstance(b, int) and b == 0 and condition.dtype == np.bool_:
        # NumPy's `where` branches on each element. A product of the bits is as exact, and several times faster.
        return (a.view(f"i{dtype.itemsize}") * condition).view(dtype)
    a, b = (x if _arrays(x) else dtype.type(x) for x in (a, b))
    return namespace(condition).where(condition, a, b)


@op(lambda x, dtype, device: Spec(x.shape, dtype, device))
def cast(x: Array, dtype: Any, device: Device | None = None) -> Array:
    """`x` in another element type, cut towards zero for integers, and on another device if one is given.

    Args:
        dtype: The result's element type.
        device: "cpu", "cuda", or None to stay.
    """
    x = x.astype(dtype, copy=False)
    return x if device is None else to_device(x, device)
