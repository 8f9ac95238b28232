"""Collects ONNX nodes and initializers as plain values, with readable and unique names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nn.export.lowering import OpTable, elements
from nn.export.names import Names, dotted_path, word
from nn.export.sizes import Formula, Guard, Length, Shapes, is_static
from nn.trace import Constant, Graph, Node, Placeholder, Size


class Operator(NamedTuple):
    """An ONNX node. An attribute that is a NumPy type or array stands for ONNX's equivalent."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class LoopBody(NamedTuple):
    """The subgraph of a Loop, whose state is matrices of `dtype`. It may read the names around it."""

    operators: list[Operator]
    inputs: list[str]
    outputs: list[str]
    dtype: np.dtype[Any]


class Builder:
    node: Node
    """The node being written."""

    def __init__(
        self, graph: Graph, table: OpTable, inputs: list[str], outputs: list[str], guards: Sequence[Guard] = ()
    ) -> None:
        self.operators: list[Operator] = []
        self.initializers: dict[str, np.ndarray[Any, Any]] = {}
        self.producers = graph.producers()
        self.graph = graph
        self._names = Names([*inputs, *outputs])
        self._values: dict[Placeholder, str] = dict(zip(graph.inputs, inputs))
        self._shapes = Shapes(graph.inputs)
        self._known: dict[Any, str] = {}
        self._arrangements: dict[Constant, list[str]] = defaultdict(list)
        for self.node in graph.nodes:
            self._path = dotted_path(self.node.scope)
            results = table.entries[self.node.op.name](self, **self.node.arguments)
            self._values.update(zip(self.node.outputs, [results] if isinstance(results, str) else results))
            self._shapes.add(self.result)
        results, self._path = [self.name(value) for value in graph.outputs], []
        for guard in guards:
            if not guard.is_declared:
                results = [self._guarded(result, guard, guard.text(inputs)) for result in results]
        self._finish(results, outputs)

    @property
    def result(self) -> Placeholder:
        return self.node.outputs[0]

    def add(self, kind: str, *inputs: Placeholder | str | None, **attributes: Any) -> str:
        """Adds an operator with one output, and returns that."""
        return self.add_several(kind, 1, *inputs, **attributes)[0]

    def add_several(self, kind: str, count: int, *inputs: Placeholder | str | None, **attributes: Any) -> list[str]:
        names = ["" if x is None else x if isinstance(x, str) else self.name(x) for x in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [self.new_name(kind) for _ in range(count)]
        self.operators.append(Operator(kind, names, outputs, attributes))
        return outputs

    def loop(self, count: Any, step: Callable[..., list[str]], state: Sequence[Placeholder]) -> list[str]:
        """Runs `step(number, *state)` `count` times. Gives the last state, and then its first part from every step."""
        trips, start = self.operand(count, np.int64), len(self.operators)
        number, going, *carried = inputs = [self.new_name(stem) for stem in ["step", "going", *["state"] * len(state)]]
        carried = step(number, *carried)
        outputs = [self.add("Identity", going), *carried, self.add("Identity", carried[0])]
        body = LoopBody(self.operators[start:], inputs, outputs, self.result.dtype)
        del self.operators[start:]
        return self.add_several("Loop", len(state) + 1, trips, self.constant(True, bool), *state, body=body)

    def new_name(self, stem: str) -> str:
        return self._names.unique(".".join([*self._path, stem]))

    def name(self, value: Placeholder) -> str:
        if isinstance(value, Constant) and value not in self._values:
            self._values[value] = self.stored(value, elements(value))
        return self._values[value]

    def stored(self, value: Constant, array: np.ndarray[Any, Any]) -> str:
        """An initializer that is named after a constant, and holds its elements in some arrangement."""
        for name in self._arrangements[value]:
            if np.array_equal(self.initializers[name], array):
                return name
        name = self._names.unique(".".join([*dotted_path(value.scope), word(value.name or "") or "constant"]))
        self.initializers[name] = array
        self._arrangements[value].append(name)
        return name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._known:
            self._known[key] = self._names.numbered("constant")
            self.initializers[self._known[key]] = array
        return self._known[key]

    def operand(self, value: Any, dtype: Any) -> str:
        """A value, or a number or a size as a scalar of `dtype`."""
        if isinstance(value, Placeholder):
            return self.name(value)
        if not isinstance(value, Size):
            return self.constant(value, dtype)
        scalar = self.add("Squeeze", self.sizes([value]), self.constant([0]))
        return scalar if dtype == np.int64 else self.add("Cast", scalar, to=np.dtype(dtype))

    def sizes(self, sizes: Sequence[Any]) -> str:
        """A vector of sizes, some of which may be symbolic."""
        if is_static(*sizes):
            return self.constant(list(sizes))
        parts = [self._computed(self._shapes.formula(size, self.node.inputs)) for size in sizes]
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=0)

    def _computed(self, formula: Formula) -> str:
        if isinstance(formula, int):
            return self.constant([formula])
        if formula not in self._known:
            if isinstance(formula, Length):
                name = self.add("Gather", self.add("Shape", formula.value), self.constant([formula.axis]), axis=0)
            else:
                left, right = self._computed(formula.left), self._computed(formula.right)
                if formula.operator == "//":  # Div rounds towards zero
                    left = self.add("Sub", left, self.add("Mod", left, right))
                name = self.add({"+": "Add", "-": "Sub", "*": "Mul", "//": "Div"}[formula.operator], left, right)
            self._known[formula] = name
        return self._known[formula]

    def _guarded(self, result: str, guard: Guard, condition: str) -> str:
        """ONNX has no assertion. A Reshape to too many elements fails everywhere, and the error quotes its name."""
        same = self.add("Equal", self._computed(guard.left), self._computed(guard.right))
        surplus = self.add("Cast", self.add("Not", same) if guard.equal else same, to=np.dtype(np.int64))
        shape = self.add("Add", self.add("Shape", result), surplus)
        checked = self._names.unique(f"sizes are tied: requires {condition}")
        self.operators.append(Operator("Reshape", [result, shape], [checked], {}))
        return self.add("Identity", checked)

    def _finish(self, results: list[str], outputs: list[str]) -> None:
        """Gives the results their names, and drops what they do not need."""
        computed = {name for operator in self.operators for name in operator.outputs}
        renamed: dict[str, str] = {}
        for result, output in zip(results, outputs):
            if result in computed and result not in renamed:
                renamed[result] = output
            else:
                self.operators.append(Operator("Identity", [result], [output], {}))
        needed, kept = set(outputs), []
        for kind, taken, given, attributes in reversed(self.operators):
            taken, given = ([renamed.get(name, name) for name in names] for names in (taken, given))
            if not needed.isdisjoint(given):
                if kind == "MaxPool" and given[-1] not in needed:
                    given.pop()  # runtimes are slower with indices
                needed.update(taken)
                if "body" in attributes:
                    needed.update(name for inner in attributes["body"].operators for name in inner.inputs)
                kept.append(Operator(kind, taken, given, attributes))
        self.operators = kept[::-1]
        self.initializers = {name: array for name, array in self.initializers.items() if name in needed}
