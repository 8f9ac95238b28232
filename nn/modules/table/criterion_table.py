"""A criterion in the place of a module."""

from __future__ import annotations

from typing import Any

from nn.core import Criterion, Module, register
from nn.core.buffers import refilled
from nn.core.nested import sequence


@register
class CriterionTable(Module):
    """{input, target} gives the loss, a number. Backward ignores `gradOutput`, and the target gets no gradient."""

    def __init__(self, criterion: Criterion) -> None:
        super().__init__()
        self.criterion = criterion
        self.gradInput = [criterion.gradInput]

    def updateOutput(self, input: Any) -> Any:
        self.output = self.criterion.updateOutput(*sequence(input, 1)[:2])
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any = None) -> Any:
        self.gradInput = refilled(self.gradInput, [self.criterion.updateGradInput(*sequence(input, 1)[:2])])
        return self.gradInput
