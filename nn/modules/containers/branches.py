"""Containers whose modules run side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from nn import ops
from nn.core import Container, register
from nn.core.buffers import refilled, stored
from nn.core.container import indented
from nn.core.nested import entries, entry, is_table, mapped, sequence, summary, table_like
from nn.errors import ShapeError
from nn.torch import Tensor


def summed(gradients: Iterable[Any]) -> Any:
    """The sum of tensors, or of tables of them entry by entry, as new arrays. A nil counts as zero."""
    present = [gradient for gradient in gradients if gradient is not None]
    if not present:
        return None
    if all(map(is_table, present)):
        keys = dict.fromkeys(key for table in present for key, _ in entries(table))
        return table_like(present[0], [(key, summed(entry(table, key) for table in present)) for key in keys])
    if not all(isinstance(gradient, Tensor) for gradient in present):
        raise ShapeError(f"the branches' gradients differ in structure: {summary(present)}")
    total = present[0].array.copy()
    for gradient in present[1:]:
        total += ops.shaped_like(gradient.array, total.shape)
    return total


class Branches(Container):
    """Runs each module on a part of the input and of `gradOutput`. Subclasses split those, and join the results."""

    def inputs(self, input: Any) -> list[Any]:
        """The input of each module."""
        return [input] * len(self.modules)

    def grad_outputs(self, gradOutput: Any) -> list[Any]:
        """The `gradOutput` of each module."""
        return sequence(gradOutput, len(self.modules))

    def join_outputs(self, outputs: list[Any]) -> Any:
        return refilled(self.output, outputs)

    def join_gradients(self, input: Any, gradients: Iterable[Any]) -> Any:
        """The gradient for the input. Each module goes backward as its gradient is taken from `gradients`."""
        total = summed(mapped(Tensor.clone, gradient) if gradient is not None else None for gradient in gradients)
        return None if total is None else stored(self.gradInput, total, input)

    def _each(self, input: Any, gradOutput: Any, call: Callable[[Any, Any, Any], Any]) -> Iterable[Any]:
        return map(call, self.modules, self.inputs(input), self.grad_outputs(gradOutput))

    def updateOutput(self, input: Any) -> Any:
        self.output = self.join_outputs([module.updateOutput(x) for module, x in zip(self.modules, self.inputs(input))])
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = self.join_gradients(
            input, self._each(input, gradOutput, lambda m, x, g: m.updateGradInput(x, g))
        )
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        list(self._each(input, gradOutput, lambda m, x, g: m.accGradParameters(x, g, scale)))

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float = 1) -> None:
        list(self._each(input, gradOutput, lambda m, x, g: m.accUpdateGradParameters(x, g, lr)))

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
        self.gradInput = self.join_gradients(
            input, self._each(input, gradOutput, lambda m, x, g: m.backward(x, g, scale))
        )
        return self.gradInput


@register
class ParallelTable(Branches):
    """Gives each entry of a table to the module at its position, and lists their outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.output, self.gradInput = [], []

    def inputs(self, input: Any) -> list[Any]:
        return sequence(input, len(self.modules))

    def join_gradients(self, input: Any, gradients: Iterable[Any]) -> Any:
        return refilled(self.gradInput, list(gradients))
