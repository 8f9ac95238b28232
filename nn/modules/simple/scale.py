"""Layers that scale or shift each element by a learned amount."""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.core import Layer, register
from nn.errors import ShapeError
from nn.ops import Array
from nn.torch import LongStorage
from nn.torch.layout import sizes_of


def fitted(parameter: Array, x: Array) -> Array:
    """The parameter shaped to broadcast over `x`: whole, along its axes of size 1, or once for each sample."""
    if x.ndim == parameter.ndim and all(m == 1 or ops.example(n) == m for n, m in zip(x.shape, parameter.shape)):
        return parameter
    if x.ndim > 1 and x.ndim != parameter.ndim and ops.example(x.size // x.shape[0]) == parameter.size:
        return ops.shaped_like(parameter, x.shape[1:])
    if ops.same_size(x.size, parameter.size):
        return ops.reshape(parameter, x.shape)
    if parameter.size == 1:
        return ops.reshape(parameter, (1,))
    raise ShapeError(f"cannot pair the input with a parameter of {ops.describe(parameter.shape)}")


def summed_to(x: Array, shape: ops.Shape) -> Array:
    """The adjoint of broadcasting from `shape`."""
    shape = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return ops.reduce_sum(x, axes) if axes else x


@register
class CMul(Layer):
    """Multiplies each element by a learned weight."""

    scratch_fields = ("_input", "_output", "_weight", "_gradWeight", "_expand", "_repeat", "_sum")
    optional_gradInput = True

    def __init__(self, *size: Any) -> None:
        super().__init__()
        self.size = LongStorage(sizes_of(size))
        self.make_parameter("weight", *self.size)
        self.reset()

    def reset(self, stdv: float | None = None) -> CMul:
        return self.draw_parameters(stdv, self.weight.nElement())

    def compute(self, x: Array) -> Array:
        return x * fitted(self.weight.array, x)

    def gradient(self, x: Array, grad: Array) -> Array:
        return self.compute(grad)

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        return {"weight": summed_to(x * grad, fitted(self.weight.array, x).shape)}
