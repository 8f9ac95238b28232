"""The rewrites that turn a recorded graph of fixed shapes into the one that `predict` runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, MutableMapping
from typing import Any

from nn import ops
from nn.ops.dispatch import OPS, Op
from nn.ops.fused import Fused
from nn.ops.pool import max_pool_values
from nn.torch import Tensor
from nn.trace.graph import Graph, Node, flattened, substituted
from nn.trace.placeholder import Constant, Placeholder
from nn.trace.recorder import inlined

Shared = MutableMapping[Any, Any]
"""What was made of a model's weights, by how it was made, so that plans for other shapes need not make it again."""

FUSED = Op("fused", lambda layer, x, residual: layer(x, residual), None)
MAX_POOL_VALUES = Op("max_pool_values", max_pool_values, None)

_WEIGHTED = ("conv", "conv_transpose", "linear")
_SHAPE_BLIND = ("relu", "leaky_relu", "add")


def optimised(graph: Graph, shared: Shared) -> Graph:
    graph = inlined(graph, keep=lambda node: node.op.name != "dropout")
    graph, recipes = _folded(graph)
    graph = _without_indices(_with_reshapes_sunk(graph))
    return _fused(graph, recipes, shared)


def _rebuilt(graph: Graph, rewrite: Callable[[Node, list[Node]], Any]) -> Graph:
    """Goes through the nodes in order. `rewrite` appends what replaces one, or returns values for its outputs."""
    nodes: list[Node] = []
    replacements: dict[Placeholder, Any] = {}

    def current(value: Any) -> Any:
        return replacements.get(value, value) if isinstance(value, Placeholder) else value

    for node in graph.nodes:
        node = Node(node.op, substituted(node.arguments, current), node.outputs, node.scope)
        replacements.update(zip(node.outputs, rewrite(node, nodes) or ()))
    return Graph(graph.inputs, nodes, list(map(current, graph.outputs))).pruned()


def _value(argument: Any) -> Any:
    return argument.value if isinstance(argument, Constant) else argument


def _recipe(node: Node, recipes: dict[Placeholder, Any]) -> Any:
    """A key for the op and its constant arguments, which is the same in every recording of one model."""

    def key(argument: Any) -> Any:
        if not isinstance(argument, Constant):
            return None if isinstance(argument, Placeholder) else argument
        return argument.source if isinstance(argument.source, Tensor) else recipes.get(argument, id(argument))

    return node.op, *map(key, flattened(node.arguments))


def _folded(graph: Graph) -> tuple[Graph, dict[Placeholder, Any]]:
    """Computes the nodes that do not depend on the input."""
    recipes: dict[Placeholder, Any] = {}

    def fold(node: Node, nodes: list[Node]) -> Any:
        for value in node.inputs:
            if isinstance(value, Constant):
                recipes.setdefault(value, object())
        if node.op.random or not all(isinstance(value, Constant) for value in node.inputs):
            return nodes.append(node)
        constants = [Constant(array) for array in flattened(node.op.kernel(**substituted(node.arguments, _value)))]
        recipes.update({constant: (_recipe(node, recipes), place) for place, constant in enumerate(constants)})
        return constants

    return _rebuilt(graph, fold), recipes


def _with_reshapes_sunk(graph: Graph) -> Graph:
    """Moves reshapes past activations until they cancel: each layer gives a lone sample a batch and takes it away."""
    origins: dict[Placeholder, Placeholder] = {}

    def reshape(x: Placeholder, result: Placeholder, node: Node, nodes: list[Node]) -> Any:
        x = origins.get(x, x)
        if x.shape == result.shape:
            return [x]
        origins[result] = x
        return nodes.append(Node(OPS["reshape"], {"x": x, "shape": result.shape}, (result,), node.scope))

    def sink(node: Node, nodes: list[Node]) -> Any:
        result = node.outputs[0]
        if node.op.name == "reshape":
            return reshape(node.arguments["x"], result, node, nodes)
        shapes = {origins[x].shape if x in origins and x.shape == result.shape else None for x in node.inputs}
        if node.op.name not in _SHAPE_BLIND or len(shapes) != 1 or (shape := shapes.pop()) is None:
            return nodes.append(node)
        early = Placeholder(shape, result.dtype, result.device)
        arguments = substituted(node.arguments, lambda x: origins[x] if isinstance(x, Placeholder) else x)
        nodes.append(Node(node.op, arguments, (early,), node.scope))
        return reshape(early, result, node, nodes)

    return _rebuilt(graph, sink)


def _uses(graph: Graph) -> Counter[Placeholder]:
    return Counter([*graph.outputs, *[value for node in graph.nodes for value in node.inputs]])


def _without_indices(graph: Graph) -> Graph:
    """Spares a maximum the search for its place, where nothing asks for that."""
    uses = _uses(graph)

    def simplify(node: Node, nodes: list[Node]) -> None:
        if node.op.name == "max_pool" and not uses[node.outputs[1]]:
            node = Node(MAX_POOL_VALUES, node.arguments, node.outputs[:1], node.scope)
        elif node.op.name == "extreme" and not uses[node.outputs[1]]:
            arguments = {"x": node.arguments["x"], "axes": node.arguments["axis"], "keepdims": True}
            node = Node(OPS["reduce_max" if node.arguments["largest"] else "reduce_min"], arguments, node.outputs[:1])
        nodes.append(node)

    return _rebuilt(graph, simplify)


def _ranked(graph: Graph) -> set[Placeholder]:
    """The values that go on to decide an index or a comparison, where a tie broken by rounding changes much."""
    values: set[Placeholder] = set()
    for node in reversed(graph.nodes):
        if any(result.dtype.kind != "f" or result in values for result in node.outputs):
            values.update(node.inputs)
    return values


def _fused(graph: Graph, recipes: dict[Placeholder, Any], shared: Shared) -> Graph:
    """Merges each weighted layer with the batch norm, sum and activation that alone use its result."""
    uses, ranked = _uses(graph), _ranked(graph)
    user = {value: node for node in graph.nodes for value in node.inputs}
    merged: dict[Node, Node | None] = {}  # the fused node takes the place of its last part, when all inputs exist

    def follower(chain: list[Node], *names: str) -> Node | None:
        value = chain[-1].outputs[0]
        node = user.get(value) if uses[value] == 1 else None
        if node is None or node.op.name not in names or node in merged or not _merges(node, value):
            return None
        chain.append(node)
        return node

    for head in reversed(graph.nodes):
        # Batch norm and PReLU go along axis 1, which holds the outputs of a linear layer only in a matrix.
        fits = head.op.name in _WEIGHTED and (head.op.name != "linear" or head.outputs[0].ndim <= 2)
        if fits and _merges(head, head.arguments["x"]):
            chain = [head]
            norm = follower(chain, "batch_norm")
            summand = chain[-1].outputs[0]
            total = follower(chain, "add")
            activation = follower(chain, "relu", "leaky_relu", "prelu")
            keeps_ties = head.outputs[0] in ranked
            key = keeps_ties, *(node and _recipe(node, recipes) for node in (head, norm, activation))
            layer = shared.get(key) or shared.setdefault(key, _layer(head, norm, activation, keeps_ties))
            residual = next(x for x in total.inputs if x is not summand) if total else None
            merged.update(dict.fromkeys(chain))
            arguments = {"layer": layer, "x": head.arguments["x"], "residual": residual}
            merged[chain[-1]] = Node(FUSED, arguments, chain[-1].outputs, head.scope)
    return Graph(graph.inputs, [new for node in graph.nodes if (new := merged.get(node, node))], graph.outputs)


def _merges(node: Node, x: Placeholder) -> bool:
    """Whether a node that reads `x` can be part of a fused layer."""
    others = [value for value in node.inputs if value is not x]
    if x.dtype.kind != "f" or any(value.dtype != x.dtype for value in others):
        return False
    if node.op.name == "add":
        return [value.shape for value in others] == [x.shape]
    return node.arguments["x"] is x and all(isinstance(value, Constant) for value in others)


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
