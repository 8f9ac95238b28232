"""The arrays that a forward pass sees while it is recorded."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from nn import ops
from nn.errors import ExportError
from nn.ops.backend import Abstract, Array, Device
from nn.ops.shape import completed
from nn.ops.sizes import Shape
from nn.torch import Tensor
from nn.torch.layout import sizes_of

if TYPE_CHECKING:
    from nn.trace.graph import Scope


class Placeholder(Abstract):
    """An array without elements. Its operators, `reshape`, `transpose` and `T` call the ops.

    `ops.equal` compares elements; `==` is refused, or identity between placeholders.
    """

    __array_ufunc__ = None  # makes NumPy leave `array + placeholder` to us

    def __init__(self, shape: Shape, dtype: Any, device: Device) -> None:
        self.shape = tuple(shape)
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.device = device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def T(self) -> Array:
        return ops.transpose(self, tuple(reversed(range(self.ndim))))

    def reshape(self, *shape: Any) -> Array:
        return ops.reshape(self, completed(sizes_of(shape), self.size))

    def transpose(self, *axes: Any) -> Array:
        return ops.transpose(self, sizes_of(axes))

    def astype(self, dtype: Any) -> Array:
        return ops.cast(self, dtype)

    def __neg__(self) -> Array:
        return ops.negative(self)

    def __abs__(self) -> Array:
        return ops.absolute(self)

    def __invert__(self) -> Array:
        return ops.logical_not(self)

    def __add__(self, other: Any) -> Array:
        return NotImplemented if isinstance(other, Tensor) else ops.add(self, other)

    def __radd__(self, other: Any) -> Array:
        return ops.add(other, self)

    def __sub__(self, other: Any) -> Array:
        return NotImplemented if isinstance(other, Tensor) else ops.subtract(self, other)

    def __rsub__(self, other: Any) -> Array:
        return ops.subtract(other, self)

    def __mul__(self, other: Any) -> Array:
        return NotImplemented if isinstance(other, Tensor) else ops.multiply(self, other)

    def __rmul__(self, other: Any) -> Array:
        return ops.multiply(other, self)

    def __truediv__(self, other: Any) -> Array:
        return ops.divide(self, other)

    def __rtruediv__(self, other: Any) -> Array:
        return ops.divide(other, self)

    def __pow__(self, other: Any) -> Array:
        return ops.power(self, other)

    def __rpow__(self, other: Any) -> Array:
        return ops.power(other, self)

    def __matmul__(self, other: Any) -> Array:
        return ops.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Array:
        return ops.matmul(other, self)

    def __gt__(self, other: Any) -> Array:
        return ops.greater(self, other)

    def __lt__(self, other: Any) -> Array:
        return ops.greater(other, self)

    def __ge__(self, other: Any) -> Array:
        return ops.greater_equal(self, other)

    def __le__(self, other: Any) -> Array:
        return ops.greater_equal(other, self)

    def __and__(self, other: Any) -> Array:
        return ops.logical_and(self, other)

    def __or__(self, other: Any) -> Array:
        return ops.logical_or(self, other)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        if not self.shape:
            raise ExportError("branches on or converts a number that depends on the input or on a parameter")
        raise ExportError("reads the elements of a tensor outside nn.ops, which cannot be recorded")

    __array__ = __bool__ = __float__ = __index__ = __iter__ = __getitem__ = __setitem__ = _refuse

    def __eq__(self, other: object) -> bool:
        if not self.shape and isinstance(other, (int, float)):
            self._refuse()
        if isinstance(other, (int, float, np.ndarray)):
            raise ExportError("compares elements with ==, which cannot be recorded; use ops.equal")
        return self is other

    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise ExportError(f"uses an array's `{name}`, which cannot be recorded; use nn.ops")
        raise AttributeError(name)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype} {self.shape}>"


class Constant(Placeholder):
    """A placeholder whose elements are known: one of the model's tensors, or an array that a pass made.

    `name` is the field that holds the tensor in the module of `scope`, and `trainable` marks a parameter.
    """

    def __init__(self, source: Tensor | Array, scope: Scope | None = None) -> None:
        if isinstance(source, Tensor):  # its elements may still be on disk
            super().__init__(source.shape or (0,), source.dtype, source.device)
        else:
            super().__init__(source.shape, source.dtype, ops.device_of(source))
        self.source = source
        self.scope = scope
        self.name: str | None = None
        self.trainable = False

    @property
    def value(self) -> Array:
        return self.source.array if isinstance(self.source, Tensor) else self.source
