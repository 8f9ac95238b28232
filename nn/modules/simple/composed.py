"""Layers that Torch7 builds as a Sequential of others."""

from __future__ import annotations

from math import sqrt
from typing import Any

from nn import ops
from nn.core import Module, register
from nn.core.nested import expect_tensor
from nn.modules.arguments import flag, integer, number
from nn.modules.containers import ConcatTable, Sequential
from nn.modules.simple.normalize import Normalize
from nn.modules.simple.scale import Add, CMul
from nn.modules.simple.shape import Identity, Replicate
from nn.modules.simple.sums import Mean
from nn.modules.table import CSubTable, JoinTable
from nn.modules.transfer import MulConstant, ReLU
from nn.torch import Tensor


@register
class CReLU(Sequential):
    """max(x, 0) followed by max(-x, 0), along the first dimension of each sample (Shang et al., 2016)."""

    def __init__(self, nInputDims: int, inplace: bool | None = False) -> None:
        super().__init__()
        self.nInputDims, self.inplace = integer(self, "nInputDims", nInputDims), flag(self, "inplace", inplace)
        self.add(ConcatTable().add(Identity()).add(MulConstant(-1))).add(JoinTable(2)).add(ReLU(self.inplace))

    def _rows(self, tensor: Tensor, input: Any) -> Tensor:
        """The tensor with one row for each sample of the input."""
        is_batch = expect_tensor(input).dim() == self.nInputDims + 1
        return expect_tensor(tensor).contiguous().view(input.shape[0] if is_batch else 1, -1)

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


@register
class LayerNormalization(Sequential):
    """Gives each row of `nOutput` features mean 0 and variance 1, then a learned gain and bias (Ba et al., 2016)."""

    def __init__(
        self, nOutput: int, bias: float | None = 0, eps: float | None = 1e-10, affine: bool | None = True
    ) -> None:
        super().__init__()
        size = integer(self, "nOutput", nOutput)
        mean = Sequential().add(Mean(1, 1)).add(Replicate(size, 1, 1))
        self.add(ConcatTable().add(Identity()).add(mean)).add(CSubTable())
        self.add(Normalize(2, eps)).add(MulConstant(sqrt(size)))
        if flag(self, "affine", affine, True):
            shift, gain = Add(size, False), CMul(size)
            shift.bias.fill(number(self, "bias", bias, 0))
            gain.weight.fill(1)
            self.add(gain).add(shift)
