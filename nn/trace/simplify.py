"""Rules that make a graph simpler for whatever runs it: the engine, ONNX or PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np

from nn import ops
from nn.ops.dispatch import Trait
from nn.trace.graph import Node, flattened, substituted
from nn.trace.placeholder import Constant, Placeholder
from nn.trace.recorder import recording
from nn.trace.rewrite import Pattern, Rule, repeated, rule
from nn.trace.size import Size, identical, unit_axes


def inline(*names: str) -> Rule:
    """The rule that puts the parts of these composite ops in their place."""
    return rule(*names)(lambda node: node.op.kernel(**node.arguments))


def is_constant(node: Node) -> bool:
    """Whether a node's results are the same for every input."""
    varying = (isinstance(x, (Placeholder, Size)) and not isinstance(x, Constant) for x in flattened(node.arguments))
    return not (node.op.random or any(varying))


def evaluated(node: Node) -> list[Constant]:
    """The results of a node that `is_constant`."""
    arguments = substituted(node.arguments, lambda x: x.value if isinstance(x, Constant) else x)
    with recording(None), np.errstate(all="ignore"):
        return [Constant(array, node.scope) for array in flattened(node.op.kernel(**arguments))]


# Steps without effect


@rule("reshape", "expand", "narrow", "pad", "cast")
def drop_same_shape(node: Node) -> Any:
    x = node["x"]
    return x if identical(x.shape, node.shape) and x.dtype == node.outputs[0].dtype else None


NO_OPS = (
    drop_same_shape,
    rule("transpose", axes=lambda axes: list(axes) == sorted(axes) and min(axes) == 0)(lambda node: node["x"]),
    rule("concat", arrays=lambda arrays: len(arrays) == 1)(lambda node: node["arrays"][0]),
    rule("add", "subtract", b=0)(lambda node: node["a"]),
    rule("multiply", "divide", "power", b=1)(lambda node: node["a"]),
)


# Steps of which one undoes or extends the other


@rule("reshape", x=Pattern("reshape", name="inner"))
def merge_reshapes(node: Node, inner: Node) -> Any:
    return ops.reshape(inner["x"], node.shape)


@rule("transpose", x=Pattern("transpose", name="inner"))
def merge_transposes(node: Node, inner: Node) -> Any:
    return ops.transpose(inner["x"], tuple(inner["axes"][axis] for axis in node["axes"]))


@rule("zero_based", x=Pattern("add", name="one_based", a=Pattern("max_pool", "extreme", "top_indices"), b=1))
def keep_indices_zero_based(node: Node, one_based: Node) -> Any:
    return one_based["a"]


@rule("select", "reshape", x=Pattern(Trait.REDUCTION, name="reduction", keepdims=True))
def drop_reduced_axes(node: Node, reduction: Node) -> Any:
    reduced = repeated(reduction, keepdims=False)
    return reduced if identical(reduced.shape, node.shape) else None


@rule(Trait.ACTIVATION, x=Pattern("reshape", name="reshape"))
def keep_batch_axis(node: Node, reshape: Node) -> Any:
    """A lone sample keeps its batch axis from one convolution to the next."""
    if unit_axes(node.shape, reshape["x"].shape) != [0]:
        return None
    return ops.reshape(repeated(node, x=reshape["x"]), node.shape)


# NumPy's promotion of types, spelled out: PyTorch promotes by other rules, and ONNX not at all


@rule(Trait.LOGICAL)
def cast_to_bool(node: Node) -> Any:
    return _with_casts(node, dict.fromkeys(node.arguments, np.bool_))


@rule(Trait.ARITHMETIC, Trait.COMPARISON, "where")
def cast_to_common_type(node: Node) -> Any:
    operands = [key for key in "ab" if isinstance(node[key], Placeholder)]
    types = dict.fromkeys(operands, np.result_type(*[node[key].dtype for key in operands]))
    return _with_casts(node, types | {"condition": np.dtype(bool)} if node.op.name == "where" else types)


def _with_casts(node: Node, types: dict[str, Any]) -> Any:
    casts = {key: ops.cast(node[key], to) for key, to in types.items() if getattr(node[key], "dtype", to) != to}
    return repeated(node, **casts) if casts else None


SIMPLIFICATIONS = (
    *NO_OPS,
    merge_reshapes,
    merge_transposes,
    keep_indices_zero_based,
    drop_reduced_axes,
    keep_batch_axis,
    cast_to_bool,
    cast_to_common_type,
)
