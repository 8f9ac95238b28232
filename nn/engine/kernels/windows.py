"""One kernel for all that combines a window of pixels in each channel: poolings, resizing, depthwise convolution and
reductions. A table for each axis lists the positions that each output reads, and their weights.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import inf, prod
from operator import methodcaller
from typing import Any, Literal, NamedTuple

import numpy as np

from nn.engine.codegen.compiler import kernel
from nn.engine.codegen.language import (
    FiniteCheck,
    Integer,
    Mask,
    Number,
    Value,
    Variable,
    filled,
    fma,
    loop,
    select,
    vectors,
)
from nn.engine.codegen.memory import Strided
from nn.engine.kernels.elementwise import Output
from nn.engine.kernels.tasks import WORTH_A_VARIANT, Launch, Split, unravelled
from nn.engine.views import View

AXES = 4
_MOST_UNROLLED = 27

Combination = Literal["sum", "max", "min", "skip_nan"]
"""The last is a maximum that passes over NaN, as pooling does."""


class Taps(NamedTuple):
    """Two tables of outputs x taps. Where all weights are 1 there are none, and a maximum ignores them."""

    positions: Any
    weights: Any = None

    @classmethod
    def identity(cls, size: int) -> Taps:
        return cls(np.arange(size)[:, None])

    @classmethod
    def masked(cls, positions: Any, present: Any) -> Taps:
        """An absent tap repeats the first that is present, with no weight."""
        first = np.take_along_axis(positions, present.argmax(1)[:, None], 1)
        return cls(np.where(present, positions, first), None if present.all() else present)


class _Tap(NamedTuple):
    position: tuple[Value, ...]
    number: Integer
    weight: Number | None


def _taps(tables: Sequence[Taps], output: Sequence[Value], counts: Sequence[Integer], tap: _Tap) -> Iterator[_Tap]:
    """Every tap of one output's window. Counts that are known in advance are unrolled."""
    if not tables:
        yield tap
        return
    (positions, weights), count = tables[0], counts[0]
    steps: Iterable[Integer] = range(count) if isinstance(count, int) else loop(count)
    for step in steps:
        weight = tap.weight
        if weights is not None:
            weight = weights[output[0], step] * (1 if weight is None else weight)
        further = _Tap((*tap.position, positions[output[0], step]), tap.number * count + step, weight)
        yield from _taps(tables[1:], output[1:], counts[1:], further)


def _sum(x: Strided, taps: Iterable[_Tap], filters: Strided | None, channel: Value, mask: Mask, element: str) -> Value:
    total = Variable(filled(0, element))
    for index, number, weight in taps:
        term = x.at(*index).load(channel, mask)
        if filters:
            term *= filters.at(number).load(channel, mask)
        term = term.to(element)
        total.value = total.value + term if weight is None else fma(term, weight, total.value)
    return total.value.to("float")


@kernel
def _windows(
    task: Value, x: Strided, tables: tuple[Taps, ...], filters: Strided | None, out: Output, places: Strided | None,
    split: Split, *, combination: Combination, counts: tuple[int, ...] | None,
) -> None:  # fmt: skip
    first, count, start, stop = split.part(task)
    check = FiniteCheck()

    def extreme(taps: Iterable[_Tap], output: list[Value], channel: Value, mask: Mask) -> Value:
        best, place = Variable(filled(inf if combination == "min" else -inf)), Variable(filled(-1, "i32"))
        for index, *_ in taps:
            value = x.at(*index).load(channel, mask)
            if combination != "skip_nan":
                check.see(value)
            wins = value < best.value if combination == "min" else value > best.value
            best.value = select(wins, value, best.value)
            place.value = select(
                wins, ((index[1] * x.shape[2] + index[2]) * x.shape[3] + index[3]).to("i32"), place.value
            )
        if places:
            places.at(*output).store(channel, place.value, mask)
        return best.value

    for line in loop(first, first + count):
        corner = unravelled(line, out.y.shape[: AXES - 1])
        for column in loop(out.y.shape[AXES - 1]):
            output = [*corner, column]
            here = out.at(*output)
            for channel, mask in vectors(start, stop):
                taps = _taps(
                    tables, output, counts or [table.positions.shape[1] for table in tables], _Tap((), 0, None)
                )
                if combination == "sum":  # one that met infinity with no weight is NaN
                    result = check.see(_sum(x, taps, filters, channel, mask, "float" if counts else "double"))
                else:
                    result = extreme(taps, output, channel, mask)
                here.store(channel, result, mask)
    check.conclude()


def combine(
    combination: Combination, x: View, tables: Sequence[Taps], out: Output,
    places: View | None = None, filters: View | None = None,
) -> Launch:  # fmt: skip
    """`x`, `out` and `places` have a first axis, one for each further table, and then the channels."""
    tables = [tables[0], *[Taps.identity(1)] * (AXES - len(tables)), *tables[1:]]
    widened = methodcaller("with_rank", AXES + 1, 1)
    x, out, places = widened(x), out.map(widened), places and widened(places)
    counts = tuple(table.positions.shape[1] for table in tables)
    views = tuple(
        Taps(
            View.of(positions.astype(np.int64)),
            View.of(weights.astype(np.float32)) if weights is not None and combination == "sum" else None,
        )
        for positions, weights in tables
    )
    cycles = out.y.size * (prod(counts) + 4) / 8
    split = Split.even(prod(out.y.shape[: AXES - 1]), out.y.shape[-1], cycles)
    unrolled = counts if prod(counts) <= _MOST_UNROLLED and cycles > WORTH_A_VARIANT else None
    call = _windows(x, views, filters, out, places, split, combination=combination, counts=unrolled)
    return Launch(call, split.tasks, cycles)
