"""Finds the LSTM cells that a model spells out layer by layer, so that their variables get the usual letters."""

from __future__ import annotations

from nn.trace import Graph, Placeholder
from nn.trace.rewrite import Pattern

_I, _F, _O = (Pattern("sigmoid", name=gate) for gate in "ifo")
_CELL = Pattern("add", name="c", a=Pattern("multiply", a=_F), b=Pattern("multiply", a=_I, b=Pattern("tanh", name="g")))
_LSTM = Pattern("multiply", name="h", a=_O, b=Pattern("tanh", x=_CELL))


def lstm_roles(graph: Graph) -> dict[Placeholder, str]:
    producers, uses, roles = graph.producers(), graph.uses(), {}
    for node in graph.nodes:
        for letter, part in (_LSTM.match(node, producers, uses) or {}).items():
            roles[part.outputs[0]] = letter
            if letter in "ifog":
                roles[part["x"]] = letter
    return roles
