"""The ops that ONNX has whole layers for."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from nn.export.lowering import adds_within_stride, elements
from nn.export.onnx.builder import Builder
from nn.export.onnx.operators import writes
from nn.export.sizes import is_static
from nn.ops import Array, Shape, Window
from nn.trace import Constant
from nn.trace.size import identical


def _are_stored(*values: Array | None) -> bool:
    """Whether these are initializers, which some runtimes need an operator's parameters to be."""
    return all(value is None or isinstance(value, Constant) for value in values)


def _is_single(x: Array, **_: Any) -> bool:
    """ONNX's attributes are floats, too coarse for a model in double."""
    return bool(x.dtype == np.float32)


def _is_image(x: Array, **_: Any) -> bool:
    """OpenCV resizes nothing else, and ONNX Runtime has LRN for nothing else."""
    return _is_single(x) and x.ndim == 4


# Activations


@writes("leaky_relu", when=_is_single)
def _leaky_relu(g: Builder, x: Array, slope: float) -> str:
    return g.add("LeakyRelu", x, alpha=float(slope))


@writes("elu", when=_is_single)
def _elu(g: Builder, x: Array, alpha: float) -> str:
    return g.add("Elu", x, alpha=float(alpha))


@writes("prelu", when=lambda x, slopes: _are_stored(slopes))
def _prelu(g: Builder, x: Array, slopes: Array) -> str:
    return g.add("PRelu", x, g.stored(slopes, elements(slopes).reshape(-1, *[1] * (x.ndim - 2))))


# Products and windows


@writes("linear")
def _linear(g: Builder, x: Array, weight: Array, bias: Array | None) -> str:
    if x.ndim == 2:
        return g.add("Gemm", x, weight, bias, transB=1)
    product = g.add("MatMul", x, g.add("Transpose", weight, perm=[1, 0]))
    return product if bias is None else g.add("Add", product, bias)


def _geometry(window: Window) -> dict[str, Any]:
    """A window's attributes. Runtimes disagree on `ceil_mode`, so rounding up is written as padding."""
    dilations = {"dilations": window.dilation} if max(window.dilation) > 1 else {}
    return {
        "kernel_shape": window.kernel,
        "strides": window.stride,
        "pads": window.padding + window.trailing,
    } | dilations


@writes("conv")
def _conv(g: Builder, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> str:
    return g.add("Conv", x, weight, bias, group=groups, **_geometry(window))


@writes("conv_transpose", when=adds_within_stride)
def _conv_transpose(g: Builder, x: Array, weight: Array, bias: Any, window: Window, extra: Shape, groups: int) -> str:
    attributes = _geometry(window) | {"output_padding": extra}
    if groups == 1:
        return g.add("ConvTranspose", x, weight, bias, **attributes)
    # onnx.reference takes groups only with as many outputs as inputs, and gives each the first group's bias.
    if weight.shape[0] == weight.shape[1] * groups:
        y = g.add("ConvTranspose", x, weight, group=groups, **attributes)
    else:
        pairs = zip(g.add_several("Split", groups, x, axis=1), g.add_several("Split", groups, weight, axis=0))
        y = g.add("Concat", *[g.add("ConvTranspose", *pair, **attributes) for pair in pairs], axis=1)
    return y if bias is None else g.add("Add", y, g.add("Reshape", bias, g.constant([-1] + [1] * window.rank)))


def _pads_fit(window: Window, **_: Any) -> bool:
    """Whether every window is sure to meet the input. Runtimes disagree on one that holds nothing but padding."""
    sides = zip(window.trailing, window.kernel, window.dilation)
    return all(after < (size if dilation == 1 else 1) for after, size, dilation in sides)


@writes("max_pool", when=_pads_fit)
def _max_pool(g: Builder, x: Array, window: Window) -> list[str]:
    values, places = g.add_several("MaxPool", 2, x, **_geometry(window))
    return [values, g.add("Mod", places, g.sizes([prod(x.shape[2:])]))]  # ONNX counts through the whole batch


def _has_one_rule(window: Window, divisor: str, **_: Any) -> bool:
    """ONNX counts all of the padding or none, where Torch7 may count what was asked for and not the overhang."""
    return _pads_fit(window) and (divisor != "padded" or window.trailing == window.padding or not any(window.padding))


@writes("avg_pool", when=_has_one_rule)
def _avg_pool(g: Builder, x: Array, window: Window, divisor: str) -> str:
    counts_padding = divisor == "none" or (divisor == "padded" and any(window.padding))
    mean = g.add("AveragePool", x, count_include_pad=int(counts_padding), **_geometry(window))
    return g.add("Mul", mean, g.constant(prod(window.kernel), x.dtype)) if divisor == "none" else mean


# Normalisation


def _affine(g: Builder, x: Array, weight: Array | None, bias: Array | None) -> list[Any]:
    return [g.constant([fill] * x.shape[1], x.dtype) if p is None else p for p, fill in ((weight, 1), (bias, 0))]


def _is_plain_norm(x: Array, weight: Any, bias: Any, mean: Any = None, variance: Any = None, **_: Any) -> bool:
    return _is_single(x) and is_static(x.shape[1]) and _are_stored(weight, bias, mean, variance)


@writes("batch_norm", when=_is_plain_norm)
def _batch_norm(
    g: Builder, x: Array, mean: Array, variance: Array, weight: Any, bias: Any, eps: float, **_: Any
) -> str:
    return g.add("BatchNormalization", x, *_affine(g, x, weight, bias), mean, variance, epsilon=float(eps))


@writes("instance_norm", when=_is_plain_norm)
def _instance_norm(g: Builder, x: Array, weight: Any, bias: Any, eps: float) -> str:
    return g.add("InstanceNormalization", x, *_affine(g, x, weight, bias), epsilon=float(eps))


def _is_plain_lrn(x: Array, size: int, alpha: float, beta: float, k: float) -> bool:
    """OpenVINO cuts k down to an integer, and fails if the number of channels may vary."""
    return _is_image(x) and is_static(x.shape[1]) and size % 2 == 1 and min(alpha, beta) > 0 and k % 1 == 0


@writes("local_response_norm", when=_is_plain_lrn)
def _local_response_norm(g: Builder, x: Array, size: int, alpha: float, beta: float, k: float) -> str:
    return g.add("LRN", x, size=size, alpha=float(alpha), beta=float(beta), bias=float(k))


# Changing the size of maps


@writes("adaptive_avg_pool", when=lambda x, size: identical(size, [1] * len(size)))
def _global_pool(g: Builder, x: Array, **_: Any) -> str:
    return g.add("GlobalAveragePool", x)


@writes("pixel_shuffle")
def _pixel_shuffle(g: Builder, x: Array, factor: int) -> str:
    return g.add("DepthToSpace", x, blocksize=factor, mode="CRD")


@writes("upsample_nearest", when=_is_image)
def _upsample_nearest(g: Builder, x: Array, scale: int) -> str:
    scales = g.constant([1, 1, *[scale] * (x.ndim - 2)], np.float32)
    return g.add(
        "Resize", x, None, scales, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


@writes("resize_linear", when=_is_image)
def _resize_linear(g: Builder, x: Array, **_: Any) -> str:
    sizes = g.sizes(g.result.shape)
    return g.add("Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode="align_corners")


# Recurrences

# Each cell's operator, the place in `scan`'s weights of each of ONNX's gates, and the attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "tanh": ("RNN", [0], {}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "gru_reset_first": ("GRU", [1, 0, 2], {}),
}


@writes("scan", when=lambda cell, x, state, **weights: cell in _CELLS and _are_stored(*weights.values()))
def _scan(
    g: Builder,
    cell: str,
    x: Array,
    state: tuple[Array, ...],
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any,
    bias_hh: Any,
) -> list[str]:
    kind, gates, attributes = _CELLS[cell]

    def ordered(weight: Constant) -> Array:
        """With ONNX's leading axis for the direction."""
        return elements(weight).reshape(len(gates), -1)[gates].reshape(1, *weight.shape)

    biases = [ordered(bias_ih), np.zeros_like(ordered(bias_ih)) if bias_hh is None else ordered(bias_hh)]
    weights = [g.stored(weight, ordered(weight)) for weight in (weight_ih, weight_hh)]
    weights.append(g.stored(bias_ih, np.concatenate(biases, 1)))
    first = [g.add("Unsqueeze", part, g.constant([0])) for part in state]
    steps, *last = g.add_several(
        kind, 1 + len(state), x, *weights, None, *first, hidden_size=weight_hh.shape[1], **attributes
    )
    return [g.add("Squeeze", steps, g.constant([1])), *[g.add("Squeeze", part, g.constant([0])) for part in last]]


@writes("scan_peephole")
def _scan_peephole(
    g: Builder, x: Array, state: tuple[Array, ...], weight_ih: Array, weight_hh: Array, bias_ih: Array, peepholes: Array
) -> list[str]:
    """A loop, since OpenVINO ignores the peepholes of an LSTM."""
    drives, (to_i, to_f, to_o) = _linear(g, x, weight_ih, bias_ih), g.add_several("Split", 3, peepholes, axis=0)

    def gate(total: str, weight: str, c: str) -> str:
        return g.add("Sigmoid", g.add("Add", total, g.add("Mul", weight, c)))

    def step(time: str, h: str, c: str) -> list[str]:
        drive = g.add("Gather", drives, time, axis=0)
        i, f, new, o = g.add_several("Split", 4, g.add("Gemm", h, weight_hh, drive, transB=1), axis=1)
        c = g.add("Add", g.add("Mul", gate(f, to_f, c), c), g.add("Mul", gate(i, to_i, c), g.add("Tanh", new)))
        return [g.add("Mul", gate(o, to_o, c), g.add("Tanh", c)), c]

    h, c, steps = g.loop(x.shape[0], step, state)
    return [g.add("Reshape", steps, g.sizes(g.result.shape)), h, c]  # onnx.reference joins the steps' rows
