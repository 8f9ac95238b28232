"""Containers whose modules run side by side."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from nn import ops
from nn.core import Container, register
from nn.core.buffers import refilled, stored
from nn.core.container import indented
from nn.core.nested import entries, entry, is_table, map_tensors, sequence, summary, table_like
from nn.errors import ShapeError
from nn.torch import Tensor


def _added(total: Any, gradient: Any) -> Any:
    """`total`, a tensor or a table of them, after `gradient` is added to it in place. A nil counts as zero."""
    if gradient is None or total is None:
        return map_tensors(Tensor.clone, gradient) if total is None else total
    if is_table(total) and is_table(gradient):
        sums = [(key, _added(entry(total, key), item)) for key, item in entries(gradient)]
        return refilled(total, table_like(total, entries(total) + sums))
    if not (isinstance(total, Tensor) and isinstance(gradient, Tensor)):
        raise ShapeError(f"the branches' gradients differ in structure: {summary(total)} and {summary(gradient)}")
    elements = total.writable()
    elements += ops.shaped_like(gradient.array, elements.shape)
    return total


class Branches(Container):
    """Runs each module on a part of the input and of `gradOutput`. Subclasses split those, and join the results."""

    def inputs(self, input: Any) -> list[Any]:
        """The input of each module."""
        return [input] * len(self.modules)

    def grad_outputs(self, gradOutput: Any, count: int) -> list[Any]:
        """The `gradOutput` of each of the first `count` modules."""
        return sequence(gradOutput, count)

    def join_outputs(self, outputs: list[Any]) -> Any:
        return refilled(self.output, outputs)

    def join_gradients(self, input: Any, gradients: Iterable[Any]) -> Any:
        """The gradient for the input. Each module goes backward as its gradient is taken from `gradients`."""
        total = None
        for gradient in gradients:  # each is used at once, since the next branch may overwrite it
            if total is None and gradient is not None:
                total = stored(self.gradInput, map_tensors(lambda tensor: tensor.array, gradient), [input, gradient])
            else:
                total = _added(total, gradient)
        return total

    def _each(self, method: str, input: Any, gradOutput: Any, *rest: Any) -> Iterator[Any]:
        inputs = self.inputs(input)
        for module, x, grad in zip(self.modules, inputs, self.grad_outputs(gradOutput, len(inputs))):
            yield getattr(module, method)(x, grad, *rest)

    def _backward_by(self, method: str, input: Any, gradOutput: Any, *rest: Any) -> Any:
        self.gradInput = self.join_gradients(input, self._each(method, input, gradOutput, *rest))
        return self.gradInput

    def updateOutput(self, input: Any) -> Any:
        inputs = self.inputs(input)
        self.output = self.join_outputs([module.updateOutput(x) for module, x in zip(self.modules, inputs)])
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return self._backward_by("updateGradInput", input, gradOutput)

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        list(self._each("accGradParameters", input, gradOutput, scale))

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float = 1) -> None:
        list(self._each("accUpdateGradParameters", input, gradOutput, lr))

    def __str__(self) -> str:
        lines = [f"{self.typename()} {{", "  input"]
        for place, module in enumerate(self.modules, 1):
            arrow, margin = ("   `-> ", "       ") if place == len(self.modules) else ("  |`-> ", "  |    ")
            lines.append(f"  {arrow}({place}): {indented(module, '  ' + margin)}")
        return "\n".join([*lines, "     ... -> output", "}"])


@register
class ConcatTable(Branches):
    """Gives the same input to every module, and lists their outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.output = []

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        return self._backward_by("backward", input, gradOutput, scale)


@register
class ParallelTable(Branches):
    """Gives each entry of a table to the module at its position, and lists their outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.output, self.gradInput = [], []

    def inputs(self, input: Any) -> list[Any]:
        if isinstance(input, Tensor) and input.dim() > 1:  # Lua's input[i] is then a row
            return [input.select(1, place + 1) for place in range(len(self.modules))]
        return sequence(input, len(self.modules))[: len(self.modules)]

    def join_gradients(self, input: Any, gradients: Iterable[Any]) -> Any:
        return refilled(self.gradInput, list(gradients))
