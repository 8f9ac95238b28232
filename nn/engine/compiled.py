"""A plan's graph as a program, with the way back from each step to the plan's nodes."""

from __future__ import annotations

from dataclasses import replace

from nn.engine.builder import Builder
from nn.engine.codegen.target import Target
from nn.engine.lowering import lowered
from nn.engine.program import Fallback, Program
from nn.trace import Graph, Scope


class Compiled:
    """`origins` has for each step the places of the nodes that it computes, and `on_kernels` a flag for each node."""

    def __init__(self, graph: Graph, target: Target) -> None:
        # A rule passes a node's scope on to what replaces it, so a scope of its own marks each node's descendants.
        marked = [replace(node, scope=Scope(place)) for place, node in enumerate(graph.nodes)]
        builder = Builder(lowered(replace(graph, nodes=marked)), target)
        self.program = Program(builder.steps, builder.layouts.outputs, target)
        self.origins = [[node.scope.module for node in group.nodes if node.scope] for group in builder.origins]
        steps = zip(builder.steps, self.origins)
        on_numpy = {place for step, places in steps if isinstance(step, Fallback) for place in places}
        self.on_kernels = [place not in on_numpy for place in range(len(graph.nodes))]

    def by_node(self, times: list[float]) -> list[float]:
        """Each step's time goes to the first node that it computes."""
        seconds = [0.0] * len(self.on_kernels)
        for places, spent in zip(self.origins, times):
            if places:
                seconds[places[0]] += float(spent)
        return seconds
