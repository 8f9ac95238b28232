"""Finds an input for a model, from the activations that were saved with it and from what its layers declare.

A guess is an `InputShape`. Recording the model tells whether it is right.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np

from nn.contrib.recurrent import ExplicitState
from nn.core import Module, named_modules
from nn.core.nested import InputShape, as_tensors, leaves, map_tensors, mapped
from nn.core.unknown import expect_known_classes
from nn.errors import ArgumentError, Error, ExportError, UnsupportedError
from nn.export.program import Program, output_shapes, recorded
from nn.graph import gModule
from nn.io.networks import dtype_of
from nn.modules.containers import Parallel, ParallelTable
from nn.testing.compare import host_array
from nn.torch import Tensor, as_tensor

Sizes = tuple[Any, ...]

BATCH = 2  # Torch7 often drops a batch of one, which would pin the export to it
_USUAL_SIDES = (64, 32, 28, 224, 256, 128, 227, 299, 48, 40, 24, 16, 8)
_SIDES = tuple(dict.fromkeys(chain(_USUAL_SIDES, range(63, 0, -1), range(64, 256, 2), range(256, 1025, 16))))
_FREE_SIZES = {"depth": (16, 8, 4), "height": _SIDES, "time": (8, *_SIDES)}
_MAP_AXES = ("depth", "height", "width")
_LONGEST_SIDE = 2**14
_MOST_FILLERS = 6


def example_for(model: Module, shapes: Sequence[Sequence[int]], keep_training: Collection[str]) -> Any:
    """Random input of these shapes, one for each tensor, or without any, of a shape that the model accepts."""
    if not all(isinstance(shape, Sequence) and shape and all(map(_is_size, shape)) for shape in shapes):
        raise ArgumentError(f"input_shapes is a list of shapes, such as [(1, 3, 224, 224)], got {shapes!r}")
    given = list(map(tuple, shapes))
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

    example = mapped(drawn, program.example)
    return example if output_shapes(model, example, keep_training) else cast(example, dtype_of(model), "if")


def cast(example: Any, dtype: Any, kinds: str = "f") -> Any:
    """The example as arrays on the host, with those of NumPy's `kinds` in `dtype`."""

    def converted(tensor: Any) -> Any:
        array = host_array(tensor)
        return array.astype(dtype if array.dtype.kind in kinds else array.dtype)

    return map_tensors(converted, as_tensors(example))


def _is_size(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and bool(value > 0)


def _each(change: Callable[[Sizes], Any], guess: Any) -> Any:
    """The guess with each tensor's sizes changed."""
    if isinstance(guess, dict):
        return {key: _each(change, part) for key, part in guess.items()}
    return [_each(change, part) for part in guess] if isinstance(guess, list) else change(guess)


def _tensors(guess: Any) -> list[Sizes]:
    """The sizes of each tensor that the guess knows."""
    found: list[Sizes] = []
    _each(found.append, guess)
    return list(filter(None, found))


def _filled(guess: Any, **numbers: int) -> Any:
    return _each(lambda sizes: tuple(numbers.get(size, size) for size in sizes), guess)


def _blank(model: Module, guess: Any) -> Any:
    """Input without memory of its own, which is all that a recording needs."""
    dtype = dtype_of(model)
    return _each(lambda sizes: as_tensor(np.ones([1] * len(sizes), dtype)).expand(*sizes), _filled(guess, batch=BATCH))


def _accepted_guess(model: Module, keep_training: Collection[str]) -> Any:
    refusal: Error | None = None
    for guess, batched in _guesses(model):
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


def _guesses(model: Module) -> Iterator[tuple[Any, bool]]:
    """The likeliest first, each with whether the output should show a batch of `BATCH`."""
    for saved in _saved_inputs(model):
        yield _each(lambda sizes: (BATCH, *sizes[1:]), saved), True
        yield _each(lambda sizes: (BATCH, *sizes), saved), True
        yield saved, False
    forms = list(_forms(model))
    others = [other for form in forms[:1] for other in _other_batches(form, model)]
    for form, batched in [*product(forms, [True]), *product(others + forms, [False])]:
        yield from ((guess, batched) for guess in _with_numbers(form, model))
    if not forms:  # then no layer cares for sizes, and an output shows the rank
        yield from ((saved, False) for saved in _shapes_of([module.output for module in _leading(model)][::-1]))
        for family, rank in ("Spatial", 2), ("Volumetric", 3):
            if any(family in module.typename() for module in model.listModules()):
                yield (BATCH, 3, *[32] * rank), False


# What the layers declare


def _forms(model: Module) -> Iterator[InputShape]:
    """What is declared, and what the weightless layers at the head of a model might have made that from."""
    declared = model.expected_input()
    known = list(dict.fromkeys(_tensors(declared)))
    weights = [module.weight.shape for module in model.listModules() if isinstance(module.weight, Tensor)]
    if isinstance(declared, list):
        # An entry that no layer tells is mostly like another, or else is added to some layer's output.
        fillers = list(dict.fromkeys(known + [("batch", *shape[:1]) for shape in weights]))[:_MOST_FILLERS]
        tables = [_each(lambda sizes: sizes or filler, declared) for filler in fillers]  # noqa: B023 (used at once)
        steps = [_each(lambda sizes: sizes[:1] if sizes[1:] == ("time",) else sizes, table) for table in tables]
        yield from {repr(table): table for table in steps + tables}.values()
    for sizes in known[:1]:
        yield sizes
        if not ExplicitState(model).layers():  # or else two steps would pass for the length of a sequence
            yield [sizes, sizes]
        if len(sizes) == 2:
            yield "batch", "time", sizes[1]
        if len(sizes) == 3:
            yield sizes[0], sizes[2], sizes[1]
    for shape in weights[:1]:  # a class that declares nothing mostly has a weight of outputs x inputs x kernel
        if len(shape) in (2, 4, 5) and (sizes := ("batch", shape[1], *_MAP_AXES[5 - len(shape) :])) not in known:
            yield sizes


def _other_batches(form: Any, model: Module) -> Iterator[Any]:
    """With the batch that a remembered state may have, before time or after it, and then with no batch at all."""

    def unbatched(sizes: Sizes) -> Sizes:
        return tuple(size for size in sizes if size != "batch") or sizes

    def batched(batch: int, axis: int, sizes: Sizes) -> Sizes:
        return (*unbatched(sizes)[:axis], batch, *unbatched(sizes)[axis:])

    for saved in _shapes_of([layer.output for layer in ExplicitState(model).layers()[:1]]):
        for batch, axis in product(_tensors(saved)[0][:-1], (0, 1)):
            yield _each(partial(batched, batch, axis), form)
    yield _each(unbatched, form)


def _with_numbers(form: Any, model: Module) -> Iterator[Any]:
    """The form with numbers for its free sizes: those that were saved, and then square maps."""
    saved = _saved_map(model, _tensors(form)[0])
    for partly in [_filled(form, **saved), form] if saved else [form]:
        free = [name for name in _FREE_SIZES if any(name in sizes for sizes in _tensors(partly))]
        for numbers in product(*map(_FREE_SIZES.__getitem__, free)):
            chosen = dict(zip(free, numbers))
            yield _filled(partly, **chosen, width=chosen.get("height", 0))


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
    """The depth, height and width from which the first layer that holds maps would make them."""
    axes = [name for name in sizes if name in _MAP_AXES]
    layers = (module for _, module in named_modules(model) if isinstance(module, Module) and not module.modules)
    layer = next((one for one in layers if len(getattr(one.output, "shape", ())) > len(axes)), None)
    if layer is None or not axes:
        return {}

    def made(axis: int, length: int) -> int:
        frame = _filled(sizes[-len(axes) - 1 :], **dict.fromkeys(axes, _LONGEST_SIDE) | {axes[axis]: length})
        shapes = output_shapes(layer, _blank(model, (BATCH, *frame)), ())
        return shapes[0][axis] if shapes and len(shapes[0]) > len(axes) else 0

    found = {}
    for axis in range(-len(axes), 0):
        saved = layer.output.shape[axis]
        least = bisect_left(range(_LONGEST_SIDE), saved, lo=1, key=partial(made, axis))
        multiple = -(-least // saved) * saved  # under a stride several lengths fit, and this is the likeliest
        found[axes[axis]] = multiple if made(axis, multiple) == saved else least
    return found if max(found.values()) < _LONGEST_SIDE else {}
