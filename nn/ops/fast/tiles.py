"""The parts that the convolution kernels share: a tile of a matrix product, and what follows a product.

Every thread calls a kernel with the same arguments. `progress` holds their counters: each takes the next task until
none is left, and then waits for the others to finish theirs. A kernel returns whether they have.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from nn.ops.fast.simd import (
    LANES,
    any_nan,
    fetch_and_add,
    filled,
    fma,
    inline,
    larger,
    load,
    load_one,
    peek,
    prefetch,
    store,
)

ROWS = 6
"""Six vectors of sums, one of weights and one of input fill the 16 registers of AVX2."""

TAKEN, DONE, NOT_FINITE = 0, 1, 2
_MOST_SPINS = 1 << 20  # about half a millisecond


class Maps(NamedTuple):
    """The sizes of a batch of maps with channels last. A pixel takes `pitch` floats, of which some may be spare."""

    samples: int
    height: int
    width: int
    channels: int
    pitch: int


class Finish(NamedTuple):
    """y = sum + bias + residual, times `slopes` where negative. `residual` is empty if there is none."""

    bias: Any
    slopes: Any
    residual: Any
    y: Any


@inline
def next_task(progress: Any) -> int:
    task: int = fetch_and_add(progress, TAKEN, 1)
    return task


@inline
def join(progress: Any, done: int, total: int, check: Any) -> bool:
    """Whether all tasks are done. It waits only briefly, since the thread that has one may need this very core."""
    if any_nan(check):
        fetch_and_add(progress, NOT_FINITE, 1)
    fetch_and_add(progress, DONE, done)
    spins = 0
    while peek(progress, DONE) < total and spins < _MOST_SPINS:
        spins += 1
    return spins < _MOST_SPINS


@inline
def finish(out: Finish, place: int, channel: int, total: Any, check: Any) -> Any:
    """Writes one vector of the result. Returns `check`, which turns NaN once a sum is not finite."""
    zero = filled(0.0)
    total = total + load(out.bias, channel)
    if len(out.residual):
        total = total + load(out.residual, place)
    positive = larger(total, zero)
    store(out.y, place, fma(total - positive, load(out.slopes, channel), positive))
    return fma(total, zero, check)


@inline
def share(count: int, parts: int, part: int) -> tuple[int, int]:
    """Where one of nearly equal parts starts and ends."""
    return count * part // parts, count * (part + 1) // parts


@inline
def multiply(x: Any, rows: Any, six: bool, depth: int, weights: Any, at: int, ahead: int, pace: int, sums: Any) -> Any:
    """Adds to `sums` the product of five or `six` runs of `x` with `depth` vectors of weights.

    Weights that come from memory would stall the first tile that uses them. So each tile fetches a part of the next
    ones, from `ahead` on and `pace` floats a step.
    """
    r0, r1, r2, r3, r4, r5 = rows
    s0, s1, s2, s3, s4, s5 = sums
    for k in range(depth):
        prefetch(weights, ahead + k * pace)
        w = load(weights, at + k * LANES)
        s0 = fma(load_one(x, r0 + k), w, s0)
        s1 = fma(load_one(x, r1 + k), w, s1)
        s2 = fma(load_one(x, r2 + k), w, s2)
        s3 = fma(load_one(x, r3 + k), w, s3)
        s4 = fma(load_one(x, r4 + k), w, s4)
        if six:
            s5 = fma(load_one(x, r5 + k), w, s5)
    return s0, s1, s2, s3, s4, s5


@inline
def tile_product(
    x: Any, rows: Any, count: int, depth: int, weights: Any, at: int, ahead: int, pace: int, sums: Any
) -> Any:
    """`multiply`, compiled once for each height. 49 rows are four sixes and five fives, with no work wasted."""
    if count == ROWS:
        return multiply(x, rows, True, depth, weights, at, ahead, pace, sums)
    return multiply(x, rows, False, depth, weights, at, ahead, pace, sums)


@inline
def no_sums() -> Any:
    zero = filled(0.0)
    return zero, zero, zero, zero, zero, zero
