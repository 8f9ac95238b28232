"""Products of vectors and matrices, and convolutions."""

from __future__ import annotations

from typing import Annotated, Any

from nn import ops
from nn.errors import ShapeError
from nn.ops.backend import Array
from nn.ops.sizes import describe
from nn.torch.arguments import Batch, Dim, Elements, Matrix, Paired, Real, Vector, letter
from nn.torch.operation import fresh, in_place, into, scalar
from nn.torch.reductions import wide
from nn.torch.traced import namespace
from nn.torch.types import is_number

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "conv2", "conv3", "cross", "dot", "ger", "match", "mm", "mv",
    "xcorr2", "xcorr3",
]  # fmt: skip

Extent = Annotated[str, letter("VF", '"V" for the places where the kernel lies wholly inside, or "F" for all.')]


def _product(a: Array, b: Array) -> Array:
    if not ops.same_shape((*a.shape[:-2], a.shape[-1]), b.shape[:-1] or b.shape):
        raise ShapeError(f"cannot multiply {describe(a.shape)} by {describe(b.shape)}")
    return a @ b if b.ndim > 1 else (a @ b.reshape(-1, 1)).reshape(-1)


def _outer(a: Array, b: Array) -> Array:
    return a.reshape(-1, 1) * b


def _blend(beta: Any, x: Array, alpha: Any, product: Array) -> Array:
    if not ops.same_shape(x.shape, product.shape):
        raise ShapeError(f"cannot add a product of {describe(product.shape)} to {describe(x.shape)}")
    # As in BLAS, a beta of 0 discards x even where it holds NaN.
    return product * alpha if is_number(beta) and beta == 0 else x * beta + product * alpha


@scalar
def dot(*, x: Elements, y: Paired) -> Array:
    """The sum of the products of the elements of `x` and `y`, whatever their shapes."""
    return namespace(x).vdot(wide(x), wide(y))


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
    return _outer(a, b)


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
    return _blend(beta, x, alpha, _outer(a, b))


@in_place
def baddbmm(*, beta: Real = 1, x: Batch, alpha: Real = 1, a: Batch, b: Batch) -> Array:
    """beta * x + alpha * bmm(a, b)."""
    return _blend(beta, x, alpha, _product(a, b))


@in_place
def addbmm(*, beta: Real = 1, x: Matrix, alpha: Real = 1, a: Batch, b: Batch) -> Array:
    """beta * x + alpha * the sum of bmm(a, b) over the batch."""
    return _blend(beta, x, alpha, ops.reduce_sum(_product(a, b), 0))


@fresh
def cross(*, a: Elements, b: Elements, dim: Dim = -1) -> Array:
    """The cross product of `a` and `b` along `dim`, by default the first dimension of size 3."""
    if dim < 0 and 3 in a.shape:
        dim = a.shape.index(3)
    if a.shape != b.shape or a.shape[dim] != 3:
        raise ShapeError(f"needs equal sizes with a dimension of 3, got {describe(a.shape)} and {describe(b.shape)}")
    return namespace(a).cross(a, b, axis=dim)


@into
def match(*, a: Elements, b: Elements, gain: Real = 1) -> Array:
    """`gain` times the squared distance from each row of `a` to each row of `b`."""
    if not a.size or not b.size or not ops.same_size(a.size // a.shape[0], b.size // b.shape[0]):
        raise ShapeError(f"the rows of {describe(a.shape)} and {describe(b.shape)} differ in length")
    differences = a.reshape(a.shape[0], 1, -1) - b.reshape(1, b.shape[0], -1)
    return ops.reduce_sum(differences * differences, 2) * gain


def _correlated(x: Array, kernel: Array, rank: int, extent: str, *, flipped: bool) -> Array:
    has_planes, sizes = x.ndim == rank + 1, kernel.shape[-rank:]
    if (x.ndim - rank, kernel.ndim - rank) not in ((0, 0), (1, 1), (1, 2)) or not x.size or not kernel.size:
        raise ShapeError(f"cannot apply a {rank}-D kernel of {describe(kernel.shape)} to {describe(x.shape)}")
    if has_planes and not ops.same_size(x.shape[0], kernel.shape[-rank - 1]):
        raise ShapeError(f"{describe(x.shape)} and a kernel of {describe(kernel.shape)} differ in their planes")
    for axis in range(kernel.ndim - rank, kernel.ndim) if flipped else ():
        kernel = ops.flip(kernel, axis)
    planes = int(x.shape[0]) if has_planes else 1
    groups = planes if kernel.ndim == x.ndim else 1
    window = ops.Window(sizes, (1,) * rank, tuple(size - 1 if extent == "F" else 0 for size in sizes))
    maps, filters = x.reshape(1, planes, *x.shape[-rank:]), kernel.reshape(-1, planes // groups, *sizes)
    y = ops.conv(maps, filters, None, window, groups)
    return y.reshape(y.shape[-x.ndim :])


@fresh
def conv2(*, x: Elements, kernel: Elements, extent: Extent = "V") -> Array:
    """The 2-D convolution of `x` with `kernel`.

    Both may have a leading dimension of planes, which are paired. Or the kernel has outputs x planes ahead of its own
    sizes, and each output is a sum over the planes.
    """
    return _correlated(x, kernel, 2, extent, flipped=True)


@fresh
def xcorr2(*, x: Elements, kernel: Elements, extent: Extent = "V") -> Array:
    """As conv2, but the 2-D cross-correlation of `x` with `kernel`."""
    return _correlated(x, kernel, 2, extent, flipped=False)


@fresh
def conv3(*, x: Elements, kernel: Elements, extent: Extent = "V") -> Array:
    """As conv2, but the 3-D convolution of `x` with `kernel`."""
    return _correlated(x, kernel, 3, extent, flipped=True)


@fresh
def xcorr3(*, x: Elements, kernel: Elements, extent: Extent = "V") -> Array:
    """As conv2, but the 3-D cross-correlation of `x` with `kernel`."""
    return _correlated(x, kernel, 3, extent, flipped=False)
