"""Kernels that only training needs: Max and its adjoint, batch norm, and a product that skips zeros.

They take arrays in Torch7's own layout. Each function returns its launches, and the views of the new arrays they fill.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nn.engine.codegen.compiler import kernel
from nn.engine.codegen.language import (
    FiniteCheck,
    Type,
    Value,
    Variable,
    apply,
    constant,
    filled,
    fma,
    lane_numbers,
    lanes,
    loop,
    lowest_bit,
    repeating,
    select,
    smaller,
    vectors,
    when,
)
from nn.engine.codegen.memory import Strided
from nn.engine.codegen.target import current_target
from nn.engine.kernels.normalization import reduced
from nn.engine.kernels.tasks import Launch, Split, parts
from nn.engine.views import Region, View
from nn.ops.threads import thread_count

Work = tuple[list[Launch], list[View]]

_WIDEST = 2048  # columns of a slice, whose best values and their places stay in the level-1 cache
_STRIP = 8  # vectors
_PIECE = 64  # rows, one for each bit of a word
_PREFETCHED_ROWS = 8
_MOST_SPARSE_ROWS = 320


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


def extreme(x: View, values: View, indices: View, largest: bool) -> Work:
    """Along the middle one of three axes. The indices count from 1."""
    split = _slices(x)
    return [Launch(_extreme(x, values, indices, split, largest=largest), split.tasks, x.size / 2)], []


@kernel
def _spread(task: Value, values: Strided, indices: Strided, out: Strided, split: Split) -> None:
    first, count, start, stop = split.part(task)
    for row in loop(first, first + count):
        for k in loop(out.shape[1]):
            for column, mask in vectors(start, stop):
                is_here = indices.at(row).load(column, mask).equals(k + 1)
                out.at(row, k).store(column, select(is_here, values.at(row).load(column, mask), 0), mask)


def spread(out: View, values: View, indices: View) -> Work:
    """The adjoint of `extreme`."""
    split = _slices(out)
    return [Launch(_spread(values, indices, out, split), split.tasks, out.size / 2)], []


def _channel_sum(channel: Value, term: Callable[..., Value], *maps: Strided) -> Value:
    """Of a function of some maps that are samples x channels x positions."""
    total = Variable(constant(0, Type("double")))
    for sample in loop(maps[0].shape[0]):
        rows = [x.at(sample, channel) for x in maps]
        total.value += reduced("sum", rows[0].shape[0], lambda at, mask: term(*[x.load(at, mask) for x in rows]))  # noqa: B023
    return filled(total.value)


def _fill_channel(channel: Value, y: Strided, term: Callable[..., Value], *maps: Strided) -> None:
    for sample in loop(y.shape[0]):
        for at, mask in vectors(y.shape[2]):
            y.at(sample, channel).store(at, term(*[x.at(sample, channel).load(at, mask) for x in maps]), mask)


@kernel
def _batch_norm(channel: Value, x: Strided, affine: Strided, eps: Value, y: Strided, moments: Strided) -> None:
    count, check = x.shape[0] * x.shape[2], FiniteCheck()
    mean = _channel_sum(channel, lambda x: x, x) / count
    variance = _channel_sum(channel, lambda x: (x - mean) * (x - mean), x) / count
    gain = check.see(affine[0, channel] / apply("sqrt", variance + eps))
    _fill_channel(channel, y, lambda x: (x - mean) * gain + affine[1, channel], x)
    for row, moment in enumerate([mean, variance]):
        moments.at(row).store(channel, moment, lane_numbers() < 1)
    check.conclude()


def batch_norm(x: View, affine: View, eps: float) -> Work:
    """By the batch's own statistics. `affine` holds the weight and the bias, and the second result the moments."""
    results = [View.dense(x.shape), View.dense(affine.shape)]
    return [Launch(_batch_norm(x, affine, eps, *results), x.shape[1], x.size)], results


@kernel
def _batch_norm_gradients(
    channel: Value, x: Strided, grad: Strided, saved: Strided, sums: Strided, result: Strided | None = None
) -> None:
    count, (mean, scale, weight) = x.shape[0] * x.shape[2], (saved[row, channel] for row in range(3))
    for_weight = _channel_sum(channel, lambda x, grad: (x - mean) * grad, x, grad) * scale
    for_bias = _channel_sum(channel, lambda grad: grad, grad)
    for row, total in enumerate([for_weight, for_bias]):
        sums.at(row).store(channel, total, lane_numbers() < 1)
    if result:
        slope, shift, gain = for_weight * scale / count, for_bias / count, scale * weight
        _fill_channel(channel, result, lambda x, grad: (grad - (x - mean) * slope - shift) * gain, x, grad)


def batch_norm_gradients(x: View, grad: View, saved: View, for_input: bool) -> Work:
    """From the mean, 1 / deviation and weight: the gradients of weight and bias, and if asked that of the input."""
    results = [View.dense((2, x.shape[1])), View.dense(x.shape)][: 1 + for_input]
    return [Launch(_batch_norm_gradients(x, grad, saved, *results), x.shape[1], x.size)], results


@kernel
def _find_nonzeros(task: Value, a: Strided, present: Strided, split: Split) -> None:
    """One bit for each element of `a`, in words of pieces x rows."""
    first, rows, start, stop = split.part(task)
    for row in loop(first, first + rows):
        bits = Variable(0)
        for k, mask in vectors(stop - start):
            bits.value |= a.at(row).load(start + k, mask).differs(0).as_bits() << k
        present.at(start // _PIECE).pointer[row] = bits.value


@kernel
def _sparse(
    task: Value, a: Strided, present: Strided, b: Strided, out: Strided, split: Split, staged: Strided, sums: Strided
) -> None:
    first, rows, start, stop = split.part(task)
    pieces, check, strip = present.shape[0], FiniteCheck(), range(0, _STRIP * lanes(), lanes())
    for at in loop(0, _PIECE * strip.stop, lanes()):
        staged.store(at, filled(0))
    for piece in loop(pieces):
        for k in loop(piece * _PIECE, smaller(b.shape[0], (piece + 1) * _PIECE)):
            for column, mask in vectors(stop - start):
                (b.at(k + _PREFETCHED_ROWS).pointer + start + column).prefetch()
                staged.at(k % _PIECE).store(column, check.see(b.at(k).load(start + column, mask)))
        for row in loop(rows):
            totals, bits = [Variable(filled(0)) for _ in strip], Variable(present[piece, first + row])
            with when(piece > 0):
                for offset, total in zip(strip, totals):
                    total.value = sums.at(row).load(offset)
            with repeating(lambda: bits.value.differs(0), turns=20):  # noqa: B023
                k, bits.value = lowest_bit(bits.value), bits.value & (bits.value - 1)
                factor = filled(a[first + row, piece * _PIECE + k])
                for offset, total in zip(strip, totals):
                    total.value = fma(factor, staged.load(k * strip.stop + offset), total.value)
            for offset, total in zip(strip, totals):
                sums.at(row).store(offset, total.value)
            with when(piece.equals(pieces - 1)):
                for column, mask in vectors(stop - start):
                    out.at(first + row).store(start + column, sums.at(row).load(column), mask)
    check.conclude()  # since the product of a skipped zero with infinity is NaN


def sparse_product(a: View, b: View, is_turned: bool) -> Work:
    """A task multiplies some rows by a strip of `b`, in pieces that stay in the level-1 cache."""
    a, target = a.with_last(0) if is_turned else a, current_target()
    (rows, length), width = a.shape, _STRIP * target.lanes
    present, out = View.dense((parts(length, _PIECE), rows), np.int64), View.dense((rows, b.shape[1]))
    height = parts(rows, parts(rows, _MOST_SPARSE_ROWS * thread_count()) * thread_count())
    words, strips = Split.of(rows, length, height, _PIECE), Split.of(rows, b.shape[1], height, width)
    scratch = [View.dense((count, width), region=Region.SCRATCH) for count in (_PIECE, height)]
    return [
        Launch(_find_nonzeros(a, present, words), words.tasks, a.size),
        Launch(_sparse(a, present, b, out, strips, *scratch), strips.tasks, a.size * b.shape[1] / 4 / target.lanes),
    ], [out]
