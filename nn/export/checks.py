"""Holds what an exporter wrote against the model's own `forward`, which shares no recorded graph with it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from nn.contrib.recurrent import ExplicitState
from nn.core import Module
from nn.core.nested import as_tensors, map_tensors, summary, tensors
from nn.errors import ArgumentError, Error, ExportError
from nn.export.original import SEED, Arrays, forward, host_arrays, unwarned
from nn.export.program import Port, Program, output_shapes
from nn.export.sizes import evaluated, in_shapes, resized
from nn.ops.generator import seeded
from nn.ops.sizes import replaced
from nn.testing.compare import Tolerance, compare, default_tolerance, host_array, is_informative, magnitude
from nn.torch import Tensor
from nn.trace import Dimension, Graph, Node, Size
from nn.trace.graph import substituted
from nn.trace.rewrite import rewritten
from nn.trace.simplify import inline

Runner = Callable[[Any], Arrays]
"""From an input to the flat output."""

_NUDGE = 1e-4  # far above rounding, and too little to move a fault to other elements
_MOST_NUDGES = _MOST_UNTIED = 8
_STEPS = (1, 2, 3, 4, 8, 16, 32, 64, -1, -2)


class MismatchError(ExportError):
    """What was written does not give the original's results.

    Args:
        message: What differs, and on which input.
    """


class Target(NamedTuple):
    """How to write a program, and how to make a function of what was written."""

    runtime: str
    write: Callable[[Program, Path], list[str]]
    """Returns sentences on what the user of the file should know."""
    load: Callable[[Path], Callable[[Arrays], Arrays]]


@dataclass
class Check:
    """The largest error on one input, as a share of the largest output, and how large it was allowed to be."""

    input: str
    error: float
    allowed: float
    remarks: list[str]
    """Sentences on what limits the worth of the comparison."""

    def __str__(self) -> str:
        text = f"Matches the original on {self.input}: error {self.error:.1e}, allowed {self.allowed:.1e}"
        return " ".join([f"{text}.", *self.remarks]) if self.remarks else text


def runner_for(program: Program, path: Path, target: Target) -> Runner:
    """The file at `path` as a function, which draws the random numbers that `forward` does."""
    draws = [node for node in program.graph.nodes if node.op.random]
    run = _loaded(path, target)
    if draws:
        run(host_arrays(program.example))
        # No other framework has Torch7's random numbers, so a twin that takes them as inputs is compared instead.
        with TemporaryDirectory() as folder:
            target.write(_with_draws_as_inputs(program, draws), Path(folder, path.name))
            run = _loaded(Path(folder, path.name), target)
    return lambda input: run(host_arrays(input) + _drawn(draws, input))


def _loaded(path: Path, target: Target) -> Callable[[Arrays], Arrays]:
    def attempt(function: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return function(argument)
        except Error:
            raise
        except Exception as error:  # a runtime's errors have no base of their own
            mend = ". It lacks many operators in double, so convert to float" * ("NOT_IMPLEMENTED" in str(error))
            raise ExportError(f"{target.runtime} cannot run the export: {error}{mend}") from error

    return partial(attempt, attempt(target.load, path))


def checked(program: Program, original: Module, run: Runner, tolerance: float | None) -> list[Check]:
    """Raises MismatchError unless `run` gives the original's output on the example, and at a second shape.

    Where the export ties two sizes and the original does not, input that unties them must match too, or be refused.
    """
    original = ExplicitState(original) if program.has_state else original
    expected = partial(forward, original, keep_training=program.keep_training)
    latest, checks = program.example, [_check(program, program.example, run, expected, tolerance)]
    with unwarned():
        if (other := second_example(program)) is not None:
            checks.append(_check(program, latest := as_tensors(other), run, expected, tolerance))
        for input in _untied_examples(program):
            try:
                _check(program, input, run, expected, tolerance)
            except MismatchError:
                raise
            except Error:
                continue
    shapes = [tensor.shape for tensor in tensors(latest)]
    if kept := [name for at, name in program.axis_names.items() if shapes[at.input][at.axis] == at.example]:
        checks[-1].remarks.append(f"No other {' or '.join(kept)} could be tried.")
    return checks


def _check(program: Program, input: Any, run: Runner, expected: Runner, tolerance: float | None) -> Check:
    got, want = run(input), expected(input)
    if any(x.size for x in want) and not any(np.isfinite(x).any() for x in want):
        raise ArgumentError("the model gives only NaN or infinity, which proves nothing; give an input with --input")
    types = [x.dtype for x in [*program.graph.inputs, *program.graph.outputs]] + [x.dtype for x in want]
    allowed = Tolerance(default_tolerance(*types) if tolerance is None else tolerance)
    difference, remarks = compare(got, want, same_type=False), []
    if not all(is_informative(x, allowed) for x in want):
        remarks.append("An output is all but zero, or not finite, so this says little; give an input with --input.")
    if tolerance is None and not (difference.problem or allowed.allows(difference)):
        off = _misses(got, want, allowed)
        if _all_pass_nearby(off, ((run(x), expected(x)) for x in _nudged(program, input)), allowed):
            remarks.append(
                f"That leaves out {sum(map(np.count_nonzero, off)):,} of {sum(x.size for x in off):,} elements, "
                f"off by up to {difference.relative:.1e}, which match on a nearby input, as at a near tie."
            )
            difference = compare(list(map(np.where, off, want, got)), want, same_type=False)
    error, limit = difference.relative or 0.0, allowed.relative
    if not allowed.allows(difference):
        problem = difference.problem or f"off by {error:.1e} of the largest output, where {limit:.1e} is allowed"
        raise MismatchError(f"the result differs from the original on an input of {summary(input)}: {problem}")
    return Check(summary(input), error, limit, remarks)


def _misses(got: Arrays, want: Arrays, allowed: Tolerance) -> Arrays:
    """Which elements of each output are not within the tolerance."""
    limits = [allowed.relative * max(magnitude(x), allowed.floor) for x in want]
    return [~np.isclose(a, b, 0, limit, equal_nan=True) for a, b, limit in zip(got, want, limits)]


def _all_pass_nearby(off: Arrays, nearby: Iterable[tuple[Arrays, Arrays]], allowed: Tolerance) -> bool:
    """Whether each element that is `off` matches in one of the `nearby` results.

    Where two values all but tie before an unpooling, rounding picks one, and the outputs around it change in full.
    A nudge to the input moves such ties elsewhere, and leaves a fault where it is.
    """
    for got, want in nearby:
        if compare(got, want, same_type=False).problem or [x.shape for x in want] != [x.shape for x in off]:
            return False
        off = [before & (now | ~np.isfinite(x)) for before, now, x in zip(off, _misses(got, want, allowed), want)]
        if not any(x.any() for x in off):
            return True
    return False


def _nudged(program: Program, input: Any) -> Iterator[Any]:
    """Inputs close to this one, with the same ids, signs and zeros."""
    ids, random = program.index_counts(), np.random.default_rng(0)
    reals = {x for x, port in zip(tensors(input), program.inputs) if x.kind.is_floating and port.value not in ids}

    def nudge(x: Tensor) -> Any:
        return (host_array(x) * (1 + _NUDGE * random.random(x.shape))).astype(x.dtype) if x in reals else x

    return (as_tensors(map_tensors(nudge, input)) for _ in range(_MOST_NUDGES))


# Inputs of other shapes


def second_example(program: Program) -> Any:
    """An input that differs from the example in every size that the export and the model let vary, if any does."""
    lengths = {dimension: dimension.example for dimension in program.axis_names}
    assumed, modes = program.recording.assumptions, program.keep_training

    def is_valid(tried: dict[Dimension, int]) -> bool:
        value = partial(evaluated, length=tried.__getitem__)
        if min(tried.values()) < 1 or not all(map(value, assumed.nonzero.values())):
            return False
        if any(value(left) != value(right) for left, right in assumed.unchecked.values()):
            return False
        return bool(output_shapes(program.model, resized(program.example, program.graph.inputs, tried), modes))

    static = {size for port in program.inputs for size in port.value.shape if isinstance(size, int)}
    for dimension in lengths:
        # A length that no other axis has comes first, so that no two are equal by chance again.
        taken = {length - dimension.example for length in (*static, *lengths.values())}
        steps = sorted(_STEPS, key=taken.__contains__)
        alike = [other for other in lengths if (other.axis, other.example) == (dimension.axis, dimension.example)]
        tries = (
            lengths | dict.fromkeys(group, dimension.example + step)
            for group in ([[dimension], alike] if len(alike) > 1 else [alike])
            for step in (*steps, dimension.example)
        )
        lengths = next(filter(is_valid, tries), lengths)
    # Sizes that go together, or with the values in an input, may only be able to double.
    for tried in lengths, {dimension: 2 * dimension.example for dimension in lengths}:
        if any(length != dimension.example for dimension, length in tried.items()) and is_valid(tried):
            with suppress(Error), unwarned():
                example = resized(program.example, program.graph.inputs, tried)
                forward(program.model, example, modes)
                return example
    return None


def _untied_examples(program: Program) -> Iterator[Any]:
    """For each axis that the export ties to another, the example with that one alone longer."""
    shapes = [tensor.shape for tensor in tensors(program.example)]
    tied = [
        (number, axis)
        for number, port in enumerate(program.inputs)
        for axis, size in enumerate(port.value.shape)
        if isinstance(size, Size) and all((at.input, at.axis) != (number, axis) for at in size.dimensions())
    ]
    for number, axis in tied[:_MOST_UNTIED]:
        longer = replaced(shapes[number], axis, shapes[number][axis] + 1)
        input = as_tensors(in_shapes(program.example, [*shapes[:number], longer, *shapes[number + 1 :]]))
        if output_shapes(program.model, input, program.keep_training):
            yield input


# Random layers


def _with_draws_as_inputs(program: Program, draws: list[Node]) -> Program:
    graph, twin = program.graph, copy(program)
    ports = [Port(("draw", number), node.outputs[0]) for number, node in enumerate(draws, 1)]
    twin.inputs = program.inputs + ports
    kept = [node for node in graph.nodes if not node.op.random]
    twin.graph = rewritten(Graph([port.value for port in twin.inputs], kept, graph.outputs), inline("dropout"))
    return twin


def _drawn(draws: list[Node], input: Any) -> Arrays:
    """The numbers that `forward` draws for this input."""
    shapes = [tensor.shape for tensor in tensors(input)]

    def concrete(value: Any) -> Any:
        return evaluated(value, lambda at: shapes[at.input][at.axis]) if isinstance(value, Size) else value

    with seeded(SEED):
        return [node.op.kernel(**substituted(node.arguments, concrete)) for node in draws]
