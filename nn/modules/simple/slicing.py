"""Layers that copy out slices of their input, or insert some."""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.core import Layer, TableLayer, register
from nn.core.conventions import axis_of, converted, expect_rank, on_device
from nn.core.nested import sequence
from nn.errors import RangeError, ShapeError, TypeMismatchError
from nn.modules.arguments import integer, number, optional
from nn.ops import Array
from nn.ops.indexing import add_at
from nn.torch import ByteTensor, FloatTensor, LongStorage, LongTensor, Tensor
from nn.torch.storage import position
from nn.torch.types import Kind, kind_of


def _embedded(grad: Array, x: Array, axis: int, start: int, length: int) -> Array:
    """The adjoint of `ops.narrow`."""
    widths = [(start, size - start - length) if other == axis else (0, 0) for other, size in enumerate(x.shape)]
    return ops.pad(ops.cast(grad, x.dtype).reshape(ops.replaced(x.shape, axis, length)), widths)


@register
class Select(Layer):
    """The slice at `index` of `dimension`, without that dimension. Both may count from the end."""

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
        return axis, size + self.index if self.index < 0 else position(self.index, ops.example(size))

    def compute(self, x: Array) -> Array:
        return ops.select(x, *self._place(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        return _embedded(grad, x, *self._place(x), 1)


@register
class Narrow(Layer):
    """`length` slices of `dimension` from `offset` on, in any element type.

    A negative dimension counts from the end, and a negative length ends the run that far from the end. As in Lua,
    any negative offset gives all but the last `length` slices.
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
        length = size - self.index + self.length + 2 if self.length < 0 else self.length
        return (axis, 0, size - length) if self.index < 0 else (axis, position(self.index, ops.example(size)), length)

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
    """Of {tensor, indices}, the slices along `dimension` that the vector of indices lists."""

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
    """Of {tensor, mask}, a vector of the elements where the byte mask is 1.

    Its length depends on the mask's values, so in an export no layer that needs that length can follow.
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
    """Inserts abs(`pad`) slices of `value` along `dim`: `index` counts from the end if `pad` is positive."""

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
        batched = self.nInputDim is not None and x.ndim != self.nInputDim
        axis = position(self.dim and self.dim + batched, x.ndim, "dimension")
        near = position(self.index, ops.example(x.shape[axis]) + 1)
        far = x.shape[axis] - near
        return (axis, far, near) if self.pad > 0 else (axis, near, far)

    def compute(self, x: Array) -> Array:
        axis, before, after = self._place(x)

        def padded(part: Array, width: tuple[int, int]) -> Array:
            return ops.pad(part, [width if other == axis else (0, 0) for other in range(x.ndim)], value=self.value)

        if self.index == 1:
            return padded(x, (max(-self.pad, 0), max(self.pad, 0)))
        if before == 0 or after == 0:
            return padded(x, (abs(self.pad), 0) if before == 0 else (0, abs(self.pad)))
        head = padded(ops.narrow(x, axis, 0, before), (0, abs(self.pad)))
        return ops.concat([head, ops.narrow(x, axis, before, after)], axis)

    def gradient(self, x: Array, grad: Array) -> Array:
        axis, before, _ = self._place(x)
        places = ops.namespace(x).arange(x.shape[axis])
        return ops.take(grad, places + (places >= before) * abs(self.pad), axis)
