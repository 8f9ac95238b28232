"""The inputs on which a conversion is made and checked."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nn.core import Module
from nn.core.nested import as_tensors, map_tensors, mapped, tensors
from nn.core.recording import record
from nn.core.unknown import expect_known_classes
from nn.errors import ArgumentError, Error, ExportError, UnsupportedError
from nn.export.expected import BATCH, Guess
from nn.export.guards import in_shapes, resized
from nn.export.guesses import guesses
from nn.export.original import forward
from nn.export.program import Program, recorded
from nn.export.sizes import evaluated
from nn.io.networks import dtype_of
from nn.ops.sizes import replaced
from nn.testing.compare import host_array
from nn.trace import Dimension, Size

_STEPS = (1, 2, 3, 4, 8, 16, 32, 64, -1, -2)
_MOST_UNTIED = 8


def example_for(model: Module, shapes: Sequence[Sequence[int]], keep_training: Collection[str]) -> Any:
    """Random input of these shapes, one for each tensor, or without any, of a shape that the model accepts."""
    if not all(isinstance(shape, Sequence) and shape and all(map(_is_size, shape)) for shape in shapes):
        raise ArgumentError(f"input_shapes is a list of shapes, such as [(1, 3, 224, 224)], got {shapes!r}")
    given = [Guess(tuple(shape)) for shape in shapes]
    guess = (given[0] if len(given) == 1 else given) if given else _accepted_guess(model, keep_training)
    program = Program(model, _blank(model, guess), keep_training, dynamic=False)
    counts, random = program.index_counts(), np.random.default_rng(0)
    uses, ports = program.graph.consumers(), iter(program.inputs)

    def drawn(_: Any) -> Any:
        value = next(ports).value
        if value in counts:
            return random.integers(1, counts[value], value.shape, np.int64, endpoint=True)
        low = 0.05 if any(node.op.name in ("log", "sqrt", "power") for node in uses[value]) else -1
        return random.uniform(low, 1, value.shape).astype(value.dtype)

    example = mapped(drawn, guess)
    return example if _output_for(model, example, keep_training) else cast(example, dtype_of(model), "if")


def _is_size(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and bool(value > 0)


def cast(example: Any, dtype: Any, kinds: str = "f") -> Any:
    """The example as arrays on the host, with those of NumPy's `kinds` in `dtype`."""

    def converted(tensor: Any) -> Any:
        array = host_array(tensor)
        return array.astype(dtype if array.dtype.kind in kinds else array.dtype)

    return map_tensors(converted, as_tensors(example))


def _blank(model: Module, guess: Any) -> Any:
    """Input without memory of its own, which is all that a recording needs."""
    return mapped(lambda leaf: np.broadcast_to(np.ones((), dtype_of(model)), leaf.sizes), guess)


def _output_for(model: Module, input: Any, keep_training: Collection[str]) -> list[Any]:
    """The placeholders of the model's output, or none if it rejects the input."""
    try:
        return record(model, input, keep_training=keep_training).graph.outputs
    except Error:
        return []


def _accepted_guess(model: Module, keep_training: Collection[str]) -> Any:
    refusal: Error | None = None
    for guess, batched in guesses(model):
        try:
            outputs = recorded(model, _blank(model, guess), keep_training, dynamic=False).graph.outputs
        except ExportError as error:
            if isinstance(error.__cause__, UnsupportedError):
                raise
            refusal = refusal or error
        except Error:
            continue
        else:
            if not batched or all(BATCH in output.shape[:2] for output in outputs):
                return guess
    if refusal is None:
        expect_known_classes(model)  # or the user would find an input, only to be refused then
    raise refusal or ArgumentError(
        "the shape of the model's input cannot be told from the file; "
        "give it with --input-shape, such as 1x3x224x224, or give an input with --input"
    )


def both_examples(program: Program) -> list[Any]:
    return [as_tensors(x) for x in (program.example, second_example(program)) if x is not None]


def second_example(program: Program) -> Any:
    """An input that differs from the example in every size that the export and the model let vary, if any does."""
    lengths = {dimension: dimension.example for dimension in program.axis_names}
    assumed = program.recording.assumptions.nonzero.values()

    def is_valid(tried: dict[Dimension, int]) -> bool:
        if min(tried.values()) < 1 or not all(evaluated(size, tried.__getitem__) for size in assumed):
            return False
        input = as_tensors(_resized(program, tried))
        if not all(guard.holds([tensor.shape for tensor in tensors(input)]) for guard in program.guards):
            return False
        return bool(_output_for(program.model, input, program.keep_training))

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
            with suppress(Error):
                forward(program.model, example := _resized(program, tried), program.keep_training)
                return example
    return None


def untied_examples(program: Program) -> Iterator[Any]:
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
        if _output_for(program.model, input, program.keep_training):
            yield input


def _resized(program: Program, lengths: dict[Dimension, int]) -> Any:
    return resized(program.example, program.graph.inputs, lengths)
