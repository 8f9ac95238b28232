"""A matrix product that skips the zeros of its first factor: behind Maxout, four gradients in five."""

from __future__ import annotations

from typing import Any

import numpy as np

from nn.ops.fast.simd import LANES, any_nan, filled, fma, kernel, load, load_one, prefetch, store
from nn.ops.fast.stream import aligned
from nn.ops.threads import for_each, pool_size, shares

STRIP, DEPTH = 4 * LANES, 128
"""The columns and rows of the piece of the second factor that is in use. It fills a level-1 cache."""


def product(a: Any, b: Any, count: int) -> Any:
    """a @ b for an `a` with `count` elements that are not zero. None if `b` is not finite, since 0 * inf is NaN."""
    ends = np.empty((-(-len(b) // DEPTH), len(a)), np.uint64)
    places, values = np.empty(count + 1, np.int32), np.empty(count + 1, np.float32)
    _compress(a, ends, places, values)
    out, strips = np.empty((len(a), b.shape[1]), np.float32), b.shape[1] // STRIP
    finite: list[bool] = []

    def run(share: slice) -> None:
        stop = b.shape[1] if share.stop == strips else share.stop * STRIP
        finite.append(_multiply(ends, places, values, b, out, share.start * STRIP, stop, aligned(DEPTH * STRIP)))

    for_each(run, shares(strips, pool_size()))
    return out if all(finite) else None


@kernel
def _compress(a: Any, ends: Any, places: Any, values: Any) -> None:
    """Lists the elements that are not zero, in the order of their use, with the places that they meet in a piece."""
    count = np.uint64(0)
    for block in range(len(ends)):
        for i in range(len(a)):
            row = a[i, block * DEPTH : (block + 1) * DEPTH]
            for k in range(len(row)):
                places[count], values[count] = k * STRIP, row[k]
                count += np.uint64(row[k] != 0)
            ends[block, i] = count


@kernel
def _multiply(ends: Any, places: Any, values: Any, b: Any, out: Any, start: int, stop: int, piece: Any) -> bool:
    """Computes the columns start..stop, and says whether those of `b` were finite."""
    width, zero, check = b.shape[1], filled(0.0), filled(0.0)
    for column in range(start, stop, STRIP):
        column, first = min(column, stop - STRIP), np.uint64(0)  # the last strip overlaps the one before
        for block in range(len(ends)):
            for k in range(min(DEPTH, len(b) - block * DEPTH)):
                at, row_check = (block * DEPTH + k) * width + column, zero
                for j in range(0, STRIP, LANES):
                    prefetch(b, at + j + STRIP)
                    store(piece, k * STRIP + j, load(b, at + j))
                    row_check = fma(load(b, at + j), zero, row_check)
                check += row_check
            for i in range(len(out)):
                s0 = s1 = s2 = s3 = zero
                for n in range(first, ends[block, i]):
                    value, at = load_one(values, n), np.int64(places[n])
                    s0 = fma(value, load(piece, at), s0)
                    s1 = fma(value, load(piece, at + LANES), s1)
                    s2 = fma(value, load(piece, at + 2 * LANES), s2)
                    s3 = fma(value, load(piece, at + 3 * LANES), s3)
                first, sums = ends[block, i], (s0, s1, s2, s3)
                for j in range(4):
                    at = i * width + column + j * LANES
                    store(out, at, sums[j] + load(out, at) if block else sums[j])
    return not any_nan(check)
