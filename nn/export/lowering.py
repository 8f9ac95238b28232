"""From a recorded graph to one that a target can write: lowering to simpler ops, constant folding, weight tying."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import inf, prod
from typing import Any, TypeVar

import numpy as np

from nn import ops
from nn.errors import Error
from nn.export.names import refusal
from nn.export.sizes import is_static
from nn.ops import Array, Shape, Window
from nn.ops.dispatch import Trait
from nn.torch import Tensor
from nn.torch.layout import packed_strides, span
from nn.trace import Constant, Graph, Node, Placeholder, Recorder, Size, recording
from nn.trace.graph import flattened, substituted
from nn.trace.rewrite import rewritten, rule
from nn.trace.simplify import NO_OPS, SIMPLIFICATIONS, evaluated, is_constant
from nn.trace.size import identical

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
        return rewritten(graph, *SIMPLIFICATIONS, rule()(self._in_parts))

    def _in_parts(self, node: Node) -> Any:
        name = node.op.name
        if name in self.entries and (name not in self._conditions or self._conditions[name](**node.arguments)):
            return None
        parts = _LOWERINGS.get(name) if node.op.rule else node.op.kernel
        if parts is None:
            raise refusal(node.scope, f"the op {name} cannot be expressed in {self.target} with these arguments")
        try:
            return parts(**node.arguments)
        except Error as error:
            raise refusal(node.scope, f"the op {name} cannot be expressed in {self.target}: {error}") from error


def _unpadded(window: Window) -> Window:
    return replace(window, padding=(0,) * window.rank, rounding="floor")


def _padded(x: Array, window: Window, value: float) -> Array:
    return ops.pad(x, [(0, 0), (0, 0), *zip(window.padding, window.trailing)], "constant", value)


def _conv(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    return ops.conv(_padded(x, window, 0), weight, bias, _unpadded(window), groups)


def adds_within_stride(window: Window, extra: Shape, **_: Any) -> bool:
    """Whether a transposed convolution's extra size is one that both targets take as output padding."""
    return is_static(*extra) and all(0 <= more < stride for more, stride in zip(extra, window.stride))


def _conv_transpose(x: Array, weight: Array, bias: Array | None, window: Window, extra: Shape, groups: int) -> Array:
    """Spreads the input out in full, and then cuts the result to size."""
    y = ops.conv_transpose(x, weight, None, _unpadded(window), (0,) * window.rank, groups)
    y = ops.pad(y, [(0, 0), (0, 0), *[(0, more) for more in extra]])
    for axis, (start, length) in enumerate(zip(window.padding, window.input_size(x.shape[2:], extra)), 2):
        y = ops.narrow(y, axis, start, length)
    return y if bias is None else y + ops.along_channels(bias, y.ndim)


def _max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    """Pads beforehand, and takes each place in the padded map back to one in the input's."""
    padded = _padded(x, window, -inf)
    values, rest = ops.max_pool(padded, _unpadded(window))
    rest = ops.cast(rest, np.float64)
    places: Array = 0
    for axis in range(2, x.ndim):
        step = prod(padded.shape[axis + 1 :])
        position = ops.floor(rest / step)
        rest = rest - position * step
        places = (position - window.padding[axis - 2]) * prod(x.shape[axis + 1 :]) + places
    return values, ops.cast(places, np.int64)


def _avg_pool(x: Array, window: Window, divisor: str) -> Array:
    """Averages whole windows of the padded input, and then corrects each for its own divisor."""
    y = ops.avg_pool(_padded(x, window, 0), _unpadded(window))
    if divisor == "padded" and window.trailing == window.padding:
        return y
    y = y * prod(window.kernel)
    for axis in range(window.rank) if divisor != "none" else ():
        count, margin = y.shape[2 + axis], window.padding[axis] if divisor == "padded" else 0
        start = ops.arange(count, x.dtype, "cpu") * window.stride[axis] - window.padding[axis]
        length = ops.minimum(start + window.kernel[axis], x.shape[2 + axis] + margin) - ops.maximum(start, -margin)
        y = y / ops.reshape(length, (count, *[1] * (window.rank - 1 - axis)))
    return y


def _pad(x: Array, widths: Sequence[tuple[int, int]], mode: str, value: float) -> Array:
    """Joins pieces of the input to its sides, one axis at a time."""

    def piece(axis: int, width: int, at_end: bool) -> Array:
        size = x.shape[axis]
        if mode == "wrap":
            return ops.narrow(x, axis, 0 if at_end else size - width, width)
        if mode == "reflect":
            return ops.flip(ops.narrow(x, axis, size - 1 - width if at_end else 1, width), axis)
        return ops.expand(ops.narrow(x, axis, size - 1 if at_end else 0, 1), ops.replaced(x.shape, axis, width))

    for axis, pair in enumerate(widths):
        before, after = (
            [] if identical(width, 0) else [piece(axis, width, bool(end))] for end, width in enumerate(pair)
        )
        x = ops.concat([*before, x, *after], axis)
    return x


_LOWERINGS: dict[str, Callable[..., Any]] = {
    "avg_pool": _avg_pool,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "pad": _pad,
}


_SMALL = 1024


def elements(constant: Constant) -> np.ndarray[Any, Any]:
    """A constant's elements on the host, in row-major order."""
    return np.asarray(ops.to_device(constant.value, "cpu"), order="C")


def _folded(graph: Graph, wanted: Callable[[Node], bool]) -> Graph:
    """The graph with constants in the place of the `wanted` nodes that are known, unless those would be bulky."""

    @rule()
    def fold(node: Node) -> Any:
        sources: list[Any] = node.inputs
        if not (is_constant(node) and wanted(node)) or node.outputs[0].size > sum(x.size for x in sources) + _SMALL:
            return None
        results = evaluated(node)
        for result in results if sources else ():
            result.name, result.trainable, result.scope = sources[0].name, sources[0].trainable, sources[0].scope
        return results

    return rewritten(graph, fold)


def _computed_once(graph: Graph) -> Graph:
    """The graph without repeats of a step on constants, as when a layer that reshapes its weight runs twice."""
    first: dict[Any, tuple[Placeholder, ...]] = {}
    known: set[Placeholder] = set()

    @rule()
    def repeat(node: Node) -> Any:
        values = list(flattened(node.arguments))
        if node.op.random or any(isinstance(x, Size) for x in values):
            return None
        if not all(isinstance(x, Constant) or x in known for x in node.inputs):
            return None
        key = node.op, repr(substituted(node.arguments, lambda x: id(x) if isinstance(x, Placeholder) else x))
        known.update(node.outputs)
        return first[key] if first.setdefault(key, node.outputs) is not node.outputs else None

    return rewritten(graph, repeat)


def folded_for_inference(graph: Graph) -> Graph:
    return _folded(_computed_once(graph), lambda node: True)


def folded_for_training(graph: Graph) -> Graph:
    """Folds what holds no parameter, and stores each parameter in the layout in which it is used."""
    graph = _computed_once(_tied(graph))
    while True:
        count, graph = len(graph.nodes), _folded(graph, _keeps_training(graph))
        if len(graph.nodes) == count:
            return graph


def _keeps_training(graph: Graph) -> Callable[[Node], bool]:
    """Tells the nodes whose folding leaves every element of a parameter in exactly one place."""
    uses = graph.consumers()

    def is_movable(x: Any) -> bool:
        return x.trainable and x in uses and x not in graph.outputs and (len(uses[x]) == 1 or _are_apart(uses[x]))

    def wanted(node: Node) -> bool:
        sources: list[Any] = node.inputs
        if not any(x.trainable for x in sources):
            return True
        return Trait.REARRANGEMENT in node.op.traits and all(map(is_movable, sources))

    return wanted


def _are_apart(nodes: list[Node]) -> bool:
    """Whether the nodes cut separate pieces along one axis."""
    if not all(node.op.name in ("narrow", "select") and is_constant(node) for node in nodes):
        return False
    cuts = [node.arguments for node in nodes]
    pieces = sorted((cut.get("start", cut.get("index")), cut.get("length", 1)) for cut in cuts)
    return len({cut["axis"] for cut in cuts}) == 1 and all(a + length <= b for (a, length), (b, _) in pairwise(pieces))


def _tied(graph: Graph) -> Graph:
    """Makes parameters that overlap in one storage, such as a weight and its transpose, views of one of them."""
    recorder, views = Recorder(), {}
    for group in _overlapping([x for x in [*graph.consumers(), *graph.outputs] if isinstance(x, Constant)]):
        start, end = min(_extent(x)[0] for x in group), max(_extent(x)[1] for x in group)
        base = next((x for x in group if _extent(x) == (start, end) and x.source.isContiguous()), None)
        if base is None:
            tensor = group[0].source
            base = Constant(type(tensor).over(tensor.layout()[0], start, (end - start,), (1,)), group[0].scope)
        base.name, base.trainable = base.name or "weight", True
        with recording(recorder):
            views.update({x: _view_of(base, start, x.source) for x in group if x is not base})
    if not views:
        return graph

    def viewed(x: Any) -> Any:
        return views.get(x, x) if isinstance(x, Constant) else x

    nodes = [Node(node.op, substituted(node.arguments, viewed), node.outputs, node.scope) for node in graph.nodes]
    return rewritten(Graph(graph.inputs, recorder.graph.nodes + nodes, list(map(viewed, graph.outputs))), *NO_OPS)


def _extent(constant: Constant) -> tuple[int, int]:
    _, offset, shape, strides = constant.source.layout()
    return offset, offset + span(shape, strides)


def _overlapping(constants: list[Constant]) -> Iterator[list[Constant]]:
    """The groups of constants that reach into each other, where one of them is a parameter."""
    by_storage = defaultdict(list)
    for constant in dict.fromkeys(constants):
        if isinstance(constant.source, Tensor) and constant.size:
            by_storage[constant.source.layout()[0]].append(constant)
    for members in by_storage.values():
        groups: list[list[Constant]] = []
        reached = 0
        for constant in sorted(members, key=_extent):
            start, end = _extent(constant)
            if start >= reached:
                groups.append([])
            groups[-1].append(constant)
            reached = max(reached, end)
        yield from (group for group in groups if len(group) > 1 and any(x.trainable for x in group))


def _view_of(base: Constant, start: int, tensor: Tensor) -> Any:
    """The tensor's elements, taken from `base`, which holds its storage from `start` on."""
    _, offset, shape, strides = tensor.layout()
    flat = ops.reshape(base, (base.size,))
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    stored = tuple(shape[axis] for axis in order)
    if all(shape[axis] == 1 or strides[axis] == step for axis, step in zip(order, packed_strides(stored))):
        count = tensor.nElement()
        block = ops.reshape(base if count == base.size else ops.narrow(flat, 0, offset - start, count), stored)
        return ops.transpose(block, tuple(map(order.index, range(len(shape)))))
    places = sum(grid * step for grid, step in zip(np.indices(shape, np.int64, sparse=True), strides))
    return ops.take(flat, places + (offset - start), 0)
