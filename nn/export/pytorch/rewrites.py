"""Rewrites that bring a graph closer to what a person would write in PyTorch."""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.export.constants import folded_for_training
from nn.export.pytorch import maps, tensors  # noqa: F401 (they fill the table)
from nn.export.pytorch.layers import are_parameters
from nn.export.pytorch.steps import TABLE
from nn.export.rewrite import ARITHMETIC, SIMPLIFICATIONS, Producers, made_by, rewritten
from nn.export.sizes import identical
from nn.ops import Array
from nn.ops.recurrent import State, scan
from nn.trace import Graph, Node


def prepared(graph: Graph) -> Graph:
    """The graph in nothing but what the table writes, with each parameter in the layout in which it is used."""
    graph = folded_for_training(rewritten(graph, *SIMPLIFICATIONS, _broadcast, _unbottled))
    return folded_for_training(TABLE.lowered(rewritten(graph, *SIMPLIFICATIONS, _batch_first)))


def _broadcast(node: Node, producers: Producers) -> Any:
    """Leaves it to arithmetic to repeat an operand."""
    given = node.arguments
    for key, other in ("ab", "ba") if node.op.name in ARITHMETIC else ():
        source = made_by(producers, given[key], "expand")
        if source and hasattr(given[other], "shape") and identical(given[other].shape, node.outputs[0].shape):
            return getattr(ops, node.op.name)(**given | {key: source.arguments["x"]})
    return None


def _unbottled(node: Node, producers: Producers) -> Any:
    """Drops the views around a linear layer that Torch7 needs for more than two dimensions."""
    layer = made_by(producers, node.arguments["x"], "linear") if node.op.name == "reshape" else None
    view = layer and made_by(producers, layer.arguments["x"], "reshape")
    if not (layer and view):
        return None
    x, weight = view.arguments["x"], layer.arguments["weight"]
    if not identical((x.shape[-1:], node.outputs[0].shape), (weight.shape[1:], (*x.shape[:-1], weight.shape[0]))):
        return None
    return ops.linear(x, weight, layer.arguments["bias"])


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
    weights = [value for name, value in node.arguments.items() if name.startswith(("weight", "bias"))]
    if not (swap and tuple(swap.arguments["axes"]) == (1, 0, 2) and are_parameters(*weights)):
        return None
    output, *last = scan_batch_first(**node.arguments | {"x": swap.arguments["x"]})
    return ops.swap_axes(output, 0, 1), *last
