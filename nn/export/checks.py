"""Holds what an exporter wrote against the model's own `forward`, which shares no recorded graph with it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from nn.contrib.recurrent import ExplicitState
from nn.core import Module
from nn.core.copies import borrowed_copy
from nn.core.nested import summary, tensors
from nn.errors import ArgumentError, ExportError
from nn.export.examples import both_examples
from nn.export.original import SEED, Arrays, forward, host_arrays
from nn.export.program import Port, Program
from nn.export.rewrite import rewritten
from nn.export.sizes import evaluated
from nn.testing.compare import Tolerance, compare, default_tolerance
from nn.testing.stream import seeded
from nn.testing.values import magnitude
from nn.trace import Graph, Node, Size
from nn.trace.graph import substituted

_JITTER = 4  # in units of the last place
_HEADROOM = 10


class MismatchError(ExportError):
    """What was written does not give the original's results."""


class Target(NamedTuple):
    """How to write a program, and how to make a function of what was written."""

    write: Callable[[Program, Path], None]
    load: Callable[[Path], Callable[[Arrays], Arrays]]
    caveats: Callable[[Module], list[str]] = lambda model: []


@dataclass(frozen=True)
class Check:
    """The largest error on one input, as a share of the largest output, and how large it was allowed to be."""

    input: str
    error: float
    allowed: float


def checked(program: Program, original: Module, path: Path, target: Target, tolerance: float | None) -> list[Check]:
    """Runs the file at `path` on the program's example, and at a second shape if there is one."""
    examples = both_examples(program)
    original = ExplicitState(original) if program.has_state else original
    draws = [node for node in program.graph.nodes if node.op.random]
    run = target.load(path)
    if draws:
        run(host_arrays(program.example))
        # No other framework has Torch7's random numbers, so a twin that takes them as inputs is compared instead.
        with TemporaryDirectory() as folder:
            target.write(_with_draws_as_inputs(program, draws), Path(folder, path.name))
            run = target.load(Path(folder, path.name))
    results = [run(host_arrays(x) + _drawn(draws, x)) for x in examples]
    return [held_against(original, x, got, program.keep_training, tolerance) for x, got in zip(examples, results)]


def held_against(
    original: Module, input: Any, got: Arrays, training: Collection[str], tolerance: float | None
) -> Check:
    """Raises MismatchError unless `got` is the original's output."""
    want = forward(original, input, training)
    if any(x.size for x in want) and not any(np.isfinite(x).any() for x in want):
        raise ArgumentError("the model gives only NaN or infinity, which proves nothing; give an input with --input")
    types = [x.dtype for x in [*got, *want, *host_arrays(input)]]
    allowed = default_tolerance(*types) if tolerance is None else tolerance
    difference = compare(got, want, same_type=False)
    error = difference.relative or 0.0
    if tolerance is None and error > allowed and _are_mostly_within(got, want, allowed):
        # Rounding is amplified in a few elements, as when two values all but tie before an unpooling.
        jittered = forward(_jittered(original, max(np.finfo(t).eps for t in types if t.kind == "f")), input, training)
        allowed = max(allowed, _HEADROOM * (compare(jittered, want).relative or 0))
    if not Tolerance(allowed).allows(difference):
        problem = difference.problem or f"off by {error:.1e} of the largest output, where {allowed:.1e} is allowed"
        raise MismatchError(f"the result differs from the original on an input of {summary(input)}: {problem}")
    return Check(summary(input), error, allowed)


def _are_mostly_within(got: Arrays, want: Arrays, allowed: float) -> bool:
    return all(np.nanmedian(np.abs(a.astype(float) - b)) <= allowed * magnitude(b) for a, b in zip(got, want))


def _jittered(model: Module, precision: float) -> Module:
    """A copy whose parameters are off by a few roundings."""
    twin, random = borrowed_copy(model), np.random.default_rng(0)
    for parameter in twin.parameters()[0]:
        factors = 1 + _JITTER * precision * random.uniform(-1, 1, parameter.shape)
        parameter.assign((parameter.array * factors).astype(parameter.dtype))
    return twin


def _with_draws_as_inputs(program: Program, draws: list[Node]) -> Program:
    def plain_dropout(node: Node, _: Any) -> Any:
        return node.op.kernel(**node.arguments) if node.op.name == "dropout" else None

    graph, twin = program.graph, copy(program)
    ports = [Port(("draw", number), node.outputs[0]) for number, node in enumerate(draws, 1)]
    twin.inputs = program.inputs + ports
    kept = [node for node in graph.nodes if not node.op.random]
    twin.graph = rewritten(Graph([port.value for port in twin.inputs], kept, graph.outputs), plain_dropout)
    return twin


def _drawn(draws: list[Node], input: Any) -> Arrays:
    """The numbers that `forward` draws for this input."""
    shapes = [tensor.shape for tensor in tensors(input)]

    def concrete(value: Any) -> Any:
        return evaluated(value, lambda at: shapes[at.input][at.axis]) if isinstance(value, Size) else value

    with seeded(SEED):
        return [node.op.kernel(**substituted(node.arguments, concrete)) for node in draws]
