"""Rewriting a graph one node at a time, and the simplifications that both exporters start with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nn import ops
from nn.export.sizes import identical, unit_axes
from nn.trace import Constant, Graph, Node, Placeholder, Recorder, recording
from nn.trace.graph import flattened, substituted

Producers = Mapping[Placeholder, Node]
Rule = Callable[[Node, Producers], Any]
"""Calls ops to make what should stand for a node's results, or returns None to keep the node."""

ARITHMETIC = ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum")
COMPARISONS = ("greater", "greater_equal", "equal")
REDUCTIONS = ("reduce_sum", "reduce_mean", "reduce_max", "reduce_min")
_ACTIVATIONS = ("relu", "leaky_relu", "tanh", "sigmoid", "clip", "absolute")


def rewritten(graph: Graph, *rules: Rule) -> Graph:
    """The graph once no rule applies any more, less what no output needs."""
    nodes: list[Node] = []
    producers: dict[Placeholder, Node] = {}
    replacements: dict[Placeholder, Placeholder] = {}

    def resolved(value: Any) -> Any:
        while isinstance(value, Placeholder) and value in replacements:
            value = replacements[value]
        return value

    pending = graph.nodes[::-1]
    while pending:
        node = pending.pop()
        node = Node(node.op, substituted(node.arguments, resolved), node.outputs, node.scope)
        recorder = Recorder()
        recorder.scope = node.scope
        with recording(recorder):
            results = next((found for rule in rules if (found := rule(node, producers)) is not None), None)
        if results is None:
            nodes.append(node)
            producers.update(dict.fromkeys(node.outputs, node))
            continue
        for old, new in zip(node.outputs, flattened(results)):
            replacements[old] = new if isinstance(new, Placeholder) else Constant(np.asarray(new), node.scope)
        pending += recorder.graph.nodes[::-1]
    return _needed(Graph(graph.inputs, nodes, list(map(resolved, graph.outputs))))


def _needed(graph: Graph) -> Graph:
    """Unlike `Graph.pruned`, this drops random draws too: no other framework follows Torch7's stream."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return Graph(graph.inputs, kept[::-1], graph.outputs)


def producers_of(graph: Graph) -> Producers:
    return {value: node for node in graph.nodes for value in node.outputs}


def consumers(graph: Graph) -> dict[Placeholder, list[Node]]:
    found = defaultdict(list)
    for node in graph.nodes:
        for value in node.inputs:
            found[value].append(node)
    return found


def made_by(producers: Producers, value: Any, *names: str) -> Node | None:
    """The node that gave `value`, if its op is one of those named."""
    node = producers.get(value) if isinstance(value, Placeholder) else None
    return node if node and node.op.name in names else None


def extreme_along(producers: Producers, value: Any, axis: int) -> Node | None:
    """The node that gave `value` as the largest or the smallest elements along `axis`, if one did."""
    node = made_by(producers, value, "extreme")
    return node if node and value is node.outputs[0] and node.arguments["axis"] % value.ndim == axis else None


def without_effect(node: Node, _: Producers) -> Any:
    """Drops a step that gives its argument back."""
    name, given, result = node.op.name, node.arguments, node.outputs[0]
    if name in ("reshape", "expand", "narrow", "pad", "cast"):
        same = identical(given["x"].shape, result.shape) and given["x"].dtype == result.dtype
        return given["x"] if same else None
    if name == "transpose" and list(given["axes"]) == list(range(result.ndim)):
        return given["x"]
    if name == "concat" and len(given["arrays"]) == 1:
        return given["arrays"][0]
    neutral = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "power": 1}.get(name)
    if neutral is not None:
        for x, number in [(given["a"], given["b"]), (given["b"], given["a"])][: 1 + (name in ("add", "multiply"))]:
            if isinstance(number, (int, float)) and number == neutral:
                return x
    return None


def merged(node: Node, producers: Producers) -> Any:
    """Joins a step with the one before it, where one undoes or extends the other."""
    name, given, shape = node.op.name, node.arguments, node.outputs[0].shape
    before = producers.get(given["x"]) if isinstance(given.get("x"), Placeholder) else None
    if before is None:
        return None
    earlier, first = before.op.name, before.arguments
    if name == earlier == "reshape":
        return ops.reshape(first["x"], shape)
    if name == earlier == "transpose":
        return ops.transpose(first["x"], tuple(first["axes"][axis] for axis in given["axes"]))
    if name == "zero_based" and earlier == "add" and isinstance(first["b"], int) and first["b"] == 1:
        return first["a"] if made_by(producers, first["a"], "max_pool", "extreme", "top_indices") else None
    if name in ("select", "reshape") and earlier in REDUCTIONS and first["keepdims"]:
        reduced = getattr(ops, earlier)(first["x"], first["axes"], False)
        return reduced if identical(reduced.shape, shape) else None
    if name in _ACTIVATIONS and earlier == "reshape" and unit_axes(shape, first["x"].shape) == [0]:
        # A lone sample keeps its batch axis from one convolution to the next.
        return ops.reshape(getattr(ops, name)(**{**given, "x": first["x"]}), shape)
    return None


def in_one_type(node: Node, _: Producers) -> Any:
    """Casts operands as NumPy would. PyTorch promotes by other rules, and ONNX not at all."""
    name, given = node.op.name, node.arguments
    if name in ("logical_and", "logical_or", "logical_not"):
        keys, dtype = list(given), np.dtype(bool)
    elif name in (*ARITHMETIC, *COMPARISONS, "where"):
        keys = [key for key in "ab" if isinstance(given[key], Placeholder)]
        dtype = np.result_type(*[given[key].dtype for key in keys])
    else:
        return None
    wanted = dict.fromkeys(keys, dtype) | ({"condition": np.dtype(bool)} if name == "where" else {})
    casts = {key: to for key, to in wanted.items() if getattr(given[key], "dtype", to) != to}
    if not casts:
        return None
    return getattr(ops, name)(**given | {key: ops.cast(given[key], to) for key, to in casts.items()})


SIMPLIFICATIONS: tuple[Rule, ...] = (without_effect, merged, in_one_type)
