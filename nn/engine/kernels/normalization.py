"""Kernels that look along whole rows or maps: softmax, reductions of the last axis, LRN, and each channel's moments."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf, prod
from operator import add

import numpy as np

from nn.engine.codegen.compiler import Call, kernel
from nn.engine.codegen.language import (
    FiniteCheck,
    Mask,
    Value,
    Variable,
    across_lanes,
    filled,
    fma,
    lane_numbers,
    larger,
    loop,
    select,
    share,
    smaller,
    vectors,
)
from nn.engine.codegen.memory import Strided
from nn.engine.kernels.elementwise import Output
from nn.engine.kernels.maths import exp, log
from nn.engine.kernels.tasks import Launch, Rows, Split, as_rows, parts
from nn.engine.views import Region, View

_REDUCTIONS: dict[str, tuple[Callable[[Value, Value], Value], float, str]] = {
    "sum": (add, 0, "double"),  # as in Torch7
    "max": (larger, -inf, "float"),
    "min": (smaller, inf, "float"),
}
_MOMENT_ROWS = 32
_MOMENT_FLOATS = 1 << 15  # in a task. It does not depend on the threads, and so neither do the sums.


def reduced(combination: str, length: Value, term: Callable[[Value, Mask], Value]) -> Value:
    combine, neutral, element = _REDUCTIONS[combination]
    total = Variable(filled(neutral, element))
    for position, mask in vectors(length):
        value = term(position, mask)
        total.value = combine(total.value, (value if mask is None else select(mask, value, neutral)).to(element))
    return across_lanes(combine, total.value).to("float")


def _each_row(task: Value, x: Strided, out: Output, split: Split) -> Iterator[tuple[Strided, Output]]:
    first, count, _, _ = split.part(task)
    rows = Rows(first, count, x.shape[:-1], x, out)
    for row in loop(count):
        source, target = rows[row]
        yield source, target


def _by_rows(
    call: Callable[..., Call], x: View, out: Output, cycles: float, *rest: object, **settings: object
) -> Launch:
    x, out = as_rows(len(x.shape) - 1, x, out)
    split = Split.even(prod(x.shape[:-1]), 1, cycles)
    return Launch(call(x, out, split, *rest, **settings), split.tasks, cycles)


@kernel
def _reduce(task: Value, x: Strided, out: Output, split: Split, *, combination: str) -> None:
    check = FiniteCheck()
    for source, target in _each_row(task, x, out, split):
        total = reduced(combination, x.shape[-1], lambda at, mask: check.see(source.load(at, mask)))  # noqa: B023
        target.store(0, filled(total), lane_numbers() < 1)
    check.conclude()


def reduce_rows(combination: str, x: View, out: Output) -> Launch:
    return _by_rows(_reduce, x, out, x.size / 4 + 40 * out.y.size, combination=combination)


@kernel
def _softmax(task: Value, x: Strided, out: Output, split: Split, powers: Strided, *, logarithm: bool) -> None:
    check, length = FiniteCheck(), x.shape[-1]

    def write(source: Strided, target: Output) -> None:
        largest = reduced("max", length, lambda at, mask: check.see(source.load(at, mask)))

        def power(at: Value, mask: Mask) -> Value:
            shifted = source.load(at, mask) - largest
            shifted = shifted if mask is None else select(mask, shifted, 0)  # a spare lane must not be denormal
            result = exp(shifted)
            powers.store(at, shifted if logarithm else result)
            return result

        total = filled(reduced("sum", length, power))
        total = log(total) if logarithm else total
        for at, mask in vectors(length):
            target.store(at, powers.load(at) - total if logarithm else powers.load(at) / total, mask)

    for row in _each_row(task, x, out, split):
        write(*row)
    check.conclude()


def softmax(x: View, out: Output, *, logarithm: bool) -> Launch:
    """Along the last axis."""
    powers = View.dense((x.shape[-1] + 16,), region=Region.SCRATCH)
    return _by_rows(_softmax, x, out, 2 * x.size + 100 * x.size / x.shape[-1], powers, logarithm=logarithm)


@kernel
def _neighbours(task: Value, x: Strided, out: Output, split: Split, *, size: int) -> None:
    for source, target in _each_row(task, x, out, split):
        for channel, mask in vectors(x.shape[-1]):
            total = filled(0)
            for shift in range(-((size - 1) // 2), size // 2 + 1):
                places = lane_numbers() + (channel + shift)
                value = source.load(channel + shift, (places >= 0) & (places < x.shape[-1]))
                total = fma(value, value, total)
            target.store(channel, total, mask)


def neighbouring_squares(x: View, out: Output, size: int) -> Launch:
    """The sum of squares over a window along the last axis, as LRN takes it."""
    return _by_rows(_neighbours, x, out, 3 * x.size, size=size)


@kernel
def _partial_moments(task: Value, x: Strided, sums: Strided) -> None:
    """Each task sums a share of a sample's pixels, and their squares, as measured from the first pixel."""
    _, *sizes, channels = x.shape
    sample, part = task // sums.shape[1], task % sums.shape[1]
    start, stop = share(prod(sizes[1:], start=sizes[0]), sums.shape[1], part)
    pixels, totals = x.at(sample), [sums.at(sample, part, power) for power in range(2)]
    for channel, mask in vectors(channels):
        for total in totals:
            total.store(channel, filled(0, "double"), mask)
    for first in loop(start, stop, _MOMENT_ROWS):
        count = smaller(stop - first, _MOMENT_ROWS)
        rows = Rows(first, count, sizes, pixels)
        for channel, mask in vectors(channels):
            origin = pixels.load(channel, mask).to("double")
            plain, squared = (Variable(total.load(channel, mask)) for total in totals)
            for row in loop(count):
                value = rows[row][0].load(channel, mask).to("double") - origin
                plain.value, squared.value = plain.value + value, fma(value, value, squared.value)
            for total, variable in zip(totals, (plain, squared)):
                total.store(channel, variable.value, mask)


@kernel
def _moments(task: Value, x: Strided, sums: Strided, count: Value, mean: Strided, variance: Strided) -> None:
    check = FiniteCheck()
    for channel, mask in vectors(x.shape[-1]):
        totals = [Variable(filled(0, "double")) for _ in range(2)]
        for part in loop(sums.shape[1]):
            for power, total in enumerate(totals):
                total.value += sums.at(task, part, power).load(channel, mask)
        shift, square = (total.value / count for total in totals)
        mean.at(task).store(channel, shift + x.at(task).load(channel, mask), mask)
        variance.at(task).store(
            channel, check.see(larger(filled(0, "double"), square - shift * shift).to("float")), mask
        )
    check.conclude()


def moments(x: View, mean: View, variance: View) -> list[Launch]:
    """The mean and biased variance, samples x channels, over the axes of `x` that lie between those two."""
    rank = len(x.shape)
    (pixels,) = as_rows(rank - 2, x.transposed([*range(1, rank - 1), 0, rank - 1]))
    rank = len(pixels.shape)
    x = pixels.transposed([rank - 2, *range(rank - 2), rank - 1])
    samples, count = x.shape[0], prod(x.shape[1:-1])
    shares = min(parts(x.size // samples, _MOMENT_FLOATS), count)
    sums = View.dense((samples, shares, 2, x.shape[-1]), np.float64)
    return [
        Launch(_partial_moments(x, sums), samples * shares, x.size / 3),
        Launch(_moments(x, sums, count, mean, variance), samples, sums.size),
    ]
