"""The ops on single elements, shapes and indices, in ONNX's operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nn.export.lowering import OpTable
from nn.export.onnx.builder import Builder
from nn.export.sizes import is_static
from nn.ops import Array, Shape
from nn.ops.reduce import checked_axes
from nn.trace import Placeholder
from nn.trace.graph import extreme_along, made_by
from nn.trace.size import identical, unit_axes

OPSET = 17
TABLE = OpTable("ONNX")
writes = TABLE.writes

_LONG = np.dtype(np.int64)
_END = np.iinfo(np.int64).max
_UNARY = {
    "arccos": "Acos",
    "arcsin": "Asin",
    "arctan": "Atan",
    "cos": "Cos",
    "exp": "Exp",
    "floor": "Floor",
    "log": "Log",
    "logical_not": "Not",
    "negative": "Neg",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}
_BINARY = {
    "add": "Add",
    "divide": "Div",
    "equal": "Equal",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "power": "Pow",
    "subtract": "Sub",
}
_REDUCTIONS = {
    "reduce_max": "ReduceMax",
    "reduce_mean": "ReduceMean",
    "reduce_min": "ReduceMin",
    "reduce_sum": "ReduceSum",
}


# Elementwise


@writes(*_UNARY)
def _unary(g: Builder, x: Array, **_: Any) -> str:
    return g.add(_UNARY[g.node.op.name], x)


@writes("absolute")
def _absolute(g: Builder, x: Array) -> str:
    if made_by(g.producers, x, "concat"):  # OpenVINO would move an Abs ahead of it, for its other readers too
        return g.add("Max", x, g.add("Neg", x))
    return g.add("Abs", x)


@writes(*_BINARY)
def _binary(g: Builder, a: Any, b: Any) -> str:
    dtype = (a if isinstance(a, Placeholder) else b).dtype
    return g.add(_BINARY[g.node.op.name], g.operand(a, dtype), g.operand(b, dtype))


@writes("where")
def _where(g: Builder, condition: Array, a: Any, b: Any) -> str:
    return g.add("Where", condition, g.operand(a, g.result.dtype), g.operand(b, g.result.dtype))


@writes("cast")
def _cast(g: Builder, x: Array, **_: Any) -> str:
    return g.add("Cast", x, to=g.result.dtype)


@writes("clip")
def _clip(g: Builder, x: Array, low: float, high: float) -> str:
    return g.add("Clip", x, g.operand(low, x.dtype), g.operand(high, x.dtype))


@writes("softmax", "log_softmax")
def _softmax(g: Builder, x: Array, axis: int) -> str:
    return g.add("Softmax" if g.node.op.name == "softmax" else "LogSoftmax", x, axis=axis)


# Making and rearranging


@writes("full")
def _full(g: Builder, shape: Shape, value: float, **_: Any) -> str:
    return g.add("ConstantOfShape", g.sizes(shape), value=np.full(1, value, g.result.dtype))


@writes("arange")
def _arange(g: Builder, count: int, **_: Any) -> str:
    steps = g.add("Range", g.constant(0), g.operand(count, np.int64), g.constant(1))
    return steps if g.result.dtype == np.int64 else g.add("Cast", steps, to=g.result.dtype)


@writes("reshape")
def _reshape(g: Builder, x: Array, shape: Shape) -> str:
    if axes := unit_axes(x.shape, shape):
        return g.add("Unsqueeze", x, g.constant(axes))
    if axes := unit_axes(shape, x.shape):
        return g.add("Squeeze", x, g.constant(axes))
    # A 0 copies the input's size, and a -1 takes what is left.
    sizes = [
        0 if not is_static(size) and identical(x.shape[i : i + 1], [size]) else size for i, size in enumerate(shape)
    ]
    unknown = [axis for axis, size in enumerate(sizes) if not is_static(size)]
    if unknown:
        sizes[unknown[-1]] = -1
    return g.add("Reshape", x, g.sizes(sizes))


@writes("transpose")
def _transpose(g: Builder, x: Array, axes: Sequence[int]) -> str:
    return g.add("Transpose", x, perm=[axis % x.ndim for axis in axes])


def _from_end(place: Any, size: Any) -> Any:
    """A place along an axis, counted from the end if that makes it a plain number."""
    if is_static(place) or not is_static(place - size):
        return place
    return (place - size) or _END


@writes("narrow")
def _narrow(g: Builder, x: Array, axis: int, start: int, length: int) -> str:
    first, last = (g.sizes([_from_end(place, x.shape[axis])]) for place in (start, start + length))
    return g.add("Slice", x, first, last, g.constant([axis % x.ndim]))


@writes("select")
def _select(g: Builder, x: Array, axis: int, index: int) -> str:
    axis %= x.ndim
    if source := extreme_along(g.producers, x, axis):
        kind = "ReduceMax" if source.arguments["largest"] else "ReduceMin"
        return _reduced(g, kind, source.arguments["x"], [axis], keepdims=False)
    return g.add("Gather", x, g.operand(_from_end(index, x.shape[axis]), np.int64), axis=axis)


@writes("expand")
def _expand(g: Builder, x: Array, shape: Shape) -> str:
    old = (1,) * (len(shape) - x.ndim) + x.shape
    return g.add("Expand", x, g.sizes([1 if identical(size, was) else size for size, was in zip(shape, old)]))


@writes("concat")
def _concat(g: Builder, arrays: Sequence[Array], axis: int) -> str:
    return g.add("Concat", *arrays, axis=axis)


@writes("flip")
def _flip(g: Builder, x: Array, axis: int) -> str:
    return g.add("Slice", x, *[g.constant([number]) for number in (-1, -_END, axis % x.ndim, -1)])


@writes("pad", when=lambda mode, **_: mode != "wrap")
def _pad(g: Builder, x: Array, widths: Sequence[tuple[int, int]], mode: str, value: float) -> str:
    pads = g.sizes([pair[side] for side in (0, 1) for pair in widths])
    return g.add("Pad", x, pads, g.constant(value, x.dtype) if mode == "constant" and value else None, mode=mode)


# Indices


@writes("zero_based")
def _zero_based(g: Builder, x: Array, count: int, **_: Any) -> str:
    ids = x if x.dtype == np.int64 else g.add("Cast", x, to=_LONG)
    # Gather would count a -1 from the end. It reports an index past the end, so an id of 0 is sent there.
    one = g.constant(1)
    return g.add("Where", g.add("Less", ids, one), g.operand(count, np.int64), g.add("Sub", ids, one))


@writes("take")
def _take(g: Builder, x: Array, indices: Array, axis: int) -> str:
    return g.add("Gather", x, indices, axis=axis)


@writes("gather")
def _gather(g: Builder, x: Array, indices: Array, axis: int) -> str:
    return g.add("GatherElements", x, indices, axis=axis)


@writes("masked")
def _masked(g: Builder, x: Array, mask: Array) -> str:
    elements, wanted = (g.add("Reshape", value, g.constant([-1])) for value in (x, mask))
    return g.add("Compress", elements, g.add("Cast", wanted, to=np.dtype(bool)), axis=0)


@writes("scatter")
def _scatter(g: Builder, x: Array, indices: Array, axis: int, **_: Any) -> str:
    return g.add("ScatterElements", _full(g, g.result.shape, 0), indices, x, axis=axis)


@writes("one_hot", when=lambda count, **_: is_static(count))
def _one_hot(g: Builder, indices: Array, count: int, **_: Any) -> str:
    every = g.constant(np.arange(count))
    checked = g.add("Gather", every, indices, axis=0)  # reports an index that is out of range
    matches = g.add("Equal", g.add("Unsqueeze", checked, g.constant([indices.ndim])), every)
    return g.add("Cast", matches, to=g.result.dtype)


@writes("segment_sum")
def _segment_sum(g: Builder, x: Array, lengths: Array) -> str:
    """A row belongs to the run whose number is that of the runs that have ended by then."""
    ends = g.add("CumSum", g.add("Cast", lengths, to=_LONG), g.constant(0))
    rows = g.add("Range", g.constant(0), g.operand(x.shape[0], _LONG), g.constant(1))
    ended = g.add("Cast", g.add("GreaterOrEqual", g.add("Unsqueeze", rows, g.constant([1])), ends), to=_LONG)
    runs = g.add("ReduceSum", ended, g.constant([1]), keepdims=1)
    places = g.add("Expand", g.add("Reshape", runs, g.constant([-1] + [1] * (x.ndim - 1))), g.add("Shape", x))
    return g.add("ScatterElements", _full(g, g.result.shape, 0), places, x, axis=0, reduction="add")


# Reductions


def _reduced(g: Builder, kind: str, x: Array, axes: Sequence[int], keepdims: bool) -> str:
    # OpenVINO fuses what follows into a reduction, and broadcasts it along the wrong axis if axes were dropped.
    if not keepdims and g.result not in g.graph.outputs:
        return g.add("Squeeze", _reduced(g, kind, x, axes, keepdims=True), g.constant(axes))
    if kind == "ReduceSum":
        return g.add(kind, x, g.constant(axes), keepdims=int(keepdims))
    return g.add(kind, x, axes=axes, keepdims=int(keepdims))


@writes(*_REDUCTIONS)
def _reduce(g: Builder, x: Array, axes: Any, keepdims: bool) -> str:
    return _reduced(g, _REDUCTIONS[g.node.op.name], x, checked_axes(axes, x.ndim), keepdims)


@writes("cumsum")
def _cumsum(g: Builder, x: Array, axis: int) -> str:
    return g.add("CumSum", x, g.constant(axis))


@writes("extreme")
def _extreme(g: Builder, x: Array, axis: int, largest: bool) -> list[str]:
    kind = "Max" if largest else "Min"
    return [g.add(f"Reduce{kind}", x, axes=[axis], keepdims=1), g.add(f"Arg{kind}", x, axis=axis, keepdims=1)]


@writes("top_indices")
def _top_indices(g: Builder, x: Array, axis: int, count: int, largest: bool) -> str:
    return g.add_several("TopK", 2, x, g.sizes([count]), axis=axis, largest=int(largest))[1]


# Random numbers, from the runtime's own generator


@writes("uniform")
def _uniform(g: Builder, shape: Shape, low: float, high: float, **_: Any) -> str:
    return g.add("RandomUniformLike", _full(g, shape, 0), low=float(low), high=float(high))


@writes("normal")
def _normal(g: Builder, shape: Shape, mean: float, stdv: float, **_: Any) -> str:
    return g.add("RandomNormalLike", _full(g, shape, 0), mean=float(mean), scale=float(stdv))


@writes("bernoulli")
def _bernoulli(g: Builder, shape: Shape, p: float, **_: Any) -> str:
    draws = g.add("RandomUniformLike", _full(g, shape, 0), dtype=np.dtype(np.float32))
    return g.add("Cast", g.add("Less", draws, g.constant(p, np.float32)), to=g.result.dtype)
