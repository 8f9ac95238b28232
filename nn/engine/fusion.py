"""The rewrites that turn a recorded graph of fixed shapes into the one that `predict` runs."""

from __future__ import annotations

from collections.abc import MutableMapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nn import ops
from nn.ops.dispatch import Op, Trait
from nn.ops.fused import Fused
from nn.ops.pool import max_pool_values
from nn.torch import Tensor
from nn.trace import Constant, Graph, Node, Placeholder, Scope
from nn.trace.graph import flattened
from nn.trace.rewrite import Pattern, is_number, repeated, rewritten, rule
from nn.trace.simplify import drop_same_shape, evaluated, inline, is_constant, merge_reshapes

Shared = MutableMapping[Any, Any]
"""What was made of a model's weights, by how it was made, so that plans for other shapes need not make it again."""

FUSED = Op("fused", lambda layer, x, residual: layer(x, residual), None)
MAX_POOL_VALUES = Op("max_pool_values", max_pool_values, None)

Recipes = dict[Placeholder, Any]
"""For each constant, a key that is the same in every recording of one model."""

_rewritten = partial(rewritten, keep_random=True)


@dataclass(frozen=True, eq=False)
class FusedScope(Scope):
    """The scope of a weighted layer, with those of the layers that were fused into it."""

    others: tuple[Scope | None, ...] = ()


def scopes_of(node: Node) -> list[Scope | None]:
    return [node.scope, *(node.scope.others if isinstance(node.scope, FusedScope) else ())]


def optimised(graph: Graph, shared: Shared) -> Graph:
    recipes: Recipes = {}
    graph = _rewritten(graph, inline("dropout"), rule()(partial(_fold, recipes)))
    graph = _rewritten(graph, as_matrix, merge_reshapes, drop_same_shape, _sink_reshape, _sink_reshapes)
    graph = _rewritten(graph, rule("max_pool", "extreme")(partial(_drop_indices, graph.uses())))
    ranked = _ranked(graph)
    graph = _rewritten(graph, _start_chain, _fuse_batch_norm, _fuse_residual, _fuse_activation)
    return _rewritten(graph, rule(_CHAIN.name)(partial(_finish_chain, recipes, shared, ranked)))


def _value(argument: Any) -> Any:
    return argument.value if isinstance(argument, Constant) else argument


def _recipe(node: Node, recipes: Recipes) -> Any:
    def key(argument: Any) -> Any:
        if not isinstance(argument, Constant):
            return None if isinstance(argument, Placeholder) else argument
        return argument.source if isinstance(argument.source, Tensor) else recipes.setdefault(argument, object())

    return node.op, *map(key, flattened(node.arguments))


def _fold(recipes: Recipes, node: Node) -> Any:
    if not is_constant(node):
        return None
    constants = evaluated(node)
    recipes.update({constant: (_recipe(node, recipes), place) for place, constant in enumerate(constants)})
    return constants


@rule("linear", x=lambda x: x.ndim != 2 and x.size > 0)
def as_matrix(node: Node) -> Any:
    """Batch norm and PReLU go along axis 1, which holds the outputs of a linear layer only in a matrix."""
    x = node["x"]
    return ops.reshape(repeated(node, x=x.reshape(-1, x.shape[-1])), node.shape)


@rule(Trait.ACTIVATION, x=Pattern("reshape", name="reshape"))
def _sink_reshape(node: Node, reshape: Node) -> Any:
    """Moves a reshape on until it cancels: each layer gives a lone sample a batch axis, and takes it away."""
    return ops.reshape(repeated(node, x=reshape["x"]), node.shape)


@rule("add", a=Pattern("reshape", name="a"), b=Pattern("reshape", name="b"))
def _sink_reshapes(node: Node, a: Node, b: Node) -> Any:
    alike = a.shape == b.shape and a["x"].shape == b["x"].shape
    return ops.reshape(a["x"] + b["x"], node.shape) if alike else None


def _drop_indices(uses: Any, node: Node) -> Any:
    """Spares a maximum the search for its place, where nothing asks for that."""
    if uses[node.outputs[1]]:
        return None
    if node.op.name == "max_pool":
        return Node(MAX_POOL_VALUES, node.arguments, node.outputs[:1], node.scope)
    return (ops.reduce_max if node["largest"] else ops.reduce_min)(node["x"], node["axis"], keepdims=True)


def _ranked(graph: Graph) -> set[Placeholder]:
    """The values that go on to decide an index or a comparison, where a tie broken by rounding changes much."""
    values: set[Placeholder] = set()
    consumers = graph.consumers()
    for node in reversed(graph.nodes):
        decides = any(result.dtype.kind != "f" or result in values for result in node.outputs)
        if decides and not _is_rectifying(node, consumers):
            values.update(node.inputs)
    return values


def _is_rectifying(node: Node, consumers: dict[Placeholder, list[Node]]) -> bool:
    """Whether this is the comparison of a threshold at which the result hardly jumps, as by default."""
    readers = consumers[node.outputs[0]]
    if node.op.name != "greater" or not is_number(node["b"]) or [reader.op.name for reader in readers] != ["where"]:
        return False
    (where,) = readers
    return where["a"] is node["a"] and is_number(where["b"]) and abs(where["b"] - node["b"]) <= 1e-6


# A weighted layer grows into a chain: its batch norm, a sum and an activation, in that order, each if it is there.

_CHAIN = Op("chain", FUSED.kernel, None)


def _is_unset(value: Any) -> bool:
    return value is None


def _chain(*unset: str) -> Pattern:
    return Pattern(_CHAIN.name, name="chain", single_use=True, **dict.fromkeys(unset, _is_unset))


def _extended(chain: Node, node: Node, **parts: Any) -> Node:
    own, *others = scopes_of(chain)
    scope = own and FusedScope(own.module, own.key, own.parent, (*others, node.scope))
    return Node(_CHAIN, chain.arguments | parts, node.outputs, scope)


def _has_fixed_weights(node: Node) -> bool:
    x = node["x"]
    weights = [value for value in node.inputs if value is not x]
    return x.dtype.kind == "f" and all(isinstance(value, Constant) and value.dtype == x.dtype for value in weights)


@rule("conv", "conv_transpose", "linear")
def _start_chain(node: Node) -> Any:
    if not _has_fixed_weights(node) or not node["x"].size:
        return None
    parts = {"x": node["x"], "head": node, "norm": None, "residual": None, "activation": None}
    return replace(node, op=_CHAIN, arguments=parts)


@rule("batch_norm", x=_chain("norm", "residual", "activation"))
def _fuse_batch_norm(node: Node, chain: Node) -> Any:
    return _extended(chain, node, norm=node) if _has_fixed_weights(node) else None


@rule("add", a=_chain("residual", "activation"), b=lambda b: isinstance(b, Placeholder))
def _fuse_residual(node: Node, chain: Node) -> Any:
    a, b = node["a"], node["b"]
    return _extended(chain, node, residual=b) if (a.shape, a.dtype) == (b.shape, b.dtype) else None


@rule("relu", "leaky_relu", "prelu", x=_chain("activation"))
def _fuse_activation(node: Node, chain: Node) -> Any:
    return _extended(chain, node, activation=node) if _has_fixed_weights(node) else None


def _finish_chain(recipes: Recipes, shared: Shared, ranked: set[Placeholder], node: Node) -> Node:
    head, norm, activation = parts = node["head"], node["norm"], node["activation"]
    keeps_ties = head.outputs[0] in ranked
    key = keeps_ties, *(part and _recipe(part, recipes) for part in parts)
    layer = shared.get(key) or shared.setdefault(key, _layer(head, norm, activation, keeps_ties))
    return replace(node, op=FUSED, arguments={"layer": layer, "x": node["x"], "residual": node["residual"]})


def _layer(head: Node, norm: Node | None, activation: Node | None, keeps_ties: bool) -> Fused:
    settings = {name: _value(value) for name, value in head.arguments.items() if name != "x"}
    layer = Fused(head.op, settings.pop("weight"), settings.pop("bias"), settings, keeps_ties=keeps_ties)
    if norm:
        _fold_batch_norm(layer, **{name: _value(value) for name, value in norm.arguments.items()})
    if activation and activation.op.name == "relu":
        layer.slopes, layer.keep_nan = 0, activation.arguments["keep_nan"]
    elif activation:
        given = activation.arguments
        layer.slopes = given["slopes"].value.reshape(-1) if "slopes" in given else float(given["slope"])
    return layer


def _fold_batch_norm(layer: Fused, mean: Any, variance: Any, weight: Any, bias: Any, eps: float, **_: Any) -> None:
    gain = (1 if weight is None else weight) / ops.sqrt(variance + eps)
    layer.bias = ((0 if layer.bias is None else layer.bias) - mean) * gain + (0 if bias is None else bias)
    groups, shape = layer.settings.get("groups", 1), layer.weight.shape
    if layer.op.name == "conv_transpose":
        scaled = layer.weight.reshape(groups, shape[0] // groups, shape[1], -1) * gain.reshape(groups, 1, -1, 1)
    else:
        scaled = layer.weight.reshape(shape[0], -1) * gain.reshape(-1, 1)
    layer.weight = scaled.reshape(shape)
