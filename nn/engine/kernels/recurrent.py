"""The steps of LSTMs, GRUs and plain RNNs, as `nn.ops.recurrent` defines them.

The product with the input is taken beforehand, for all steps at once. A task multiplies some samples' state by the
weights of some units, with all their gates, and applies the cell to them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nn.engine.codegen.compiler import kernel
from nn.engine.codegen.language import FiniteCheck, Mask, Value, fma, loop, select, smaller, vectors
from nn.engine.codegen.memory import Strided
from nn.engine.codegen.target import Target
from nn.engine.kernels.maths import relu, sigmoid, tanh
from nn.engine.kernels.tasks import LINE, Launch, Split, parts, task_count
from nn.engine.kernels.tiles import Tile, best_tile
from nn.engine.views import Region, View, aligned
from nn.ops.threads import thread_count

_MOST_UNITS = 256
_NEAR_FLOATS = 80 << 10  # so few weights stay in each core's level-2 cache
_FEWEST_SAMPLES = 4
_MOST_SAMPLES = 48


class _Units(NamedTuple):
    """Some units of one sample in rows of vectors, such as the parts of its state."""

    rows: Strided
    unit: Value
    mask: Mask

    def get(self, row: int) -> Value:
        return self.rows.at(row).load(self.unit, self.mask)

    def set(self, row: int, value: Value) -> None:
        self.rows.at(row).store(self.unit, value, self.mask)


# A cell gets each gate's products with the input and with the state, the history from this step on, the memory that
# is carried along, and the peepholes.


def _plain(activation: Callable[[Value], Value]) -> Callable[..., None]:
    return lambda a, b, h, *_: h.set(1, activation(a[0] + b[0]))


def _lstm(a: list[Value], b: list[Value], h: _Units, memory: _Units, peepholes: _Units | None) -> None:
    def gate(total: Value, peephole: int, cell: Value) -> Value:
        return sigmoid(fma(peepholes.get(peephole), cell, total) if peepholes else total)

    (i, f, g, o), c = map(Value.__add__, a, b), memory.get(0)
    c = gate(f, 1, c) * c + gate(i, 0, c) * tanh(g)
    memory.set(0, c)
    h.set(1, gate(o, 2, c) * tanh(c))


def _gru(a: list[Value], b: list[Value], h: _Units, *_: Any) -> None:
    r, z = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
    h.set(1, (1 - z) * tanh(a[2] + r * b[2]) + z * h.get(0))


def _gru_gates(a: list[Value], b: list[Value], h: _Units, memory: _Units, *_: Any) -> None:
    memory.set(0, sigmoid(a[0] + b[0]) * h.get(0))
    memory.set(1, sigmoid(a[1] + b[1]))


def _gru_update(a: list[Value], b: list[Value], h: _Units, memory: _Units, *_: Any) -> None:
    z = memory.get(1)
    h.set(1, (1 - z) * tanh(a[0] + b[0]) + z * h.get(0))


_STAGES: dict[str, list[tuple[Any, range]]] = {
    "tanh": [(_plain(tanh), range(1))],
    "relu": [(_plain(relu), range(1))],
    "lstm": [(_lstm, range(4))],
    "gru": [(_gru, range(3))],
    "gru_reset_first": [(_gru_gates, range(2)), (_gru_update, range(2, 3))],
}
"""Each stage of a step, with its gates. A second stage multiplies the first row of the memory, and not the state."""


@kernel
def _step(
    task: Value, source: Strided, weights: Strided, drive: Strided, bias: Strided, history: Strided, memory: Strided,
    peepholes: Strided | None, split: Split, products: Strided, *, cell: str, stage: int, tile: Tile,
) -> None:  # fmt: skip
    (apply, gates), check = _STAGES[cell][stage], FiniteCheck()
    time, hidden = task // split.tasks, source.shape[-1]
    first, count, start, stop = split.part(task % split.tasks)
    for turn in loop(weights.shape[1]):
        # Every other step goes backwards, and so begins with the weights that are still in the cache.
        panel = select(time % 2 > 0, weights.shape[1] - 1 - turn, turn)
        matrix = weights.at(start // split.width, panel).pointer
        for top in loop(0, count, tile.rows):
            rows = [source.at(time, first + smaller(top + row, count - 1)).pointer for row in range(tile.rows)]
            sums = tile.zeros()
            tile.accumulate(sums, rows, matrix, hidden, matrix, 0)
            tile.store(sums, products.at(top).pointer + panel * tile.width, products.strides[0])
    for row in loop(count):
        sample = first + row
        for unit, mask in vectors(start, stop):
            a = [drive.at(time, sample).load(gate * hidden + unit, mask) for gate in gates]
            b = [
                check.see(products.at(row).load(place * split.width + unit - start, mask))
                + bias.load(gate * hidden + unit, mask)
                for place, gate in enumerate(gates)
            ]
            steps = history.at(sample).moved(0, time * history.strides[1])
            holes = peepholes and _Units(peepholes, unit, mask)
            apply(a, b, _Units(steps, unit, mask), _Units(memory.at(sample), unit, mask), holes)
    check.conclude()


def _packed(weight: Any, units: int, tile: Tile) -> View:
    """gates x hidden x hidden as blocks of units x panels x hidden x a tile's width."""
    gates, hidden, _ = weight.shape
    blocks, panels = parts(hidden, units), parts(gates * units, tile.width)
    weight = np.pad(weight, [(0, 0), (0, blocks * units - hidden), (0, 0)]).reshape(gates, blocks, units, hidden)
    weight = weight.swapaxes(0, 1).reshape(blocks, gates * units, hidden)
    weight = np.pad(weight, [(0, 0), (0, panels * tile.width - gates * units), (0, 0)])
    packed = aligned((blocks, panels, hidden, tile.width))
    packed[...] = weight.reshape(blocks, panels, tile.width, hidden).swapaxes(2, 3)
    return View.of(packed)


def recur(
    cell: str, drive: View, weight: Any, bias: View, peepholes: View | None, history: View, memory: View, target: Target
) -> Iterator[Launch]:
    """Fills a history of time + 1 x samples x hidden from its first step. `memory` is samples x 2 x hidden."""
    (steps, samples, _), hidden = drive.shape, history.shape[-1]
    launches = []
    for stage, (_, gates) in enumerate(_STAGES[cell]):
        cycles = samples * hidden * len(gates) * (hidden / target.lanes / 2 + 2)
        tasks = min(task_count(cycles), thread_count())
        # A thread with samples of its own never waits for a state from another core's cache.
        shares_samples = len(gates) * hidden**2 <= _NEAR_FLOATS and samples >= _FEWEST_SAMPLES * tasks
        units = min(parts(parts(hidden, 1 if shares_samples else tasks), LINE) * LINE, _MOST_UNITS)
        blocks = max(parts(samples, _MOST_SAMPLES), parts(tasks, parts(hidden, units)))
        split = Split.of(samples, hidden, parts(samples, blocks), units, shares_columns=True)
        tile = best_tile(split.height, len(gates) * units, target)
        weights = _packed(weight.reshape(-1, hidden, hidden)[gates], units, tile)
        source = memory.sliced(1, 0, 1).transposed([1, 0, 2]).broadcast(history.shape) if stage else history
        products = View.dense((split.height + tile.rows, weights.shape[1] * tile.width), region=Region.SCRATCH)
        arguments = source, weights, drive, bias, history.transposed([1, 0, 2]), memory, peepholes, split
        launches.append(Launch(_step(*arguments, products, cell=cell, stage=stage, tile=tile), split.tasks, cycles))
    for time in range(steps):
        for launch in launches:
            yield launch._replace(first_task=time * launch.tasks)
