"""The table's entries for arithmetic, for making and rearranging tensors, and for indices."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np

from nn.export.pytorch.code import Code, Keyword, binary, call, code, prefixed
from nn.export.pytorch.steps import TABLE, Step, Writer
from nn.export.sizes import is_static
from nn.ops import Array, Shape
from nn.ops.reduce import checked_axes
from nn.trace import Node, Placeholder
from nn.trace.graph import extreme_along, made_by
from nn.trace.size import identical, unit_axes

writes = TABLE.writes

_OPERATORS = {
    "add": "+",
    "divide": "/",
    "equal": "==",
    "greater": ">",
    "greater_equal": ">=",
    "logical_and": "&",
    "logical_or": "|",
    "matmul": "@",
    "multiply": "*",
    "subtract": "-",
}
_MOST_PARTS = 4  # of one tensor, that are given names in one line

# Elementwise


@writes("arccos", "arcsin", "arctan", "cos", "exp", "floor", "log", "sign", "sin")
def _function(w: Writer, x: Array) -> Code:
    return call(f"torch.{w.node.op.name}", x)


@writes("negative", "logical_not")
def _opposite(w: Writer, x: Array) -> Code:
    return prefixed("-" if w.node.op.name == "negative" else "~", x)


@writes("absolute")
def _absolute(w: Writer, x: Array) -> Code:
    return call("{}.abs", x)


@writes("rising_absolute")
def _rising_absolute(w: Writer, x: Array) -> Code:
    return call("absolute", x)


@writes("sqrt")
def _sqrt(w: Writer, x: Array) -> Code:
    total = made_by(w.producers, x, "add")
    has_eps = total and isinstance(total.arguments["b"], float) and total.arguments["b"] > 0
    return call("torch.sqrt" if has_eps else "safe_sqrt", x)


def _operand(w: Writer, value: Any, like: Any) -> Any:
    """A number takes the type of the tensor beside it, as in Torch7."""
    return int(value) if isinstance(value, float) and like.dtype.kind in "iu" else w.size(value)


@writes(*_OPERATORS)
def _operator(w: Writer, a: Any, b: Any) -> Code:
    operator, left, right = _OPERATORS[w.node.op.name], _operand(w, a, b), _operand(w, b, a)
    if operator in (">", ">=", "==") and not isinstance(a, Placeholder):
        return binary(right, operator.replace(">", "<"), left)
    if operator == "+" and isinstance(right, (int, float)) and right < 0:
        return binary(left, "-", -right)
    if operator == "/" and w.result.dtype.kind != "f":
        return call("torch.div", left, right, rounding_mode=code('"trunc"'))
    return binary(left, operator, right)


@writes("power")
def _power(w: Writer, a: Any, b: Any) -> Code:
    if isinstance(b, float) and b == 0.5:
        return call("safe_sqrt", a)
    return call("{}.pow" if isinstance(a, Placeholder) else "torch.pow", _operand(w, a, b), _operand(w, b, a))


@writes("maximum", "minimum")
def _larger(w: Writer, a: Any, b: Any) -> Code:
    if isinstance(a, Placeholder) and isinstance(b, Placeholder):
        return call(f"torch.{w.node.op.name}", a, b)
    x, limit = (a, b) if isinstance(a, Placeholder) else (b, a)
    return call("{}.clamp", x, **{"min" if w.node.op.name == "maximum" else "max": _operand(w, limit, x)})


@writes("clip", "passing_clip")
def _clip(w: Writer, x: Array, low: float, high: float) -> Code:
    function = "{}.clamp" if w.node.op.name == "clip" else "clamp_straight_through"
    return call(function, x, _operand(w, low, x), _operand(w, high, x))


@writes("where")
def _where(w: Writer, condition: Array, a: Any, b: Any) -> Code:
    return call("torch.where", condition, _operand(w, a, b), _operand(w, b, a))


@writes("cast")
def _cast(w: Writer, x: Array, **_: Any) -> Code:
    return call("{}.long", x) if w.result.dtype == np.int64 else call("{}.to", x, w.result_type())


@writes("scale_gradient")
def _scale_gradient(w: Writer, x: Array, factor: float) -> Code:
    return call("{}.detach", x) if factor == 0 else call("ScaleGradient.apply", x, factor)


# Making


@writes("full")
def _full(w: Writer, shape: Shape, value: float, **_: Any) -> Code:
    sizes = w.sizes(shape)
    if w.result.dtype != w.dtype:
        return call("torch.full", sizes, w.size(value), **w.placement())
    if is_static(value) and value == 0:
        return call("{}.new_zeros", w.like(), *(sizes or [()]))
    return call("{}.new_full", w.like(), sizes, w.size(value))


@writes("arange")
def _arange(w: Writer, count: int, **_: Any) -> Code:
    return call("torch.arange", w.size(count), **w.placement())


@writes("uniform", "normal", "bernoulli")
def _random(w: Writer, shape: Shape, dtype: Any, device: Any, **distribution: float) -> Code:
    empty = w.variable(call("torch.empty", w.sizes(shape), **w.placement()), "noise")
    return call(f"{{}}.{w.node.op.name}_", empty, *distribution.values())


# Rearranging


@writes("reshape")
def _reshape(w: Writer, x: Array, shape: Shape) -> Code | Step:
    if len(shape) == 2 < x.ndim and identical(shape, (x.shape[0], prod(x.shape[1:]))):
        return w.step(call("{}.flatten", x, 1), "flat", layer=w.layer("nn.Flatten", "flat", {}))
    if (axes := unit_axes(x.shape, shape)) and len(axes) == 1:
        return call("{}.unsqueeze", x, *axes)
    if axes := unit_axes(shape, x.shape):
        return call("{}.squeeze", x, *axes)
    sizes = list(shape)
    if unknown := [axis for axis, size in enumerate(shape) if not is_static(size)]:
        computed = [axis for axis in unknown if not any(identical(shape[axis], size) for size in x.shape)]
        sizes[(computed or unknown)[-1]] = -1
    return call("{}.reshape", x, *(w.sizes(sizes) or [()]))


@writes("transpose")
def _transpose(w: Writer, x: Array, axes: Sequence[int]) -> Code:
    moved = [place for place, axis in enumerate(axes) if place != axis % x.ndim]
    return call("{}.transpose", x, *moved) if len(moved) == 2 else call("{}.permute", x, *axes)


def _subscript(x: Array, axis: int, index: Code | int) -> Code:
    before = "..., " if axis == x.ndim - 1 > 1 else ":, " * axis
    return code(f"{{}}[{before}{{}}]", x, index)


def _from_end(place: Any, size: Any) -> int | None:
    """A place along an axis as a plain number, counted from the end if need be."""
    return int(place) if is_static(place) else place - size if is_static(place - size) else None


def _equal_parts(w: Writer, x: Array, axis: int, length: int) -> list[Node] | None:
    """The nodes that cut an axis into pieces of one length, as with the gates of a recurrent cell."""
    if not is_static(x.shape[axis], length) or not 1 < x.shape[axis] / length <= _MOST_PARTS:
        return None
    cuts = [node for node in w.uses[x] if node.op is w.node.op and node.arguments["axis"] % x.ndim == axis]
    starts: list[Any] = [node.arguments.get("start", node.arguments.get("index")) for node in cuts]
    if not is_static(*starts) or not all(identical(node.arguments.get("length", 1), length) for node in cuts):
        return None
    whole = x.shape[axis] % length == 0 and sorted(starts) == list(range(0, x.shape[axis], length))
    return [cuts[starts.index(start)] for start in sorted(starts)] if whole else None


def _parts_step(w: Writer, expression: Code, parts: list[Node]) -> Step:
    return w.step(expression, *["part"] * len(parts), targets=[node.outputs[0] for node in parts])


@writes("narrow")
def _narrow(w: Writer, x: Array, axis: int, start: int, length: int) -> Code | Step:
    axis %= x.ndim
    if parts := _equal_parts(w, x, axis, length):
        return _parts_step(w, call("{}.chunk", x, len(parts), dim=axis), parts)
    first, last = (_from_end(place, x.shape[axis]) for place in (start, start + length))
    if first is None or last is None or (is_static(length) and not is_static(x.shape[axis])):
        # A slice would quietly give less from an input that is too short.
        return call("{}.narrow", x, axis, w.size(start) if first is None else first, w.size(length))
    at_end = identical(start + length, x.shape[axis])
    return _subscript(x, axis, code("{}:{}", first or code(""), code("") if at_end else last))


@writes("select")
def _select(w: Writer, x: Array, axis: int, index: int) -> Code | Step:
    axis %= x.ndim
    if source := extreme_along(w.producers, x, axis):
        return _extremes(source.arguments["x"], axis, source.arguments["largest"], keepdim=False)
    if parts := _equal_parts(w, x, axis, 1):
        return _parts_step(w, call("{}.unbind", x, axis), parts)
    place = _from_end(index, x.shape[axis])
    return call("{}.select", x, axis, w.size(index)) if place is None else _subscript(x, axis, place)


@writes("expand")
def _expand(w: Writer, x: Array, shape: Shape) -> Code:
    added = len(shape) - x.ndim
    kept = [axis >= added and identical(size, x.shape[axis - added]) for axis, size in enumerate(shape)]
    return call("{}.expand", x, *[-1 if same else w.size(size) for size, same in zip(shape, kept)])


@writes("concat", "stack")
def _join(w: Writer, arrays: Sequence[Array], axis: int) -> Code:
    return call("torch.cat" if w.node.op.name == "concat" else "torch.stack", list(arrays), dim=axis)


@writes("flip")
def _flip(w: Writer, x: Array, axis: int) -> Code:
    return call("{}.flip", x, axis)


# Indices


@writes("zero_based")
def _zero_based(w: Writer, x: Array, **_: Any) -> Code:
    """Each function that these go to refuses a -1, where a subscript would count from the end."""
    return binary(x if x.dtype == np.int64 else call("{}.long", x), "-", 1)


@writes("take")
def _take(w: Writer, x: Array, indices: Array, axis: int) -> Code:
    if indices.ndim == 1:
        return call("{}.index_select", x, axis, indices)
    rows = w.variable(call("{}.index_select", x, axis, call("{}.flatten", indices)), "rows")
    if indices.ndim == 0:
        return call("{}.squeeze", rows, axis)
    return call("{}.unflatten", rows, axis, code("{}.shape", indices))


@writes("gather")
def _gather(w: Writer, x: Array, indices: Array, axis: int) -> Code:
    return call("{}.gather", x, axis, indices)


@writes("masked")
def _masked(w: Writer, x: Array, mask: Array) -> Code:
    return call("{}.masked_select", x, call("{}.bool", mask))


@writes("scatter")
def _scatter(w: Writer, x: Array, indices: Array, axis: int, **_: Any) -> Code:
    zeros = w.variable(call("{}.new_zeros", x, *w.sizes(w.result.shape)), "zeros")
    return call("{}.scatter", zeros, axis, indices, x)


@writes("segment_sum")
def _segment_sum(w: Writer, x: Array, lengths: Array) -> Code:
    return call("segment_sum", x, lengths)


@writes("one_hot")
def _one_hot(w: Writer, indices: Array, count: int, **_: Any) -> Code:
    return call("{}.to", w.variable(call("F.one_hot", indices, w.size(count)), "one_hot"), w.result_type())


# Reductions


def _dims(axes: Any, rank: int) -> Any:
    listed = checked_axes(axes, rank)
    return listed[0] if len(listed) == 1 else listed


def _extremes(x: Array, axis: int, largest: bool, keepdim: bool) -> Code:
    """Unlike amax, which shares the gradient among ties, max gives it to the first, as Torch7 does."""
    return code("{}.values", call("{}.max" if largest else "{}.min", x, dim=axis, keepdim=Keyword(keepdim, False)))


@writes("reduce_sum", "reduce_mean", "reduce_max", "reduce_min")
def _reduce(w: Writer, x: Array, axes: Any, keepdims: bool) -> Code:
    name, dims = w.node.op.name.removeprefix("reduce_"), _dims(axes, x.ndim)
    keywords = {"dim": dims, "keepdim": Keyword(bool(keepdims), False)}
    if name in ("max", "min") and isinstance(dims, int):
        return _extremes(x, dims, name == "max", keepdims)
    if name in ("max", "min"):
        return call(f"{{}}.a{name}", x, **keywords)
    if x.dtype.kind == "f":
        return call(f"{{}}.{name}", x, **keywords)
    return call("{}.to", w.variable(call(f"{{}}.{name}", x, **keywords, dtype=np.dtype(float)), "total"), x.dtype)


@writes("vector_norm", when=lambda p, eps, **_: not eps and 1 <= p < inf)
def _vector_norm(w: Writer, x: Array, axis: int, p: float, **_: Any) -> Code:
    return call("torch.linalg.vector_norm", x, p, dim=axis, keepdim=True)


@writes("cumsum")
def _cumsum(w: Writer, x: Array, axis: int) -> Code:
    return call("{}.cumsum", x, axis)


@writes("extreme")
def _extreme(w: Writer, x: Array, axis: int, largest: bool) -> Code | Step:
    if not w.is_used(w.node.outputs[1]):
        return _extremes(x, axis, largest, keepdim=True)
    return w.step(call("{}.max" if largest else "{}.min", x, dim=axis, keepdim=True), "values", "indices")


@writes("top_indices")
def _top_indices(w: Writer, x: Array, axis: int, count: int, largest: bool) -> Code:
    order = call("{}.argsort", x, dim=axis, descending=Keyword(bool(largest), False), stable=True)
    return call("{}.narrow", w.variable(order, "order"), axis, 0, w.size(count))
