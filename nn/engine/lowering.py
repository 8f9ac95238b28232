"""The rules that restate a fused graph in the ops that have kernels, and the program that results."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from nn import ops
from nn.engine.codegen.target import current_target
from nn.engine.entries import takes_window
from nn.engine.fusion import FUSED, as_matrix
from nn.engine.kernels.convolution import Axis, Convolution, fastest_parts, margins
from nn.engine.kernels.maths import FUNCTIONS
from nn.engine.table import all_single, entry_for, has_elements, is_single
from nn.ops import Window
from nn.ops.dispatch import OPS, RECORDER, Op
from nn.ops.pool import window_divisors
from nn.ops.sizes import Shape
from nn.trace import Constant, Graph, Node, Placeholder
from nn.trace.rewrite import Pattern, Rule, is_number, repeated, rewritten, rule
from nn.trace.simplify import NO_OPS, evaluated, is_constant, merge_reshapes, merge_transposes

_MOST_TAPS = 2048
_SMALLEST_NORMAL, _AUDIBLE = 2.0**-126, 1e-20
_POINT = Window((1,), (1,), (0,))


def lowered(graph: Graph) -> Graph:
    graph = rewritten(graph, _upsample_last, _unpool_unchecked, keep_random=True)
    return rewritten(graph, *_RULES, keep_random=True)


def recorded(name: str, *shapes: Shape, **arguments: Any) -> Any:
    """Adds an op that exists only on the kernels. Returns its results, which are floats of these shapes."""
    recorder: Any = RECORDER.get()
    results = tuple(Placeholder(shape, np.float32, "cpu") for shape in shapes)
    recorder.graph.nodes.append(Node(Op(f"engine.{name}", NotImplemented, None), arguments, results, recorder.scope))
    return results if len(results) > 1 else results[0]


def _on_kernels(*names: str, **patterns: Any) -> Callable[[Callable[..., Any]], Rule]:
    """As `rule`, for nodes in single precision."""

    def declare(replacement: Callable[..., Any]) -> Rule:
        def guarded(node: Node, **named: Node) -> Any:
            return replacement(node, **named) if all_single(node) and has_elements(node) else None

        return rule(*names, **patterns)(guarded)

    return declare


# Products


def product(
    op: str, x: Placeholder, weight: Placeholder, bias: Any, shape: Shape, window: Window = _POINT, groups: int = 1,
    *, keeps_ties: bool, packed: Any = None, **_: Any,
) -> Any:  # fmt: skip
    """A convolution, full convolution or linear layer, or None if it has no kernel. `packed` caches its weights."""
    groups, transposed = int(groups), op == "conv_transpose"
    if window.rank > 3 or prod(window.kernel) > _MOST_TAPS:
        return None
    is_depthwise = op == "conv" and 1 < groups == x.shape[1] == shape[1]
    if is_depthwise and isinstance(weight, Constant) and takes_window(x, window):
        return _with_bias(recorded("depthwise", shape, x=x, weight=weight, window=window), bias)
    sizes = zip(x.shape[2:], shape[2:], window.kernel, window.stride, window.padding, window.dilation)
    axes = [Axis._make([*map(int, axis), transposed]) for axis in sizes]
    axes = [Axis(1, 1, 1, 1, 0, 1, transposed)] * (3 - len(axes)) + axes
    planes = x.shape[1] // groups, shape[1] // groups
    layer = Convolution(x.shape[0], groups, *planes, tuple(axes), keeps_ties, not isinstance(weight, Constant))
    parts = fastest_parts(layer, current_target())
    padded = ops.pad(x, [(0, 0), (0, 0), *margins(layer, parts)[5 - x.ndim :]])
    packed = WeakValueDictionary() if packed is None else packed
    # Denormal numbers make a product ten times as slow. They can matter only for ties, and where no bias drowns them.
    is_drowned = isinstance(bias, np.ndarray) and bool((abs(bias) > _AUDIBLE).all())
    smallest = _SMALLEST_NORMAL if is_drowned or not keeps_ties else 0.0
    if isinstance(bias, np.ndarray):
        bias = np.where(abs(bias) < smallest, np.float32(0), bias)
    return _with_bias(
        recorded("product", shape, x=padded, weight=weight, layer=layer, packed=packed, smallest=smallest), bias
    )


def _with_bias(y: Placeholder, bias: Any) -> Any:
    return y if bias is None else y + ops.along_channels(bias, y.ndim)


@_on_kernels(FUSED.name)
def _unfuse(node: Node) -> Any:
    """What follows the product becomes elementwise ops again, which `grouping` merges with any others."""
    layer = node["layer"]
    operands = node["x"], Constant(layer.weight), layer.bias
    y = product(
        layer.op.name, *operands, node.shape, **layer.settings, keeps_ties=layer.keeps_ties, packed=layer.packed
    )
    if y is None:
        return None
    y = y if node["residual"] is None else y + node["residual"]
    if layer.slopes is None:
        return y
    if isinstance(layer.slopes, int):
        return ops.relu(y, layer.keep_nan)
    return ops.leaky_relu(y, layer.slopes) if isinstance(layer.slopes, float) else ops.prelu(y, layer.slopes)


@_on_kernels("conv", "conv_transpose", "linear")
def _weighted(node: Node) -> Any:
    """A layer that `fusion` left alone, such as one whose weights depend on the input."""
    return product(node.op.name, **node.arguments, shape=node.shape, keeps_ties=True)


@_on_kernels("matmul")
def _matrix_product(node: Node) -> Any:
    """A batch of products is one with a group for each. The right operand is packed, so a constant goes there."""
    a, b = node["a"], node["b"]
    if b.ndim == 2:
        return ops.linear(a, b.T)
    if not (a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0]):
        return None
    if isinstance(a, Constant) and not isinstance(b, Constant):
        return (b.transpose(0, 2, 1) @ Constant(a.value.swapaxes(1, 2))).transpose(0, 2, 1)
    count, rows, columns = node.shape
    x, weight = a.transpose(1, 0, 2).reshape(rows, -1), b.transpose(0, 2, 1)
    y = product("linear", x, weight, None, (rows, count * columns), groups=count, keeps_ties=True)
    return y.reshape(rows, count, columns).transpose(1, 0, 2)


@_on_kernels("scan", "scan_peephole", weight_hh=lambda weight: isinstance(weight, Constant))
def _scan(node: Node) -> Any:
    weight, bias, peepholes = node["weight_hh"], node.arguments.get("bias_hh"), node.arguments.get("peepholes")
    if not all(x is None or isinstance(x, Constant) for x in (bias, peepholes)):
        return None
    return recorded(
        "recur",
        *[value.shape for value in node.outputs],
        cell=node.arguments.get("cell", "lstm"),
        drive=ops.linear(node["x"], node["weight_ih"], node["bias_ih"]),
        state=node["state"],
        weight=weight,
        bias=Constant(np.zeros(weight.shape[0], np.float32)) if bias is None else bias,
        peepholes=None if peepholes is None else Constant(peepholes.value.reshape(3, -1)),
    )


# Means and norms, as sums with elementwise ops after them


@_on_kernels("avg_pool", divisor=lambda divisor: divisor != "none")
def _average(node: Node) -> Any:
    x, window = node["x"], node["window"]
    if not takes_window(x, window):
        return None
    if x.shape == node.shape and set(window.kernel) == {1} and not any(window.padding):
        return x
    divisors = window_divisors(np.empty(0, np.float32), window, x.shape[2:], node["divisor"])
    return ops.avg_pool(x, window, "none") / (divisors if np.ptp(divisors) else float(divisors.max()))


@_on_kernels("reduce_mean")
def _mean(node: Node) -> Any:
    return ops.reduce_sum(**node.arguments) / (node["x"].size // node.outputs[0].size)


@_on_kernels("local_response_norm")
def _local_response_norm(node: Node) -> Any:
    x, size = node["x"], int(node["size"])
    squares = recorded("neighbouring_squares", x.shape, x=x, size=size)
    return x * (squares * (node["alpha"] / size) + node["k"]) ** -node["beta"]


@_on_kernels("channel_moments", x=lambda x: x.ndim > 1)
def _channel_moments(node: Node) -> Any:
    shape = 1, *node.shape
    return [moment.reshape(node.shape) for moment in recorded("moments", shape, shape, x=node["x"])]


@_on_kernels("instance_norm", x=lambda x: x.ndim > 2)
def _instance_norm(node: Node) -> Any:
    x, weight, bias = node["x"], node["weight"], node["bias"]
    moments = recorded("moments", x.shape[:2], x.shape[:2], x=x)
    mean, variance = (moment.reshape(*x.shape[:2], *[1] * (x.ndim - 2)) for moment in moments)
    gain = (1 if weight is None else ops.along_channels(weight, x.ndim)) / ops.sqrt(variance + node["eps"])
    return _with_bias((x - mean) * gain, bias)


@_on_kernels("power", b=is_number)
def _simple_power(node: Node) -> Any:
    x, exponent = node["a"], node["b"]
    if exponent in (2, 3, 4):
        return x * x ** (exponent - 1)
    if exponent in (-0.5, -1, -2):
        return 1 / x**-exponent
    return ops.sqrt(x) if exponent == 0.5 else None


# Ops that only move elements, out of the way of those that fuse


def _sink(node: Node, **moves: Node) -> Any:
    first, *others = moves.values()
    if len(moves) < len(node.inputs) or any(move.shape != node.shape for move in moves.values()):
        return None
    if any(move.op is not first.op or _rearrangement(move) != _rearrangement(first) for move in others):
        return None
    return repeated(first, x=repeated(node, **{name: move["x"] for name, move in moves.items()}))


def _rearrangement(move: Node) -> Any:
    return move["x"].shape, list(move.arguments.get("axes", ()))


_SINKS = [
    rule(*[op for op in FUNCTIONS if set(operands) <= set(signature(OPS[op].kernel).parameters)],
         **{name: Pattern("transpose", "reshape", name=name) for name in operands})(_sink)
    for operands in (["x"], ["a"], ["b"], ["a", "b"], ["condition", "a"], ["condition", "a", "b"])
]  # fmt: skip
"""An elementwise op goes ahead of a transpose or reshape of all its arrays, which may then cancel with the next."""


@rule("batch_norm", "prelu", "relu", "leaky_relu", x=Pattern("upsample_nearest", name="upsampling", single_use=True))
def _upsample_last(node: Node, upsampling: Node) -> Any:
    return repeated(upsampling, x=repeated(node, x=upsampling["x"]))


def _rows_of_table() -> Pattern:
    return Pattern("take", name="lookup", single_use=True, x=lambda x: isinstance(x, Constant) and x.ndim == 2, axis=0)


@rule("transpose", "reshape", x=_rows_of_table())
def _move_indices(node: Node, lookup: Node) -> Any:
    indices, axes = lookup["indices"], node.arguments.get("axes")
    if axes is None and node.shape[-1:] == lookup.shape[-1:] and len(node.shape) > 1:
        return repeated(lookup, indices=indices.reshape(node.shape[:-1]))
    return repeated(lookup, indices=indices.transpose(axes[:-1])) if axes and axes[-1] == indices.ndim else None


@rule("linear", x=_rows_of_table())
def _multiply_table(node: Node, lookup: Node) -> Any:
    """With fewer words than look-ups, as in a model of characters, the product is taken once for each word."""
    is_fixed = all(isinstance(value, Constant) for value in node.inputs[1:])
    if is_fixed and lookup["x"].shape[0] < lookup["indices"].size:
        return repeated(lookup, x=repeated(node, x=lookup["x"]))
    return None


@rule("max_unpool", places=Pattern("zero_based", name="check", x=Pattern("add", name="one_based", b=1)))
def _unpool_unchecked(node: Node, check: Node, one_based: Node) -> Any:
    """The kernel checks the range itself."""
    places = one_based["a"]
    if entry_for(node) and places.dtype == np.int64 and check["count"] == prod(node["size"]):
        return repeated(node, places=places)
    return None


@rule()
def _inline(node: Node) -> Any:
    """A composite that has no kernel of its own may consist of ops that do."""
    is_composite = node.op.rule is None and node.op.name in OPS
    if is_composite and not entry_for(node) and all(is_single(x) or x.dtype.kind != "f" for x in node.inputs):
        return node.op.kernel(**node.arguments)
    return None


_RULES = (
    rule()(lambda node: evaluated(node) if node.op.name in OPS and is_constant(node) else None),
    *NO_OPS,
    merge_reshapes,
    merge_transposes,
    *_SINKS,
    _move_indices,
    _multiply_table,
    _unfuse,
    as_matrix,
    _weighted,
    _matrix_product,
    _scan,
    _average,
    _mean,
    _local_response_norm,
    _channel_moments,
    _instance_norm,
    _simple_power,
    _inline,
)
