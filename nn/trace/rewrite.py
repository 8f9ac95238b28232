"""The one way to change a graph: rules, each a pattern of ops and a function that makes what replaces it.

For example:

    @rule("reshape", x=Pattern("reshape", name="inner"))
    def merge_reshapes(node, inner):
        return ops.reshape(inner["x"], node.shape)

    graph = rewritten(graph, merge_reshapes)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nn.ops.dispatch import RECORDER, Op, Trait
from nn.trace.graph import Graph, Node, Producers, flattened, substituted
from nn.trace.placeholder import Placeholder
from nn.trace.recorder import Recorder, recording

Captures = dict[str, Node]


class Pattern:
    """A node, and the nodes that made its arguments. The operands of a commutative op match in either order.

    Args:
        *ops: Names of ops and traits, of which the node's op must have one. Without any, every op matches.
        name: The argument as which the rule gets this node.
        single_use: Whether nothing else may read the value that this node gives to the one around it.
        **arguments: For each argument of the op, a pattern, a test, or the number or flag that it must be.
    """

    def __init__(self, *ops: str | Trait, name: str | None = None, single_use: bool = False, **arguments: Any) -> None:
        self.ops, self.name, self.single_use, self.arguments = ops, name, single_use, arguments

    def takes(self, op: Op) -> bool:
        return not self.ops or any(op.name == one if isinstance(one, str) else one in op.traits for one in self.ops)

    def match(self, node: Node, producers: Producers, uses: Counter[Placeholder]) -> Captures | None:
        """The named nodes, with their operands in the pattern's order, or None if there is no match."""
        if not self.takes(node.op):
            return None
        for ordered in _operand_orders(node) if self.arguments else [node]:
            captures = self._match_arguments(ordered, producers, uses)
            if captures is not None:
                return captures | {self.name: ordered} if self.name else captures
        return None

    def _match_arguments(self, node: Node, producers: Producers, uses: Counter[Placeholder]) -> Captures | None:
        captures: Captures = {}
        for key, wanted in self.arguments.items():
            value = node[key]
            if isinstance(wanted, Pattern):
                producer = producers.get(value) if isinstance(value, Placeholder) else None
                if producer is None or (wanted.single_use and uses[value] > 1):
                    return None
                inner = wanted.match(producer, producers, uses)
                if inner is None:
                    return None
                captures |= inner
            elif not (wanted(value) if callable(wanted) else is_number(value) and value == wanted):
                return None
        return captures


def is_number(value: Any) -> bool:
    """Whether an argument is a plain number, and neither an array nor a symbolic size."""
    return isinstance(value, (int, float))


def _operand_orders(node: Node) -> Iterator[Node]:
    yield node
    if Trait.COMMUTATIVE in node.op.traits:
        yield replace(node, arguments={"a": node["b"], "b": node["a"]})


class Rule(NamedTuple):
    """`replacement` gets the matched node and the named ones. It calls ops and returns their results, or returns
    another node with the same outputs, or None to keep the node.
    """

    pattern: Pattern
    replacement: Callable[..., Any]


def rule(*ops: str | Trait, **arguments: Any) -> Callable[[Callable[..., Any]], Rule]:
    """Declares the replacement for what `Pattern(*ops, **arguments)` matches."""
    return lambda replacement: Rule(Pattern(*ops, name="node", **arguments), replacement)


def repeated(node: Node, **changes: Any) -> Any:
    """For a replacement: the node's op again, with some other arguments."""
    recorder = RECORDER.get()
    assert recorder
    return recorder.record(node.op, (), node.arguments | changes)


def rewritten(graph: Graph, *rules: Rule, keep_random: bool = False) -> Graph:
    """The graph once no rule applies any more, less what no output needs. Of several rules, the first applies.

    With `keep_random`, a draw stays although nothing reads it, since it moves Torch7's random stream.
    """
    rewriter = _Rewriter(graph, rules)
    nodes, pending = [], graph.nodes[::-1]
    while pending:
        old = pending.pop()
        node = Node(old.op, substituted(old.arguments, rewriter.current), old.outputs, old.scope)
        made = rewriter.applied(node)
        if made is None:
            nodes.append(node)
            rewriter.producers.update(dict.fromkeys(node.outputs, node))
        else:
            pending += made[::-1]
    return Graph(graph.inputs, nodes, list(map(rewriter.current, graph.outputs))).pruned(keep_random)


class _Rewriter:
    """What is known of a graph, up to the node that is being rewritten."""

    def __init__(self, graph: Graph, rules: tuple[Rule, ...]) -> None:
        self.producers: dict[Placeholder, Node] = {}
        self._rules = rules
        self._uses = graph.uses()
        self._replacements: dict[Placeholder, Placeholder] = {}

    def current(self, value: Any) -> Any:
        while isinstance(value, Placeholder) and value in self._replacements:
            value = self._replacements[value]
        return value

    def applied(self, node: Node) -> list[Node] | None:
        """The nodes that take this one's place, or None if no rule applies."""
        for pattern, replacement in self._rules:
            captures = pattern.match(node, self.producers, self._uses)
            if captures is None:
                continue
            recorder = Recorder(node.scope)
            with recording(recorder):
                results = replacement(**captures)
            if results is None:
                continue
            made = recorder.graph.nodes
            if isinstance(results, Node):
                made.append(results)
            else:
                for old, result in zip(node.outputs, flattened(results)):
                    new = recorder.operand(np.asarray(result) if np.isscalar(result) else result)
                    self._replacements[old] = new
                    self._uses[new] += self._uses[old]
            self._uses.update(value for new_node in made for value in new_node.inputs)
            self._release(node)
            return made
        return None

    def _release(self, node: Node) -> None:
        """Takes back the uses of a node that is gone, and those of the nodes that only it needed."""
        gone = [node]
        while gone:
            for value in gone.pop().inputs:
                self._uses[value] -= 1
                producer = self.producers.get(value)
                if producer and not any(self._uses[result] for result in producer.outputs):
                    gone.append(producer)
