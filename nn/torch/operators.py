"""Python's operators, with Lua's meaning. Each gives a new tensor, so `x += 1` leaves the old x as it was."""

from __future__ import annotations

from typing import Any

from nn.errors import ShapeError
from nn.ops.sizes import describe
from nn.torch import blas, pointwise
from nn.torch.arguments import concrete, is_tensor_like
from nn.torch.maths import Maths

_PRODUCTS: dict[tuple[int, int], Any] = {(1, 1): blas.dot, (2, 1): blas.mv, (2, 2): blas.mm}


class Operators(Maths):
    """`==` is identity, as in Lua; `equal` and `eq` compare elements."""

    def __add__(self, other: Any) -> Any:
        return pointwise.add(self, other)

    def __sub__(self, other: Any) -> Any:
        return pointwise.csub(self, other)

    def __rsub__(self, other: Any) -> Any:
        return pointwise.neg(self).add(other)

    def __neg__(self) -> Any:
        return pointwise.neg(self)

    def __mul__(self, other: Any) -> Any:
        """Scales by a number. With a tensor it is the matrix product; `cmul` multiplies elements."""
        return self @ other if is_tensor_like(other) else pointwise.mul(self, other)

    def __matmul__(self, other: Any) -> Any:
        other = concrete(other)
        product = _PRODUCTS.get((self.dim(), other.dim()))
        if product is None:
            raise ShapeError(
                f"{describe(self.shape)} and {describe(other.shape)} have no matrix product; cmul multiplies elements"
            )
        return product(self, other)

    def __rmul__(self, other: Any) -> Any:
        return pointwise.mul(self, other)

    def __truediv__(self, other: Any) -> Any:
        return pointwise.div(self, other)

    def __mod__(self, other: Any) -> Any:
        return pointwise.remainder(self, other)

    def __pow__(self, other: Any) -> Any:
        return pointwise.pow(self, other)

    __radd__ = __add__
