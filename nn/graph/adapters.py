"""nngraph's own modules, which fit tables and criteria into a graph."""

from __future__ import annotations

from numbers import Real
from typing import Any

from nn import ops
from nn.core import Criterion, Module, register
from nn.core.buffers import stored
from nn.core.nested import exactly, map_tensors, sequence, summary
from nn.errors import ShapeError, TypeMismatchError
from nn.torch import Tensor


@register("nngraph.JustElement")
class JustElement(Module):
    """Takes the entry out of a table of one.

    Shape: {x} -> x.
    """

    def __init__(self) -> None:
        super().__init__()
        self.gradInput = []

    def updateOutput(self, input: Any) -> Any:
        (self.output,) = exactly(input, 1)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = [gradOutput]
        return self.gradInput


@register("nngraph.JustTable")
class JustTable(Module):
    """Puts its input in a table of one.

    Shape: x -> {x}.
    """

    def __init__(self) -> None:
        super().__init__()
        self.output = []

    def updateOutput(self, input: Any) -> Any:
        self.output = [input]
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = sequence(gradOutput, 1)[0]
        return self.gradInput


@register
class ModuleFromCriterion(Module):
    """Takes {prediction, target} to the criterion's loss, as a tensor of one element. The target's gradient is 0.

    Shape: {prediction, target} -> 1.

    Args:
        criterion: The loss.
    """

    def __init__(self, criterion: Criterion) -> None:
        if not isinstance(criterion, Criterion):
            raise TypeMismatchError(f"expected a criterion, got {summary(criterion)}")
        super().__init__()
        self.criterion = criterion
        self.output, self.gradInput = Tensor(1), [Tensor(), Tensor()]

    def updateOutput(self, input: Any) -> Any:
        loss = self.criterion.updateOutput(*sequence(input, 2)[:2])
        dtype, device = self.output.dtype, self.output.device
        if isinstance(loss, Real):  # in a recording it is an array
            loss = ops.full((1,), float(loss), dtype, device)
        self.output = stored(self.output, ops.cast(ops.reshape(loss, (1,)), dtype))
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        prediction, target = sequence(input, 2)[:2]
        if not isinstance(gradOutput, Tensor) or gradOutput.nElement() != 1:
            raise ShapeError(f"expected a gradOutput of one element, got {summary(gradOutput)}")
        weight = gradOutput.array.item()
        gradients = [
            map_tensors(lambda grad: grad.array * weight, self.criterion.updateGradInput(prediction, target)),
            map_tensors(lambda y: ops.full(y.shape, 0, self.output.dtype, y.device), target),
        ]
        self.gradInput = stored(self.gradInput, gradients[: 1 if isinstance(target, (int, float)) else 2], input)
        return self.gradInput

    def clearState(self) -> ModuleFromCriterion:
        # Lua writes into both buffers without making them anew.
        self.output, self.gradInput = self.output.new(1), [self.output.new(), self.output.new()]
        return self
