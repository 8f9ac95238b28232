"""Guesses at the shape of a model's input, from the activations saved with it and from its first layers.

Recording the model tells whether one is right.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, product
from typing import Any

from nn.contrib.recurrent import ExplicitState
from nn.core import Module
from nn.core.nested import is_table, leaves, mapped
from nn.export.expected import BATCH, Guess, expected_by
from nn.graph import gModule
from nn.modules.containers import Parallel, ParallelTable
from nn.torch import Tensor

Sizes = tuple[Any, ...]

_USUAL_SIDES = (64, 32, 28, 224, 256, 128, 227, 299, 48, 40, 24, 16, 8)
_SIDES = tuple(dict.fromkeys(chain(_USUAL_SIDES, range(63, 0, -1), range(64, 256, 2), range(256, 1025, 16))))
_FREE_SIZES = {"depth": (16, 8, 4), "side": _SIDES, "time": (8, *_SIDES)}
_MOST_FILLERS = 6


def guesses(model: Module) -> Iterator[tuple[Any, bool]]:
    """Guesses or tables of them, the likeliest first, each with whether the output should show a batch of `BATCH`."""
    for stored in _stored_inputs(model):
        yield _changed(stored, lambda sizes: (BATCH, *sizes[1:])), True
        yield _changed(stored, lambda sizes: (BATCH, *sizes)), True
        yield stored, False
    forms = list(_forms(model))
    others = [_changed(form, change) for change in _other_batches(model) for form in forms[:1]]
    for form, batched in [*product(forms, [True]), *product(others + forms, [False])]:
        yield from ((filled, batched) for filled in _filled(form, model))
    if not forms:  # then no layer cares for sizes, and an output shows the rank
        yield from ((stored, False) for stored in _shapes_of([module.output for module in _leading(model)][::-1]))
        for family, rank in ("Spatial", 2), ("Volumetric", 3):
            if any(family in module.typename() for module in model.listModules()):
                yield Guess((BATCH, 3, *[32] * rank)), False


def _changed(guess: Any, change: Callable[[Sizes], Sizes]) -> Any:
    return mapped(lambda leaf: Guess(change(leaf.sizes)), guess)


def _with_batch(batch: int, axis: int, sizes: Sizes) -> Sizes:
    rest = [size for size in sizes[:2] if size == "time"] if "time" in sizes else sizes[1:2]
    return (*rest[:axis], batch, *rest[axis:], *sizes[2:])


def _other_batches(model: Module) -> Iterator[Callable[[Sizes], Sizes]]:
    """The batch that a remembered state may have, before time or after it, and then no batch at all."""
    for stored in _shapes_of([layer.output for layer in ExplicitState(model).layers()[:1]]):
        for batch, axis in product(leaves(stored)[0].sizes[:-1], (0, 1)):
            yield partial(_with_batch, batch, axis)
    yield lambda sizes: sizes[1:] or sizes


# Saved activations


def _leading(module: Module) -> Iterator[Module]:
    """The module and those inside it that get its input as it is."""
    yield module
    if module.modules and not isinstance(module, (gModule, Parallel, ParallelTable)):
        yield from _leading(module.modules[0])


def _stored_inputs(model: Module) -> Iterator[Any]:
    for module in _leading(model):
        seen = (module.innode.data.input or []) if isinstance(module, gModule) else []
        yield from _shapes_of([seen[0] if len(seen) == 1 else seen, getattr(module, "gradInput", None)])


def _shapes_of(buffers: list[Any]) -> Iterator[Any]:
    for buffer in buffers:
        found = leaves(buffer)
        if found and all(isinstance(leaf, Tensor) and leaf.nElement() for leaf in found):
            yield mapped(lambda tensor: Guess(tensor.shape), buffer)


def _stored_map(model: Module) -> tuple[int, int] | None:
    """A height and width from which the first window would make the output that its layer holds."""
    layer: Any = next((module for module in model.listModules() if "kH" in module), None)
    if layer is None or not isinstance(layer.output, Tensor) or layer.output.dim() not in (3, 4):
        return None

    def side(count: int, axis: str) -> int:
        stride, padding = getattr(layer, f"d{axis}", None) or 1, getattr(layer, f"pad{axis}", None) or 0
        least = (count - 1) * stride + layer[f"k{axis}"] - 2 * padding
        if "Full" in layer.typename():
            return max(1, int(count - layer[f"k{axis}"] + 2 * padding) // stride + 1)
        return max(1, int(count * stride if least <= count * stride < least + stride else least))

    return side(layer.output.shape[-2], "H"), side(layer.output.shape[-1], "W")


# First layers


def _forms(model: Module) -> Iterator[Any]:
    """What is expected, and what the weightless layers at the head of a model might have made that from."""
    expected = expected_by(model)
    known = list(dict.fromkeys(leaves(expected))) if expected else []
    if is_table(expected):
        # An entry that no layer tells is mostly like another, or else is added to some layer's output.
        made = [Guess((BATCH, *m.weight.shape[:1])) for m in model.listModules() if isinstance(m.weight, Tensor)]
        fillers = list(dict.fromkeys(known + made))[:_MOST_FILLERS]
        tables = [_completed(expected, filler) for filler in fillers]
        steps = [_changed(table, lambda sizes: sizes[:1] if sizes[1:] == ("time",) else sizes) for table in tables]
        yield from {repr(table): table for table in steps + tables}.values()
    for leaf in known[:1]:
        yield leaf
        if not ExplicitState(model).layers():  # or else two steps would pass for the length of a sequence
            yield [leaf, leaf]
        if len(leaf.sizes) == 2:
            yield Guess((BATCH, "time", leaf.sizes[1]))
        if len(leaf.sizes) == 3:
            yield Guess((leaf.sizes[0], leaf.sizes[2], leaf.sizes[1]))


def _completed(table: Any, filler: Guess) -> Any:
    return [_completed(item, filler) for item in table] if is_table(table) else table or filler


def _filled(form: Any, model: Module) -> Iterator[Any]:
    """The form with numbers for its free sizes."""
    names = [name for name in _FREE_SIZES if any(name in leaf.sizes for leaf in leaves(form))]
    if names == ["side"] and (stored := _stored_map(model)):
        yield _changed(form, lambda sizes: (*sizes[:-2], *stored) if sizes[-2:] == ("side", "side") else sizes)
    for numbers in product(*[_FREE_SIZES[name] for name in names]):
        yield _changed(form, partial(_substituted, dict(zip(names, numbers))))


def _substituted(numbers: dict[str, int], sizes: Sizes) -> Sizes:
    return tuple(numbers.get(size, size) for size in sizes)
