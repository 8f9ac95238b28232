"""The CPU's entries in the table of kernels: for each op, which views its kernel gets."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from operator import methodcaller
from typing import Any

import numpy as np

from nn.engine.builder import COPIED_TYPES, Builder
from nn.engine.kernels import convolution, indexing, normalization, recurrent, tiles, windows
from nn.engine.kernels.elementwise import copy
from nn.engine.kernels.maths import FUNCTIONS
from nn.engine.kernels.windows import Taps
from nn.engine.layouts import axis_after, parts_of
from nn.engine.program import Program
from nn.engine.table import KERNELS, Entry, all_single, entry, is_single
from nn.engine.views import View, aligned
from nn.ops import Window
from nn.ops.dispatch import Trait
from nn.ops.reduce import checked_axes
from nn.ops.regions import adaptive_bounds
from nn.ops.resample import neighbours
from nn.ops.sizes import Shape
from nn.trace import Constant, Node, Placeholder

_LARGEST = float(np.finfo(np.float32).max)


def _channels(node: Node) -> int:
    return 1


# Elementwise ops


def _is_operand(x: Any) -> bool:
    return isinstance(x, Placeholder) or (type(x) in (int, float) and not _LARGEST < abs(x) < np.inf)


def _takes_elementwise(node: Node) -> bool:
    if not all(_is_operand(x) for name, x in node.arguments.items() if name not in ("keep_nan", "dtype", "device")):
        return False
    if Trait.LOGICAL in node.op.traits:
        return all(isinstance(x, Placeholder) and x.dtype == bool for x in node.arguments.values())
    if node.op.name == "cast":
        return node["x"].dtype == bool and is_single(node.outputs[0])
    if node.op.name == "power":
        return all_single(node) and isinstance(node["b"], float) and abs(node["b"]) < 8 and node["b"] % 1 != 0
    if node.op.name == "where":
        return node["condition"].dtype == bool and all(map(is_single, node.inputs[1:]))
    return all(map(is_single, node.inputs))


KERNELS.update({("cpu", name): Entry(None, _takes_elementwise) for name in FUNCTIONS})


# Ops that move elements


def _is_copied(node: Node) -> bool:
    return all(value.dtype == node.outputs[0].dtype and value.dtype in COPIED_TYPES for value in node.inputs)


@entry("transpose", "narrow", "expand", "flip", accepts=_is_copied)
def _view(builder: Builder, node: Node) -> None:
    x = builder.view(node["x"])
    if node.op.name == "transpose":
        x = x.transposed(node["axes"])
    elif node.op.name == "narrow":
        x = x.sliced(node["axis"], node["start"], node["length"])
    elif node.op.name == "flip":
        x = x.sliced(node["axis"], x.shape[node["axis"]] - 1, x.shape[node["axis"]], -1)
    builder.views[node.outputs[0]] = x.broadcast(node.shape)


def _place(builder: Builder, node: Node, x: View) -> View:
    """Memory for the result of a copy: as its readers want it, or else as `x` is."""
    (result,) = node.outputs
    inner = builder.layouts.wanted.get(result, None if x.inner is None else axis_after(node, x.inner))
    builder.views[result] = builder.layouts.place(result, -1 if inner is None else inner)
    return builder.views[result]


def _reshaped(builder: Builder, x: View, shape: Shape) -> View:
    if (view := x.reshaped(shape)) is None:
        builder.copy(x, dense := View.dense(x.shape, x.dtype))
        return _reshaped(builder, dense, shape)
    return view


@entry("reshape", accepts=_is_copied)
def _reshape(builder: Builder, node: Node) -> None:
    x = builder.view(node["x"])
    if x.reshaped(node.shape) is None and (target := _place(builder, node, x).reshaped(x.shape)):
        builder.copy(x, target)
    else:
        builder.views[node.outputs[0]] = _reshaped(builder, x, node.shape)


@entry("concat", accepts=_is_copied)
def _concat(builder: Builder, node: Node) -> None:
    whole = _place(builder, node, builder.view(node["arrays"][0]))
    for value, part in zip(node["arrays"], parts_of(node, whole)):
        assert part
        builder.copy(builder.view(value), part)


def _takes_pad(node: Node) -> bool:
    reaches_once = all(max(pair) < size for size, pair in zip(node["x"].shape, node["widths"]))
    return all_single(node) and (node["mode"] in ("constant", "edge") or reaches_once)


@entry("pad", accepts=_takes_pad)
def _pad(builder: Builder, node: Node) -> None:
    """Grows the interior along one axis after another."""
    x = builder.view(node["x"])
    (done,) = parts_of(node, _place(builder, node, x))
    assert done
    builder.copy(x, done)
    whole = builder.views[node.outputs[0]]
    for axis, (before, after) in reversed(list(enumerate(node["widths"]))):
        size, grown = x.shape[axis], whole
        for earlier in range(axis):
            grown = grown.sliced(earlier, node["widths"][earlier][0], x.shape[earlier])
        sources = {  # where each border's first element comes from, and the step from there
            "reflect": ((2 * before, -1), (before + size - 2, -1)),
            "edge": ((before, 0), (before + size - 1, 0)),
            "wrap": ((size, 1), (before, 1)),
        }.get(node["mode"])
        for side, (start, count) in enumerate([(0, before), (before + size, after)]):
            if count:
                source = grown.sliced(axis, sources[side][0], count, sources[side][1]) if sources else None
                builder.add(copy(source or float(node["value"]), grown.sliced(axis, start, count)))


# Products


def _is_pointwise(node: Node) -> bool:
    return all(axis.kernel == 1 and not axis.transposed for axis in node["layer"].axes)


def _packed(builder: Builder, node: Node, part: convolution.Part) -> View:
    """Constant weights are packed at once, and shared with the plans for other shapes."""
    layer, cache = node["layer"], node["packed"]
    key = part.tile.width, *[(phase.taps, phase.points) for phase in part.phases]
    if (packed := cache.get(key)) is not None:
        return packed  # type: ignore[no-any-return]
    weight, mixing = builder.view(node["weight"]), part.mixing(layer.axes)
    is_full = layer.axes[0].transposed
    planes = (layer.channels, layer.outputs) if is_full else (layer.outputs, layer.channels)
    weight = _reshaped(builder, weight, (layer.groups, *planes, mixing.shape[-1])).with_last(2 if is_full else 1)
    shape = tiles.packed_shape(weight, len(mixing), part.tile)
    if isinstance(node["weight"], Constant):
        packed = View.of(aligned(shape))
        Program([tiles.pack(weight, mixing, packed, node["smallest"])], [], builder.target).run([])
    else:
        packed = View.dense(shape)
        builder.add(tiles.pack(weight, mixing, packed, node["smallest"]))
    cache[key] = packed
    return packed


@entry("engine.product", inner=_channels, has_epilogue=True, has_prologue=_is_pointwise)
def _product(builder: Builder, node: Node) -> None:
    as_volume = methodcaller("with_rank", 5, 1)
    x, out = builder.input(node["x"], 1).map(as_volume), builder.output(1).map(as_volume)
    parts = convolution.fastest_parts(node["layer"], builder.target)
    before = [margin for margin, _ in convolution.margins(node["layer"], parts)]
    for part in parts:
        builder.add(*convolution.launch(part, x, before, _packed(builder, node, part), out))


@entry("engine.weight_gradient")
def _weight_gradient(builder: Builder, node: Node) -> None:
    x, grad = builder.view(node["x"], -1), builder.view(node["grad"])
    builder.add(*convolution.weight_gradient(x, grad, node["window"], builder.output(0), builder.target))


@entry("engine.recur")
def _recur(builder: Builder, node: Node) -> None:
    (steps, samples, hidden), (h, *others) = node.shape, node["state"]
    history, memory = View.dense((steps + 1, samples, hidden)), View.dense((samples, 2, hidden))
    lasts = [history.picked(0, steps), memory.picked(1, 0)]
    builder.copy(builder.view(h), history.picked(0, 0))
    for c in others:
        builder.copy(builder.view(c), lasts[1])
    bias, peepholes = builder.view(node["bias"]), None if node["peepholes"] is None else builder.view(node["peepholes"])
    drive, weight = builder.view(node["drive"], 2), node["weight"].value
    builder.add(*recurrent.recur(node["cell"], drive, weight, bias, peepholes, history, memory, builder.target))
    builder.views.update(zip(node.outputs, [history.sliced(0, 1, steps), *lasts]))


# Windows


def _window_taps(window: Window, size: Shape) -> list[tuple[Any, Any]]:
    """For each axis, the positions that each window covers, and which of them exist."""
    covered = [
        np.arange(count)[:, None] * stride - padding + np.arange(kernel) * gap
        for count, kernel, stride, padding, gap in zip(
            window.output_size(size), window.kernel, window.stride, window.padding, window.dilation
        )
    ]
    return [(positions, (positions >= 0) & (positions < length)) for positions, length in zip(covered, size)]


def _are_maps(x: Placeholder) -> bool:
    return is_single(x) and 2 < x.ndim <= 5 and prod(x.shape[2:]) < 2**31


def takes_window(x: Placeholder, window: Window) -> bool:
    return _are_maps(x) and all(present.any(1).all() for _, present in _window_taps(window, x.shape[2:]))


def _has_maps(node: Node) -> bool:
    return _are_maps(node["x"])


def _has_window(node: Node) -> bool:
    return takes_window(node["x"], node["window"]) and node.arguments.get("divisor", "none") == "none"


def _slide(builder: Builder, node: Node, combination: windows.Combination, tables: Sequence[Taps], **more: Any) -> None:
    x = builder.view(node["x"], 1)
    builder.add(windows.combine(combination, x, [Taps.identity(x.shape[0]), *tables], builder.output(1), **more))


def _tables(node: Node) -> list[Taps]:
    return [Taps.masked(*pair) for pair in _window_taps(node["window"], node["x"].shape[2:])]


@entry("max_pool_values", accepts=_has_window, inner=_channels, has_epilogue=True)
def _max_pool_values(builder: Builder, node: Node) -> None:
    _slide(builder, node, "skip_nan", _tables(node))


@entry("max_pool", accepts=_has_window, inner=_channels)
def _max_pool(builder: Builder, node: Node) -> None:
    _slide(builder, node, "skip_nan", _tables(node), places=builder.result(node.outputs[1], 1))


@entry("avg_pool", accepts=_has_window, inner=_channels, has_epilogue=True)
def _sum_pool(builder: Builder, node: Node) -> None:
    _slide(builder, node, "sum", _tables(node))


@entry("engine.depthwise", inner=_channels, has_epilogue=True)
def _depthwise(builder: Builder, node: Node) -> None:
    weight = node["weight"].value
    _slide(builder, node, "sum", _tables(node), filters=View.of(weight.reshape(len(weight), -1).T))


@entry("adaptive_avg_pool", accepts=_has_maps, inner=_channels, has_epilogue=True)
def _adaptive_avg_pool(builder: Builder, node: Node) -> None:
    tables = []
    for length, count in zip(node["x"].shape[2:], node.shape[2:]):
        starts, stops = adaptive_bounds(length, count, "cpu", exact=True)
        positions = starts[:, None] + np.arange((stops - starts).max())
        present = positions < stops[:, None]
        tables.append(Taps(Taps.masked(positions, present).positions, present / (stops - starts)[:, None]))
    _slide(builder, node, "sum", tables)


@entry("resize_linear", accepts=_has_maps, inner=_channels, has_epilogue=True)
def _resize_linear(builder: Builder, node: Node) -> None:
    like = np.empty(0, np.float32)
    axes = [neighbours(length, count, like) for length, count in zip(node["x"].shape[2:], node.shape[2:])]
    tables = [Taps(np.stack([lower, upper], 1), np.stack([1 - share, share], 1)) for lower, upper, share in axes]
    _slide(builder, node, "sum", tables)


# Reductions and normalisation


def _takes_reduction(node: Node) -> bool:
    return all_single(node) and node["x"].ndim <= windows.AXES + 1


@entry("reduce_sum", "reduce_max", "reduce_min", accepts=_takes_reduction, has_epilogue=True)
def _reduce(builder: Builder, node: Node) -> None:
    x, combination = builder.view(node["x"]), node.op.name.removeprefix("reduce_")
    axes = checked_axes(node["axes"], len(x.shape))
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    if x.inner in kept:
        order = sorted(range(len(x.shape)), key=lambda axis: axis == x.inner)
        shape = tuple(1 if axis in axes else x.shape[axis] for axis in order)
        out = builder.output(x.inner if node["keepdims"] else kept.index(x.inner))
        tables = [Taps(np.arange(x.shape[a])[None]) if a in axes else Taps.identity(x.shape[a]) for a in order[:-1]]
        builder.add(windows.combine(combination, x.transposed(order), tables, out.map(lambda v: v.reshaped(shape))))  # type: ignore[arg-type]
    else:
        shape = tuple(x.shape[axis] for axis in kept)
        rows = _reshaped(builder, x.transposed([*kept, *axes]), (*shape, x.size // prod(shape)))
        out = builder.output(-1).map(lambda view: view.reshaped((*shape, 1)))
        builder.add(normalization.reduce_rows(combination, rows, out))


@entry("softmax", "log_softmax", inner=lambda node: node["axis"], has_epilogue=True)
def _softmax(builder: Builder, node: Node) -> None:
    x, out = builder.view(node["x"], node["axis"]), builder.output(node["axis"])
    builder.add(normalization.softmax(x, out, logarithm=node.op.name == "log_softmax"))


@entry("engine.neighbouring_squares", inner=_channels, has_epilogue=True)
def _neighbouring_squares(builder: Builder, node: Node) -> None:
    builder.add(normalization.neighbouring_squares(builder.view(node["x"], 1), builder.output(1), node["size"]))


@entry("engine.moments", inner=_channels)
def _moments(builder: Builder, node: Node) -> None:
    x, samples = builder.view(node["x"], 1), node.shape[0]
    mean, variance = (builder.result(value, 1) for value in node.outputs)
    builder.add(*normalization.moments(x if samples == x.shape[0] else x.with_rank(len(x.shape) + 1), mean, variance))


# Indices


def _takes_rows(node: Node) -> bool:
    return is_single(node["x"]) and node["x"].ndim == 2 and node["axis"] == 0 and node["indices"].dtype == np.int64


@entry("take", accepts=_takes_rows, has_epilogue=True)
def _take(builder: Builder, node: Node) -> None:
    builder.add(indexing.look_up(builder.view(node["x"], 1), builder.view(node["indices"]), builder.output(-1)))


@entry("max_unpool", accepts=lambda node: _has_maps(node) and node["places"].dtype == np.int64, inner=_channels)
def _max_unpool(builder: Builder, node: Node) -> None:
    builder.views[node.outputs[0]] = y = View.dense(node.shape, inner=1)
    flat = _reshaped(builder, y, (*node.shape[:2], prod(node.shape[2:]))).with_last(1)
    x, places = builder.view(node["x"], 1), _reshaped(builder, builder.view(node["places"]), node["x"].shape)
    builder.add(copy(0.0, y), indexing.unpool(x, places.with_last(1), flat))
