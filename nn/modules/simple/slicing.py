"""Layers that copy out slices of their input, or insert some."""

from __future__ import annotations

from math import ceil, floor
from typing import Any

from nn import ops
from nn.core import Layer, TableLayer, register
from nn.core.conventions import axis_of, converted, expect_rank, on_device
from nn.core.nested import sequence
from nn.errors import RangeError, ShapeError, TypeMismatchError
from nn.modules.arguments import expect_whole, integer, number, optional
from nn.ops import Array
from nn.ops.indexing import add_at
from nn.torch import ByteTensor, FloatTensor, LongStorage, LongTensor, Tensor
from nn.torch.storage import position
from nn.torch.types import Kind, kind_of

__all__ = ["Index", "MaskedSelect", "Narrow", "Padding", "Select"]


def _embedded(grad: Array, x: Array, axis: int, start: int, length: int) -> Array:
    """The adjoint of `ops.narrow`."""
    widths = [(start, size - start - length) if other == axis else (0, 0) for other, size in enumerate(x.shape)]
    return ops.pad(ops.cast(grad, x.dtype).reshape(ops.replaced(x.shape, axis, length)), widths)


@register
class Select(Layer):
    """Copies out one slice.

    Shape: at least two dimensions -> the same without `dimension`.

    Args:
        dimension: Along which the input is sliced. A negative one counts from the end.
        index: The slice's position, from 1. A negative one counts from the end.
    """

    def __init__(self, dimension: int, index: int) -> None:
        super().__init__()
        self.dimension, self.index = integer(self, "dimension", dimension), integer(self, "index", index)

    def _place(self, x: Array) -> tuple[int, int]:
        if x.ndim < 2:
            raise ShapeError("expected at least 2 dimensions, got 1; Narrow takes an element of a vector")
        axis = axis_of(self.dimension, x.ndim)
        size = x.shape[axis]
        if self.index < -ops.example(size):
            raise RangeError(f"index {self.index} is outside -{ops.example(size)}..-1")
        return axis, size + floor(self.index) if self.index < 0 else position(self.index, ops.example(size))

    def compute(self, x: Array) -> Array:
        return ops.select(x, *self._place(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        return _embedded(grad, x, *self._place(x), 1)


@register
class Narrow(Layer):
    """Copies out a run of slices, in any element type.

    Shape: any -> the same, with `length` along `dimension`.

    Args:
        dimension: Along which the input is sliced. A negative one counts from the end.
        offset: The first slice's position, from 1. As in Lua, any negative one gives all but the last `length` slices.
            Its field is `index`.
        length: How many slices are taken. A negative one ends the run that far from the end, so that -1 takes the rest.
    """

    def __init__(self, dimension: int, offset: int, length: int | None = 1) -> None:
        super().__init__()
        self.dimension, self.index = integer(self, "dimension", dimension), integer(self, "offset", offset)
        self.length = integer(self, "length", length, 1)

    def typed(self, tensor: Any) -> Array:
        return self.untyped(tensor)

    def _run(self, x: Array) -> tuple[int, int, int]:
        axis = axis_of(self.dimension, x.ndim)
        size = x.shape[axis]
        base, rest = (size, self.length + 2 - self.index) if self.length < 0 else (0, self.length)
        if self.index < 0:
            return axis, 0, size - base - ceil(rest)
        return axis, position(self.index, ops.example(size)), base + floor(rest)

    def compute(self, x: Array) -> Array:
        return ops.narrow(x, *self._run(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        return _embedded(grad, x, *self._run(x))


class Addressing(TableLayer):
    """Takes a tensor, and a second one of its own type that says which elements are wanted."""

    def read(self, input: Any) -> Any:
        source, address = sequence(input, 2)[:2]
        x = self.typed(source)
        return [x, on_device(self.untyped(address), source.device)]


@register
class Index(Addressing):
    """Copies out the slices of a tensor that a vector of indices lists, from 1.

    Shape: {tensor, n indices} -> the tensor's shape, with n along `dimension`.

    Args:
        dimension: Along which the tensor is sliced.
    """

    shaped_gradOutput = True

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = integer(self, "dimension", dimension)
        self.gradInput = [Tensor(), Tensor()]

    def clearState(self) -> Index:
        super().clearState()
        self.gradInput = [self.output.new(), self.output.new()]  # Lua needs both
        return self

    def _places(self, x: Array, indices: Array) -> tuple[Array, int]:
        expect_rank(indices, 1)
        axis = position(self.dimension, x.ndim, "dimension")
        return ops.zero_based(indices, x.shape[axis]), axis

    def compute(self, x: list[Array]) -> Array:
        return ops.take(x[0], *self._places(*x))

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        indices, axis = self._places(*x)
        total = ops.full_like(x[0], 0)
        add_at(total, (*[slice(None)] * axis, indices), grad)
        return [total, ops.full_like(grad, 0, indices.shape)]


@register
class MaskedSelect(Addressing):
    """Copies out the elements of a tensor where a mask of bytes is 1.

    The length depends on the mask's values, so in an export no layer that needs that length can follow.

    Shape: {tensor, mask}, with as many elements each -> a vector.
    """

    scratch_fields = ("_maskIndices", "_maskIndexBuffer", "_maskIndexBufferCPU", "_gradBuffer", "_gradMask")
    index_fields = ("_maskIndices", "_maskIndexBuffer")

    def __init__(self) -> None:
        super().__init__()
        self.gradInput, self._gradBuffer, self._gradMask = Tensor(), Tensor(), ByteTensor()
        self._maskIndices, self._maskIndexBuffer, self._maskIndexBufferCPU = LongTensor(), LongTensor(), FloatTensor()

    def field_kind(self, name: Any, kind: Kind) -> Kind | None:
        if name == "_maskIndexBufferCPU":
            return None
        return kind_of("uint8", kind.device) if name == "_gradMask" else super().field_kind(name, kind)

    def _mask(self, x: Array, mask: Array) -> Array:
        if mask.dtype != "uint8":
            raise TypeMismatchError(f"expected a mask of bytes or booleans, got {mask.dtype}")
        return ops.shaped_like(mask, x.shape)

    def compute(self, x: list[Array]) -> Array:
        return ops.masked(x[0], self._mask(*x))

    def output_shape(self, input: Any, x: list[Array]) -> Array:
        return self.compute(x)

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        total = ops.full_like(x[0], 0)
        total[self._mask(*x) == 1] = grad
        return [total, ops.full_like(x[1], 0)]


@register
class Padding(Layer):
    """Inserts slices of a fixed value along one dimension.

    Shape: any -> the same, longer by |pad| along `dim`.

    Args:
        dim: The dimension that grows.
        pad: How many slices are inserted: at the start if it is negative, and at the end if it is positive.
        nInputDim: How many dimensions one sample has. Any other input is a batch, and `dim` then counts within a
            sample.
        value: What fills the slices.
        index: Where they go, counted from that start or end. With 1 they are outermost.
    """

    defaults = {"index": 1}
    nInputDim: int | None = None

    def __init__(
        self, dim: int, pad: int, nInputDim: int | None = None, value: float | None = 0, index: int | None = 1
    ) -> None:
        super().__init__()
        self.dim, self.pad = integer(self, "dim", dim), integer(self, "pad", pad)
        self.nInputDim = optional(integer, self, "nInputDim", nInputDim)
        self.value, self.index = number(self, "value", value, 0), integer(self, "index", index, 1)
        self.outputSize = LongStorage()

    def read(self, input: Any) -> Array:
        return converted(self._type, [self.untyped(input)])[0]  # such as indices on their way to a LookupTable

    def _place(self, x: Array) -> tuple[int, int, int]:
        """The axis, and how many of the input's slices lie before and after the padding."""
        expect_whole(self, "index")
        batched = self.nInputDim is not None and x.ndim != self.nInputDim
        axis = position(self.dim and self.dim + batched, x.ndim, "dimension")
        near = position(self.index, ops.example(x.shape[axis]) + 1)
        far = x.shape[axis] - near
        return (axis, far, near) if self.pad > 0 else (axis, near, far)

    def compute(self, x: Array) -> Array:
        (axis, before, after), count = self._place(x), abs(int(self.pad))

        def padded(part: Array, width: tuple[int, int]) -> Array:
            return ops.pad(part, [width if other == axis else (0, 0) for other in range(x.ndim)], value=self.value)

        if self.index == 1:
            return padded(x, (0, count) if self.pad > 0 else (count, 0))
        if before == 0 or after == 0:
            return padded(x, (count, 0) if before == 0 else (0, count))
        head = padded(ops.narrow(x, axis, 0, before), (0, count))
        return ops.concat([head, ops.narrow(x, axis, before, after)], axis)

    def gradient(self, x: Array, grad: Array) -> Array:
        axis, before, _ = self._place(x)
        places = ops.namespace(x).arange(x.shape[axis])
        return ops.take(grad, places + (places >= before) * abs(int(self.pad)), axis)
