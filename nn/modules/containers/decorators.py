"""Containers of one module, which change how it is called."""

from __future__ import annotations

from math import prod
from typing import Any

from nn.core import Container, Module, register
from nn.core.buffers import aliased
from nn.core.nested import expect_tensor
from nn.errors import ShapeError
from nn.modules.arguments import integer
from nn.torch import Tensor


@register
class Decorator(Container):
    """Passes every call on to `module`."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.add(module)

    def inner(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        """The arguments with which the module goes backward."""
        return input, gradOutput

    def updateOutput(self, input: Any) -> Any:
        self.output = self.modules[0].updateOutput(input)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = self.modules[0].updateGradInput(*self.inner(input, gradOutput))
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        self.modules[0].accGradParameters(*self.inner(input, gradOutput), scale)

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        self.modules[0].accUpdateGradParameters(*self.inner(input, gradOutput), lr)

    def sharedAccUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        self.modules[0].sharedAccUpdateGradParameters(*self.inner(input, gradOutput), lr)

    def heading(self) -> str:
        """What `tostring` puts before the module."""
        return self.typename()

    def __str__(self) -> str:
        return f"{self.heading()} @ {self.modules[0]}"


@register
class Bottle(Decorator):
    """Folds leading dimensions into the batch, so that a module for `nInputDim` dimensions takes more."""

    def __init__(self, module: Module, nInputDim: int | None = 2, nOutputDim: int | None = None) -> None:
        super().__init__(module)
        self.nInputDim = integer(self, "nInputDim", nInputDim, 2)
        self.nOutputDim = integer(self, "nOutputDim", nOutputDim, self.nInputDim)
        self.dimDelta = self.nInputDim - self.nOutputDim
        self.inShape, self.outShape = Tensor(self.nInputDim), Tensor(self.nOutputDim)  # Lua fills these

    def _folded(self, input: Tensor) -> Tensor:
        count = expect_tensor(input).dim() - self.nInputDim + 1
        return input if count <= 1 else input.contiguous().view(prod(input.shape[:count]), *input.shape[count:])

    def inner(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        return self._folded(input), expect_tensor(gradOutput).contiguous().viewAs(self.modules[0].output)

    def updateOutput(self, input: Any) -> Any:
        output = self.modules[0].updateOutput(self._folded(input))
        count = input.dim() - self.nInputDim + 1
        if count > 1:
            if output.dim() != self.nOutputDim:
                raise ShapeError(f"expected {self.nOutputDim} output dimensions, got {output.dim()}")
            lead = input.shape[: count - 1]
            output = output.contiguous().view(*lead, output.shape[0] // prod(lead), *output.shape[1:])
        self.output = aliased(self.output, output)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        inner = self.modules[0].updateGradInput(*self.inner(input, gradOutput))
        self.gradInput = None if inner is None else aliased(self.gradInput, inner.contiguous().viewAs(input))
        return self.gradInput
