"""What calling a module or a criterion means."""

from __future__ import annotations

from typing import Any

from nn.core import Criterion, TorchObject
from nn.errors import ArgumentError
from nn.graph.adapters import ModuleFromCriterion
from nn.graph.node import Node, checked_nodes, joined


def called(component: Any, *arguments: Any) -> Any:
    """A node, given nothing, a node or a list of nodes. Given data, the results of running, as in plain nn."""
    if not arguments:
        return _node(component, [])
    input = arguments[0]
    parts = input if isinstance(input, (list, tuple)) else [input]
    if input is None or not parts or any(isinstance(part, TorchObject) for part in parts):
        if len(arguments) > 1:
            raise ArgumentError("several input nodes go in one list: module([first, second])")
        return _node(component, checked_nodes(parts, "inputs"))
    return _run(component, *arguments)


def _node(component: Any, inputs: list[Node]) -> Node:
    return joined({"module": ModuleFromCriterion(component) if isinstance(component, Criterion) else component}, inputs)


def _run(component: Any, input: Any, other: Any = None) -> Any:
    if isinstance(component, Criterion):
        return component.forward(input, other), component.backward(input, other)
    output = component.forward(input)
    return output if other is None else (output, component.backward(input, other))
