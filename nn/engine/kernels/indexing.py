"""Kernels that follow indices. They leave one that is out of range to NumPy's path, which reports it."""

from __future__ import annotations

from math import prod

from nn.engine.codegen.compiler import kernel
from nn.engine.codegen.language import Status, Value, any_lane, lane_numbers, leave, loop, vectors, when
from nn.engine.codegen.memory import Strided
from nn.engine.kernels.elementwise import Output
from nn.engine.kernels.tasks import Launch, Rows, Split, as_rows, unravelled
from nn.engine.views import View


def _refuse_outside(indices: Value, count: Value) -> None:
    with when(any_lane((indices < 0) | (indices >= count))):
        leave(Status.NOT_FINITE)


@kernel
def _look_up(task: Value, table: Strided, indices: Strided, out: Output, split: Split) -> None:
    first, count, start, stop = split.part(task)
    rows = Rows(first, count, out.y.shape[:-1], indices, out)
    for row in loop(count):
        index, here = rows[row]
        _refuse_outside(index[0], table.shape[0])
        entry = table.at(index[0])
        for position, mask in vectors(start, stop):
            here.store(position, entry.load(position, mask), mask)


def look_up(table: View, indices: View, out: Output) -> Launch:
    """The rows of a matrix."""
    rank = len(indices.shape)
    indices, out = as_rows(rank, indices.with_rank(rank + 1, rank), out)
    split = Split.even(indices.size, table.shape[1], cycles := out.y.size / 4)
    return Launch(_look_up(table, indices, out, split), split.tasks, cycles)


@kernel
def _unpool(task: Value, x: Strided, places: Strided, y: Strided, split: Split) -> None:
    """A task takes whole maps, since the last of several writes to a place must win."""
    sample, _, start, stop = split.part(task)
    _, *sizes, width, _ = x.shape
    for line in loop(prod(sizes[1:], start=sizes[0])):
        index = sample, *unravelled(line, sizes)
        for column in loop(width):
            for channel, mask in vectors(start, stop):
                found = places.at(*index, column).load(channel, mask)
                _refuse_outside(found, y.shape[1])
                offsets = found * y.strides[1] + (lane_numbers("i64") + channel) * y.strides[2]
                (y.at(sample).pointer + offsets).store(x.at(*index, column).load(channel, mask), mask)


def unpool(x: View, places: View, y: View) -> Launch:
    """From samples x spatial axes x channels into `y`, which is samples x places x channels and zero already."""
    split = Split.even(x.shape[0], x.shape[-1], cycles := 2.0 * x.size, most_rows=1)
    return Launch(_unpool(x.with_rank(5, 1), places.with_rank(5, 1), y, split), split.tasks, cycles)
