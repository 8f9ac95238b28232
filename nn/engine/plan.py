"""Runs a recorded graph on arrays."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from math import prod
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from nn.engine.cuda import gpu_kernel
from nn.engine.fusion import FUSED, Shared, optimised, scopes_of
from nn.ops import Array, cuda, fast
from nn.ops.backend import cupy
from nn.ops.dispatch import Trait
from nn.ops.generator import GENERATOR
from nn.ops.threads import thread_count
from nn.trace.graph import Graph, Node, Scope, substituted
from nn.trace.placeholder import Constant, Placeholder

_WORTH_KERNELS = 5e6  # multiplications in one run
_PASS = 16  # multiplications, in the time that NumPy takes to pass over one element


class Timing(NamedTuple):
    """The time of one op, and the module that it stems from. An op that is fused into another takes none."""

    scope: Scope | None
    seconds: float
    on_kernels: bool


@dataclass
class Explanation:
    """How one call of `predict` ran. Printing it gives an account.

    Args:
        path: "kernels" for a plan on the compiled kernels, "plan" for one on NumPy or CuPy alone, and "forward"
            for the fallback to `forward` on a copy of the model.
        reason: Why no faster path was taken.
        ops: Each op of the plan, with whether it ran on a kernel.
        timings: A list that a plan is to add its ops' times to, as `profile` asks.
    """

    path: Literal["kernels", "plan", "forward"] = "forward"
    reason: str = ""
    ops: list[tuple[str, bool]] = field(default_factory=list)
    timings: list[Timing] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        if self.path == "forward":
            return f"ran forward on a copy of the model: {self.reason}"
        plan = f"ran a plan of {len(self.ops)} op{'s' * (len(self.ops) != 1)}"
        if self.path == "plan":
            return f"{plan} without the compiled kernels: {self.reason}"
        return f"{plan}, with {sum(on for _, on in self.ops)} on the compiled kernels"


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
        self._graph = graph
        self._on_gpu = any(value.device == "cuda" for value in last_use)
        self._gpu_kernels = [gpu_kernel(node) for node in graph.nodes]
        self._compiled: dict[Any, Any] = {}
        self._work = _work(graph)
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
        reason = obstacle(self._work, _WORTH_KERNELS) if self._work else "the kernels take only float32 on the CPU"
        if reason is None:
            state = GENERATOR.state if self._random else None
            result = self._run_on_kernels(inputs, explanation)
            if not isinstance(result, str):
                return result
            reason = result
            if state:
                GENERATOR.state = state
        kernels = self._gpu_kernels
        if self._on_gpu and cuda.is_on():
            reason = "" if any(kernels) else "no op has a kernel for its type and settings"
        elif self._on_gpu:
            kernels, reason = [None] * len(kernels), f"{fast.SWITCH} is 0"
        explanation.path, explanation.reason = "plan" if reason else "kernels", reason
        explanation.ops = [(name, kernel is not None) for name, kernel in zip(self._names, kernels)]
        waits = self._on_gpu and explanation.timings is not None  # or the times would be those of queueing
        slots = [*inputs, *self._slots[len(inputs) :]]
        times = [time.perf_counter()]
        for (function, arguments, results, expiring), kernel in zip(self._steps, kernels):
            slots[results] = (kernel or function)(*arguments(slots))
            for place in expiring:
                slots[place] = None
            if waits:
                cupy().cuda.runtime.deviceSynchronize()
            times.append(time.perf_counter())
        self._report(explanation, (end - start for start, end in pairwise(times)))
        # What a GPU kernel made is new, and so can be handed over once without a copy.
        new = {step.results for step, kernel in zip(self._steps, kernels) if kernel} if self._on_gpu else set()
        is_own = [place in new and self._outputs.count(place) == 1 for place in self._outputs]
        return [slots[place] if own else slots[place].copy() for place, own in zip(self._outputs, is_own)]

    def _report(self, explanation: Explanation, seconds: Iterable[float]) -> None:
        if explanation.timings is not None:
            for node, (_, on_kernels), spent in zip(self._graph.nodes, explanation.ops, seconds):
                own, *fused = scopes_of(node)
                explanation.timings += [Timing(own, spent, on_kernels), *[Timing(s, 0, on_kernels) for s in fused]]

    def _run_on_kernels(self, inputs: Sequence[Array], explanation: Explanation) -> list[Array] | str:
        """The outputs, or why the kernels stand aside."""
        from nn.engine.codegen.target import current_target
        from nn.engine.compiled import Compiled
        from nn.engine.program import NotFinite

        key = target, _ = current_target(), thread_count()
        compiled = self._compiled.get(key)
        if compiled is None:
            compiled = Compiled(self._graph, target)
            self._compiled = {key: compiled}
        if not any(compiled.on_kernels):
            return "no op has a kernel for its type and settings"
        times: list[float] | None = None if explanation.timings is None else []
        try:
            outputs = compiled.program.run(inputs, times)
        except NotFinite:
            return "a NaN or an infinity arose"
        explanation.path, explanation.ops = "kernels", list(zip(self._names, compiled.on_kernels))
        if times is not None:
            self._report(explanation, compiled.by_node(times))
        return outputs


def obstacle(work: float, threshold: float) -> str | None:
    """Why not to use the kernels for this much work, on this processor."""
    if reason := fast.obstacle(work, threshold):
        return reason
    from nn.engine.codegen.target import current_target

    is_slow = not (current_target().outruns_numpy or fast.is_forced())
    return "without AVX2 or NEON the kernels would be slower than NumPy" if is_slow else None


def _called_with_lists(node: Node, *arrays: Array) -> Any:
    given = iter(arrays)
    return node.op.kernel(**substituted(node.arguments, lambda x: next(given) if isinstance(x, Placeholder) else x))


def _work(graph: Graph) -> int:
    """The time that the ops in single precision take on NumPy, as a number of multiplications."""
    values = [*graph.inputs, *graph.outputs, *[value for node in graph.nodes for value in node.outputs]]
    if any(value.device != "cpu" for value in values):
        return 0
    nodes = [node for node in graph.nodes if node.outputs[0].dtype == np.float32]
    return sum(multiplications(node) or _passes(node) for node in nodes)


def multiplications(node: Node) -> int:
    """Those of a product, as its definition has them. Any other op has none."""
    name, result = node.op.name, node.outputs[0]
    weight = node.arguments.get("weight")
    if node.op is FUSED:
        name, weight = node["layer"].op.name, node["layer"].weight
    if name in ("conv", "conv_transpose", "linear") and weight is not None:
        return int((node["x"] if name == "conv_transpose" else result).size * prod(weight.shape[1:]))
    if "weight_hh" in node.arguments:
        return int(prod(result.shape[:2]) * (node["weight_ih"].size + node["weight_hh"].size))
    return int(result.size * node["a"].shape[-1]) if name == "matmul" else 0


def _passes(node: Node) -> int:
    elements = max(value.size for value in (node.outputs[0], *node.inputs[:1]))
    return elements if Trait.REARRANGEMENT in node.op.traits else _PASS * elements
