"""Sums over runs of rows whose lengths are data, as in a batch of sparse samples laid end to end."""

from __future__ import annotations

import numpy as np

from nn.errors import ShapeError
from nn.ops.backend import Array, namespace
from nn.ops.dispatch import Spec, op


def segment_of_rows(lengths: Array, count: int) -> Array:
    """For each of `count` rows, the number of the run that it lies in."""
    xp, lengths = namespace(lengths), lengths.astype(np.int64)
    if int(lengths.min()) < 0 or int(lengths.sum()) != count:
        raise ShapeError(f"expected lengths of 0 or more that add up to {count}, got a sum of {int(lengths.sum())}")
    return xp.searchsorted(lengths.cumsum(), xp.arange(count), side="right")


@op(lambda x, lengths: Spec((lengths.shape[0], *x.shape[1:]), x.dtype))
def segment_sum(x: Array, lengths: Array) -> Array:
    """Row i of the result adds up the next `lengths[i]` rows of `x`."""
    xp = namespace(x)
    sums = xp.zeros((lengths.shape[0], *x.shape[1:]), x.dtype)
    xp.add.at(sums, segment_of_rows(lengths, x.shape[0]), x)
    return sums
