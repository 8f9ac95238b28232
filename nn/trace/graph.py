"""A graph of ops: nodes in the order they ran, joined by placeholders."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nn.ops.dispatch import Op
from nn.ops.sizes import Shape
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

    def __getitem__(self, argument: str) -> Any:
        return self.arguments[argument]

    @property
    def shape(self) -> Shape:
        """The shape of the first output."""
        return self.outputs[0].shape

    @property
    def inputs(self) -> list[Placeholder]:
        return [value for value in flattened(self.arguments) if isinstance(value, Placeholder)]


Producers = Mapping[Placeholder, Node]


@dataclass(eq=False)
class Graph:
    inputs: list[Placeholder] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Placeholder] = field(default_factory=list)

    def pruned(self, keep_random: bool = True) -> Graph:
        """The graph without nodes that no output needs. Random draws may stay, since they move the stream."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if (keep_random and node.op.random) or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return replace(self, nodes=kept[::-1])

    def producers(self) -> Producers:
        return {value: node for node in self.nodes for value in node.outputs}

    def consumers(self) -> dict[Placeholder, list[Node]]:
        found = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                found[value].append(node)
        return found

    def uses(self) -> Counter[Placeholder]:
        """How often each value is read, by a node or as an output."""
        return Counter([*self.outputs, *[value for node in self.nodes for value in node.inputs]])


def made_by(producers: Producers, value: Any, *names: str) -> Node | None:
    """The node that gave `value`, if its op is one of those named."""
    node = producers.get(value) if isinstance(value, Placeholder) else None
    return node if node and node.op.name in names else None


def extreme_along(producers: Producers, value: Any, axis: int) -> Node | None:
    """The node that gave `value` as the largest or the smallest elements along `axis`, if one did."""
    node = made_by(producers, value, "extreme")
    return node if node and value is node.outputs[0] and node["axis"] % value.ndim == axis else None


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
