"""The table's entries for convolution, pooling, padding and resampling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nn.export.lowering import adds_within_stride
from nn.export.pytorch.code import Code, Keyword, call, call_with, code
from nn.export.pytorch.layers import are_parameters
from nn.export.pytorch.steps import TABLE, Step, Writer
from nn.export.sizes import is_static
from nn.ops import Array, Shape, Window
from nn.trace.graph import made_by
from nn.trace.size import identical

writes = TABLE.writes

_LARGEST_SCALE = 40  # PyTorch finds the nearest cell with 1 / scale in float32, which first misses at 41
_PADDINGS = {
    "edge": ("Replication", "replicate"),
    "reflect": ("Reflection", "reflect"),
    "wrap": ("Circular", "circular"),
}


def _short(sizes: Sequence[Any]) -> Any:
    """3 for (3, 3)."""
    return sizes[0] if is_static(*sizes) and len(set(sizes)) == 1 else tuple(sizes)


def _is_plain(window: Window, **_: Any) -> bool:
    return window.trailing == window.padding and window.rank <= 3


# Convolution


@writes("conv", when=_is_plain)
@writes("conv_transpose", when=adds_within_stride)
def _conv(
    w: Writer, x: Array, weight: Array, bias: Any, window: Window, groups: int, extra: Shape = (0,)
) -> Code | Step:
    options = {
        "stride": Keyword(_short(window.stride), 1),
        "padding": Keyword(_short(window.padding), 0),
        "output_padding": Keyword(_short(extra), 0),
        "dilation": Keyword(_short(window.dilation), 1),
        "groups": Keyword(groups, 1),
    }
    if not are_parameters(weight, bias):
        return call_with(f"F.{w.node.op.name}{window.rank}d", [x, weight] + [bias] * (bias is not None), options)
    forward = w.node.op.name == "conv"
    planes = (weight.shape[1] * groups, weight.shape[0])[:: 1 if forward else -1]
    layer = w.layer(
        f"nn.Conv{'' if forward else 'Transpose'}{window.rank}d",
        "conv" if forward else "deconv",
        {"weight": weight, "bias": bias},
        in_channels=planes[0],
        out_channels=planes[1],
        kernel_size=_short(window.kernel),
        **options,
        bias=Keyword(bias is not None, True),
    )
    return w.through(layer, x)


# Pooling


def _can_pool(window: Window, **_: Any) -> bool:
    """PyTorch's ceil mode never keeps a window that starts past the input."""
    fits = all(padding <= size // 2 for padding, size in zip(window.padding, window.kernel))
    return fits and window.trailing in (window.padding, replace(window, rounding="ceil_inside").trailing)


def _pooling(window: Window) -> dict[str, Any]:
    return {
        "kernel_size": _short(window.kernel),
        "stride": Keyword(None if window.stride == window.kernel else _short(window.stride), None),
        "padding": Keyword(_short(window.padding), 0),
        "dilation": Keyword(_short(window.dilation), 1),
        "ceil_mode": Keyword(window.trailing != window.padding, False),
    }


@writes("max_pool", when=_can_pool)
def _max_pool(w: Writer, x: Array, window: Window) -> Step:
    kind, function, indices = f"nn.MaxPool{window.rank}d", f"F.max_pool{window.rank}d", w.node.outputs[1]
    if not w.is_used(indices):
        return w.either(kind, function, x, **_pooling(window))
    w.sizes_before[indices] = w.variable(code("{}.shape[2:]", x), "size", "torch.Size")
    return w.step(call_with(function, [x], _pooling(window) | {"return_indices": Keyword(True)}), "pool", "indices")


@writes("max_unpool")
def _max_unpool(w: Writer, x: Array, places: Array, size: Shape) -> Code:
    source = made_by(w.producers, places, "max_pool")
    if not source or not identical(source.arguments["x"].shape[2:], size):
        return call("max_unpool", x, places, w.sizes(size))
    window = source.arguments["window"]
    if window.stride != window.kernel or any(window.padding):
        return call("max_unpool", x, places, w.sizes_before[places])
    return call(f"F.max_unpool{window.rank}d", x, places, _short(window.kernel), output_size=w.sizes_before[places])


def _can_average(window: Window, divisor: str, **_: Any) -> bool:
    """PyTorch's 3-D pooling wants the input alone to be as large as the window, and its 1-D one cannot sum."""
    if window.rank == 3 and any(window.trailing):
        return False
    return _can_pool(window) and (window.rank > 1 or divisor != "none")


@writes("avg_pool", when=_can_average)
def _avg_pool(w: Writer, x: Array, window: Window, divisor: str) -> Step:
    return w.either(
        f"nn.AvgPool{window.rank}d",
        f"F.avg_pool{window.rank}d",
        x,
        **_pooling(window),
        count_include_pad=Keyword(divisor != "inside" or not any(window.padding), True),
        divisor_override=Keyword(1 if divisor == "none" else None, None),
    )


@writes("adaptive_avg_pool", "adaptive_max_pool", when=lambda size, **_: is_static(*size))
def _adaptive_pool(w: Writer, x: Array, size: Shape) -> Code | Step:
    name = w.node.op.name
    if name == "adaptive_max_pool" and any(count & (count - 1) for count in size):
        return call("adaptive_max_pool", x, tuple(size))  # only a power of two divides without rounding
    kind = f"nn.{name.title().replace('_', '')}{len(size)}d"
    return w.either(kind, f"F.{name}{len(size)}d", x, output_size=_short(size))


# Padding


def _padded_rank(widths: Sequence[tuple[int, int]]) -> int:
    """How many axes there are from the first one that is padded."""
    return len(widths) - next((axis for axis, pair in enumerate(widths) if not identical(pair, (0, 0))), 0)


def _can_pad(x: Array, widths: Sequence[tuple[int, int]], mode: str, **_: Any) -> bool:
    return mode == "constant" or (max(_padded_rank(widths), x.ndim - 2) <= min(3, x.ndim - 1))


@writes("pad", when=_can_pad)
def _pad(w: Writer, x: Array, widths: Sequence[tuple[int, int]], mode: str, value: float) -> Code | Step:
    rank = _padded_rank(widths) if mode == "constant" else max(_padded_rank(widths), x.ndim - 2)
    sides = [side for pair in widths[::-1][:rank] for side in pair]
    if mode == "constant":
        kind, extra = ("Constant", {"value": value}) if value else ("Zero", {})
        options = {"value": Keyword(value, 0)}
    else:
        (kind, name), extra = _PADDINGS[mode], {}
        options = {"mode": Keyword(code(f'"{name}"'))}
    expression = call_with("F.pad", [x, w.sizes(sides)], options)
    if rank > 3 or not is_static(*sides):
        return expression
    return w.step(expression, layer=w.layer(f"nn.{kind}Pad{rank}d", "pad", {}, padding=_short(sides), **extra))


# Resampling


@writes("upsample_nearest", when=lambda x, scale: 3 <= x.ndim <= 5 and scale <= _LARGEST_SCALE)
def _upsample_nearest(w: Writer, x: Array, scale: int) -> Step:
    return w.either("nn.Upsample", "F.interpolate", x, scale_factor=Keyword(scale))


@writes("resize_linear")
def _resize_linear(w: Writer, x: Array, size: Shape) -> Code:
    sizes = w.sizes(size)
    if x.dtype == np.float64:
        return call("resize_linear", x, sizes)
    mode = code(f'"{["linear", "bilinear", "trilinear"][len(size) - 1]}"')
    return call("F.interpolate", x, sizes, mode=mode, align_corners=True)


@writes("pixel_shuffle")
def _pixel_shuffle(w: Writer, x: Array, factor: int) -> Step:
    return w.either("nn.PixelShuffle", "F.pixel_shuffle", x, upscale_factor=factor)
