"""Products of vectors and matrices."""

from __future__ import annotations

from typing import Any

from nn.errors import ShapeError
from nn.ops.backend import Array, namespace
from nn.ops.sizes import describe
from nn.torch.arguments import Batch, Dim, Elements, Matrix, Paired, Real, Vector
from nn.torch.operation import fresh, in_place, into, scalar
from nn.torch.reductions import wide

__all__ = ["addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "cross", "dot", "ger", "mm", "mv"]


def _product(a: Array, b: Array) -> Array:
    if a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ShapeError(f"cannot multiply {describe(a.shape)} by {describe(b.shape)}")
    return a @ b


def _blend(beta: Any, x: Array, alpha: Any, product: Array) -> Array:
    if x.shape != product.shape:
        raise ShapeError(f"cannot add a product of {describe(product.shape)} to {describe(x.shape)}")
    # As in BLAS, a beta of 0 discards x even where it holds NaN.
    return alpha * product if beta == 0 else beta * x + alpha * product


@scalar
def dot(*, x: Elements, y: Paired) -> Array:
    """The sum of the products of the elements of `x` and `y`, whatever their shapes."""
    return wide(x).ravel().dot(wide(y).ravel())


@into
def mv(*, a: Matrix, b: Vector) -> Array:
    """The n x m matrix `a` times the vector `b` of m elements."""
    return _product(a, b)


@into
def mm(*, a: Matrix, b: Matrix) -> Array:
    """The n x m matrix `a` times the m x p matrix `b`."""
    return _product(a, b)


@into
def bmm(*, a: Batch, b: Batch) -> Array:
    """Each matrix of `a`, batch x n x m, times its partner in `b`, batch x m x p."""
    return _product(a, b)


@into
def ger(*, a: Vector, b: Vector) -> Array:
    """The outer product of the vectors `a` and `b`."""
    return a[:, None] * b


@in_place
def addmv(*, beta: Real = 1, x: Vector, alpha: Real = 1, a: Matrix, b: Vector) -> Array:
    """beta * x + alpha * mv(a, b)."""
    return _blend(beta, x, alpha, _product(a, b))


@in_place
def addmm(*, beta: Real = 1, x: Matrix, alpha: Real = 1, a: Matrix, b: Matrix) -> Array:
    """beta * x + alpha * mm(a, b)."""
    return _blend(beta, x, alpha, _product(a, b))


@in_place
def addr(*, beta: Real = 1, x: Matrix, alpha: Real = 1, a: Vector, b: Vector) -> Array:
    """beta * x + alpha * ger(a, b)."""
    return _blend(beta, x, alpha, a[:, None] * b)


@in_place
def baddbmm(*, beta: Real = 1, x: Batch, alpha: Real = 1, a: Batch, b: Batch) -> Array:
    """beta * x + alpha * bmm(a, b)."""
    return _blend(beta, x, alpha, _product(a, b))


@in_place
def addbmm(*, beta: Real = 1, x: Matrix, alpha: Real = 1, a: Batch, b: Batch) -> Array:
    """beta * x + alpha * the sum of bmm(a, b) over the batch."""
    return _blend(beta, x, alpha, _product(a, b).sum(axis=0, dtype=x.dtype))


@fresh
def cross(*, a: Elements, b: Elements, dim: Dim = -1) -> Array:
    """The cross product of `a` and `b` along `dim`, by default the first dimension of size 3."""
    if dim < 0 and 3 in a.shape:
        dim = a.shape.index(3)
    if a.shape != b.shape or a.shape[dim] != 3:
        raise ShapeError(f"needs equal sizes with a dimension of 3, got {describe(a.shape)} and {describe(b.shape)}")
    return namespace(a).cross(a, b, axis=dim)
