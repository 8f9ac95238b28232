"""Linear systems and matrix decompositions, on NumPy's LAPACK. A tensor on the GPU goes to the host and back."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from nn.errors import ArgumentError, ShapeError
from nn.ops.backend import Array, to_device
from nn.ops.sizes import describe
from nn.torch.arguments import Number, Role, floating, is_tensor_like, letter
from nn.torch.layout import Layout
from nn.torch.operation import by_columns, fresh, pair, triple

__all__ = [
    "eig", "gels", "geqrf", "gesv", "inverse", "orgqr", "ormqr", "potrf", "potri", "potrs", "pstrf", "qr", "svd",
    "symeig", "trtrs",
]  # fmt: skip


def _on_host(value: Any, source: Layout) -> Array:
    array = to_device(floating(value, source), "cpu")
    if array.ndim not in (1, 2) or not array.size:
        raise ShapeError(f"expected a matrix, got {describe(array.shape)}")
    return array


def _matrix(value: Any, source: Layout) -> Array:
    if (array := _on_host(value, source)).ndim != 2:
        raise ShapeError(f"expected a matrix, got {describe(array.shape)}")
    return array


def _square(value: Any, source: Layout) -> Array:
    if (array := _matrix(value, source)).shape[0] != array.shape[1]:
        raise ShapeError(f"expected a square matrix, got {describe(array.shape)}")
    return array


Matrix = Annotated[Array, Role("A matrix of a floating type.", is_tensor_like, _matrix)]
Square = Annotated[Array, Role("A square matrix of a floating type.", is_tensor_like, _square)]
Columns = Annotated[Array, Role("A vector, or a matrix with a column for each system.", is_tensor_like, _on_host)]
Scales = Annotated[Array, Role("The second result of geqrf.", is_tensor_like, _on_host)]
Triangle = Annotated[str, letter("UL", '"U" for the upper triangle, or "L" for the lower.')]
Transposed = Annotated[str, letter("NT", '"N", or "T" to use the transpose.')]
Unit = Annotated[str, letter("NU", '"N", or "U" to take the diagonal for ones.')]
Vectors = Annotated[str, letter("NV", '"N" for the eigenvalues alone, or "V" for the eigenvectors too.')]
Extent = Annotated[str, letter("SA", '"S" for as many columns of U and V as there are values, or "A" for all.')]
Side = Annotated[str, letter("LR", '"L" to multiply from the left, or "R" from the right.')]


def _columns(b: Array, a: Array) -> Array:
    if b.shape[0] != a.shape[0]:
        raise ShapeError(f"a matrix of {describe(a.shape)} needs as many rows on the right, got {describe(b.shape)}")
    return b.reshape(b.shape[0], -1)


def _triangle(a: Array, uplo: str) -> Array:
    return np.triu(a) if uplo == "U" else np.tril(a)


def _upper(a: Array, uplo: str) -> Array:
    """The triangle that `uplo` names, as an upper one."""
    return np.triu(a if uplo == "U" else a.T)


# Linear systems


def _lu(a: Array) -> Array:
    """L and U in one matrix, with rows swapped as LAPACK swaps them. NumPy keeps its own to itself."""
    lu = np.array(a)
    for k in range(len(lu) - 1):
        pivot = k + np.abs(lu[k:, k]).argmax()
        lu[[k, pivot]] = lu[[pivot, k]]
        lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
    return lu


@by_columns(0, 1)
@pair
def gesv(*, b: Columns, a: Square) -> tuple[Array, Array]:
    """The solution x of a x = b, and the LU factors of `a` in one matrix."""
    return np.linalg.solve(a, _columns(b, a)), _lu(a)


@by_columns(0, 1)
@pair
def gels(*, b: Columns, a: Matrix) -> tuple[Array, Array]:
    """The shortest x that makes |a x - b| least, for an `a` of full rank, and `a` factored as by geqrf."""
    is_tall, b = a.shape[0] >= a.shape[1], _columns(b, a)
    q, r = np.linalg.qr(a if is_tall else a.T)
    if is_tall:
        return np.linalg.solve(r, q.T @ b), np.linalg.qr(a, "raw")[0].T
    return q @ np.linalg.solve(r.T, b), np.linalg.qr(a.T, "raw")[0]


@by_columns(0, 1)
@pair
def trtrs(
    *, b: Columns, a: Square, uplo: Triangle = "U", trans: Transposed = "N", diag: Unit = "N"
) -> tuple[Array, Array]:
    """The solution x of a x = b, where only a triangle of `a` counts, and a copy of `a`."""
    triangle = _triangle(a, uplo)
    if diag == "U":
        np.fill_diagonal(triangle, 1)
    return np.linalg.solve(triangle.T if trans == "T" else triangle, _columns(b, a)), a.copy()


@by_columns(0)
@fresh
def inverse(*, a: Square) -> Array:
    """The inverse of `a`."""
    return np.linalg.inv(a)


# Cholesky's decomposition


@by_columns(0)
@fresh
def potrf(*, a: Square, uplo: Triangle = "U") -> Array:
    """The triangular U with U' U = a, or L with L L' = a, from that triangle of a positive definite `a`."""
    lower = np.linalg.cholesky(_upper(a, uplo).T)
    return lower.T if uplo == "U" else lower


@by_columns(0)
@fresh
def potrs(*, b: Columns, factor: Square, uplo: Triangle = "U") -> Array:
    """The solution x of a x = b, given the `factor` that potrf made of a."""
    upper = _upper(factor, uplo)
    return np.linalg.solve(upper, np.linalg.solve(upper.T, _columns(b, factor)))


@by_columns(0)
@fresh
def potri(*, factor: Square, uplo: Triangle = "U") -> Array:
    """The inverse of a matrix, given the `factor` that potrf made of it."""
    inverted = np.linalg.inv(_upper(factor, uplo))
    return inverted @ inverted.T


@by_columns(0)
@pair
def pstrf(*, a: Square, uplo: Triangle = "U", tolerance: Number = -1) -> tuple[Array, Array]:
    """As potrf, for `a` with its rows and columns in the order of the largest pivots. That order comes second.

    Args:
        tolerance: The largest pivot that counts as zero, which is an error. A negative one is chosen from `a`.
    """
    rest = _upper(a, uplo)
    rest, upper, left, order = rest + np.triu(rest, 1).T, np.zeros_like(rest), list(range(len(a))), []
    limit = tolerance if tolerance >= 0 else len(a) * np.finfo(a.dtype).eps / 2 * rest.diagonal().max()
    for row in upper:
        order.append(pivot := max(left, key=lambda i: rest[i, i]))
        if not rest[pivot, pivot] > limit:
            raise ArgumentError("the matrix is rank deficient, or not positive semidefinite")
        row[left] = rest[pivot, left] / np.sqrt(rest[pivot, pivot])
        rest -= np.outer(row, row)
        left.remove(pivot)
    return upper[:, order] if uplo == "U" else upper[:, order].T, np.array(order, np.int32) + 1


# Eigenvalues and singular values. The sign of each vector is LAPACK's choice, and may differ from Torch7's.


@by_columns(1)
@pair
def symeig(*, a: Square, vectors: Vectors = "N", uplo: Triangle = "U") -> tuple[Array, Array]:
    """The eigenvalues of a symmetric `a` in ascending order, and the eigenvectors as columns, asked for or not."""
    return np.linalg.eigh(a, "U" if uplo == "U" else "L")


@by_columns(1)
@pair
def eig(*, a: Square, vectors: Vectors = "N") -> tuple[Array, Array]:
    """A row (real part, imaginary part) for each eigenvalue of `a`, and the eigenvectors as columns.

    For a conjugate pair, the two columns hold the real and the imaginary part of the first one's vector.
    """
    values, columns = np.linalg.eig(a)
    columns = np.where(values.imag < 0, -columns.imag, columns.real)
    return np.stack([values.real, values.imag], 1), columns if vectors == "V" else columns[:0]


@by_columns(0)
@triple
def svd(*, a: Matrix, extent: Extent = "S") -> tuple[Array, Array, Array]:
    """U, the singular values s in descending order, and V, such that a = U diag(s) V'."""
    u, s, vt = np.linalg.svd(a, full_matrices=extent == "A")
    return u, s, vt.T


# The QR decomposition


@by_columns(0)
@pair
def qr(*, a: Matrix) -> tuple[Array, Array]:
    """Q with orthonormal columns and the upper triangular R, such that a = Q R."""
    return np.linalg.qr(a)


@by_columns(0)
@pair
def geqrf(*, a: Matrix) -> tuple[Array, Array]:
    """LAPACK's own form of qr: R with Householder vectors below its diagonal, and the scale of each vector."""
    packed, scales = np.linalg.qr(a, "raw")
    return packed.T, scales


def _reflected(packed: Array, scales: Array, c: Array, *, transposed: bool = False) -> Array:
    """Q c, or Q' c."""
    if scales.ndim != 1 or len(scales) > min(packed.shape) or len(c) != len(packed):
        raise ShapeError(f"{describe(packed.shape)}, {describe(scales.shape)} and {describe(c.shape)} do not fit")
    vectors = np.tril(packed, -1) + np.eye(*packed.shape, dtype=packed.dtype)
    steps = list(zip(vectors.T, scales))
    for vector, scale in steps if transposed else reversed(steps):
        c = c - scale * np.outer(vector, vector @ c)
    return c


@by_columns(0)
@fresh
def orgqr(*, packed: Matrix, scales: Scales) -> Array:
    """Q, from the two results of geqrf."""
    return _reflected(packed, scales, np.eye(*packed.shape, dtype=packed.dtype))


@by_columns(0)
@fresh
def ormqr(*, packed: Matrix, scales: Scales, c: Matrix, side: Side = "L", trans: Transposed = "N") -> Array:
    """The product of Q and `c`, given the two results of geqrf."""
    if side == "L":
        return _reflected(packed, scales, c, transposed=trans == "T")
    return _reflected(packed, scales, c.T, transposed=trans == "N").T
