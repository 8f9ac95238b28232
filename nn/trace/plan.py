"""Runs a recorded graph on arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nn.ops import Array
from nn.trace.graph import Graph, Node, substituted
from nn.trace.placeholder import Constant, Placeholder


class Plan:
    """A graph of fixed shapes, ready to run. It may run on several threads at once."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph = graph.pruned()
        last_use = {value: node for node in graph.nodes for value in (*node.outputs, *node.inputs)}
        self._expiring: dict[Node, list[Placeholder]] = {node: [] for node in graph.nodes}
        for value, node in last_use.items():
            if not isinstance(value, Constant) and value not in graph.outputs:
                self._expiring[node].append(value)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, as contiguous arrays that nothing else refers to."""
        values = dict(zip(self._graph.inputs, inputs))

        def array(value: Any) -> Any:
            if isinstance(value, Placeholder):
                return value.value if isinstance(value, Constant) else values[value]
            return value

        for node in self._graph.nodes:
            result = node.op.kernel(**substituted(node.arguments, array))
            values.update(zip(node.outputs, result if isinstance(result, tuple) else [result]))
            for value in self._expiring[node]:
                del values[value]
        return [array(value).copy() for value in self._graph.outputs]
