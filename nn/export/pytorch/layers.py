"""The table's entries for what PyTorch has layers for: activations, weighted layers, recurrences and windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nn.export.lowering import adds_within_stride, elements
from nn.export.pytorch.code import Code, Keyword, Layer, binary, call, call_with, code
from nn.export.pytorch.steps import TABLE, Step, Variable, Writer
from nn.export.sizes import is_static
from nn.ops import Array, Shape, Window
from nn.ops.normalize import other_axes
from nn.ops.recurrent import State
from nn.trace import Constant
from nn.trace.graph import made_by
from nn.trace.size import identical

writes = TABLE.writes

# For each op: the layer, the function, and PyTorch's name and default for each of the op's arguments.
_ACTIVATIONS: dict[str, tuple[str, str, dict[str, tuple[Any, ...]]]] = {
    "elu": ("nn.ELU", "F.elu", {"alpha": ("alpha", 1)}),
    "glu": ("nn.GLU", "F.glu", {"axis": ("dim", ...)}),
    "hard_shrink": ("nn.Hardshrink", "F.hardshrink", {"width": ("lambd",)}),
    "leaky_relu": ("nn.LeakyReLU", "F.leaky_relu", {"slope": ("negative_slope",)}),
    "log_sigmoid": ("nn.LogSigmoid", "F.logsigmoid", {}),
    "log_softmax": ("nn.LogSoftmax", "F.log_softmax", {"axis": ("dim", ...)}),
    "relu": ("nn.ReLU", "F.relu", {}),
    "sigmoid": ("nn.Sigmoid", "torch.sigmoid", {}),
    "soft_shrink": ("nn.Softshrink", "F.softshrink", {"width": ("lambd",)}),
    "softmax": ("nn.Softmax", "F.softmax", {"axis": ("dim", ...)}),
    "softplus": ("nn.Softplus", "F.softplus", {"beta": ("beta", 1), "threshold": ("threshold", 20)}),
    "softsign": ("nn.Softsign", "F.softsign", {}),
    "tanh": ("nn.Tanh", "torch.tanh", {}),
    "threshold": ("nn.Threshold", "F.threshold", {"limit": ("threshold",), "value": ("value",)}),
    "tanh_shrink": ("nn.Tanhshrink", "F.tanhshrink", {}),
}
_RECURRENCES = {
    "gru": ("nn.GRU", "gru"),
    "gru_reset_first": ("ResetFirstGRU", "gru"),
    "lstm": ("nn.LSTM", "lstm"),
    "peephole": ("PeepholeLSTM", "lstm"),
    "relu": ("nn.RNN", "rnn"),
    "tanh": ("nn.RNN", "rnn"),
}


def are_parameters(*values: Array | None) -> bool:
    """Whether a layer can hold these. What is fixed, or computed from parameters, goes to a function instead."""
    return all(value is None or (isinstance(value, Constant) and value.trainable) for value in values)


# Activations


@writes(*_ACTIVATIONS)
@writes("soft_shrink", when=lambda width, **_: width >= 0)
def _activation(w: Writer, x: Array, **given: Any) -> Step:
    kind, function, names = _ACTIVATIONS[w.node.op.name]
    arguments = {name: Keyword(given[key], *rest) if rest else given[key] for key, (name, *rest) in names.items()}
    return w.either(kind, function, x, **arguments)


@writes("hard_tanh", when=lambda low, high, **_: low < high)
def _hard_tanh(w: Writer, x: Array, low: float, high: float, **_: Any) -> Step:
    if (low, high) == (0, 6):
        return w.either("nn.ReLU6", "F.relu6", x)
    return w.either("nn.Hardtanh", "F.hardtanh", x, min_val=low, max_val=high)


@writes("randomized_relu")
def _randomized_relu(w: Writer, x: Array, lower: float, upper: float) -> Step:
    return w.through(w.layer("nn.RReLU", "rrelu", {}, lower=Keyword(lower, 1 / 8), upper=Keyword(upper, 1 / 3)), x)


@writes(
    "prelu", when=lambda x, slopes: are_parameters(slopes) and slopes.ndim == 1 and (x.ndim > 1 or slopes.size == 1)
)
def _prelu(w: Writer, x: Array, slopes: Array) -> Step:
    return w.through(w.layer("nn.PReLU", "prelu", {"weight": slopes}, num_parameters=slopes.size), x)


@writes("dropout")
def _dropout(w: Writer, x: Array, noise: Array | None, p: float, rescaled: bool, map_rank: int) -> Code | Step:
    suffix, is_lone = f"{map_rank}d" if map_rank else "", map_rank and x.ndim == map_rank + 1
    batch = w.variable(call("{}.unsqueeze", x, 0), "batch") if is_lone else x
    if noise is not None:
        dropped = call(f"F.dropout{suffix}", batch, p, training=True)
        step = w.step(dropped if rescaled else binary(dropped, "*", 1 - p))
    else:
        step = w.through(w.layer(f"{'nn.' if rescaled else 'Unscaled'}Dropout{suffix}", "dropout", {}, p=p), batch)
    return call("{}.squeeze", step.code, 0) if is_lone else step


# Layers with weights


@writes("linear")
def _linear(w: Writer, x: Array, weight: Array, bias: Array | None) -> Code | Step:
    if not are_parameters(weight, bias):
        return call("F.linear", x, weight, *[bias] * (bias is not None))
    sizes = {"in_features": weight.shape[1], "out_features": weight.shape[0]}
    tensors = {"weight": weight, "bias": bias}
    return w.through(w.layer("nn.Linear", "fc", tensors, **sizes, bias=Keyword(bias is not None, True)), x)


@writes("embedding", when=lambda weight, **_: weight.ndim == 2)
def _embedding(w: Writer, weight: Array, indices: Array, padding_index: int | None, by_frequency: bool) -> Code | Step:
    options = {"padding_idx": Keyword(padding_index, None), "scale_grad_by_freq": Keyword(bool(by_frequency), False)}
    if not are_parameters(weight):
        return call("F.embedding", indices, weight, **options)
    sizes = {"num_embeddings": weight.shape[0], "embedding_dim": weight.shape[1]}
    return w.through(w.layer("nn.Embedding", "embedding", {"weight": weight}, **sizes, **options), indices)


# Normalisation


def _fits_norm_layer(x: Array, weight: Any, bias: Any, **_: Any) -> bool:
    vectors = all(value is None or value.ndim == 1 for value in (weight, bias))
    return (
        x.ndim <= 5
        and is_static(x.shape[1])
        and vectors
        and are_parameters(weight, bias)
        and (weight is None) == (bias is None)
    )


@writes("channel_moments")
def _channel_moments(w: Writer, x: Array) -> Step:
    moments = call("torch.var_mean", x, dim=other_axes(x), correction=0)
    return w.step(moments, "variance", "mean", targets=w.node.outputs[::-1])


@writes("batch_norm")
def _batch_norm(
    w: Writer, x: Array, mean: Array, variance: Array, weight: Any, bias: Any, eps: float, momentum: Any
) -> Any:
    moments = made_by(w.producers, mean, "channel_moments")
    tensors = {"weight": weight, "bias": bias}
    options = {"eps": Keyword(eps, 1e-5), "affine": Keyword(weight is not None, True)}
    if moments and moments.arguments["x"] is x and moments.outputs[1] is variance and eps > 0:
        if not _fits_norm_layer(x, weight, bias):
            return call("F.batch_norm", x, None, None, weight, bias, training=True, eps=options["eps"])
        options["track_running_stats"] = Keyword(False)
    elif (
        momentum is not None
        and _fits_norm_layer(x, weight, bias)
        and isinstance(mean, Constant)
        and isinstance(variance, Constant)
    ):
        tensors |= {"running_mean": mean, "running_var": variance}
        options["momentum"] = Keyword(momentum, 0.1)
    else:
        return call("normalize_channels", x, mean, variance, weight, bias, eps)
    return w.through(
        w.layer(f"nn.BatchNorm{max(x.ndim - 2, 1)}d", "bn", tensors, num_features=x.shape[1], **options), x
    )


@writes("instance_norm", when=lambda x, **_: x.ndim > 2)
def _instance_norm(w: Writer, x: Array, weight: Any, bias: Any, eps: float) -> Code | Step:
    if not _fits_norm_layer(x, weight, bias):
        return call("F.instance_norm", x, weight=Keyword(weight, None), bias=Keyword(bias, None), eps=eps)
    options = {"eps": Keyword(eps, 1e-5), "affine": Keyword(weight is not None, False)}
    tensors = {"weight": weight, "bias": bias}
    return w.through(w.layer(f"nn.InstanceNorm{x.ndim - 2}d", "norm", tensors, num_features=x.shape[1], **options), x)


@writes("local_response_norm", when=lambda x, size, **_: size % 2 and x.ndim > 2)  # an even window leans the other way
def _local_response_norm(w: Writer, x: Array, size: int, alpha: float, beta: float, k: float) -> Step:
    options = {"alpha": Keyword(alpha, 1e-4), "beta": Keyword(beta, 0.75), "k": Keyword(k, 1)}
    return w.either("nn.LocalResponseNorm", "F.local_response_norm", x, size=size, **options)


# Recurrences


def _is_zero(w: Writer, value: Array) -> bool:
    if isinstance(value, Constant):
        return not (value.trainable or elements(value).any())
    node = made_by(w.producers, value, "full", "expand", "reshape")
    if node is None:
        return False
    return bool(node.arguments["value"] == 0) if node.op.name == "full" else _is_zero(w, node.arguments["x"])


def _recurrent_layer(w: Writer, cell: str, weights: dict[str, Array]) -> Layer | Variable:
    kind, stem = _RECURRENCES[cell]
    tensors = {name + "_l0" * (name != "peepholes"): tensor for name, tensor in weights.items() if tensor is not None}
    arguments = {
        "input_size": weights["weight_ih"].shape[1],
        "hidden_size": weights["weight_hh"].shape[1],
        "nonlinearity": Keyword(code('"relu"') if cell == "relu" else None, None),
        "batch_first": Keyword(w.node.op.name == "scan_batch_first", False),
    }
    if not are_parameters(*tensors.values()):
        blank = call_with(kind, [], arguments | {"device": Keyword(code('"meta"'))})
        return w.variable(call("with_weights", blank, **tensors), stem, "nn.Module")
    layer = w.layer(kind, stem, tensors, **arguments)
    # Training a second bias beside the first would double its steps.
    return layer if "bias_hh_l0" in tensors else replace(layer, frozen=("bias_hh_l0",))


@writes("scan", "scan_batch_first", "scan_peephole", "masked_scan")
def _scan(w: Writer, x: Array, state: State, cell: str = "lstm", blank: Any = None, **weights: Array) -> None:
    layer = _recurrent_layer(w, cell if weights.get("peepholes") is None else "peephole", weights)
    # The layers' states have a first axis of stacked layers, and cuDNN takes only contiguous ones.
    first = [code("{}[None]" + ".contiguous()" * bool(made_by(w.producers, h, "expand")), h) for h in state]
    given = [] if all(_is_zero(w, part) for part in state) else [tuple(first) if cell == "lstm" else first[0]]
    run = call("{}", layer, x, *given) if blank is None else call("run_masked", layer, x, blank, *given)
    last = [Variable("Tensor") for _ in state]
    step = w.step(run, _RECURRENCES[cell][1], *"hc"[: len(state)], targets=[w.result, *last])
    if cell == "lstm" and any(map(w.is_used, w.node.outputs[1:])):
        step.pattern = code("{}, ({}, {})", *step.targets)
    else:
        step.targets = step.targets[:2]
    w.add(step)
    for part, stacked in zip(w.node.outputs[1:], last):
        w.add(w.step(code("{}[0]", stacked), "state", targets=[part]))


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
