"""Torch7's graph package, as far as a gModule saves it: edges, and the order in which they put the nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from nn.core import TorchObject, register
from nn.core.nested import sequence
from nn.errors import ArgumentError
from nn.t7 import Table
from nn.t7.traverse import places


def enlist(table: Table, item: Any) -> int:
    """Adds an item to one of Lua's two-way tables, in which t[i] is an item and t[item] is i. Returns i."""
    if item not in table:
        place = len(table) // 2 + 1
        table[place], table[item] = item, place
    return int(table[item])


def inputs_of(node: Any) -> list[Any]:
    return sequence(node["children"])


def depth_first(start: Any, neighbours: Callable[[Any], Iterable[Any]]) -> list[Any]:
    """Everything that `start` leads to, each after all that it leads to in turn."""
    finished: dict[Any, None] = {}
    path: dict[Any, Iterator[Any]] = {start: iter(neighbours(start))}
    while path:
        node = next(reversed(path))
        following = next((other for other in path[node] if other not in finished), None)
        if following is None:
            finished[path.popitem()[0]] = None
        elif following in path:
            raise ArgumentError("the graph has a cycle")
        else:
            path[following] = iter(neighbours(following))
    return list(finished)


@register("graph.Edge")
class Edge(TorchObject):
    def __init__(self, from_: Any, to: Any) -> None:
        self.from_, self.to = from_, to


@register("graph.Graph")
class Graph(TorchObject):
    """`nodes` and `edges` are two-way tables. The order of the edges decides the order in which modules run."""

    def __init__(self, edges: Iterable[tuple[Any, Any]]) -> None:
        self.nodes, self.edges = Table(), Table()
        for start, end in edges:
            enlist(self.edges, Edge(start, end))
            start.id, end.id = enlist(self.nodes, start), enlist(self.nodes, end)
            start.add(end)

    @staticmethod
    def reached_from(root: Any) -> Graph:
        """The edges from each node to its children, breadth first."""
        nodes = [place.value for place in places(root, lambda node: enumerate(inputs_of(node)), breadth_first=True)]
        return Graph((node, child) for node in nodes for child in inputs_of(node))

    def reverse(self) -> Graph:
        """A graph with every edge turned round, of new nodes that share their data with these."""
        twins = {node: type(node)(node.data) for node in sequence(self.nodes)}
        return Graph((twins[edge.to], twins[edge.from_]) for edge in sequence(self.edges))

    def topsort(self) -> list[Any]:
        """The nodes of a graph that has one end, each after all that lead to it."""
        before: dict[Any, list[Any]] = {node: [] for node in sequence(self.nodes)}
        for edge in sequence(self.edges):
            before[edge.to].append(edge.from_)
        (end,) = (node for node in before if not node["children"])
        return depth_first(end, before.__getitem__)
