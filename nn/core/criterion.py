"""Torch7's Criterion protocol."""

from __future__ import annotations

from typing import Any

from nn.core.casting import Component
from nn.core.registry import register
from nn.torch import Tensor


@register
class Criterion(Component):
    """A loss: `forward(input, target)` gives a number, and `backward(input, target)` its gradient."""

    def __init__(self) -> None:
        self.gradInput = Tensor()
        self.output = 0

    def forward(self, input: Any, target: Any = None) -> Any:
        return self.updateOutput(input, target)

    def backward(self, input: Any, target: Any = None) -> Any:
        return self.updateGradInput(input, target)

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        return None

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        return None
