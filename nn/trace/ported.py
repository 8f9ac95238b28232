"""What it takes to record a class that is written as in Lua, with tensor methods in `updateOutput`.

Such code fills buffers piece by piece, reads numbers out of tensors, and may keep state from one call to the next.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from nn import ops
from nn.errors import ExportError
from nn.ops import Array
from nn.torch import Storage, Tensor
from nn.torch.types import TRACER, Kind
from nn.trace.cell import Cell, Unwritten, cell_class
from nn.trace.graph import Graph, Node, substituted
from nn.trace.placeholder import Constant, Placeholder
from nn.trace.recorder import Recorder
from nn.trace.rewrite import Pattern, repeated, rewritten, rule
from nn.trace.simplify import NO_OPS, evaluated, merge_reshapes, merge_transposes
from nn.trace.size import Size, terms_of


@contextmanager
def tracing(tracer: Tracer | None) -> Iterator[None]:
    token = TRACER.set(tracer)
    try:
        yield
    finally:
        TRACER.reset(token)


class Tracer:
    """Answers `nn.torch` while such a class runs.

    Args:
        recorder: Holds the graph so far.
        parameters: The storages that the model trains. What comes from them must stay in the graph.
    """

    def __init__(self, recorder: Recorder, parameters: Collection[Storage]) -> None:
        self._recorder, self._parameters = recorder, parameters
        self.parameter_readers: list[Any] = []

    def tensor_class(self, kind: Kind) -> type[Cell]:
        return cell_class(kind)

    def placeholder(self, array: Array) -> Placeholder:
        placeholder: Placeholder = self._recorder.operand(array)
        return placeholder

    def is_parameter(self, value: Placeholder) -> bool:
        source = value.source if isinstance(value, Constant) else None
        return isinstance(source, Tensor) and source.layout()[0] in self._parameters

    def plain_number(self, value: Placeholder) -> Any:
        """A number for Lua, which has no other kind. One that comes from a parameter is noted, and stays as it is."""
        elements = self.known(value, trained_too=True)
        if elements is None:
            raise ExportError("takes a number out of a tensor, so what follows depends on the data")
        if self._recorder.scope:
            self.parameter_readers.append(self._recorder.scope.module)
        return elements.item()

    def known(self, value: Array, *, trained_too: bool = False) -> Array | None:
        """The elements of a value, or None if they depend on the input, a parameter or a random draw."""
        if not isinstance(value, Placeholder):
            return value
        graph = rewritten(Graph([], self._recorder.graph.nodes, [value]).pruned(keep_random=False), *_RULES)
        is_fixed = all(isinstance(x, Constant) and (trained_too or not self.is_parameter(x)) for x in _sources(graph))
        if not is_fixed or any(node.op.random for node in graph.nodes):
            return None
        results: dict[Placeholder, Any] = {}

        def constant(x: Any) -> Any:
            return results.get(x, x) if isinstance(x, Placeholder) else int(x) if isinstance(x, Size) else x

        for node in graph.nodes:
            results.update(zip(node.outputs, evaluated(Node(node.op, substituted(node.arguments, constant), ()))))
        return constant(graph.outputs[0]).value


def _sources(graph: Graph) -> list[Placeholder]:
    """The values that the graph reads and does not compute."""
    made = graph.producers()
    return [value for value in graph.uses() if value not in made]


def assembled(graph: Graph) -> Graph:
    """The graph with each buffer that was filled in pieces as one join of those. Refuses a buffer with gaps."""
    graph = rewritten(graph, *_RULES, keep_random=True)
    for value in _sources(graph):
        if isinstance(value, Unwritten):
            error = ExportError("uses what `resize` left in a tensor; fill the tensor first, as with zero()")
            for scope in reversed(value.scope.chain() if value.scope else []):
                scope.module.locate(error)
            raise error
    return graph


def depends_on(graph: Graph, inputs: Collection[Placeholder]) -> bool:
    """Whether any of these inputs reaches an output, other than through a buffer that is overwritten on the way."""
    return not set(inputs).isdisjoint(_sources(rewritten(graph, *_RULES)))


# A write to part of a buffer joins the part with the rest of the old value. These rules let the old value drop out.


def _at_most(a: int, b: int) -> bool:
    """Whether a <= b for every input."""
    return all(factor >= 0 for _, factor in terms_of(b - a))


def _pieces(join: Node, node: Node, start: int, end: int) -> list[Array] | None:
    """The parts of a join from `start` to `end`, or None if which they are depends on the input's sizes."""
    axis, pieces, first = join["axis"] % len(join.shape), [], 0
    if axis != node["axis"] % len(join.shape) or join.scope is not node.scope:
        return None
    for number, part in enumerate(join["arrays"], 1):
        last = first + part.shape[axis]
        if not (_at_most(last, start) or _at_most(end, first)):
            is_final = number == len(join["arrays"])
            begins = first if _at_most(start, first) else start if _at_most(first, start) else None
            ends = end if is_final or _at_most(end, last) else last if _at_most(last, end) else None
            overlaps = _at_most(first, end) and (is_final or _at_most(start, last))
            if begins is None or ends is None or not overlaps or ops.example(ends - begins) < 1:
                return None
            pieces.append(ops.narrow(part, axis, begins - first, ends - begins))
        first = last
    return pieces


@rule("narrow", x=Pattern("concat", name="join"))
def narrow_a_join(node: Node, join: Node) -> Any:
    pieces = _pieces(join, node, node["start"], node["start"] + node["length"])
    return ops.concat(pieces, node["axis"]) if pieces else None


@rule("select", x=Pattern("concat", name="join"))
def select_from_a_join(node: Node, join: Node) -> Any:
    pieces = _pieces(join, node, node["index"], node["index"] + 1)
    return ops.reshape(pieces[0], node.shape) if pieces else None


# Conversions that only Torch7's types call for


@rule("cast", x=Pattern("cast", name="inner"))
def keep_a_mask_boolean(node: Node, inner: Node) -> Any:
    """A comparison gives a ByteTensor, which as a mask turns boolean again."""
    return inner["x"] if inner["x"].dtype == node.outputs[0].dtype == bool else None


@rule("cast", x=Pattern("full", name="made", single_use=True))
def make_in_the_final_type(node: Node, made: Node) -> Any:
    """`torch.zeros` computes in double, which runtimes lack."""
    result = node.outputs[0]
    return repeated(made, dtype=result.dtype, device=result.device) if result.dtype.kind == "f" else None


_RULES = (
    *NO_OPS,
    merge_reshapes,
    merge_transposes,
    narrow_a_join,
    select_from_a_join,
    keep_a_mask_boolean,
    make_in_the_final_type,
)
