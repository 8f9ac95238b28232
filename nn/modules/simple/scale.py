"""Layers that scale or shift each element by a learned amount."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import expect_size
from nn.errors import ShapeError
from nn.modules.arguments import flag, optional
from nn.ops import Array
from nn.torch import LongStorage, Tensor
from nn.torch.layout import sizes_of

__all__ = ["Add", "CAdd", "CMul", "Mul"]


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
    """y = weight x, element by element, with a learned weight.

    Shape: [batch x] size -> the same. The weight is repeated along its dimensions of size 1.

    Args:
        *size: The weight's sizes, one by one or as a LongStorage.
    """

    scratch_fields = (
        *("_input", "_output", "_weight", "_expand", "_repeat", "_sum"),
        *("_gradInput", "_gradOutput", "_gradWeight"),
    )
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


@register
class Mul(Layer):
    """y = weight x, with one learned number for all elements.

    Shape: any -> the same.
    """

    def __init__(self) -> None:
        super().__init__()
        self.make_parameter("weight", 1)
        self.reset()

    def reset(self, stdv: float | None = None) -> Mul:
        return self.draw_parameters(stdv, 1)

    def compute(self, x: Array) -> Array:
        return x * ops.shaped_like(self.weight.array, (1,))

    def gradient(self, x: Array, grad: Array) -> Array:
        return self.compute(grad)

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        return {"weight": summed_to(x * grad, (1,))}


class Shifting(Layer):
    """Adds a learned bias."""

    def fitted_bias(self, x: Array) -> Array:
        """The bias, shaped to broadcast over `x`."""
        raise NotImplementedError

    def compute(self, x: Array) -> Array:
        return x + self.fitted_bias(x)

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        return {"bias": summed_to(grad, self.fitted_bias(x).shape)}


@register
class CAdd(Shifting):
    """y = x + bias, element by element, with a learned bias.

    Shape: [batch x] size -> the same. The bias is repeated along its dimensions of size 1.

    Args:
        *size: The bias's sizes, one by one or as a LongStorage.
    """

    scratch_fields = ("_output", "_bias", "_gradBias", "_gradOutput", "_expand", "_repeat")

    def __init__(self, *size: Any) -> None:
        super().__init__()
        self.size = LongStorage(sizes_of(size))
        self.make_parameter("bias", *self.size)
        self.reset()

    def reset(self, stdv: float | None = None) -> CAdd:
        return self.draw_parameters(stdv, self.bias.nElement())

    def fitted_bias(self, x: Array) -> Array:
        return fitted(self.bias.array, x)


@register
class Add(Shifting):
    """y = x + bias, with a learned bias.

    Shape: [batch x] inputSize, or with `scalar` any -> the same.

    Args:
        inputSize: The size of one sample: a number, or a LongStorage of sizes.
        scalar: Whether the bias is one number for all elements.
    """

    optional_gradInput = True
    scalar: bool | None = None

    def __init__(self, inputSize: Any, scalar: bool | None = None) -> None:
        super().__init__()
        self.scalar = optional(flag, self, "scalar", scalar)
        self.make_parameter("bias", *sizes_of([1 if self.scalar else inputSize]))
        self._ones = Tensor(1).fill(1)  # Lua needs it, and not empty
        self.reset()

    def reset(self, stdv: float | None = None) -> Add:
        return self.draw_parameters(stdv, self.bias.shape[0])

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "_ones")

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        if "_ones" not in self and "bias" in self:
            self._ones = self.bias.new(1).fill(1)
            if "scalar" not in self and self.bias.nElement() == 1:
                self.scalar = True
                yield "a bias of one element is a scalar"

    def fitted_bias(self, x: Array) -> Array:
        bias = self.bias.array
        if self.scalar:
            return ops.shaped_like(bias, (1,))
        if ops.same_shape(x.shape, bias.shape):
            return bias
        expect_size(prod(x.shape[1:]), bias.size, "elements in each sample")
        return ops.reshape(bias, x.shape[1:] or (1,))

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        if self.bias.shape[0] == 1:  # Add.lua takes any such bias for a scalar here, even one of 1 x n
            return {"bias": ops.expand(summed_to(grad.reshape(-1), (1,)).reshape(1), (self.bias.nElement(),))}
        return super().parameter_gradients(x, grad)
