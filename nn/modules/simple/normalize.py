"""Scaling each sample to unit length."""

from __future__ import annotations

from math import inf

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import expect_rank
from nn.errors import ArgumentError
from nn.modules.arguments import number
from nn.ops import Array


@register
class Normalize(Layer):
    """x / (sum(|x|^p) + eps)^(1/p), for a vector or each row of a matrix. An infinite p divides by max(|x|) + eps."""

    shaped_gradOutput = True
    scratch_fields = ("_output", "_indices", "_gradInput", "buffer", "buffer2", "norm", "normp", "cross")
    index_fields = ("_indices",)

    def __init__(self, p: float, eps: float | None = 1e-10) -> None:
        super().__init__()
        self.p, self.eps = number(self, "p", p), number(self, "eps", eps, 1e-10)
        if not self.p > 0:
            raise ArgumentError(f"Normalize needs a positive p, got {p}")

    def compute(self, x: Array) -> Array:
        expect_rank(x, 1, 2)
        return x / ops.vector_norm(x, -1, self.p, self.eps)

    def gradient(self, x: Array, grad: Array) -> Array:
        norm = ops.vector_norm(x, -1, self.p, self.eps)
        if self.p == inf:
            log_slope = ops.reduce_max_bp(abs(x), 1 / (norm * norm), -1) * x
        else:
            size = abs(x) + self.eps if self.p < 2 else abs(x)  # or a zero would divide
            log_slope = x * size ** (self.p - 2) / norm**self.p
        return (grad - log_slope * ops.reduce_sum(x * grad, -1, keepdims=True)) / norm

    def __str__(self) -> str:
        return f"{self.typename()}({self.p:.{0 if self.p % 1 == 0 else 6}f})"
