"""Modules in a row."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

from nn.core import Container, Module, register
from nn.core.container import indented
from nn.core.nested import InputShape
from nn.torch import Tensor
from nn.torch.storage import position

__all__ = ["Sequential"]

S = TypeVar("S", bound="Sequential")


@register
class Sequential(Container):
    """Feeds each module's output to the next: y = fn(... f2(f1(x))).

    Shape: the first module's input -> the last one's output.
    """

    def add(self: S, module: Module) -> S:
        return self.insert(module)

    def insert(self: S, module: Module, index: int | None = None) -> S:
        """Puts a module at a 1-based position, by default the end."""
        end = len(self.modules) + 1
        self.modules.insert(position(end if index is None else index, end, "position"), self.checked(module))
        return self._reconnected()

    def remove(self: S, index: int | None = None) -> S:
        """Takes out the module at a 1-based position, by default the last."""
        last = len(self.modules)
        del self.modules[position(last if index is None else index, last, "position")]
        return self._reconnected()

    def _reconnected(self: S) -> S:
        self.output = self.modules[-1].output if self.modules else Tensor()
        self.gradInput = self.modules[0].gradInput if self.modules else Tensor()
        return self

    def _backwards(self, input: Any) -> Iterator[tuple[Module, Any]]:
        """Each module from the last to the first, with the input that it had."""
        for place in reversed(range(len(self.modules))):
            yield self.modules[place], self.modules[place - 1].output if place else input

    def expected_input(self, following: InputShape = None) -> InputShape:
        for module in reversed(self.modules):
            following = module.expected_input(following)
        return following

    def updateOutput(self, input: Any) -> Any:
        for module in self.modules:
            input = module.updateOutput(input)
        self.output = input
        return input

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        for module, x in self._backwards(input):
            gradOutput = module.updateGradInput(x, gradOutput)
        self.gradInput = gradOutput
        return gradOutput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        for module, x in self._backwards(input):
            module.accGradParameters(x, gradOutput, scale)
            gradOutput = module.gradInput

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        for module, x in self._backwards(input):
            module.accUpdateGradParameters(x, gradOutput, lr)
            gradOutput = module.gradInput

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        for module, x in self._backwards(input):
            gradOutput = module.gradInput = module.backward(x, gradOutput, scale)
        self.gradInput = gradOutput
        return gradOutput

    def __str__(self) -> str:
        places = range(1, len(self.modules) + 1)
        route = " -> ".join(["input", *[f"({place})" for place in places], "output"])
        lines = [f"\n  ({place}): {indented(module, '  ')}" for place, module in zip(places, self.modules)]
        return f"nn.Sequential {{\n  [{route}]{''.join(lines)}\n}}"
