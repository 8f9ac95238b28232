"""The nodes that calling a module makes."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from typing import Any

from nn.core import Criterion, Module, TorchObject, register
from nn.core.nested import summary
from nn.errors import ArgumentError, TypeMismatchError, printable
from nn.graph.adapters import JustElement, JustTable, ModuleFromCriterion
from nn.graph.structure import enlist
from nn.modules.simple import Identity
from nn.t7 import Record, Table


class NodeData(Table):
    """What a node stands for. Its entries read as attributes too, and as None where they are nil.

    `module` is what runs, if anything; `mapindex` lists the data of the nodes that feed it. A split is one node
    with `nSplitOutputs`, followed by one with a `selectindex` for each part.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in _KNOWN and name not in self:
            raise AttributeError(name)
        return dict.get(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if value is None:
            self.pop(name, None)
        else:
            self[name] = value

    def transient_fields(self) -> tuple[str, ...]:
        return (*BUFFERS, "annotations")

    def __repr__(self) -> str:
        return f"<node data: {', '.join(printable(str(key)) for key in self)}>"


BUFFERS = ("input", "gradOutput", "gradOutputBuffer")
_KNOWN = frozenset([*BUFFERS, "module", "selectindex", "nSplitOutputs", "forwardNodeId"])


@register("nngraph.Node")
class Node(TorchObject):
    """A module's place in a graph. A gModule holds two nodes for each, one for each direction, with one `data`.

    Args:
        data: What it stands for. Calling a module makes a node with that `module`.
    """

    data: Any
    children_: Table  # Lua's `children`: the inputs, or in `forwardnodes` the consumers

    def __init__(self, data: Mapping[str, Any]) -> None:
        self.data = data if isinstance(data, NodeData) else NodeData(data)
        self.id, self.visited, self.marked = 0, False, False
        self._complete()
        if "_debugLabel" not in self.data.annotations:
            self.data.annotations["_debugLabel"] = _caller()

    def _complete(self) -> None:
        """Older files lack some of these tables, and an empty one loads as a list."""
        self["children"] = vars(self).get("children_") or Table()
        for name in "annotations", "mapindex", "reverseMap":
            self.data[name] = self.data.get(name) or Table()

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        return isinstance(fields.get("data"), Table)

    def restore(self, record: Record) -> None:
        super().restore(record)
        object.__setattr__(self.data, "__class__", NodeData)  # in place, since other tables have it for a key
        self._complete()

    @staticmethod
    def of(component: Module | Criterion, inputs: list[Any] | None) -> Node:
        """What calling a module or a criterion on nodes gives."""
        module = ModuleFromCriterion(component) if isinstance(component, Criterion) else component
        return joined({"module": module}, [] if inputs is None else checked_nodes(inputs, "inputs"))

    @property
    def name(self) -> str | None:
        """The name that `annotate` gave."""
        name = self.data.annotations.get("name")
        return None if name is None else str(name)

    def add(self, child: Node, domap: bool = False) -> None:
        """Joins a child to this node; with `domap`, as its next input."""
        if domap:
            if child.data in self.data.mapindex:
                raise ArgumentError(f"{child} is an input of {self} already")
            enlist(self.data.mapindex, child.data)
            child.data.reverseMap[self] = True
        enlist(self.children_, child)

    def split(self, noutput: int) -> Any:
        """A node for each entry of the table that this node gives. As in Lua, `split(1)` is one node, not a tuple."""
        if not isinstance(noutput, int) or noutput < 1:
            raise ArgumentError(f"split takes a positive number of outputs, got {noutput!r}")
        if noutput == 1:
            return JustElement()(self)
        whole = joined({"nSplitOutputs": noutput}, [self])
        label = self.data.annotations.get("_debugLabel")
        return tuple(
            joined({"selectindex": index, "input": []}, [whole]).annotate(_debugLabel=f"{label}-{index}")
            for index in range(1, noutput + 1)
        )

    def annotate(self, annotations: Mapping[str, Any] | None = None, **named: Any) -> Node:
        """Notes a `name`, a `description` or anything else on the node."""
        self.data.annotations.update(annotations or {}, **named)
        return self

    def __sub__(self, module: Any) -> Any:
        return module(self) if isinstance(module, (Module, Criterion)) else NotImplemented

    def __str__(self) -> str:
        data = self.data
        what = (
            f"{data.module.typename()} node"
            if isinstance(data.module, TorchObject)
            else "split"
            if _splits(data)
            else "node"
        )
        where = data.annotations.get("_debugLabel")
        return printable(what + (f" '{self.name}'" if self.name else "") + (f" declared on {where}" if where else ""))


def _splits(data: NodeData) -> bool:
    return bool(data.selectindex or data.nSplitOutputs)


def _caller() -> str:
    """The line of the user's program that is making a node."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "nn":
        frame = frame.f_back
    return f"[{os.path.basename(frame.f_code.co_filename)}]:{frame.f_lineno}" if frame else "[?]"


def checked_nodes(nodes: Any, role: str) -> list[Node]:
    """A list of different nodes, at least one."""
    if not isinstance(nodes, (list, tuple)) or not nodes:
        raise ArgumentError(f"expected the {role} as a list of nodes, got {summary(nodes)}")
    for place, node in enumerate(nodes, 1):
        if not isinstance(node, Node):
            hint = "; call it to make a node of it" if isinstance(node, (Module, Criterion)) else ""
            raise TypeMismatchError(f"entry {place} of the {role} must be a node, got {summary(node)}{hint}")
    if len(set(nodes)) < len(nodes):
        raise ArgumentError(f"one node is twice among the {role}; pass it through nn.Identity() the second time")
    return list(nodes)


def joined(data: Mapping[str, Any], inputs: list[Node]) -> Node:
    node = Node(data)
    for source in inputs:
        node.add(source, True)
    return node


def nest(input: Any) -> Node:
    """A node whose output has the structure of nested lists of nodes.

    Args:
        input: A node, or a list of nodes and of such lists.
    """
    if isinstance(input, Node):
        return input
    if not isinstance(input, (list, tuple)) or not input:
        raise TypeMismatchError(f"nest takes a node or a list that is not empty, got {summary(input)}")
    parts = checked_nodes([nest(part) for part in input], "inputs")
    return joined({"module": JustTable() if len(parts) == 1 else Identity()}, parts)
