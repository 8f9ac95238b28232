"""Rewrites that bring a graph closer to what a person would write in PyTorch."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from nn import ops
from nn.export.constants import folded_for_training
from nn.export.pytorch import layers, maps, tensors  # noqa: F401 (they fill the table)
from nn.export.pytorch.steps import TABLE
from nn.export.rewrite import ARITHMETIC, SIMPLIFICATIONS, Producers, consumers, made_by, rewritten
from nn.export.sizes import identical
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.ops.recurrent import State, scan
from nn.trace import Graph, Node, Placeholder

_ACTIVATIONS = ("relu", "leaky_relu", "threshold", "hard_tanh", "tanh", "sigmoid")
_SCANS = ("scan", "scan_peephole", "masked_scan")
_ON_ROWS = (*_ACTIVATIONS, "linear", "dropout", "softmax", "log_softmax")


def prepared(graph: Graph) -> Graph:
    """The graph in nothing but what the table writes, with each parameter in the layout in which it is used."""
    graph = rewritten(
        graph, *SIMPLIFICATIONS, _broadcast, _complement, _threshold, _swap_delayed, _last_state, _idle_dropout
    )
    graph = folded_for_training(rewritten(graph, partial(_unbottled, graph, consumers(graph))))
    return folded_for_training(TABLE.lowered(rewritten(graph, *SIMPLIFICATIONS, _batch_first)))


def _again(node: Node, **changes: Any) -> Any:
    """Records the node's op with some other arguments."""
    return RECORDER.get().record(node.op, (), node.arguments | changes)  # type: ignore[union-attr]


def _broadcast(node: Node, producers: Producers) -> Any:
    """Leaves it to arithmetic to repeat an operand."""
    given = node.arguments
    for key, other in ("ab", "ba") if node.op.name in ARITHMETIC else ():
        source = made_by(producers, given[key], "expand")
        if source and hasattr(given[other], "shape") and identical(given[other].shape, node.outputs[0].shape):
            return _again(node, **{key: source.arguments["x"]})
    return None


def _complement(node: Node, producers: Producers) -> Any:
    """1 - x, which Torch7 spells as MulConstant(-1) and AddConstant(1)."""
    scaled = made_by(producers, node.arguments["a"], "multiply") if node.op.name == "add" else None
    if scaled and isinstance(scaled.arguments["b"], (int, float)) and scaled.arguments["b"] == -1:
        return ops.subtract(node.arguments["b"], scaled.arguments["a"])
    return None


@ops.composite
def threshold(x: Array, limit: float, value: float) -> Array:
    return ops.where(x > limit, x, value)


def _threshold(node: Node, producers: Producers) -> Any:
    test = made_by(producers, node.arguments["condition"], "greater") if node.op.name == "where" else None
    if not test or test.arguments["a"] is not node.arguments["a"]:
        return None
    numbers = test.arguments["b"], node.arguments["b"]
    return threshold(node.arguments["a"], *numbers) if all(isinstance(x, (int, float)) for x in numbers) else None


def _swap_delayed(node: Node, producers: Producers) -> Any:
    """Moves a swap of axes past an activation, to where the next temporal convolution's cancels it."""
    swap = made_by(producers, node.arguments["x"], "transpose") if node.op.name in _ACTIVATIONS else None
    return swap and _again(swap, x=_again(node, x=swap.arguments["x"]))


def _last_state(node: Node, producers: Producers) -> Any:
    """Takes the state after a sequence from the recurrent layer, and not from its output."""
    source = made_by(producers, node.arguments["x"], *_SCANS, "reshape") if node.op.name == "select" else None
    if source is None:
        return None
    x, axis, index = node.arguments.values()
    if source.op.name == "reshape":
        return ops.reshape(x, node.outputs[0].shape) if identical(x.shape[axis], 1) else None
    return source.outputs[1] if x is source.outputs[0] and identical((axis, index), (0, x.shape[0] - 1)) else None


def _idle_dropout(node: Node, _: Producers) -> Any:
    return node.arguments["x"] if node.op.name == "dropout" and node.arguments["p"] == 0 else None


def _unbottled(graph: Graph, uses: Mapping[Placeholder, list[Node]], node: Node, producers: Producers) -> Any:
    """Drops the views around layers on rows, which Torch7 needs for more than two dimensions."""
    if node.op.name != "reshape":
        return None
    rows, value, shape = [], node.arguments["x"], node.outputs[0].shape
    while (step := made_by(producers, value, *_ON_ROWS)) and len(uses[value]) == 1 and value not in graph.outputs:
        if value.ndim != 2 or step.arguments.get("axis", 1) not in (1, -1) or step.arguments.get("noise") is not None:
            return None
        rows.append(step)
        value = step.arguments["x"]
    view = made_by(producers, value, "reshape")
    if not (rows and view):
        return None
    x = view.arguments["x"]
    if not identical((x.shape, shape[-1:]), ((*shape[:-1], value.shape[1]), node.arguments["x"].shape[1:])):
        return None
    for step in reversed(rows):
        x = _again(step, x=x, axis=-1) if "axis" in step.arguments else _again(step, x=x)
    return x


@ops.composite
def scan_batch_first(
    cell: str, x: Array, state: State, weight_ih: Array, weight_hh: Array, bias_ih: Array, bias_hh: Array | None
) -> State:
    """`scan` of batch x time x features."""
    output, *last = scan(cell, ops.swap_axes(x, 0, 1), state, weight_ih, weight_hh, bias_ih, bias_hh)
    return ops.swap_axes(output, 0, 1), *last


def _batch_first(node: Node, producers: Producers) -> Any:
    """Moves a swap of batch and time past a recurrence, to where the swap back cancels it."""
    swap = made_by(producers, node.arguments["x"], "transpose") if node.op.name == "scan" else None
    if not (swap and tuple(swap.arguments["axes"]) == (1, 0, 2)):
        return None
    output, *last = scan_batch_first(**node.arguments | {"x": swap.arguments["x"]})
    return ops.swap_axes(output, 0, 1), *last
