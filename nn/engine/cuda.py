"""The table's entries for the GPU: weighted layers in three launches, and pooling in one. cuda.cu has their source."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any, get_args

from nn.engine.table import KERNELS, Entry, entry_for
from nn.ops import Array, Window, namespace
from nn.ops.backend import is_cupy
from nn.ops.conv import WORKING_BYTES
from nn.ops.cuda import TYPES, Kernels
from nn.ops.fused import Fused
from nn.ops.pool import Divisor
from nn.ops.threads import shares
from nn.trace import Node

_launch = Kernels(Path(__file__).with_suffix(".cu")).launch
_RANK = 3  # the kernels see every map as a volume
_NONE, _RELU, _RELU_KEEPING_NAN, _LEAKY = range(4)


def _geometry(x: Array, window: Window) -> tuple[int, ...]:
    """The `Geometry` of cuda.cu."""
    ones, zeros = (1,) * (_RANK - window.rank), (0,) * (_RANK - window.rank)
    sizes = x.shape[2:], window.output_size(x.shape[2:]), window.kernel, window.stride, window.dilation
    return *[n for size in sizes for n in (*ones, *size)], *zeros, *window.padding


def _fused(layer: Fused, x: Array, residual: Array | None) -> Array:
    xp = namespace(x)
    if layer.op.name != "conv":
        y = xp.ascontiguousarray(layer.op.kernel(x, layer.weight, None, **layer.settings))
        if layer.bias is not None or layer.slopes is not None or residual is not None:
            _finish(layer, y, residual, y, slice(0, 0))
        return y

    window, groups, outputs = layer.settings["window"], layer.settings["groups"], len(layer.weight)
    x, residual = xp.ascontiguousarray(x), None if residual is None else xp.ascontiguousarray(residual)
    y = xp.empty((len(x), outputs, *window.output_size(x.shape[2:])), x.dtype)
    filters, depth = layer.weight.reshape(groups, outputs // groups, -1), x.shape[1] * prod(window.kernel)
    windows, geometry = y.size // outputs, _geometry(x, window)
    for block in shares(windows, -(-windows * (depth + outputs) * x.itemsize // WORKING_BYTES)):
        count = block.stop - block.start
        columns = xp.empty((groups, depth // groups, count), x.dtype)
        _launch("gather_patches", x.shape[1] * count, [x], [columns], x.shape[1], block.start, count, geometry)
        _finish(layer, filters[0].dot(columns[0]) if groups == 1 else filters @ columns, residual, y, block)
        del columns  # before the next are made
    return y


def _finish(layer: Fused, sums: Array, residual: Array | None, y: Array, block: slice) -> None:
    """Adds the bias and the residual, and activates. `sums` is channels x a block of windows, or else `y` itself."""
    activation, slopes, slope = _NONE, None, 0.0
    if isinstance(layer.slopes, int):
        activation = _RELU_KEEPING_NAN if layer.keep_nan else _RELU
    elif isinstance(layer.slopes, float):
        activation, slope = _LEAKY, layer.slopes
    elif layer.slopes is not None:
        activation, slopes = _LEAKY, layer.slopes
    layout = sums.size, y.shape[1], prod(y.shape[2:]), block.start, block.stop - block.start
    numbers = activation, slope, 0 if slopes is None else slopes.size
    _launch("finish", sums.size, [sums, layer.bias, residual, slopes], [y], *layout, *numbers)


def _pool(kernel: str, x: Array, window: Window, *numbers: Any) -> Array:
    y = namespace(x).empty((*x.shape[:2], *window.output_size(x.shape[2:])), x.dtype)
    _launch(kernel, y.size, [x], [y], y.size, _geometry(x, window), *numbers)
    return y


def _max_pool(x: Array, window: Window) -> Array:
    return _pool("max_pool", x, window)


def _avg_pool(x: Array, window: Window, divisor: Divisor) -> Array:
    return _pool("avg_pool", x, window, get_args(Divisor).index(divisor))


def _accepts(node: Node) -> bool:
    x, values = node["x"], [*node.inputs, *node.outputs]
    is_uniform = all((value.dtype, value.device) == (x.dtype, "cuda") for value in values)
    return is_uniform and x.dtype.char in TYPES and x.ndim <= 2 + _RANK


def _accepts_layer(node: Node) -> bool:
    """The kernels trust these sizes, which a damaged model or a user's own call of an op may get wrong."""
    layer, x, channels = node["layer"], node["x"], node.shape[1:2]
    arrays = [array for array in (layer.weight, layer.bias, layer.slopes) if hasattr(array, "shape")]
    if not (_accepts(node) and all(is_cupy(array) and array.dtype == x.dtype for array in arrays)):
        return False
    if layer.op.name == "conv":
        groups, kernel = layer.settings["groups"], layer.settings["window"].kernel
        if layer.weight.shape[1:] != (x.shape[1] / groups, *kernel) or len(layer.weight) % groups:
            return False
    has_slopes = getattr(layer.slopes, "shape", (1,)) in (channels, (1,))
    return has_slopes and (layer.bias is None or layer.bias.shape == channels)


KERNELS["cuda", "fused"] = Entry(None, _accepts_layer, run=_fused)
KERNELS["cuda", "max_pool_values"] = Entry(None, _accepts, run=_max_pool)
KERNELS["cuda", "avg_pool"] = Entry(None, _accepts, run=_avg_pool)


def gpu_kernel(node: Node) -> Callable[..., Array] | None:
    """What stands in for the node's own kernel, if anything does."""
    entry = entry_for(node) if node.outputs[0].device == "cuda" else None
    return entry.run if entry else None
