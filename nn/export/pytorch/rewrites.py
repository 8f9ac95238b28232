"""Rewrites that bring a graph closer to what a person would write in PyTorch."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from nn import ops
from nn.export.lowering import folded_for_training
from nn.export.pytorch import layers, tensors  # noqa: F401 (they fill the table)
from nn.export.pytorch.steps import TABLE
from nn.ops import Array
from nn.ops.dispatch import Trait, op
from nn.ops.recurrent import State, scan
from nn.trace import Graph, Node, Placeholder
from nn.trace.graph import Producers, made_by
from nn.trace.rewrite import Pattern, is_number, repeated, rewritten, rule
from nn.trace.simplify import SIMPLIFICATIONS
from nn.trace.size import identical


def prepared(graph: Graph) -> Graph:
    """The graph in nothing but what the table writes, with each parameter in the layout in which it is used."""
    idioms = _broadcast_a, _broadcast_b, _complement, _threshold, _delay_swap, _only_step, _last_state, _idle_dropout
    graph = rewritten(graph, *SIMPLIFICATIONS, *idioms)
    graph = folded_for_training(rewritten(graph, rule("reshape")(partial(_unbottle, graph.producers(), graph.uses()))))
    return folded_for_training(TABLE.lowered(rewritten(graph, *SIMPLIFICATIONS, _batch_first)))


def _broadcast(key: str, other: str, node: Node, expand: Node) -> Any:
    """Leaves it to arithmetic to repeat an operand."""
    if isinstance(node[other], Placeholder) and identical(node[other].shape, node.shape):
        return repeated(node, **{key: expand["x"]})
    return None


_broadcast_a = rule(Trait.ARITHMETIC, a=Pattern("expand", name="expand"))(partial(_broadcast, "a", "b"))
_broadcast_b = rule(Trait.ARITHMETIC, b=Pattern("expand", name="expand"))(partial(_broadcast, "b", "a"))
_idle_dropout = rule("dropout", p=0)(lambda node: node["x"])


@rule("add", a=Pattern("multiply", name="negation", b=-1))
def _complement(node: Node, negation: Node) -> Any:
    """1 - x, which Torch7 spells as MulConstant(-1) and AddConstant(1)."""
    return ops.subtract(node["b"], negation["a"])


@op(None, Trait.ACTIVATION)
def threshold(x: Array, limit: float, value: float) -> Array:
    return ops.where(x > limit, x, value)


@rule("where", condition=Pattern("greater", name="test", b=is_number), b=is_number)
def _threshold(node: Node, test: Node) -> Any:
    return threshold(node["a"], test["b"], node["b"]) if test["a"] is node["a"] else None


@rule(Trait.ACTIVATION, x=Pattern("transpose", name="swap"))
def _delay_swap(node: Node, swap: Node) -> Any:
    """Moves a swap of axes past an activation, to where the next temporal convolution's cancels it."""
    return repeated(swap, x=repeated(node, x=swap["x"]))


@rule("select", x=Pattern("reshape"))
def _only_step(node: Node) -> Any:
    return ops.reshape(node["x"], node.shape) if identical(node["x"].shape[node["axis"]], 1) else None


@rule("select", x=Pattern("scan", "scan_peephole", "masked_scan", name="recurrence"), axis=0)
def _last_state(node: Node, recurrence: Node) -> Any:
    """Takes the state after a sequence from the recurrent layer, and not from its output."""
    output, state, *_ = recurrence.outputs
    return state if node["x"] is output and identical(node["index"], output.shape[0] - 1) else None


def _works_on_rows(node: Node) -> bool:
    if node.op.name in ("softmax", "log_softmax"):
        return node["axis"] in (1, -1)
    if node.op.name == "dropout":
        return node["noise"] is None
    return node.op.name == "linear" or Trait.ACTIVATION in node.op.traits


def _unbottle(producers: Producers, uses: Mapping[Placeholder, int], node: Node) -> Any:
    """Drops the views around layers on rows, which Torch7 needs for more than two dimensions."""
    steps, rows = [], node["x"]
    while (step := producers.get(rows)) and _works_on_rows(step) and uses[rows] == 1 and rows.ndim == 2:
        steps.append(step)
        rows = step["x"]
    view = made_by(producers, rows, "reshape")
    if not (steps and view):
        return None
    x, (*leading, width) = view["x"], node.shape
    if not (identical(x.shape, (*leading, rows.shape[1])) and identical(width, node["x"].shape[1])):
        return None
    for step in reversed(steps):
        x = repeated(step, x=x, axis=-1) if "axis" in step.arguments else repeated(step, x=x)
    return x


@ops.composite
def scan_batch_first(
    cell: str, x: Array, state: State, weight_ih: Array, weight_hh: Array, bias_ih: Array, bias_hh: Array | None
) -> State:
    """`scan` of batch x time x features."""
    output, *last = scan(cell, ops.swap_axes(x, 0, 1), state, weight_ih, weight_hh, bias_ih, bias_hh)
    return ops.swap_axes(output, 0, 1), *last


@rule("scan", x=Pattern("transpose", name="swap", axes=lambda axes: tuple(axes) == (1, 0, 2)))
def _batch_first(node: Node, swap: Node) -> Any:
    """Moves a swap of batch and time past a recurrence, to where the swap back cancels it."""
    output, *last = scan_batch_first(**node.arguments | {"x": swap["x"]})
    return ops.swap_axes(output, 0, 1), *last
