"""New tensors, from numbers or from the elements of others."""

from __future__ import annotations

from math import inf, prod

import numpy as np

from nn import ops
from nn.errors import ArgumentError, RangeError, ShapeError
from nn.ops.backend import Array
from nn.ops.sizes import Symbolic, describe, replaced
from nn.torch.arguments import Elements, Matrix, Number, Sizes, Tensors, Whole
from nn.torch.operation import constructor, fresh, progression
from nn.torch.storage import whole
from nn.torch.traced import namespace

__all__ = [
    "cat", "diag", "eye", "linspace", "logspace", "ones", "range", "repeatTensor", "reshape", "tril", "triu", "zeros",
]  # fmt: skip


@constructor
def zeros(*, sizes: Sizes) -> Array:
    """A tensor of zeros in `sizes`, which come one by one or as a sequence."""
    return ops.full(sizes, 0, np.float64, "cpu")


@constructor
def ones(*, sizes: Sizes) -> Array:
    """A tensor of ones in `sizes`, which come one by one or as a sequence."""
    return ops.full(sizes, 1, np.float64, "cpu")


@constructor
def eye(*, rows: Whole, columns: Whole = 0) -> Array:
    """A matrix of `rows` x `columns`, by default square, with ones on its diagonal."""
    if rows < 1:
        raise ArgumentError(f"the number of rows must be positive, got {rows}")
    return np.eye(rows, columns if columns > 0 else rows)


@progression
def range(*, first: Number, last: Number, step: Number = 1) -> Array:
    """The numbers from `first` up to and including `last`, `step` apart."""
    if isinstance(last, Symbolic) and isinstance(first, int) and step == 1:  # as long as one of the input's sizes
        return ops.arange(whole(last - first + 1), np.int64, "cpu") + first
    if step == 0 or not 0 <= (last - first) / step < inf:
        raise ArgumentError(f"steps of {step} do not lead from {first} to {last}")
    return first + np.arange(int((last - first) / step + 1), dtype=np.int64) * step


def _spaced(first: float, last: float, count: int) -> Array:
    if count < 1 or (count == 1 and first != last):
        raise ArgumentError(f"{count} points cannot span {first} to {last}")
    return first + np.arange(count, dtype=np.float64) * (last - first) / max(count - 1, 1)


@progression
def linspace(*, first: Number, last: Number, count: Whole = 100) -> Array:
    """`count` evenly spaced numbers from `first` to `last`."""
    return _spaced(first, last, count)


@progression
def logspace(*, first: Number, last: Number, count: Whole = 100) -> Array:
    """`count` numbers from 10^first to 10^last, evenly spaced in their exponents."""
    return 10 ** _spaced(first, last, count)


@fresh
def reshape(*, x: Elements, sizes: Sizes) -> Array:
    """A copy of `x` in other `sizes`."""
    if not ops.same_size(prod(sizes), x.size):
        raise ShapeError(f"cannot reshape {describe(x.shape)} to {describe(sizes)}")
    return namespace(x).copy(x).reshape(sizes)


@fresh
def repeatTensor(*, x: Elements, counts: Sizes) -> Array:
    """`x` tiled `counts` times along each dimension. Further counts make leading dimensions."""
    if len(counts) < x.ndim:
        raise ShapeError(f"needs a count for each dimension of {describe(x.shape)}, got {len(counts)}")
    return namespace(x).tile(x, counts)


def _joined(parts: list[Array], dim: int) -> Array:
    filled = [part for part in parts if ops.example(part.size)] or parts[:1]
    rank = max(part.ndim for part in filled)
    if dim < 1 and dim != -1:
        raise RangeError(f"dimension {dim} is out of range: Torch7 counts from 1")
    axis = rank - 1 if dim == -1 else dim - 1
    padded = [part.reshape(part.shape + (1,) * (max(rank, dim) - part.ndim)) for part in filled]
    if not all(ops.same_shape(replaced(part.shape, axis), replaced(padded[0].shape, axis)) for part in padded):
        raise ShapeError(f"cannot join {', '.join(describe(part.shape) for part in filled)} in dimension {axis + 1}")
    return namespace(parts[0]).concatenate(padded, axis)


@fresh
def cat(*, parts: Tensors, dim: Whole = -1) -> Array:
    """Joins the list `parts`, or two tensors `x` and `y`, along `dim`: by default the last. Empty ones are left out."""
    return _joined(parts, dim)


@cat.overload
def _cat_two(*, x: Elements, y: Elements, dim: Whole = -1) -> Array:
    return _joined([x, y], dim)


@fresh
def diag(*, x: Elements, offset: Whole = 0) -> Array:
    """A matrix with the vector `x` on a diagonal, or that diagonal of the matrix `x`.

    Args:
        offset: How far the diagonal lies above the main one.
    """
    if x.ndim > 2:
        raise ShapeError(f"expected a vector or a matrix, got {describe(x.shape)}")
    return namespace(x).copy(namespace(x).diag(x, offset))


@fresh
def tril(*, x: Matrix, offset: Whole = 0) -> Array:
    """The matrix `x` with zeros above a diagonal, which lies `offset` above the main one."""
    return namespace(x).tril(x, offset)


@fresh
def triu(*, x: Matrix, offset: Whole = 0) -> Array:
    """The matrix `x` with zeros below a diagonal, which lies `offset` above the main one."""
    return namespace(x).triu(x, offset)
