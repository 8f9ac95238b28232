"""What an exporter is: a table from ops to the functions that write them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from nn.errors import Error
from nn.export.lowering import LOWERINGS
from nn.export.names import refusal
from nn.export.rewrite import SIMPLIFICATIONS, Producers, rewritten
from nn.trace import Graph, Node

F = TypeVar("F", bound=Callable[..., Any])


class OpTable:
    """Each entry gets the exporter's writer, and then the op's arguments by name."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.entries: dict[str, Callable[..., Any]] = {}
        self._conditions: dict[str, Callable[..., Any]] = {}

    def writes(self, *names: str, when: Callable[..., Any] | None = None) -> Callable[[F], F]:
        """Adds an entry. `when` gets the op's arguments, and turns down the cases that the entry cannot write."""

        def add(entry: F) -> F:
            self.entries.update(dict.fromkeys(names, entry))
            self._conditions.update(dict.fromkeys(names, when) if when else {})
            return entry

        return add

    def lowered(self, graph: Graph) -> Graph:
        """The graph simplified, and in nothing but what this table writes."""
        return rewritten(graph, *SIMPLIFICATIONS, self._in_parts)

    def _in_parts(self, node: Node, _: Producers) -> Any:
        name = node.op.name
        if name in self.entries and (name not in self._conditions or self._conditions[name](**node.arguments)):
            return None
        parts = LOWERINGS.get(name) if node.op.rule else node.op.kernel
        if parts is None:
            raise refusal(node.scope, f"the op {name} cannot be expressed in {self.target} with these arguments")
        try:
            return parts(**node.arguments)
        except Error as error:
            raise refusal(node.scope, f"the op {name} cannot be expressed in {self.target}: {error}") from error
