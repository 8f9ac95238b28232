"""Turns a graph's nodes into steps: assignments of PyTorch expressions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nn.errors import ExportError
from nn.export.lowering import OpTable
from nn.export.names import given_name, refusal
from nn.export.pytorch.code import Code, Keyword, Layer, binary, call, call_with, code, joined
from nn.export.sizes import Formula, Length, Shapes
from nn.trace import Constant, Graph, Node, Placeholder, Scope, Size
from nn.trace.rewrite import Pattern

TABLE = OpTable("PyTorch")

_HINTS = {
    "add": "total",
    "subtract": "difference",
    "multiply": "product",
    "divide": "ratio",
    "greater": "mask",
    "greater_equal": "mask",
    "equal": "mask",
    "concat": "joined",
    "narrow": "part",
    "select": "part",
    "reshape": "view",
    "full": "zeros",
    "zero_based": "ids",
    "reduce_sum": "total",
    "reduce_mean": "mean",
}


class Variable(Placeholder):
    """A value that the code has and the graph does not."""

    def __init__(self, annotation: str) -> None:
        super().__init__((), np.int64, "cpu")
        self.annotation = annotation


@dataclass(eq=False)
class Step:
    """`targets = code`. If there is a `layer`, calling it on the one input does the same.

    `kind` is a word for what it gives, and `hints` are names for the targets. `name` is what the model's author
    called the layer, and `places` are the positions of the original steps that this one stands for.
    """

    targets: tuple[Placeholder, ...]
    code: Code
    kind: str
    hints: tuple[str, ...]
    layer: Layer | None = None
    scope: Scope | None = None
    name: str | None = None
    pattern: Code | None = None
    """The left side, if it is not the targets in a row."""
    places: range = range(0)

    @property
    def inputs(self) -> list[Placeholder]:
        return [x for x in self.code.references() if not isinstance(x, (Layer, Constant))]

    @property
    def members(self) -> list[Layer | Constant]:
        return [x for x in self.code.references() if isinstance(x, (Layer, Constant))]

    @property
    def left(self) -> Code:
        return self.pattern or joined(self.targets)


class Writer:
    """What the table's entries write with. An entry returns its results' code or step, or None if it added them."""

    node: Node

    def __init__(self, graph: Graph, ids: list[Placeholder]) -> None:
        self.producers = graph.producers()
        self.uses = graph.consumers()
        self.sizes_before: dict[Placeholder, Variable] = {}
        """For the indices of a pooling, the size of the maps that they point into."""
        self._graph, self._shapes = graph, Shapes(graph.inputs)
        self._roles = lstm_roles(graph)
        self._steps: list[Step] = []
        self._made: set[Placeholder] = set()
        constants = [x for x in [*self.uses, *graph.outputs] if isinstance(x, Constant) and x.dtype.kind == "f"]
        self.dtype = _main_type(constants or graph.outputs)
        self.is_double = all(x == np.float64 for x in [self.dtype, *[x.dtype for x in constants]])
        """Whether one call of `double` gives every tensor its type."""
        self._typed = [x for x in reversed(graph.inputs) if x.dtype == self.dtype and x not in ids]
        self._ids = set(ids)

    def steps(self) -> list[Step]:
        """The steps that the outputs need."""
        for node in self._graph.nodes:
            self.node = node
            if self.result not in self._made:
                self._write()
        needed, kept = set(self._graph.outputs), []
        for step in reversed(self._steps):
            if not needed.isdisjoint(step.targets):
                needed.update(step.inputs)
                kept.append(step)
        for place, step in enumerate(reversed(kept)):
            step.places = range(place, place + 1)
        return kept[::-1]

    def _write(self) -> None:
        try:
            written = TABLE.entries[self.node.op.name](self, **self.node.arguments)
        except ExportError as error:
            raise refusal(self.node.scope, error.message) from error
        if written is not None:
            self.add(self.step(written) if isinstance(written, Code) else written)
        if self.node.op.name == "full" and self._typed:
            return  # what it was made from still tells sizes and type
        self._shapes.add(self.result)
        floats = [x for x in self.node.inputs if x.dtype.kind == "f"]
        if floats and self._ids.issuperset(floats):
            self._ids.add(self.result)
        elif self.result.dtype == self.dtype:
            self._typed.append(self.result)

    @property
    def result(self) -> Placeholder:
        return self.node.outputs[0]

    def is_used(self, value: Placeholder) -> bool:
        return bool(self.uses.get(value)) or value in self._graph.outputs

    # Steps

    def step(self, expression: Code, *hints: str, targets: Any = None, layer: Layer | None = None) -> Step:
        """A step that gives `targets`, by default the node's first results: one for each hint."""
        hints = hints or (_HINTS.get(self.node.op.name, self.node.op.name),)
        scope = self.node.scope
        targets = tuple(targets or self.node.outputs[: len(hints)])
        roles = tuple(map(self._roles.get, targets, hints))
        return Step(targets, expression, hints[0], roles, layer, scope, layer_name(scope))

    def add(self, step: Step) -> Placeholder:
        self._steps.append(step)
        self._made.update(step.targets)
        return step.targets[0]

    def variable(self, expression: Code, hint: str, annotation: str = "Tensor") -> Variable:
        self.add(self.step(expression, hint, targets=[value := Variable(annotation)]))
        return value

    def layer(self, kind: str, stem: str, tensors: dict[str, Any], **arguments: Any) -> Layer:
        members = tuple((name, tensor) for name, tensor in tensors.items() if tensor is not None)
        if members and members[0][1].dtype != np.float32 and not self.is_double:
            arguments["dtype"] = Keyword(members[0][1].dtype)
        return Layer(kind, stem, tuple(arguments.items()), members)

    def through(self, layer: Layer, x: Any) -> Step:
        return self.step(call("{}", layer, x), layer.stem, layer=layer)

    def either(self, kind: str, function: str, x: Placeholder, **arguments: Any) -> Step:
        """A function in `forward`, and the layer that takes the same arguments in an nn.Sequential."""
        stem = "pool" if "pool" in function else function.rpartition(".")[2]
        return self.step(call_with(function, [x], arguments), stem, layer=self.layer(kind, stem, {}, **arguments))

    # Operands

    def size(self, size: Any) -> Any:
        """What stands for a size that may be symbolic. Anything else is left as it is."""
        if not isinstance(size, Size):
            return size
        formula = self._shapes.formula(size, [x for x in self.node.inputs if not isinstance(x, Constant)])
        return self._computed(formula)

    def _computed(self, formula: Formula) -> Any:
        if isinstance(formula, int):
            return formula
        if isinstance(formula, Length):
            return code("{}.shape[{}]", *formula)
        left, right = self._computed(formula.left), self._computed(formula.right)
        return self.variable(binary(left, formula.operator, right), "length", "int")

    def sizes(self, shape: Any) -> tuple[Any, ...]:
        return tuple(map(self.size, shape))

    def like(self) -> Placeholder:
        """A tensor at hand whose type and device follow the model's through `to`."""
        if self._typed:
            return self._typed[-1]
        anchor = Constant(np.zeros((), self.dtype))
        anchor.name = "zero"
        return anchor

    def result_type(self) -> Any:
        return code("{}.dtype", self.like()) if self.result.dtype == self.dtype else self.result.dtype

    def placement(self) -> dict[str, Any]:
        """The keywords of a function that makes the result from nothing."""
        return {"dtype": self.result_type(), "device": code("{}.device", self.like())}


def layer_name(scope: Scope | None) -> str | None:
    """The layer's own name, or that of its node in a graph."""
    names: dict[Any, str] = getattr(scope.parent.module, "child_names", dict)() if scope and scope.parent else {}
    return (scope and names.get(scope.module)) or given_name(scope)


def _main_type(values: list[Any]) -> np.dtype[Any]:
    floats = [x.dtype for x in values if x.dtype.kind == "f"]
    trained = [x.dtype for x in values if isinstance(x, Constant) and x.trainable]
    return np.dtype(trained[0] if trained else max(floats, key=lambda dtype: dtype.itemsize, default=np.float32))


_I, _F, _O = (Pattern("sigmoid", name=gate) for gate in "ifo")
_CELL = Pattern("add", name="c", a=Pattern("multiply", a=_F), b=Pattern("multiply", a=_I, b=Pattern("tanh", name="g")))
_LSTM = Pattern("multiply", name="h", a=_O, b=Pattern("tanh", x=_CELL))


def lstm_roles(graph: Graph) -> dict[Placeholder, str]:
    producers, uses, roles = graph.producers(), graph.uses(), {}
    for node in graph.nodes:
        for letter, part in (_LSTM.match(node, producers, uses) or {}).items():
            roles[part.outputs[0]] = letter
            if letter in "ifog":
                roles[part["x"]] = letter
    return roles
