"""Max and Min in one pass, on arrays of outer x length x inner. Indices count from 1."""

from __future__ import annotations

from typing import Any

from nn.ops.fast.simd import kernel


@kernel
def extreme(x: Any, largest: bool, values: Any, indices: Any, first: int, last: int, start: int, stop: int) -> None:
    """Reduces the slices first..last, and in each the columns start..stop."""
    for i in range(first, last):
        best, where, row = values[i, start:stop], indices[i, start:stop], x[i, 0, start:stop]
        for j in range(len(best)):
            best[j], where[j] = row[j], 1
        for k in range(1, x.shape[1]):
            row = x[i, k, start:stop]
            for j in range(len(best)):
                old, new, place = best[j], row[j], where[j]
                # A NaN fails either comparison and so wins, unless the best is NaN already.
                wins = (not (new <= old if largest else new >= old)) & (old == old)
                best[j], where[j] = new if wins else old, k + 1 if wins else place


@kernel
def spread(values: Any, indices: Any, out: Any, first: int, last: int, start: int, stop: int) -> None:
    zero = out.dtype.type(0)
    for i in range(first, last):
        given, where = values[i, start:stop], indices[i, start:stop]
        for k in range(out.shape[1]):
            row = out[i, k, start:stop]
            for j in range(len(row)):
                value = given[j]
                row[j] = value if where[j] == k + 1 else zero
