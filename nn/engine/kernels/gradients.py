"""Kernels that only training needs: Max with its places and its adjoint, and a product that skips zeros."""

from __future__ import annotations

import numpy as np

from nn.engine.codegen.compiler import kernel
from nn.engine.codegen.language import FiniteCheck, Value, Variable, filled, fma, lanes, loop, select, smaller, vectors
from nn.engine.codegen.memory import Strided
from nn.engine.codegen.target import Target
from nn.engine.kernels.tasks import MOST_ROWS, Launch, Split, parts
from nn.engine.views import Region, View

_WIDEST = 2048  # columns of a slice, whose best values and their places stay in the level-1 cache
_STRIP = 8  # vectors
_PIECE_FLOATS = 8 << 10


def _slices(x: View) -> Split:
    split = Split.even(x.shape[0], x.shape[2], x.size / 2)
    return Split.of(split.rows, split.columns, split.height, min(split.width, _WIDEST))


@kernel
def _extreme(task: Value, x: Strided, values: Strided, indices: Strided, split: Split, *, largest: bool) -> None:
    first, count, start, stop = split.part(task)
    for row in loop(first, first + count):
        best, places = values.at(row), indices.at(row)
        for column, mask in vectors(start, stop):
            best.store(column, x.at(row, 0).load(column, mask), mask)
            places.store(column, filled(1, "i64"), mask)
        for k in loop(1, x.shape[1]):
            for column, mask in vectors(start, stop):
                old, new = best.load(column, mask), x.at(row, k).load(column, mask)
                # A NaN fails either comparison and so wins, unless the best is NaN already.
                wins = ~(new <= old if largest else new >= old) & old.equals(old)
                best.store(column, select(wins, new, old), mask)
                places.store(column, select(wins, k + 1, places.load(column, mask)), mask)


def extreme(x: View, values: View, indices: View, largest: bool) -> list[Launch]:
    """Along the middle one of three axes. The indices count from 1."""
    split = _slices(x)
    return [Launch(_extreme(x, values, indices, split, largest=largest), split.tasks, x.size / 2)]


@kernel
def _spread(task: Value, values: Strided, indices: Strided, out: Strided, split: Split) -> None:
    first, count, start, stop = split.part(task)
    for row in loop(first, first + count):
        for k in loop(out.shape[1]):
            for column, mask in vectors(start, stop):
                is_here = indices.at(row).load(column, mask).equals(k + 1)
                out.at(row, k).store(column, select(is_here, values.at(row).load(column, mask), 0), mask)


def spread(values: View, indices: View, out: View) -> list[Launch]:
    """The adjoint of `extreme`."""
    split = _slices(out)
    return [Launch(_spread(values, indices, out, split), split.tasks, out.size / 2)]


@kernel
def _compress(task: Value, a: Strided, places: Strided, values: Strided, counts: Strided, split: Split) -> None:
    """Lists the elements of each piece of a row that are not zero."""
    first, rows, start, stop = split.part(task)
    piece = start // split.width
    for row in loop(first, first + rows):
        count = Variable(0)
        for k in loop(stop - start):
            value = a[row, start + k]
            places.at(piece, row).pointer[count.value] = (k * (_STRIP * lanes())).to("i32")
            values.at(piece, row).pointer[count.value] = value
            count.value += value.differs(0).to("i64")
        counts.at(piece).pointer[row] = count.value


@kernel
def _sparse(
    task: Value, places: Strided, values: Strided, counts: Strided, b: Strided, out: Strided, split: Split,
    staged: Strided, sums: Strided,
) -> None:  # fmt: skip
    first, rows, start, stop = split.part(task)
    depth, check, strip = places.shape[2], FiniteCheck(), range(0, _STRIP * lanes(), lanes())
    for scratch in staged, sums:
        for at in loop(0, scratch.shape[0] * scratch.shape[1], lanes()):
            scratch.store(at, filled(0))
    for piece in loop(places.shape[0]):
        for k in loop(smaller(depth, b.shape[0] - piece * depth)):
            for column, mask in vectors(stop - start):
                (b.at(piece * depth + k + 8).pointer + start + column).prefetch()
                staged.at(k).store(column, check.see(b.at(piece * depth + k).load(start + column, mask)))
        for row in loop(rows):
            totals = [Variable(sums.at(row).load(column)) for column in strip]
            for term in loop(counts[piece, first + row]):
                value, place = filled(values[piece, first + row, term]), places[piece, first + row, term].to("i64")
                for column, total in zip(strip, totals):
                    total.value = fma(value, staged.load(place + column), total.value)
            for column, total in zip(strip, totals):
                sums.at(row).store(column, total.value)
    for row in loop(rows):
        for column, mask in vectors(stop - start):
            out.at(first + row).store(start + column, sums.at(row).load(column), mask)
    check.conclude()  # since the product of a skipped zero with infinity is NaN


def sparse_product(a: View, b: View, out: View, target: Target) -> list[Launch]:
    """A task multiplies some rows by a strip of `b`, in pieces that fill the level-1 cache."""
    (rows, length), width = a.shape, _STRIP * target.lanes
    depth = _PIECE_FLOATS // width
    shape = parts(length, depth), rows, depth
    lists = View.dense(shape, np.int32), View.dense(shape), View.dense(shape[:2], np.int64)
    height = parts(rows, parts(rows, MOST_ROWS))
    pieces, strips = Split.of(rows, length, height, depth), Split.of(rows, b.shape[1], height, width)
    scratch = [View.dense((count, width), region=Region.SCRATCH) for count in (depth, height)]
    return [
        Launch(_compress(a, *lists, pieces), pieces.tasks, 3 * a.size),
        Launch(_sparse(*lists, b, out, strips, *scratch), strips.tasks, a.size * b.shape[1] / 4 / target.lanes),
    ]
