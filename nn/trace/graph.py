"""A graph of ops: nodes in the order they ran, joined by placeholders."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from nn.ops.dispatch import Op
from nn.trace.placeholder import Placeholder


@dataclass(frozen=True, eq=False)
class Scope:
    """The module that was running, as the original and not its stand-in, and its key in the one around it."""

    module: Any
    key: int | str | None = None
    parent: Scope | None = None

    def chain(self) -> list[Scope]:
        """The scopes from the outermost to this one."""
        return [*(self.parent.chain() if self.parent else []), self]


@dataclass(eq=False)
class Node:
    """One call of an op. `arguments` names all the kernel's parameters; every array in it is a placeholder."""

    op: Op
    arguments: dict[str, Any]
    outputs: tuple[Placeholder, ...]
    scope: Scope | None = None

    @property
    def inputs(self) -> list[Placeholder]:
        return [value for value in flattened(self.arguments) if isinstance(value, Placeholder)]


@dataclass(eq=False)
class Graph:
    inputs: list[Placeholder] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Placeholder] = field(default_factory=list)

    def pruned(self) -> Graph:
        """The graph without nodes that no output needs. Random draws stay, since they move the stream."""
        needed, kept = {id(value) for value in self.outputs}, []
        for node in reversed(self.nodes):
            if node.op.random or any(id(value) in needed for value in node.outputs):
                needed.update(map(id, node.inputs))
                kept.append(node)
        return replace(self, nodes=kept[::-1])


def flattened(value: Any) -> Iterator[Any]:
    """What an op's arguments hold, at any depth of lists, tuples and dicts."""
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from flattened(item)
    else:
        yield value


def substituted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """An op's arguments, with `convert` applied to what they hold."""
    if isinstance(value, dict):
        return {key: substituted(item, convert) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)([substituted(item, convert) for item in value])
    return convert(value)
