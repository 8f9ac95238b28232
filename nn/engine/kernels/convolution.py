"""Every convolution, full convolution and linear layer as a few products, chosen by a model of their time.

Along each axis the outputs fall into phases, whose members read the same taps at a regular step. A full convolution
has a phase for each step of its stride. A part is one phase of every axis, and is one call of a kernel.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import product
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from nn.engine.codegen.target import Target
from nn.engine.kernels import direct, winograd
from nn.engine.kernels.elementwise import Expression, Output, copy
from nn.engine.kernels.tasks import MOST_ROWS, WORTH_A_VARIANT, Launch, parts
from nn.engine.kernels.tiles import Tile, best_tile
from nn.engine.views import View
from nn.ops import Window

_CALL_CYCLES = 3000
_FLOAT_CYCLES = 0.8  # to fetch a weight from beyond the level-2 cache
_PACKING_CYCLES = 3
_MOST_DILATED_PHASES = 4
_UNUSED = -1


class Axis(NamedTuple):
    """The geometry along one axis."""

    inputs: int
    outputs: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    transposed: bool

    def reads(self, output: int) -> dict[int, int]:
        """The tap that an output applies at each position of the input, which may lie in the padding."""
        if not self.transposed:
            return {output * self.stride - self.padding + tap * self.dilation: tap for tap in range(self.kernel)}
        places = {tap: output + self.padding - tap * self.dilation for tap in range(self.kernel)}
        return {place // self.stride: tap for tap, place in places.items() if place % self.stride == 0}


@dataclass(frozen=True)
class Phase:
    """Output `start + step * i + p`, for i below `count` and p below `spread`, reads `offset + stride * i`.

    `taps` has a row for each offset: its tap for each p. With more than one of Winograd's `points`, a row instead has
    the taps at the offset and at the next few strides after it.
    """

    start: int
    step: int
    count: int
    spread: int
    stride: int
    offsets: tuple[int, ...]
    taps: tuple[tuple[int, ...], ...]
    points: int = 1

    @property
    def tile_size(self) -> int:
        return 1 if self.points == 1 else self.points + 1 - len(self.taps[0])

    @property
    def tiles(self) -> int:
        return parts(self.count, self.tile_size)

    @property
    def last_read(self) -> int:
        return self.offsets[-1] + self.stride * ((self.tiles - 1) * self.tile_size + self.points - 1)

    def mixing(self, kernel: int) -> Any:
        """points x offsets x spread x taps: how the packed weights follow from the given ones."""
        chosen = np.array(self.taps)[..., None] == np.arange(kernel)
        if self.points == 1:
            return chosen[None] * 1.0
        return np.einsum("pr,ork->pok", winograd.weight_transform(self.points, chosen.shape[1]), chosen)[:, :, None]


def _phase(axis: Axis, start: int, step: int, count: int, spread: int = 1) -> Phase:
    """Leaves out the taps that meet nothing but padding."""
    stride = step // axis.stride if axis.transposed else step * axis.stride
    reads = [axis.reads(start + p) for p in range(spread)]
    offsets = sorted({at for taps in reads for at in taps if at < axis.inputs and at + stride * (count - 1) >= 0})
    if not offsets:
        return Phase(start, step, count, spread, 0, (0,), ((_UNUSED,) * spread,))
    taps = tuple(tuple(taps.get(offset, _UNUSED) for taps in reads) for offset in offsets)
    return Phase(start, step, count, spread, stride, tuple(offsets), taps)


def _interleaved(axis: Axis, step: int, start: int = 0) -> list[Phase]:
    firsts = range(start, min(start + step, axis.outputs))
    return [_phase(axis, first, step, parts(axis.outputs - first, step)) for first in firsts]


def _spread(axis: Axis, period: int, spread: int) -> list[Phase]:
    """Several outputs side by side in a vector, where one has too few channels to fill it."""
    count = axis.outputs // spread
    return [_phase(axis, 0, spread, count, spread), *_interleaved(axis, period, count * spread)]


def _transformed(phase: Phase, points: int) -> Phase:
    """The phase with the fewest products at this many points, which may be the direct one."""

    def in_pieces(length: int) -> Phase:
        left, offsets, taps = {at: row[0] for at, row in zip(phase.offsets, phase.taps)}, [], []
        while left:
            offsets.append(min(left))
            taps.append(tuple(left.pop(offsets[-1] + phase.stride * i, _UNUSED) for i in range(length)))
        return replace(phase, offsets=tuple(offsets), taps=tuple(taps), points=points)

    options = [phase, *map(in_pieces, range(2, points))]
    return min(options, key=lambda option: option.tiles * len(option.offsets) * option.points)


class Part(NamedTuple):
    phases: tuple[Phase, ...]
    tile: Tile
    cycles: float

    def mixing(self, axes: tuple[Axis, ...]) -> Any:
        """sums x spread x taps, as `tiles.pack` takes it."""
        whole = reduce(np.kron, [phase.mixing(axis.kernel) for phase, axis in zip(self.phases, axes)])
        return whole.reshape(-1, *whole.shape[2:])


@dataclass(frozen=True)
class Convolution:
    """The sizes of a layer, with three spatial axes. `channels` and `outputs` are those of one group."""

    samples: int
    groups: int
    channels: int
    outputs: int
    axes: tuple[Axis, ...]
    keeps_ties: bool
    packs_each_run: bool


def _part(layer: Convolution, phases: tuple[Phase, ...], target: Target) -> Part:
    rows, points = layer.samples * prod(phase.tiles for phase in phases), prod(phase.points for phase in phases)
    pieces, spread = prod(len(phase.offsets) for phase in phases), phases[-1].spread
    columns, depth = layer.outputs * spread, pieces * layer.channels
    tile = best_tile(rows, columns, target, in_one_panel=spread > 1)
    if spread == 1 and tile.cycles(rows, columns, depth) < WORTH_A_VARIANT:
        tile = best_tile(MOST_ROWS, 2 * target.lanes, target)
    work = points * tile.cycles(rows, columns, depth)
    weights = points * depth * parts(columns, tile.width) * tile.width
    fetching, packing = weights * _FLOAT_CYCLES, weights * _PACKING_CYCLES * layer.packs_each_run
    if points > 1:
        transformed = pieces * parts(layer.channels, tile.lanes) + parts(columns, tile.lanes)
        work += rows * (points * transformed * 5 + 100)
        if fetching > 1 << 17:
            fetching *= parts(rows, winograd.block_height(rows, points, depth, columns, tile))
    stores = layer.samples * prod(phase.count for phase in phases) * spread * parts(layer.outputs, tile.lanes)
    cycles = max(work, fetching) + min(work, fetching) / 2 + 2 * stores + packing
    return Part(phases, tile, layer.groups * cycles + _CALL_CYCLES)


def _candidates(layer: Convolution, target: Target) -> Iterator[list[list[Phase]]]:
    """Ways to cut each axis into phases."""
    periods = [axis.stride if axis.transposed else 1 for axis in layer.axes]
    plain = [
        _interleaved(axis, axis.outputs if axis.transposed and axis.inputs == 1 else period)
        for axis, period in zip(layer.axes, periods)
    ]
    yield plain
    last = layer.axes[-1]
    widest = min((4 if last.transposed else 2) * target.lanes // layer.outputs, last.outputs) if last.kernel > 1 else 0
    for spread in range(max(periods[-1], 2), widest + 1, periods[-1]):
        yield [*plain[:-1], _spread(last, periods[-1], spread)]
    if layer.keeps_ties or layer.groups > 1 or all(axis.kernel == 1 for axis in layer.axes):
        return
    undilated = [
        _interleaved(axis, axis.dilation) if not axis.transposed and axis.dilation <= _MOST_DILATED_PHASES else phases
        for axis, phases in zip(layer.axes[1:], plain[1:])
    ]
    for points in (6, 6), (4, 4), (4, 6), (1, 6):
        pairs = zip(undilated, points)
        yield [plain[0], *[[_transformed(phase, count) for phase in phases] for phases, count in pairs]]


@lru_cache(256)
def fastest_parts(layer: Convolution, target: Target) -> tuple[Part, ...]:
    """The choice follows from the sizes and the processor alone, so a layer always rounds the same way."""
    ways = [tuple(_part(layer, phases, target) for phases in product(*cut)) for cut in _candidates(layer, target)]
    return min(ways, key=lambda way: sum(part.cycles for part in way))


def margins(layer: Convolution, chosen: tuple[Part, ...]) -> list[tuple[int, int]]:
    """The zeros that the parts read before and after each axis."""
    return [
        (
            max(0, *[-phase.offsets[0] for phase in phases]),
            max(0, *[phase.last_read + 1 - axis.inputs for phase in phases]),
        )
        for axis, phases in zip(layer.axes, zip(*[part.phases for part in chosen]))
    ]


def launch(part: Part, x: Expression, before: list[int], weights: View, out: Output) -> list[Launch]:
    """`x` and `out` are samples x three spatial axes x channels, and `x` has `before` zeros ahead of each axis."""
    phases = part.phases

    def first_pixels(view: View) -> View:
        for axis, phase in enumerate(phases, 1):
            reach = (phase.last_read - phase.offsets[-1]) // max(phase.stride, 1) + 1
            count = phase.count if phase.points == 1 else reach
            view = view.sliced(axis, before[axis - 1] + phase.offsets[0], count, phase.stride)
        return view

    def results(view: View) -> View:
        neighbours = view.strides[3]
        for axis, phase in enumerate(phases, 1):
            view = view.sliced(axis, phase.start, phase.count, phase.step)
        if is_direct:
            return view.restrided(
                (*view.shape[:4], phases[-1].spread, view.shape[4]), (*view.strides[:4], neighbours, view.strides[4])
            )
        return view

    is_direct = all(phase.points == 1 for phase in phases)
    strides = (0, 0, 0) if x.steps else x.operands[0].strides[1:4]
    offsets = [
        sum((at - phase.offsets[0]) * stride for at, phase, stride in zip(corner, phases, strides))
        for corner in product(*[phase.offsets for phase in phases])
    ]
    x, out = x.map(first_pixels), out.map(results)
    if is_direct:
        return [direct.convolve(x, offsets, weights, out, part.tile, part.cycles)]
    points, size = (phases[1].points, phases[2].points), (phases[1].tile_size, phases[2].tile_size)
    return winograd.convolve(x.operands[0], offsets, weights, out, part.tile, part.cycles, points, size)


def weight_gradient(x: View, grad: View, window: Window, out: Output, target: Target) -> Iterator[Launch]:
    """A product whose rows are the taps of each input channel, and whose weights are the lines of `grad`.

    `x` is padded already. It and `grad` are samples x channels x spatial axes, and `out` has the outputs last.
    """
    (samples, outputs, *counts), steps = grad.shape, x.strides[2:]
    patches = x.restrided(
        (x.shape[1], *window.kernel, samples, *counts),
        (x.strides[1], *map(mul, steps, window.dilation), x.strides[0], *map(mul, steps, window.stride)),
    )
    if not patches.is_adjacent_along(-1):
        yield copy(patches, patches := View.dense(patches.shape))
    lines, axes = prod([samples, *counts[:-1]]), 1 + window.rank
    tile = best_tile(prod(patches.shape[:axes]), outputs, target)
    packed = View.dense((1, parts(outputs, tile.width), lines, counts[-1], tile.width))
    for panel in range(packed.shape[1]):
        source = grad.sliced(1, panel * tile.width, min(outputs - panel * tile.width, tile.width)).with_last(1)
        rows = packed.picked(1, panel).reshaped((samples, *counts, tile.width))
        assert rows
        if source.shape[-1] < tile.width:
            yield copy(0.0, rows)
        yield copy(source, rows.sliced(-1, 0, source.shape[-1]))
    offsets = [sum(map(mul, line, patches.strides[axes:])) for line in np.ndindex(patches.shape[axes:-1])]
    starts = patches.restrided((*patches.shape[:axes], counts[-1]), (*patches.strides[:axes], 1))
    cycles = tile.cycles(prod(patches.shape[:axes]), outputs, lines * counts[-1])
    out = out.map(lambda view: view.with_rank(axes + 2, axes))
    yield direct.convolve(Expression((starts,)), offsets, packed, out, tile, cycles)
