"""Turns a graph into the steps of a program, one group of nodes at a time."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from nn.engine.codegen.target import Target
from nn.engine.grouping import Group, grouped
from nn.engine.kernels.elementwise import HEAD, Expression, Output, Step, copy, evaluate
from nn.engine.kernels.tasks import Launch
from nn.engine.layouts import Layouts
from nn.engine.program import Fallback
from nn.engine.views import View
from nn.ops import Array
from nn.trace import Constant, Graph, Node, Placeholder
from nn.trace.graph import flattened, substituted

COPIED_TYPES = (np.float32, np.int64, np.bool_)


class Builder:
    """`steps` are the program's, and `origins` has the group that each one serves."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.target, self.layouts = target, Layouts(graph)
        self.steps: list[Launch | Fallback] = []
        self.origins: list[Group] = []
        self.views = dict(zip(graph.inputs, self.layouts.inputs))
        self._copies: dict[tuple[Placeholder, int], View] = {}
        self._prologues: dict[Placeholder, Group] = {}
        self._group, makers = Group(), {}
        for self._group in grouped(graph):
            self._lower(self._group)
            makers.update({value: self._group for node in self._group.nodes for value in node.outputs})
        for value, place in zip(graph.outputs, self.layouts.outputs):
            self._group = makers.get(value, Group())
            self.copy(self.view(value), place)

    def _lower(self, group: Group) -> None:
        if group.is_prologue:
            self._prologues[group.result] = group
        elif group.head is None:
            self.add(evaluate(self.output(self._inner_of_operands(group))))
        elif group.entry and group.entry.lower:
            group.entry.lower(self, group.head)
        else:
            self._fall_back(group.head)

    def _inner_of_operands(self, group: Group) -> int:
        operands = [self.views.get(value) for node in group.steps for value in node.inputs]
        axes = [view.inner for view in operands if view and view.shape == group.result.shape]
        return next((axis for axis in axes if axis is not None), self.layouts.wanted.get(group.result, -1))

    def _fall_back(self, node: Node) -> None:
        inputs = [self.view(value) for value in node.inputs if not isinstance(value, Constant)]
        outputs = [self.layouts.place(value, self.layouts.wanted.get(value, -1)) for value in node.outputs]
        self.views.update(zip(node.outputs, outputs))
        self.add(Fallback(partial(_on_numpy, node), inputs, outputs))

    # What the entries of the table use

    def add(self, *steps: Launch | Fallback) -> None:
        self.steps += steps
        self.origins += [self._group] * len(steps)

    def copy(self, source: View, target: View) -> None:
        if source == target or not target.size:
            return
        has_kernel = target.dtype in COPIED_TYPES and target.shape
        self.add(copy(source, target) if has_kernel else Fallback(list, [source], [target]))

    def view(self, value: Placeholder, inner: int | None = None) -> View:
        """A value's elements. Given an inner axis, a view with that one last, on a copy if they are not adjacent."""
        if isinstance(value, Constant) and value not in self.views:
            self.views[value] = View.of(value.value, inner or -1)
        view = self.views[value]
        if inner is None:
            return view
        if not view.is_adjacent_along(inner):
            if (value, inner) not in self._copies:
                self._copies[value, inner] = View.dense(view.shape, view.dtype, inner)
                self.copy(view, self._copies[value, inner])
            view = self._copies[value, inner]
        return view.with_last(inner)

    def input(self, value: Placeholder, inner: int) -> Expression:
        """As `view`, for a kernel that has a prologue."""
        if value in self._prologues:
            return self._expression(self._prologues[value]).map(lambda view: view.with_last(inner))
        return Expression((self.view(value, inner),))

    def result(self, value: Placeholder, inner: int) -> View:
        """Memory for a value that a kernel is about to write, with the inner axis last."""
        self.views[value] = self.layouts.allocate(value, inner)
        return self.views[value].with_last(inner)

    def output(self, inner: int) -> Output:
        """As `result`, for the group that is being lowered, with its elementwise steps."""
        expression = self._expression(self._group).map(lambda view: view.with_last(inner))
        return Output(self.result(self._group.result, inner), expression)

    def _expression(self, group: Group) -> Expression:
        computed = [node.outputs[0] for node in group.steps]
        operands: list[Any] = [HEAD] if group.head else []
        places: dict[Placeholder, int] = {group.head.outputs[0]: 0} if group.head else {}

        def place(argument: Any) -> int:
            """A step's result counts from -1 down, until the number of operands is known."""
            if not isinstance(argument, Placeholder):
                operands.append(float(argument) if type(argument) in (int, float) else argument)
                return len(operands) - 1
            if argument in computed:
                return ~computed.index(argument)
            if argument not in places:
                places[argument] = len(operands)
                operands.append(self.view(argument).broadcast(group.result.shape))
            return places[argument]

        found = [list(map(place, node.arguments.values())) for node in group.steps]
        steps = [
            Step(node.op.name, tuple(at if at >= 0 else len(operands) + ~at for at in arguments))
            for node, arguments in zip(group.steps, found)
        ]
        return Expression(tuple(operands), tuple(steps))


def _on_numpy(node: Node, arrays: list[Array]) -> list[Array]:
    given = iter(arrays)

    def array(argument: Any) -> Any:
        if isinstance(argument, Placeholder):
            return argument.value if isinstance(argument, Constant) else next(given)
        return argument

    return list(flattened(node.op.kernel(**substituted(node.arguments, array))))
