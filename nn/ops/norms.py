"""Vector norms, written in other ops."""

from __future__ import annotations

from math import inf

from nn.ops.backend import Array
from nn.ops.dispatch import composite
from nn.ops.elementwise import absolute, power, sqrt
from nn.ops.reduce import reduce_max, reduce_sum


@composite
def vector_norm(x: Array, axis: int, p: float = 2, eps: float = 0) -> Array:
    """(sum(|x|^p) + eps)^(1/p) along an axis, which stays with size 1. An infinite p gives max(|x|) + eps."""
    if p == inf:
        return reduce_max(absolute(x), axis, keepdims=True) + eps
    total = reduce_sum(x * x if p == 2 else power(absolute(x), p), axis, keepdims=True)
    total = total + eps if eps else total
    return sqrt(total) if p == 2 else power(total, 1 / p)
