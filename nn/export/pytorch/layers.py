"""The table's entries for activations, and for the linear, normalising, dropping and recurrent layers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from nn.export.constants import elements
from nn.export.pytorch.code import Code, Keyword, Layer, binary, call, call_with, code
from nn.export.pytorch.steps import TABLE, Step, Variable, Writer
from nn.export.sizes import is_static
from nn.ops import Array
from nn.ops.normalize import other_axes
from nn.ops.recurrent import State
from nn.trace import Constant
from nn.trace.graph import made_by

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
