"""Python's operators, with Lua's meaning. Each gives a new tensor, so `x += 1` leaves the old x as it was."""

from __future__ import annotations

import dis
import sys
import warnings
from types import FrameType
from typing import Any

from nn.errors import ShapeError
from nn.ops.sizes import describe
from nn.torch import blas, pointwise
from nn.torch.arguments import concrete, is_tensor_like
from nn.torch.maths import Maths

_PRODUCTS: dict[tuple[int, int], Any] = {(1, 1): blas.dot, (2, 1): blas.mv, (2, 2): blas.mm}


class Operators(Maths):
    """`==` is identity, as in Lua; `equal` and `eq` compare elements."""

    _field: str | None = None
    """The field in which a module holds this tensor as a parameter or its gradient."""
    _tied = False
    """Whether `getParameters` or `share` has made this tensor one memory with another of a model's."""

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

    def __iadd__(self, other: Any) -> Any:
        return self._rebound(self + other, "+=", "x.add(y)")

    def __isub__(self, other: Any) -> Any:
        return self._rebound(self - other, "-=", "x.csub(y)")

    def __imul__(self, other: Any) -> Any:
        return self._rebound(self * other, "*=", "x.copy(x * y)" if is_tensor_like(other) else "x.mul(y)")

    def __imatmul__(self, other: Any) -> Any:
        return self._rebound(self @ other, "@=", "x.copy(x @ y)")

    def __itruediv__(self, other: Any) -> Any:
        return self._rebound(self / other, "/=", "x.div(y)")

    def __imod__(self, other: Any) -> Any:
        return self._rebound(self % other, "%=", "x.remainder(y)")

    def __ipow__(self, other: Any) -> Any:
        return self._rebound(self**other, "**=", "x.pow(y)")

    def _rebound(self, result: Any, operator: str, in_place: str) -> Any:
        """The result of an augmented assignment, with a warning if a model goes on using this tensor instead."""
        if self._tied or (self._field is not None and not _stores_field(sys._getframe(2), self._field)):
            warnings.warn(
                f"`x {operator} y` makes a new tensor, as in Lua, and leaves the model's own memory as it was; "
                f"to change that, write `{in_place}`",
                stacklevel=3,
            )
        return result


def _stores_field(frame: FrameType, field: str) -> bool:
    """Whether the frame's augmented assignment is to `layer.field` or `layer["field"]`, which the layer then uses."""
    following = (step for step in dis.get_instructions(frame.f_code) if step.offset > frame.f_lasti)
    store = next((step for step in following if step.opname.startswith("STORE_")), None)
    if store is None:
        return False
    if store.opname == "STORE_SUBSCR":
        return field in frame.f_code.co_consts
    return store.opname == "STORE_ATTR" and store.argval == field
