"""Activations that halve or double a dimension."""

from __future__ import annotations

from math import prod
from typing import Any

from nn import ops
from nn.core import Layer, Module, register
from nn.core.conventions import default
from nn.errors import ShapeError
from nn.modules.arguments import flag, integer
from nn.modules.containers import ConcatTable, Sequential
from nn.modules.simple import Identity
from nn.modules.table import JoinTable
from nn.modules.transfer.elementwise import ReLU
from nn.modules.transfer.maths import MulConstant
from nn.ops import Array, transfer
from nn.torch import Tensor
from nn.torch.storage import position


@register
class GatedLinearUnit(Layer):
    """The first half of `dim`, by default the last dimension, times the sigmoid of the second half."""

    dim: int | None = None

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = None if dim is None else integer(self, "dim", dim)

    def _axis(self, x: Array) -> int:
        axis = position(default(self.dim, x.ndim), x.ndim, "dimension")
        if (size := ops.example(x.shape[axis])) % 2:
            raise ShapeError(f"expected an even size along dimension {axis + 1}, got {size}")
        return axis

    def compute(self, x: Array) -> Array:
        return transfer.glu(x, self._axis(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        axis = self._axis(x)
        values, gates = ops.namespace(x).split(x, 2, axis)
        gates = ops.sigmoid(gates)
        return ops.concat([grad * gates, grad * values * gates * (1 - gates)], axis)


@register
class CReLU(Sequential):
    """max(x, 0) followed by max(-x, 0), along the first dimension of each sample (Shang et al., 2016)."""

    def __init__(self, nInputDims: int, inplace: bool | None = False) -> None:
        super().__init__()
        self.nInputDims, self.inplace = integer(self, "nInputDims", nInputDims), flag(self, "inplace", inplace)
        self.add(ConcatTable().add(Identity()).add(MulConstant(-1))).add(JoinTable(2)).add(ReLU(self.inplace))

    def _rows(self, tensor: Tensor, input: Any) -> Tensor:
        """The tensor with one row for each sample of the input."""
        rank = Layer.untyped(input).ndim
        return tensor.contiguous().view(prod(input.shape[: rank == self.nInputDims + 1]), -1)

    def updateOutput(self, input: Any) -> Any:
        rows = super().updateOutput(self._rows(input, input))
        axis = int(input.dim() == self.nInputDims + 1)
        self.output = rows.view(ops.replaced(input.shape, axis, 2 * input.shape[axis]))
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        rows = super().updateGradInput(self._rows(input, input), self._rows(gradOutput, input))
        self.gradInput = rows.viewAs(input)
        return self.gradInput

    backward = Module.backward
    accGradParameters = Module.accGradParameters
    accUpdateGradParameters = Module.accUpdateGradParameters

    def __str__(self) -> str:
        return "CReLU()"
