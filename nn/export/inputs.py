"""Finds an input for a model, from the activations that were saved with it and from what its layers declare.

A guess is an `InputShape`. Recording the model tells whether it is right.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from itertools import product, takewhile
from math import prod
from shlex import quote
from time import thread_time
from typing import Any

import numpy as np

from nn.contrib.recurrent import ExplicitState
from nn.core import Module, named_modules
from nn.core.nested import (
    InputShape,
    as_tensors,
    input_shape_of,
    is_table,
    leaves,
    map_shapes,
    map_tensors,
    mapped,
    summary,
)
from nn.core.unknown import expect_known_classes
from nn.errors import ArgumentError, Error, ExportError, UnsupportedError
from nn.export.program import Program, output_shapes, recorded
from nn.graph import gModule
from nn.io.networks import dtype_of
from nn.modules.containers import Parallel, ParallelTable
from nn.ops import describe
from nn.testing.compare import host_array
from nn.torch import Tensor, as_tensor

Sizes = tuple[Any, ...]

BATCH = 2  # Torch7 often drops a batch of one, which would pin the export to it
_USUAL = {
    "channels": (3, 1),
    "depth": (16, 8, 4),
    "height": (64, 32, 28, 224, 256, 128, 227, 299, 48, 40, 24, 16, 8, 96, 112),
    "time": (8,),
}
_LONG = (*range(64, 256, 2), *range(256, 1025, 16))
_RARE = {"height": (*range(63, 0, -1), *_LONG), "time": (64, 32, *range(2, 64), 1, *_LONG)}
_MAP_AXES = ("channels", "depth", "height", "width")
_SECONDS = 6.0  # of this thread's work, so that a busy machine finds the same input
_LONGEST_SIDE = 2**14
_MOST_FILLERS = 6


def example_for(model: Module, shapes: Sequence[Any], keep_training: Collection[str]) -> Any:
    """Random input of these shapes, one for each tensor, or without any, of a shape that the model accepts."""
    guess = input_shape_of(shapes) if shapes else _accepted_guess(model, keep_training)
    program = Program(model, _blank(model, guess), keep_training, dynamic=False)
    counts, random = program.index_counts(), np.random.default_rng(0)
    uses, ports = program.graph.consumers(), iter(program.inputs)

    def drawn(_: Any) -> Any:
        value = next(ports).value
        if value in counts:
            return random.integers(1, counts[value], value.shape, np.int64, endpoint=True)
        low = 0.05 if any(node.op.name in ("log", "sqrt", "power") for node in uses[value]) else -1
        return random.uniform(low, 1, value.shape).astype(value.dtype)

    example = mapped(drawn, program.example)
    return example if output_shapes(model, example, keep_training) else cast(example, dtype_of(model), "if")


def other_ranks(model: Module, example: Any, keep_training: Collection[str]) -> list[str]:
    """A note if the model also takes an example that was guessed at another rank, where it may mean something else."""
    changes: list[Callable[[Sizes], Sizes]] = [
        lambda sizes: (prod(sizes[:2]), *sizes[2:]) if len(sizes) > 2 else (),  # frames folded into the batch
        lambda sizes: sizes[1:],
        lambda sizes: (1, *sizes),
        lambda sizes: (sizes[0], 1, *sizes[1:]),
    ]
    guess, fitting = map_tensors(lambda tensor: tensor.shape, example), {}
    for other in (map_shapes(change, guess) for change in changes):
        ranks = tuple(map(len, _tensors(other)))
        is_new = len(ranks) == len(_tensors(guess)) and ranks not in fitting
        if is_new and output_shapes(model, _blank(model, other), keep_training):
            fitting[ranks] = quote(_text(other))
    others = " or ".join(fitting.values())
    note = f"The input was taken to be {_text(guess)}. Another rank fits too: for that, give --input-shape {others}."
    return [note] if fitting else []


def cast(example: Any, dtype: Any, kinds: str = "f") -> Any:
    """The example as arrays on the host, with those of NumPy's `kinds` in `dtype`."""

    def converted(tensor: Any) -> Any:
        array = host_array(tensor)
        return array.astype(dtype if array.dtype.kind in kinds else array.dtype)

    return map_tensors(converted, as_tensors(example))


def _tensors(guess: Any) -> list[Sizes]:
    """The sizes of each tensor that the guess knows."""
    found: list[Sizes] = []
    map_shapes(found.append, guess)
    return list(filter(None, found))


def _text(guess: Any) -> str:
    """As --input-shape takes it."""
    if isinstance(guess, tuple):
        return " x ".join(map(str, guess)) if any(isinstance(size, str) for size in guess) else describe(guess)
    if guess is None:
        return "?"
    parts = [_text(part) for part in (guess.values() if isinstance(guess, dict) else guess)]
    return f"{{{len(parts)}*{parts[0]}}}" if len(parts) > 2 and len(set(parts)) == 1 else f"{{{', '.join(parts)}}}"


def _filled(guess: Any, **numbers: int) -> Any:
    return map_shapes(lambda sizes: tuple(numbers.get(size, size) for size in sizes), guess)


def _blank(model: Module, guess: Any) -> Any:
    """Input without memory of its own, which is all that a recording needs."""
    dtype = dtype_of(model)
    return map_shapes(
        lambda sizes: as_tensor(np.ones([1] * len(sizes), dtype)).expand(*map(int, sizes)), _filled(guess, batch=BATCH)
    )


def _accepted_guess(model: Module, keep_training: Collection[str]) -> Any:
    refusal: Error | None = None
    known = [f"Its layers declare {_text(declared)}."] if (declared := model.expected_input()) else []
    rejections = []
    for guess, batched in _guesses(model, thread_time()):
        try:
            outputs = recorded(model, _blank(model, guess), keep_training, dynamic=False).graph.outputs
        except ExportError as error:
            if isinstance(error.__cause__, UnsupportedError):
                raise
            refusal = refusal or error
        except Error as error:
            rejections.append(f"It rejects {_text(_filled(guess, batch=BATCH))}: {error}".partition("\n")[0])
        else:
            if not batched or all(BATCH in output.shape[:2] for output in outputs):
                return guess
    if refusal is not None:
        refusal.advice = (
            refusal.advice or "That is for a guessed input; give the real one with --input-shape or --input."
        )
        raise refusal
    expect_known_classes(model)  # or the user would find an input, only to be refused then
    known += [f"It was saved with an output of {summary(model.output)}." for _ in _shapes_of([model.output])]
    question = ArgumentError(
        "the shape of the model's input cannot be told from the file; "
        "give it with --input-shape, such as 1x3x224x224, or give an input with --input"
    )
    question.advice = "\n".join(known + rejections[:1])
    raise question


def _guesses(model: Module, start: float) -> Iterator[tuple[Any, bool]]:
    """The likeliest first, each with whether the output should show a batch of `BATCH`, for as long as time allows."""
    for saved in _saved_inputs(model):
        yield map_shapes(lambda sizes: (BATCH, *sizes[1:]), saved), True
        yield map_shapes(lambda sizes: (BATCH, *sizes), saved), True
        yield saved, False
    forms = list(_forms(model))
    others = [other for form in [*forms[:1], *_as_steps(forms[:1], model)] for other in _other_batches(form, model)]
    saved_map = cache(partial(_saved_map, model))

    def in_round(tried: list[Any], batched: bool, sizes: str, share: float) -> Iterator[tuple[Any, bool]]:
        guesses = (guess for form in tried for guess in _with_numbers(form, saved_map(_tensors(form)[0]), sizes))
        return ((guess, batched) for guess in takewhile(lambda _: thread_time() < start + share * _SECONDS, guesses))

    yield from in_round(forms, True, "saved", 0.5)
    yield from in_round(others + forms, False, "saved", 0.5)
    # Half of the time is kept for the other forms, so that rare sizes of the first ones cannot crowd those out.
    for tried, batched, share in (forms, True, 0.5), (others + forms, False, 1):
        yield from in_round(tried, batched, "usual", share)
        yield from in_round(tried, batched, "rare", share)
    if not _tensors(model.expected_input()):  # then no layer cares for sizes, and an output shows the rank
        yield from ((saved, False) for saved in _shapes_of([module.output for module in _leading(model)][::-1]))


# What the layers declare


def _forms(model: Module) -> Iterator[InputShape]:
    """What is declared, and what the weightless layers at the head of a model might have made that from."""
    declared = model.expected_input()
    known = list(dict.fromkeys(_tensors(declared)))
    weights = [module.weight.shape for module in model.listModules() if isinstance(module.weight, Tensor)]
    if isinstance(declared, list):
        # An entry that no layer tells is mostly like another, or else is added to some layer's output.
        fillers = list(dict.fromkeys(known + [("batch", *shape[:1]) for shape in weights]))[:_MOST_FILLERS]
        tables = [map_shapes(lambda sizes: sizes or filler, declared) for filler in fillers]  # noqa: B023 (used at once)
        steps = [map_shapes(lambda sizes: sizes[:1] if sizes[1:] == ("time",) else sizes, table) for table in tables]
        yield from {repr(table): table for table in steps + tables}.values()
    for sizes in known[:1]:
        yield sizes
        if not ExplicitState(model).layers():  # or else two steps would pass for the length of a sequence
            yield [sizes, sizes]
        if "time" not in sizes and len(sizes) > 1:
            yield "batch", "time", *sizes[1:]
        if len(sizes) == 3:
            yield sizes[0], sizes[2], sizes[1]
    for shape in weights[:1]:  # a class that declares nothing mostly has a weight of outputs x inputs x kernel
        if len(shape) in (2, 4, 5) and (sizes := ("batch", shape[1], *_MAP_AXES[6 - len(shape) :])) not in known:
            yield sizes


def _as_steps(forms: list[Any], model: Module) -> Iterator[Any]:
    """The forms with a table of steps in the place of each sequence, as many as the model last saw."""
    tables = (m.output for m in model.listModules() if is_table(m.output) and len(m.output) > len(m.modules))
    count = len(next(tables, range(_USUAL["time"][0])))

    def split(sizes: Sizes) -> Any:
        return [tuple(size for size in sizes if size != "time")] * count if "time" in sizes else sizes

    return (steps for form in forms if (steps := map_shapes(split, form)) != form)


def _other_batches(form: Any, model: Module) -> Iterator[Any]:
    """With the batch that a remembered state may have, before time or after it, then as it is, and then without."""

    def unbatched(sizes: Sizes) -> Sizes:
        return tuple(size for size in sizes if size != "batch") or sizes

    def batched(batch: int, axis: int, sizes: Sizes) -> Sizes:
        return (*unbatched(sizes)[:axis], batch, *unbatched(sizes)[axis:])

    for saved in _shapes_of([layer.output for layer in ExplicitState(model).layers()[:1]]):
        for batch, axis in product(_tensors(saved)[0][:-1], (0, 1)):
            yield map_shapes(partial(batched, batch, axis), form)
    yield form
    yield map_shapes(unbatched, form)


def _with_numbers(form: Any, saved: dict[str, int], sizes: str) -> Iterator[Any]:
    """The form with the "saved" sizes, or with "usual" ones in square maps, or with one "rare" size at a time."""
    starts = [_filled(form, **saved)] if saved else []
    for start in {"saved": starts, "usual": [form], "rare": [*starts, form]}[sizes]:
        usual = {name: numbers for name, numbers in _USUAL.items() if any(name in part for part in _tensors(start))}
        fewer = {name: numbers[:1] if name in _RARE else numbers for name, numbers in usual.items()}
        for choices in [fewer | {name: _RARE[name]} for name in usual if name in _RARE] if sizes == "rare" else [usual]:
            for numbers in product(*choices.values()):
                chosen = dict(zip(choices, numbers))
                yield _filled(start, **chosen, width=chosen.get("height", 0))


# Saved activations


def _leading(module: Module) -> Iterator[Module]:
    """The module and those inside it that get its input as it is."""
    yield module
    if module.modules and not isinstance(module, (gModule, Parallel, ParallelTable)):
        yield from _leading(module.modules[0])


def _saved_inputs(model: Module) -> Iterator[Any]:
    for module in _leading(model):
        seen = (module.innode.data.input or []) if isinstance(module, gModule) else []
        yield from _shapes_of([seen[0] if len(seen) == 1 else seen, getattr(module, "gradInput", None)])


def _shapes_of(buffers: list[Any]) -> Iterator[Any]:
    for buffer in buffers:
        found = leaves(buffer)
        if found and all(isinstance(leaf, Tensor) and leaf.nElement() for leaf in found):
            yield mapped(lambda tensor: tensor.shape, buffer)


def _saved_map(model: Module, sizes: Sizes) -> dict[str, int]:
    """The sizes of the maps from which the first layer that holds maps would make them."""
    sample = tuple(size for size in sizes if size not in ("batch", "time"))
    axes = [name for name in sample if name in _MAP_AXES]
    layers = (module for _, module in named_modules(model) if isinstance(module, Module) and not module.modules)
    layer = next((one for one in layers if len(getattr(one.output, "shape", ())) >= len(sample)), None)
    if layer is None or not axes:
        return {}

    def made(axis: int, length: int) -> int:
        frame = _filled(sample, **dict.fromkeys(axes, _LONGEST_SIDE) | {"channels": 1} | {axes[axis]: length})
        shapes = output_shapes(layer, _blank(model, (BATCH, *frame)), ())
        return shapes[0][axis] if shapes and len(shapes[0]) > len(axes) else 0

    found = {}
    for axis in range(-len(axes), 0):
        saved = layer.output.shape[axis]
        least = bisect_left(range(_LONGEST_SIDE), saved, lo=1, key=partial(made, axis))
        multiple = -(-least // saved) * saved  # under a stride several lengths fit, and this is the likeliest
        found[axes[axis]] = multiple if made(axis, multiple) == saved else least
    return found if max(found.values()) < _LONGEST_SIDE else {}
