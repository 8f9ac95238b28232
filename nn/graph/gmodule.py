"""A network that is a graph of modules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from nn import ops
from nn.core import Container, Module, TorchObject, register
from nn.core.buffers import stored
from nn.core.nested import InputShape, entries, entry, is_table, sequence, summary, table_like
from nn.errors import ArgumentError, Error, ShapeError, printable
from nn.graph.node import BUFFERS, Node, NodeData, checked_nodes, joined
from nn.graph.structure import Graph, depth_first, inputs_of
from nn.torch import Tensor

G = TypeVar("G", bound="gModule")


@register
class gModule(Container):
    """Runs the nodes that lie between `inputs` and `outputs`.

    With several input nodes it takes a table, and with several output nodes it gives one. `modules`, and so the
    parameters, are in the order of `forwardnodes`.

    Shape: x or {x, ...} -> y or {y, ...}.

    Args:
        inputs: The nodes that nothing feeds, in the order of the input table.
        outputs: The nodes whose results it gives.
    """

    name: str | None = None
    nInputs: int | None = None

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        super().__init__()
        inputs, outputs = checked_nodes(inputs, "inputs"), checked_nodes(outputs, "outputs")
        _check_wiring(inputs, outputs)
        self.outnode, start = joined({"input": []}, outputs), Node({"input": []})
        for node, source in zip(inputs, start.split(len(inputs)) if len(inputs) > 1 else [start]):
            node.add(source, True)
        self.bg = Graph.reached_from(self.outnode)
        self.fg = self.bg.reverse()
        self.forwardnodes, self.backwardnodes = self.fg.topsort(), self.bg.topsort()
        self.innode, self.nInputs, self.verbose = self.forwardnodes[0], len(inputs), False
        for node in self.forwardnodes:
            node.data.forwardNodeId = node.id
        self.modules = self._node_modules()

    def _node_modules(self) -> list[Module]:
        return [node.data.module for node in self.forwardnodes if node.data.module is not None]

    def upgrade(self) -> Iterator[str]:
        if "modules" not in self:
            self.modules = self._node_modules()
            yield "modules is missing, so it is rebuilt from forwardnodes"
        yield from super().upgrade()

    # Running

    def input_count(self) -> int:
        """`nInputs`, which older files lack."""
        return self.nInputs or len(inputs_of(self.innode))

    def expected_input(self, following: InputShape = None) -> InputShape:
        if (self.nInputs or 1) == 1:
            return _expected_after(self.innode) or super().expected_input(following)
        selectors = [node for split in _readers(self.innode) for node in [split, *_readers(split)]]
        found = {node.data.selectindex: _expected_after(node) for node in reversed(selectors) if node.data.selectindex}
        parts = [found.get(place) for place in range(1, len(found) + 1)]
        return parts if any(parts) else super().expected_input(following)

    def updateOutput(self, input: Any) -> Any:
        count = self.input_count()
        if count > 1 and not (is_table(input) and len(sequence(input)) == count):
            raise ShapeError(f"expected a table of {count} inputs, got {summary(input)}")
        outputs: dict[NodeData, Any] = {}
        for node in self.forwardnodes:
            data = node.data
            if data is self.innode.data:
                data["input"] = sequence(input) if count > 1 else [input]
            else:
                data["input"] = [outputs[source] for source in _sources(data) if source in outputs]
            outputs[data] = _evaluated(data)
        self.output = outputs[self.outnode.data]
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        count = len(_sources(self.outnode.data))
        if count > 1 and not (is_table(gradOutput) and len(sequence(gradOutput)) == count):
            raise ShapeError(f"expected a table of {count} gradOutputs, got {summary(gradOutput)}")
        for node in self.backwardnodes:
            node.data["gradOutput"] = []
        self.outnode.data.gradOutput.append(gradOutput)
        for node in self.backwardnodes:
            data = node.data
            if len(data.gradOutput) > 1:
                data.gradOutputBuffer = stored(data.gradOutputBuffer, _summed(data.gradOutput), data.gradOutput)
            grad = _gradient(data)
            if grad is not None and data.module is not None:
                grad = data.module.updateGradInput(_argument(data), grad)
            if grad is not None:
                _hand_back(data, grad)
        self.gradInput = _gradient(self.innode.data)
        return self.gradInput

    def _differentiated(self) -> Iterator[tuple[Module, Any, Any]]:
        """Each module that `updateGradInput` reached, with its input and gradOutput."""
        if not self.outnode.data.gradOutput:
            raise Error("the nodes have no gradients: call updateGradInput first")
        for node in self.backwardnodes:
            if node.data.module is not None and node.data.gradOutput:
                yield node.data.module, _argument(node.data), _gradient(node.data)

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        for module, x, grad in self._differentiated():
            module.accGradParameters(x, grad, scale)

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        for module, x, grad in self._differentiated():
            module.accUpdateGradParameters(x, grad, lr)

    def clearState(self: G) -> G:
        for node in self.forwardnodes:
            for name in BUFFERS:
                node.data.pop(name, None)
        return super().clearState()

    # Finding and editing

    def named_nodes(self) -> dict[str, Node]:
        """The nodes by the names that `annotate` gave them. A name that several share is left out."""
        uses = Counter(node.name for node in self.forwardnodes)
        return {node.name: node for node in self.forwardnodes if node.name and uses[node.name] == 1}

    def children(self) -> list[tuple[Any, Any]]:
        return [(key, child) for key, child in super().children() if not isinstance(child, (Node, Graph))]

    def child_names(self) -> dict[TorchObject, str]:
        """The name of each module whose node has one of its own."""
        try:
            return {node.data.module: name for name, node in self.named_nodes().items() if node.data.module is not None}
        except (AttributeError, TypeError):  # damaged nodes must not hide the error that is being located
            return {}

    def locate(self, error: Any) -> Any:
        inner = getattr(error, "_head", None)
        name = next((name for module, name in self.child_names().items() if id(module) == inner), None)
        error = super().locate(error)
        if name:
            error.path[0] += f" '{printable(name)}'"
        return error

    def replace_children(self, callback: Callable[[Module], Module]) -> None:
        replacements = {module: module.replace(callback) for module in dict.fromkeys(self._node_modules())}
        for node in self.forwardnodes:
            node.data.module = replacements.get(node.data.module)
        self.modules[:] = [replacements.get(module, module) for module in self.modules]

    def map(self, gm: gModule, func: Callable[[Module, Module], Any]) -> None:
        """Calls `func` on each module and its counterpart in a graph of the same structure."""
        mine, theirs = ([node.data.module is None for node in graph.forwardnodes] for graph in (self, gm))
        if mine != theirs:
            raise ArgumentError("cannot map over two graphs of different structure")
        for pair in zip(self._node_modules(), gm._node_modules()):
            func(*pair)

    def __str__(self) -> str:
        return printable(str(self.name or self.typename()))


def _check_wiring(inputs: list[Node], outputs: list[Node]) -> None:
    """Finds every fault before a node is changed, so that the caller can mend it and try again."""
    nodes = _upstream(outputs)
    inside = set(nodes)
    for node in inputs:
        if node.children_:
            raise ArgumentError(f"{node} cannot be an input: other nodes feed it, or it is in a gModule already")
        if node not in inside:
            raise ArgumentError(f"the input {node} does not connect to gmodule output")
    for node in nodes:
        if not node.children_ and node not in inputs:
            raise ArgumentError(f"nothing feeds {node}, and it is not among the inputs")
        for consumer in node.data.reverseMap:
            if consumer not in inside:
                part = f"part {consumer.data.selectindex} of the " if consumer.data.selectindex else ""
                raise ArgumentError(f"{part}{consumer} does not connect to gmodule output")


def _upstream(outputs: list[Node]) -> list[Node]:
    end = object()
    return depth_first(end, lambda node: outputs if node is end else inputs_of(node))[:-1]


def _readers(node: Node) -> list[Node]:
    return [item for key, item in entries(node.children_) if isinstance(key, int)]


def _expected_after(start: Node) -> InputShape:
    """What the first layer to declare it takes, following a node's output for as long as nothing else joins it."""
    reached = [start]
    for node in reached:
        found: InputShape = node.data.module and node.data.module.expected_input()
        if found:
            return found
        reached += [reader for reader in _readers(node) if len(reader.data.mapindex) == 2 and reader not in reached]
    return None


def _sources(data: NodeData) -> list[NodeData]:
    """The data of the nodes that feed this one, in the order of its inputs."""
    table = data["mapindex"]
    return [table[place] for place in range(1, len(table) // 2 + 1)]


def _argument(data: NodeData) -> Any:
    inputs = data.input
    if not inputs and data.mapindex:
        raise Error("the nodes have no inputs: call forward first")
    return inputs[0] if len(inputs) == 1 else inputs


def _evaluated(data: NodeData) -> Any:
    value = _argument(data)
    if data.selectindex:
        return entry(value, data.selectindex)
    if data.module is not None:
        value = data.module.updateOutput(value)
    if data.nSplitOutputs and not (is_table(value) and len(sequence(value)) == data.nSplitOutputs):
        raise ShapeError(f"split({data.nSplitOutputs}) cannot split {summary(value)}")
    return value


def _gradient(data: NodeData) -> Any:
    """The sum of what the node's consumers handed back, or None if none did."""
    return data.gradOutputBuffer if len(data.gradOutput) > 1 else entry(data.gradOutput, 1)


def _hand_back(data: NodeData, grad: Any) -> None:
    sources = _sources(data)
    if data.selectindex:  # the parts of a split fill one table between them
        (whole,) = sources
        parts = entries(whole.gradOutput[0]) if whole.gradOutput else []
        whole["gradOutput"] = [table_like([], [*parts, (data.selectindex, grad)])]
        return
    for place, source in enumerate(sources, 1):
        part = grad if len(sources) == 1 else entry(grad, place)
        if part is not None:
            source.gradOutput.append(part)


def _summed(gradients: list[Any]) -> Any:
    """The sum of tensors, or of tables entry by entry, as arrays. An empty tensor stands for no gradient."""
    if all(map(is_table, gradients)):
        keys = dict.fromkeys(key for table in gradients for key, _ in entries(table))
        columns = {key: [entry(table, key) for table in gradients if entry(table, key) is not None] for key in keys}
        return table_like(gradients[0], [(key, _summed(column)) for key, column in columns.items()])
    if not all(isinstance(grad, Tensor) for grad in gradients):
        raise ShapeError(f"cannot add up the gradients {summary(gradients)}")
    first, *rest = [grad.array for grad in gradients if grad.shape] or [gradients[0].array]
    return sum((ops.shaped_like(array, first.shape) for array in rest), first if rest else first.copy())
