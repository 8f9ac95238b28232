"""Gathers elementwise ops into groups, each of which is one pass over memory: alone, or within another kernel."""

from __future__ import annotations

from dataclasses import dataclass, field

from nn.engine.table import Entry, entry_for
from nn.trace import Graph, Node, Placeholder

_MOST_STEPS = 24


@dataclass(eq=False)
class Group:
    """A `head`, which is any op, and elementwise `steps` after it. Only the last node's results are stored.

    A group that `is_prologue` stores nothing: its one reader computes it on the way.
    """

    head: Node | None = None
    entry: Entry | None = None
    steps: list[Node] = field(default_factory=list)
    is_prologue: bool = False

    @property
    def nodes(self) -> list[Node]:
        return [self.head, *self.steps] if self.head else self.steps

    @property
    def result(self) -> Placeholder:
        return self.nodes[-1].outputs[0]


def grouped(graph: Graph) -> list[Group]:
    """From the outputs backwards, a node joins the group that holds all its readers, if their shapes agree."""
    consumers, outputs = graph.consumers(), set(graph.outputs)
    group_of: dict[Node, Group] = {}
    groups: list[Group] = []

    def sole_reader(value: Placeholder) -> Group | None:
        readers = {group_of[node] for node in consumers[value]}
        return readers.pop() if len(readers) == 1 and value not in outputs else None

    for node in reversed(graph.nodes):
        entry, value = entry_for(node), node.outputs[0]
        is_step = entry is not None and entry.lower is None
        group = sole_reader(value)
        if group and entry and group.result.shape == value.shape and group.head not in consumers[value]:
            joins = len(group.steps) < _MOST_STEPS if is_step else entry.has_epilogue and group.head is None
        else:
            joins = False
        if group is None or not joins:
            groups.append(group := Group())
        group_of[node] = group
        if is_step:
            group.steps.insert(0, node)
        else:
            group.head, group.entry = node, entry
    for group in groups:
        reader = None if group.head else sole_reader(group.result)
        if reader and reader.head and reader.entry and consumers[group.result] == [reader.head]:
            group.is_prologue = reader.entry.has_prologue(reader.head) and reader.head["x"] is group.result
    return groups[::-1]
