"""What calling a module or a criterion means."""

from __future__ import annotations

from typing import Any

from nn.core import Criterion


def called(component: Any, input: Any, other: Any = None) -> Any:
    if isinstance(component, Criterion):
        return component.forward(input, other), component.backward(input, other)
    output = component.forward(input)
    return output if other is None else (output, component.backward(input, other))
