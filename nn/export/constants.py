"""Rewrites of a graph's constants: what is computed once at export, and which parameters are one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from nn import ops
from nn.ops.dispatch import Trait
from nn.torch import Tensor
from nn.torch.layout import packed_strides, span
from nn.trace import Constant, Graph, Node, Placeholder, Recorder, Size, recording
from nn.trace.graph import flattened, substituted
from nn.trace.rewrite import rewritten, rule
from nn.trace.simplify import NO_OPS, evaluated, is_constant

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
