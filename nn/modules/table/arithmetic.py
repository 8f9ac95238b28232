"""Elementwise arithmetic across the entries of a table. Elements pair up by count, whatever their shapes."""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.core import TableLayer, register
from nn.core.buffers import aliased
from nn.ops import Array


@register
class CAddTable(TableLayer):
    """The sum of the entries; if `ip`, it overwrites the first."""

    def __init__(self, ip: bool | None = None) -> None:
        super().__init__()
        self.inplace = ip

    def compute(self, x: list[Array]) -> Array:
        total = x[0]
        for term in x[1:]:
            total = total + ops.shaped_like(term, total.shape)
        return total

    def output_shape(self, input: Any, x: list[Array]) -> Array:
        return x[0]

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        return [grad.reshape(term.shape).copy() for term in x]

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        if not self.inplace:
            return super().updateGradInput(input, gradOutput)
        x, _ = self.backward_arrays(input, gradOutput)
        self.gradInput = aliased(self.gradInput, [gradOutput] * len(x))
        return self.gradInput
