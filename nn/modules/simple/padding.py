"""Padding along any one dimension."""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import converted
from nn.modules.arguments import integer, number, optional
from nn.ops import Array
from nn.torch import LongStorage
from nn.torch.storage import position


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
