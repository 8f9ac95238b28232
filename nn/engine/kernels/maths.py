"""The elementwise ops on vectors of floats. They treat NaN and infinity as NumPy does, and round within a few units."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from math import inf, nan

from nn.engine.codegen.language import Value, apply, filled, fma, larger, select, smaller

# Cephes' polynomials for exp and log, with log 2 in two parts of which the first multiplies exactly
_EXP = (1.9875691500e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 1.6666665459e-1, 0.5, 1.0, 1.0)
_LOG = (
    *(7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1),
    *(-1.6668057665e-1, 2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1, -0.5),
)
_LOG_2 = (0.693359375, -2.12194440e-4)
# Eigen's rational function for tanh x / x, in the square of x, and the x at which tanh x comes to 1
_TANH_ABOVE = (
    *(-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-8),
    *(1.48572235717979e-5, 6.37261928875436e-4, 4.89352455891786e-3),
)
_TANH_BELOW = (1.19825839466702e-6, 1.18534705686654e-4, 2.26843463243900e-3, 4.89352518554385e-3)
_TANH_LIMIT = 7.99881172180175781
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the last bits


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = filled(coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def clip(x: Value, low: Value | float, high: Value | float) -> Value:
    return smaller(filled(high), larger(filled(low), x))


def exp(x: Value) -> Value:
    x = clip(x, -105.0, 89.0)
    shifted = fma(x, 1.44269504088896341, _ROUNDER)
    twos, exponent = shifted - _ROUNDER, shifted.bits_as("i32") - filled(_ROUNDER).bits_as("i32")
    result = _polynomial(fma(twos, -_LOG_2[1], fma(twos, -_LOG_2[0], x)), _EXP)
    for half in exponent >> 1, exponent - (exponent >> 1):  # in two steps, so that it overflows and underflows rightly
        result *= ((half + 127) << 23).bits_as("float")
    return result


def log(x: Value) -> Value:
    is_denormal = x < 2.0**-126
    bits = select(is_denormal, x * 2.0**23, x).bits_as("i32")
    exponent = (bits - filled(0.5**0.5).bits_as("i32")) >> 23
    rest = (bits - (exponent << 23)).bits_as("float") - 1
    twos = exponent.to("float") - select(is_denormal, 23.0, 0.0)
    result = fma(twos, _LOG_2[0], rest + fma(rest * rest, _polynomial(rest, _LOG), twos * _LOG_2[1]))
    return select(x > 0, select(x < inf, result, x), select(x.equals(0), -inf, nan))


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def tanh(x: Value) -> Value:
    x = clip(x, -_TANH_LIMIT, _TANH_LIMIT)
    square = x * x
    return x * _polynomial(square, _TANH_ABOVE) / _polynomial(square, _TANH_BELOW)


def relu(x: Value, keep_nan: bool = True) -> Value:
    return larger(filled(0), x) if keep_nan else larger(x, 0)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": lambda a, b: select(a.differs(a), a, larger(a, b)),
    "minimum": lambda a, b: select(a.differs(a), a, smaller(a, b)),
    "power": lambda a, b: exp(log(a) * b),  # for an exponent that is not whole
    "negative": operator.neg,
    "absolute": partial(apply, "fabs"),
    "sqrt": partial(apply, "sqrt"),
    "sign": lambda x: select(x > 0, 1.0, select(x < 0, -1.0, apply("fabs", x))),
    "exp": exp,
    "log": log,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "relu": relu,
    "clip": clip,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Value.equals,
    "logical_not": operator.invert,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "where": select,
    "cast": lambda x, *_: x.to("float"),
}
"""By the op's name. Each takes the op's arguments in their order."""
