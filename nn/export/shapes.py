"""Guesses at the shape of a model's input, from the activations saved with it and from its first layers.

A guess is a tuple of sizes, or a table of guesses. Recording the model tells whether one is right.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from nn.contrib.recurrent import BiSequencer, ExplicitState, Sequencer, TemporalAdapter
from nn.contrib.recurrent.sequences import SequenceLayer
from nn.core import Module
from nn.core.nested import entries, is_table, leaves, mapped
from nn.errors import Error
from nn.graph import gModule
from nn.modules.containers import ParallelTable
from nn.torch import Tensor

BATCH = 2  # Torch7 often drops a batch of one, which would pin the export to it
_USUAL_SIDES = (64, 32, 28, 224, 256, 128, 227, 299)
_SIDES = tuple(
    dict.fromkeys([*_USUAL_SIDES, *range(48, 0, -8), *range(63, 0, -1), *range(64, 256, 2), *range(256, 1025, 16)])
)
_FREE_SIZES = {"depth": (16, 8, 4), "side": _SIDES, "time": (8, *_SIDES)}


@dataclass(frozen=True)
class Guess:
    """One tensor's sizes, of which some may be the names of `_FREE_SIZES`."""

    sizes: tuple[Any, ...]


def guesses(model: Module) -> Iterator[tuple[Any, bool]]:
    """Guesses, the likeliest first, each with whether it has a batch of `BATCH` that the output should show."""
    for stored in _stored_inputs(model):
        yield _changed(stored, lambda sizes: (BATCH, *sizes[1:])), True
        yield _changed(stored, lambda sizes: (BATCH, *sizes)), True
        yield stored, False
    forms = list(_forms(_expected_by(model)))
    others = [_changed(form, change) for form in forms[:1] for change in _other_batches(model)]
    for form, batched in [*product(forms, [True]), *product(others + forms[:1], [False])]:
        yield from ((filled, batched) for filled in _filled(form, model))
    if not forms:  # then no layer cares for sizes, and the output shows the rank
        yield from ((stored, False) for stored in _shapes_of([module.output for module in _leading(model)][::-1]))
        if "Spatial" in str(model):
            yield Guess((BATCH, 3, *_SIDES[:1] * 2)), False


def _changed(guess: Any, change: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> Any:
    return mapped(lambda leaf: Guess(change(leaf.sizes)), guess)


def _other_batches(model: Module) -> Iterator[Callable[[tuple[Any, ...]], tuple[Any, ...]]]:
    """Changes to the batch of a state that is remembered, before time or after it, and to no batch at all."""
    with suppress(Error):  # a layer that has never run
        if state := leaves([layer.last_state() for layer in ExplicitState(model).layers()]):
            batch = getattr(state[0], "shape", ())[:1]
            yield lambda sizes: (*batch, *sizes[1:])
            yield lambda sizes: (*sizes[1:2], *batch, *sizes[2:])
    yield lambda sizes: sizes[1:] or sizes


def _leading(module: Module) -> Iterator[Module]:
    """The module and those inside it that get its input as it is."""
    yield module
    if module.modules and not isinstance(module, (gModule, ParallelTable)):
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
    """A height and width from which the first convolution would make the output that it holds."""
    layer: Any = next((module for module in model.listModules() if "kH" in module), None)
    if layer is None or not isinstance(layer.output, Tensor) or layer.output.dim() not in (3, 4):
        return None

    def side(count: int, axis: str) -> int:
        stride, padding = getattr(layer, f"d{axis}", None) or 1, getattr(layer, f"pad{axis}", None) or 0
        least = (count - 1) * stride + layer[f"k{axis}"] - 2 * padding
        return int(count * stride if least <= count * stride < least + stride else least)

    return side(layer.output.shape[-2], "H"), side(layer.output.shape[-1], "W")


def _expected_by(module: Module) -> Any:
    """What the first layer that cares expects, with None for an entry of a table that no layer tells."""
    if (sizes := _sizes_for(module)) is not None:
        return Guess((BATCH, *sizes))
    if isinstance(module, gModule):
        return _expected_by_graph(module)
    if isinstance(module, ParallelTable):
        parts = list(map(_expected_by, module.modules))
        return parts if any(parts) else None
    children = (child for _, child in module.children() if isinstance(child, Module))
    found = next(filter(None, map(_expected_by, children)), None)
    if (
        isinstance(module, (BiSequencer, Sequencer, TemporalAdapter))
        and isinstance(found, Guess)
        and "time" not in found.sizes
    ):
        return Guess((BATCH, "time", *found.sizes[1:]))
    return found


def _sizes_for(layer: Module) -> tuple[Any, ...] | None:
    """The sizes of one sample, by the fields and the names that Torch7's classes have in common."""
    name, weight = layer.typename(), getattr(layer, "weight", None)
    maps = ("depth", "side", "side") if "Volumetric" in name else ("side", "side")
    if "LookupTable" in name:
        return ("time",)
    if "inputFrameSize" in layer:
        return ("time", layer["inputFrameSize"])
    if "nInputPlane" in layer:
        return (layer["nInputPlane"], *maps)
    if "running_mean" in layer:
        return (layer["running_mean"].nElement(), *maps[: getattr(layer, "nDim", 4) - 2])
    for field in "inputSize", "inputsize", "input_dim":
        if field in layer and isinstance(layer[field], int):
            return ("time", layer[field]) if isinstance(layer, SequenceLayer) else (layer[field],)
    if "OneHot" in name:
        return ()
    if "Linear" in name and isinstance(weight, Tensor) and weight.dim() == 2:
        return (weight.shape[1],)
    return None


def _expected_by_graph(graph: gModule) -> Any:
    def following(node: Any) -> Any:
        while True:
            if node.data.module is not None and (found := _expected_by(node.data.module)):
                return found
            consumers = [consumer for consumer in _consumers(node) if len(consumer.data.mapindex) == 2]
            if len(consumers) != 1:
                return next(filter(None, map(following, consumers)), None)
            [node] = consumers

    if (graph.nInputs or 1) == 1:
        return following(graph.innode)
    selectors = [node for split in _consumers(graph.innode) for node in [split, *_consumers(split)]]
    found = {node.data.selectindex: following(node) for node in reversed(selectors) if node.data.selectindex}
    return [found.get(place) for place in range(1, len(found) + 1)] if any(found.values()) else None


def _consumers(node: Any) -> list[Any]:
    return [item for key, item in entries(node.children_) if isinstance(key, int)]


def _forms(expected: Any) -> Iterator[Any]:
    """What is expected, and what the weightless layers at the head of a model might have made it from."""
    known = list(dict.fromkeys(leaves(expected))) if expected else []
    if is_table(expected):
        yield from (_completed(expected, sibling) for sibling in (known if _has_gaps(expected) else known[:1]))
    for leaf in known[:1]:
        yield leaf
        yield [leaf, leaf]
        if len(leaf.sizes) == 2:
            yield Guess((BATCH, "time", leaf.sizes[1]))
        if len(leaf.sizes) == 3:
            yield Guess((BATCH, leaf.sizes[2], leaf.sizes[1]))


def _has_gaps(table: Any) -> bool:
    return table is None or (is_table(table) and any(map(_has_gaps, table)))


def _completed(table: Any, sibling: Guess) -> Any:
    return [_completed(item, sibling) for item in table] if is_table(table) else table or sibling


def _filled(form: Any, model: Module) -> Iterator[Any]:
    """The form with numbers for its free sizes."""
    names = [name for name in _FREE_SIZES if any(name in leaf.sizes for leaf in leaves(form))]
    if names == ["side"] and (stored := _stored_map(model)):
        yield _changed(form, lambda sizes: (*sizes[:-2], *stored) if sizes[-1] == "side" else sizes)
    for numbers in product(*[_FREE_SIZES[name] for name in names]):
        yield _changed(form, partial(_substituted, dict(zip(names, numbers))))


def _substituted(numbers: dict[str, int], sizes: tuple[Any, ...]) -> tuple[int, ...]:
    return tuple(numbers.get(size, size) for size in sizes)
