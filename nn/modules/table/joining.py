"""Between a tensor and a table of its parts."""

from __future__ import annotations

from itertools import accumulate
from math import prod
from typing import Any

from nn import ops
from nn.core import TableLayer, ViewLayer, register
from nn.core.conventions import axis_of, converted
from nn.modules.arguments import integer, optional
from nn.ops import Array
from nn.torch import LongStorage, Tensor


def joined(parts: list[Array], axis: int) -> Array:
    """The parts side by side. As with Lua's `copy`, each needs only the right number of elements for its slot."""

    def fitted(part: Array) -> Array:
        slot = ops.replaced(parts[0].shape, axis, part.shape[axis]) if axis < part.ndim else ()
        return ops.shaped_like(part, slot) if slot and ops.example(prod(slot)) == ops.example(part.size) else part

    return ops.concat([fitted(part) for part in parts], axis)


@register
class JoinTable(TableLayer):
    """Joins a list of tensors along `dimension`."""

    nInputDims: int | None = None

    def __init__(self, dimension: int, nInputDims: int | None = None) -> None:
        super().__init__()
        self.dimension, self.nInputDims = (
            integer(self, "dimension", dimension),
            optional(integer, self, "nInputDims", nInputDims),
        )
        self.size = LongStorage()

    def typed(self, tensor: Any) -> Array:
        return self.untyped(tensor)

    def compute(self, x: list[Array]) -> Array:
        return joined(converted(self._type, x), axis_of(self.dimension, x[0].ndim, self.nInputDims))

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        axis = axis_of(self.dimension, grad.ndim, self.nInputDims)
        lengths = [part.shape[axis] for part in x]
        pieces = [ops.narrow(grad, axis, end - length, length) for end, length in zip(accumulate(lengths), lengths)]
        return [ops.cast(g.reshape(part.shape), part.dtype, ops.device_of(part)) for g, part in zip(pieces, x)]


@register
class SplitTable(ViewLayer):
    """Lists the slices along `dimension`, as views. Those of a vector are plain numbers."""

    optional_gradInput = True
    nInputDims: int | None = None

    def __init__(self, dimension: int, nInputDims: int | None = None) -> None:
        super().__init__()
        self.dimension, self.nInputDims = (
            integer(self, "dimension", dimension),
            optional(integer, self, "nInputDims", nInputDims),
        )

    def arrange(self, input: Tensor) -> list[Tensor]:
        axis = axis_of(self.dimension, input.dim(), self.nInputDims)
        return [input._slice(axis + 1, index + 1) for index in range(input.shape[axis])]

    def gradient(self, x: Array, grad: list[Array]) -> Array:
        return ops.stack(grad, axis_of(self.dimension, x.ndim, self.nInputDims))

    def updateOutput(self, input: Any) -> Any:
        super().updateOutput(input)
        if input.dim() == 1:
            self.output = input.array.tolist()
        return self.output
