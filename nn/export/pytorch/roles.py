"""Finds the LSTM cells that a model spells out layer by layer, so that their variables get the usual letters."""

from __future__ import annotations

from itertools import permutations
from typing import Any

from nn.export.rewrite import Producers, made_by, producers_of
from nn.trace import Graph, Placeholder

# A pattern is a name, or (op, *operands in either order), which may start with a name for the result.
_I, _F, _O = ((f"{gate}=", "sigmoid", gate) for gate in "ifo")
_CELL = ("c=", "add", ("multiply", _F, "_"), ("multiply", _I, ("g=", "tanh", "g")))
_LSTM = ("h=", "multiply", _O, ("tanh", _CELL))


def lstm_roles(graph: Graph) -> dict[Placeholder, str]:
    producers = producers_of(graph)
    matches = (_matched(_LSTM, value, producers) for value in producers)
    return {value: role for match in matches if match for value, role in match if role != "_"}


def _matched(pattern: Any, value: Placeholder, producers: Producers) -> list[tuple[Placeholder, str]] | None:
    if isinstance(pattern, str):
        return [(value, pattern)]
    role, op, *operands = pattern if pattern[0].endswith("=") else ("_", *pattern)
    node = made_by(producers, value, op)
    for inputs in permutations(node.inputs) if node and len(node.inputs) == len(operands) else ():
        parts = [_matched(operand, x, producers) for operand, x in zip(operands, inputs)]
        if all(parts):
            return [(value, role.rstrip("=")), *[found for part in parts for found in part or ()]]
    return None
