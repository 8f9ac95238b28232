"""Decides where each value lies, and which of its axes is innermost.

A value that goes on to be joined, padded or returned is written straight to its place in the larger one, so that
those ops have nothing left to copy.
"""

from __future__ import annotations

from math import prod

from nn.engine.table import entry_for
from nn.engine.views import Region, View
from nn.ops.sizes import Shape
from nn.trace import Constant, Graph, Node, Placeholder

_ENCLOSING = ("concat", "pad")
_REARRANGING = ("reshape", "transpose")


def _same_axis(axis: int, shape: Shape, other: Shape) -> int | None:
    """The axis of another shape of the same elements whose neighbours are those along `axis`."""
    after = prod(shape[axis + 1 :])
    return next((place for place in range(len(other)) if prod(other[place + 1 :]) == after), None)


def axis_after(node: Node, axis: int) -> int | None:
    """What becomes of an axis of the input."""
    if node.op.name == "transpose":
        return [place % len(node.shape) for place in node["axes"]].index(axis)
    return _same_axis(axis, node["x"].shape, node.shape) if node.op.name == "reshape" else axis


def _axis_before(node: Node, axis: int) -> int | None:
    if node.op.name == "transpose":
        return int(node["axes"][axis]) % len(node.shape)
    return _same_axis(axis, node.shape, node["x"].shape) if node.op.name == "reshape" else axis


def parts_of(node: Node, whole: View) -> list[View | None]:
    """Where the inputs of a concat, pad, transpose or reshape lie, if its result lies in `whole`."""
    if node.op.name == "concat":
        axis, sizes = node["axis"], [x.shape[node["axis"]] for x in node["arrays"]]
        return [whole.sliced(axis, sum(sizes[:place]), size) for place, size in enumerate(sizes)]
    if node.op.name == "pad":
        for axis, (size, (before, _)) in enumerate(zip(node["x"].shape, node["widths"])):
            whole = whole.sliced(axis, before, size)
        return [whole]
    if node.op.name == "transpose":
        return [whole.transposed([axis_after(node, axis) or 0 for axis in range(len(node.shape))])]
    return [whole.reshaped(node["x"].shape)]


class Layouts:
    def __init__(self, graph: Graph) -> None:
        regions = iter(range(Region.ARRAYS, Region.ARRAYS + len(graph.inputs) + len(graph.outputs)))
        self.inputs, self.outputs = (
            [View.dense(value.shape, value.dtype, region=next(regions)) for value in values]
            for values in (graph.inputs, graph.outputs)
        )
        self.wanted: dict[Placeholder, int] = {}
        """The inner axis that a value's readers ask for."""
        self._places = dict(zip(graph.outputs, self.outputs))
        self._homes: dict[Placeholder, Node] = {}
        for node in reversed(graph.nodes):
            if entry := entry_for(node):
                self._note_wishes(node, entry.inner(node))
                self._note_homes(node)

    def _note_wishes(self, node: Node, inner: int | None) -> None:
        if inner is not None:
            self.wanted[node["x"]] = inner % node["x"].ndim
        elif node.outputs[0] in self.wanted and (axis := _axis_before(node, self.wanted[node.outputs[0]])) is not None:
            for value in node.inputs:
                if value.ndim == len(node.shape) or node.op.name == "reshape":
                    self.wanted.setdefault(value, axis)

    def _note_homes(self, node: Node) -> None:
        result = node.outputs[0]
        is_placed = result in self._homes or result in self._places
        if node.op.name in _ENCLOSING or (node.op.name in _REARRANGING and is_placed):
            self._homes.update({value: node for value in node.inputs if not isinstance(value, Constant)})

    def place(self, value: Placeholder, inner: int) -> View:
        """Memory for a value. It has this inner axis, unless it is part of something that was laid out before."""
        nested, axis = [], inner % max(value.ndim, 1)
        while value not in self._places:
            home = self._homes.get(value)
            outer = axis_after(home, axis) if home else None
            if home is None or outer is None:
                self._places[value] = View.dense(value.shape, value.dtype, axis)
            else:
                nested.append((value, axis, home))
                value, axis = home.outputs[0], outer
        view = self._places[value]
        for value, axis, home in reversed(nested):
            part = parts_of(home, view)[home.inputs.index(value)]
            fits = part is not None and part.is_adjacent_along(axis)
            view = self._places[value] = part if part and fits else View.dense(value.shape, value.dtype, axis)
        return view

    def allocate(self, value: Placeholder, inner: int) -> View:
        """Memory for a value, with this inner axis."""
        view = self.place(value, inner)
        return view if view.is_adjacent_along(inner) else View.dense(value.shape, value.dtype, inner)
