"""The heart of every matrix product: a tile of sums in registers, and weights packed in panels as wide as the tile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from nn.engine.codegen.compiler import kernel
from nn.engine.codegen.language import (
    Integer,
    Value,
    Variable,
    apply,
    filled,
    fma,
    lanes,
    loop,
    select,
    smaller,
    vectors,
    when,
)
from nn.engine.codegen.memory import Pointer, Strided
from nn.engine.codegen.target import Target
from nn.engine.kernels.tasks import LINE, Launch, Split, parts
from nn.engine.views import Region, View

_MOST_ROWS = 9  # each needs a general register
_MOST_VECTORS = 4


@dataclass(frozen=True)
class Tile:
    """`rows` x `vectors` sums. Each step fetches `prefetches` lines of the weights that come next."""

    rows: int
    vectors: int
    lanes: int
    prefetches: int = 0

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def step_cycles(self) -> float:
        """A core does two multiplications and two loads in a cycle, and a multiplication takes four."""
        products, loads = self.rows * self.vectors, self.rows + self.vectors
        return max(products / 2, (loads + 1) / 2, 4) + loads / 8

    def cycles(self, rows: int, columns: int, depth: int) -> float:
        tiles = parts(rows, self.rows) * parts(columns, self.width)
        return tiles * (depth * self.step_cycles + self.rows * self.vectors + 20)

    def prefetching(self, rows: int) -> Tile:
        """For weights that come from afar, and are each used by this many rows."""
        lines = parts(self.width, LINE)
        return replace(self, prefetches=1 if parts(rows, self.rows) >= lines else parts(lines, 1 + (rows > self.rows)))

    def zeros(self) -> list[list[Variable]]:
        return [[Variable(filled(0)) for _ in range(self.vectors)] for _ in range(self.rows)]

    def accumulate(
        self, sums: list[list[Variable]], rows: list[Pointer], weights: Pointer, depth: Value, ahead: Pointer, pace: Any
    ) -> None:
        """Adds the product of runs of `depth` floats with as many rows of a panel.

        Weights from memory would stall the first tile that uses them. So each tile fetches a part of the next ones,
        from `ahead` on and `pace` floats a step.
        """
        fetched, used = Variable(ahead.address), Variable(weights.address)
        for k in loop(depth, turns=500):
            ahead, weights = replace(ahead, address=fetched.value), replace(weights, address=used.value)
            fetched.value, used.value = (ahead + pace).address, (weights + self.width).address
            for line in range(self.prefetches):
                (ahead + line * LINE).prefetch()
            columns = [(weights + vector * self.lanes).load() for vector in range(self.vectors)]
            for row, row_sums in zip(rows, sums):
                x = filled(row[k])
                for column, total in zip(columns, row_sums):
                    total.value = fma(x, column, total.value)

    def load(self, sums: list[list[Variable]], place: Pointer, pitch: Integer) -> None:
        for row, row_sums in enumerate(sums):
            for vector, total in enumerate(row_sums):
                total.value = (place + row * pitch + vector * self.lanes).load()

    def store(self, sums: list[list[Variable]], place: Pointer, pitch: Integer) -> None:
        for row, row_sums in enumerate(sums):
            for vector, total in enumerate(row_sums):
                (place + row * pitch + vector * self.lanes).store(total.value)


@lru_cache(1024)
def best_tile(rows: int, columns: int, target: Target, *, in_one_panel: bool = False) -> Tile:
    """The fastest tile that leaves a register for each vector of weights, and one for the input."""
    needed = parts(columns, target.lanes)
    tiles = [
        Tile(height, count, target.lanes)
        for count in ([needed] if in_one_panel else range(min(needed, _MOST_VECTORS), 0, -1))
        for height in range(1, min((target.registers - 1) // count - 1, _MOST_ROWS, rows) + 1)
    ]
    return min(tiles, key=lambda tile: tile.cycles(rows, columns, 256))


@kernel
def _pack(
    task: Value,
    weight: Strided,
    terms: Any,
    packed: Strided,
    spread: Value,
    smallest: Value,
    taps: Strided,
    split: Split,
) -> None:
    used, starts, sources, factors = terms
    _, panels, sums, _, width = packed.shape
    panel, _, start, stop = split.part(task)
    filters, panel_rows = weight.at(panel // panels), packed.at(panel // panels, panel % panels)
    first = panel % panels * width
    count = smaller(weight.shape[-1] - first, width)
    for channel in loop(start, stop):
        with when(count < width):
            for row in loop(sums):
                for column in loop(0, width, lanes()):
                    panel_rows.at(row, channel).store(column, filled(0))
        for column, mask in vectors(count):
            for tap in loop(used.shape[0]):
                given = filters.at(channel, used[tap]).load(first + column, mask)
                taps.store(tap * lanes(), select(apply("fabs", given) < smallest, 0, given))
            for row in loop(sums):
                for copy in loop(spread):
                    total, number = Variable(filled(0)), row * spread + copy
                    for term in loop(starts[number], starts[number + 1]):
                        total.value = fma(taps.load(sources[term] * lanes()), factors[term], total.value)
                    panel_rows.at(row, channel).store(copy * count + column, total.value, mask)


def packed_shape(weight: View, sums: int, tile: Tile) -> tuple[int, ...]:
    groups, channels, _, outputs = weight.shape
    return groups, parts(outputs, tile.width), sums, channels, tile.width


def pack(weight: View, mixing: Any, packed: View, smallest: float) -> Launch:
    """Packs weights of groups x channels x taps x outputs as groups x panels x sums x channels x a tile's width.

    `mixing` is sums x spread x taps, and says how much of each tap goes into each sum. A spread above 1 puts that
    many sets of outputs side by side in the one panel. Weights below `smallest` become zero.
    """
    used = np.flatnonzero(mixing.any((0, 1))) if mixing.any() else np.zeros(1, np.int64)
    matrix = mixing[..., used].reshape(-1, len(used))
    rows, sources = np.nonzero(matrix)
    starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
    terms = used, starts, np.append(sources, 0), np.append(matrix[rows, sources], 0).astype(np.float32)
    groups, panels, _, channels, _ = packed.shape
    split = Split.even(groups * panels, channels, cycles := 2.0 * weight.size + packed.size / 2, most_rows=1)
    taps = View.dense((len(used) * LINE,), region=Region.SCRATCH)
    return Launch(
        _pack(weight, tuple(map(View.of, terms)), packed, mixing.shape[1], smallest, taps, split), split.tasks, cycles
    )
