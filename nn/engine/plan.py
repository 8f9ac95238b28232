"""Runs a recorded graph on arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from nn.engine.fusion import FUSED, MAX_POOL_VALUES, Shared, optimised
from nn.ops import Array, fast
from nn.ops.generator import GENERATOR
from nn.trace.graph import Graph, Node, substituted
from nn.trace.placeholder import Constant, Placeholder

_WORTH_NUMBA = 5e8  # multiplications in one run
_WORTH_PACKING = 1 << 16  # weights of a linear layer


@dataclass
class Explanation:
    """How one call of `predict` ran. Printing it gives an account.

    Args:
        path: "kernels" for a plan on the compiled kernels, "plan" for one on NumPy or CuPy alone, and "forward"
            for the fallback to `forward` on a copy of the model.
        reason: Why no faster path was taken.
        ops: Each op of the plan, with whether it ran on a kernel.
    """

    path: Literal["kernels", "plan", "forward"] = "forward"
    reason: str = ""
    ops: list[tuple[str, bool]] = field(default_factory=list)

    def __str__(self) -> str:
        if self.path == "forward":
            return f"ran forward on a copy of the model: {self.reason}"
        if self.path == "plan":
            return f"ran a plan of {len(self.ops)} ops without the compiled kernels: {self.reason}"
        return f"ran a plan of {len(self.ops)} ops, {sum(on for _, on in self.ops)} of them on the compiled kernels"


class _Step(NamedTuple):
    """A call whose arguments and results lie in numbered slots."""

    function: Callable[..., Any]
    arguments: Callable[[list[Any]], Any]
    results: Any  # a slot, or a slice of them
    expiring: list[int]


class Plan:
    """A graph of fixed shapes, ready to run. It may run on several threads at once."""

    def __init__(self, graph: Graph, shared: Shared) -> None:
        graph = optimised(graph, shared)
        self._slots: list[Any] = [None] * len(graph.inputs)
        self._places = {value: place for place, value in enumerate(graph.inputs)}
        last_use = {value: node for node in graph.nodes for value in (*node.outputs, *node.inputs)}
        self._steps = [self._step(node) for node in graph.nodes]
        steps = dict(zip(graph.nodes, self._steps))
        for value, node in last_use.items():
            if value in self._places and value not in graph.outputs:
                steps[node].expiring.append(self._places[value])
        self._outputs = [self._slot(value) for value in graph.outputs]
        self._queued = [_has_kernel(node) for node in graph.nodes]
        self._work = sum(_work(node) for node, queued in zip(graph.nodes, self._queued) if queued)
        self._names = [(node["layer"] if node.op is FUSED else node).op.name for node in graph.nodes]
        self._random = any(node.op.random for node in graph.nodes)

    def _slot(self, argument: Any) -> int:
        if isinstance(argument, Placeholder) and not isinstance(argument, Constant):
            return self._places[argument]
        self._slots.append(argument.value if isinstance(argument, Constant) else argument)
        return len(self._slots) - 1

    def _step(self, node: Node) -> _Step:
        function, arguments = node.op.kernel, list(node.arguments.values())
        if sum(isinstance(argument, Placeholder) for argument in arguments) < len(node.inputs):
            function, arguments = partial(_called_with_lists, node), node.inputs
        places = [self._slot(argument) for argument in arguments]
        first = len(self._slots)
        self._places.update({value: place for place, value in enumerate(node.outputs, first)})
        self._slots += [None] * len(node.outputs)
        read = itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))
        return _Step(function, read, first if len(node.outputs) == 1 else slice(first, len(self._slots)), [])

    def run(self, inputs: Sequence[Array], explanation: Explanation) -> list[Array]:
        """The outputs, as contiguous arrays that nothing else refers to. `explanation` is told how they were made."""
        reason = fast.obstacle(self._work, _WORTH_NUMBA) if self._work else "no op has one for its type and size"
        if reason is None:
            from nn.ops.fast.stream import NotFinite

            state = GENERATOR.state if self._random else None
            try:
                explanation.path, explanation.ops = "kernels", list(zip(self._names, self._queued))
                return self._run_on_kernels(inputs)
            except NotFinite:
                reason = "a NaN or an infinity arose"
                if state:
                    GENERATOR.state = state
        explanation.path, explanation.reason = "plan", reason
        explanation.ops = [(name, False) for name in self._names]
        slots = [*inputs, *self._slots[len(inputs) :]]
        for function, arguments, results, expiring in self._steps:
            slots[results] = function(*arguments(slots))
            for place in expiring:
                slots[place] = None
        return [slots[place].copy() for place in self._outputs]

    def _run_on_kernels(self, inputs: Sequence[Array]) -> list[Array]:
        """As `run`, but the layers that have a Numba kernel are queued, and pass their maps on with channels last."""
        from nn.ops.fast import layers
        from nn.ops.fast.stream import Batch, streaming

        def array(value: Any) -> Any:
            return value.array() if isinstance(value, Batch) else value

        slots = [*inputs, *self._slots[len(inputs) :]]
        with streaming() as stream:
            for (function, arguments, results, expiring), queued in zip(self._steps, self._queued):
                if not queued:
                    slots[results] = function(*map(array, arguments(slots)))
                elif function is FUSED.kernel:
                    slots[results] = layers.fused(stream, *arguments(slots))
                else:
                    slots[results] = layers.max_pool(stream, *arguments(slots))
                for place in expiring:
                    slots[place] = None
            outputs = [array(slots[place]).copy() for place in self._outputs]
            slots.clear()
        return outputs


def _called_with_lists(node: Node, *arrays: Array) -> Any:
    given = iter(arrays)
    return node.op.kernel(**substituted(node.arguments, lambda x: next(given) if isinstance(x, Placeholder) else x))


def _has_kernel(node: Node) -> bool:
    result = node.outputs[0]
    if node.op not in (FUSED, MAX_POOL_VALUES) or result.dtype != np.float32 or result.device != "cpu":
        return False
    if node.op is MAX_POOL_VALUES:
        return bool(node.arguments["window"].dilation == (1, 1))
    layer = node.arguments["layer"]
    if layer.op.name == "linear":
        return bool(layer.weight.size >= _WORTH_PACKING)
    return result.ndim == 4 and layer.settings["groups"] == 1


def _work(node: Node) -> int:
    """How many multiplications or comparisons a node takes."""
    if node.op is MAX_POOL_VALUES:
        return node.outputs[0].size * prod(node.arguments["window"].kernel)
    layer = node.arguments["layer"]
    counted = node.arguments["x"] if layer.op.name == "conv_transpose" else node.outputs[0]
    return int(counted.size * prod(layer.weight.shape[1:]))
