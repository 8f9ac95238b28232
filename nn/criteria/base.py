"""Criteria that say what they mean as functions on arrays."""

from __future__ import annotations

from numbers import Real
from typing import Any

from nn import ops
from nn.core import Criterion, Layer
from nn.core.buffers import stored
from nn.core.nested import sequence, summary, tensors
from nn.errors import ArgumentError, DeviceError, ShapeError, TypeMismatchError
from nn.modules.arguments import flag
from nn.ops import Array
from nn.torch import Tensor, as_tensor
from nn.torch.types import kind_of
from nn.trace import Placeholder


def floating(input: Any) -> Array:
    """The array of a tensor of a floating-point type."""
    x = Layer.untyped(input)
    if not input.kind.is_floating:
        raise TypeMismatchError(f"expected a floating-point input, got a {input.type()}")
    return x


def of_same_type(tensor: Any, x: Array, what: str) -> Array:
    """The array of a tensor that must have the type of `x`."""
    if not isinstance(tensor, Tensor):
        raise TypeMismatchError(f"expected a tensor or an array as {what}, got {summary(tensor)}")
    kind = kind_of(x.dtype, ops.device_of(x))
    if tensor.kind is not kind:
        error = TypeMismatchError if tensor.device == kind.device else DeviceError
        raise error(f"expected {what} to be a {kind.tensor_name} like the input, got a {tensor.type()}; cast it")
    return tensor.array


def of_any_type(target: Any, x: Array, dtype: Any = None) -> Array:
    """A target of any type, or a number, as an array beside `x`: in the type of `x` unless `dtype` is given."""
    dtype, device = x.dtype if dtype is None else dtype, ops.device_of(x)
    if isinstance(target, Real):
        return ops.cast(ops.full((1,), float(target), "float64", device), dtype)
    if not isinstance(target, Tensor):
        raise TypeMismatchError(f"expected a number, a tensor or an array as the target, got {summary(target)}")
    return ops.cast(target.array, dtype, device)


def paired(x: Array, other: Array, what: str = "a target") -> Array:
    """`other`, which must have as many elements, in the shape of `x`."""
    if not ops.same_size(other.size, x.size):
        raise ShapeError(f"expected {what} of {ops.example(x.size)} elements, got {ops.describe(other.shape)}")
    return ops.shaped_like(other, x.shape)


def pair(input: Any) -> list[Array]:
    """The first two entries of a table, both in the shape of the first."""
    first, second = sequence(input, 2)[:2]
    x = floating(first)
    return [x, paired(x, of_same_type(second, x, "the second entry"), "a second entry")]


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), without overflow."""
    return -ops.log_sigmoid(-x)


class Loss(Criterion):
    """A criterion written against `nn.ops`. A subclass writes `read`, `compute` and `gradient`."""

    def read(self, input: Any, target: Any) -> tuple[Any, Any]:
        """The checked arrays that `compute` and `gradient` take."""
        raise NotImplementedError

    def compute(self, x: Any, y: Any) -> Array:
        """The loss, as an array of one element."""
        raise NotImplementedError

    def gradient(self, x: Any, y: Any) -> Any:
        """The gradient for the input, or a list of them for a table. Only the number of elements must fit."""
        raise NotImplementedError

    def as_array(self, input: Any, target: Any = None) -> Array:
        """The loss as an array of shape (1,). Unlike the number that `forward` gives, it can be recorded."""
        return ops.reshape(self.compute(*self.read(input, target)), (1,))

    def expect_own_type(self, input: Any) -> None:
        for own, given in zip(tensors(self.gradInput)[:1], tensors(input)):
            if given.kind is not own.kind:
                error = TypeMismatchError if given.device == own.device else DeviceError
                raise error(
                    f"expected a {own.type()}, got a {given.type()}; "
                    f"cast the input, or the criterion with criterion.type('{given.type()}')"
                )

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        loss = self.as_array(input, target)
        self.output = loss if isinstance(loss, Placeholder) else loss.item()  # a recording has no numbers
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        arrays = self.read(input, target)
        self.expect_own_type(input)
        result = self.gradient(*arrays)
        if isinstance(result, list):
            result = [gradient.reshape(given.shape) for gradient, given in zip(result, sequence(input))]
        else:
            result = result.reshape(input.shape)
        self.gradInput = stored(self.gradInput, result, [input, target])
        return self.gradInput


class Averaged(Loss):
    """A sum of terms, which `sizeAverage` turns into a mean. The terms may have `weights`, a vector."""

    defaults = {"sizeAverage": True}
    weights: Tensor | None = None

    def __init__(self, sizeAverage: bool | None = True) -> None:
        super().__init__()
        self.sizeAverage = flag(self, "sizeAverage", sizeAverage, True)

    def set_weights(self, weights: Any) -> None:
        if weights is not None and as_tensor(weights).dim() != 1:
            raise ArgumentError(f"{self.label()}: weights must be a 1-D tensor, got {summary(weights)}")
        self.weights = weights

    def weights_for(self, x: Array, count: int) -> Array:
        """The weights, of which there must be `count`. Without any they are all 1."""
        if self.weights is None:
            return ops.full_like(x, 1, (count,))
        weights = of_same_type(self.weights, x, "the weights")
        if not ops.same_size(weights.size, count):
            raise ShapeError(f"expected {ops.example(count)} weights, one for each class, got {weights.size}")
        return ops.shaped_like(weights, (count,))

    def averaged(self, value: Array, count: int) -> Array:
        return value / count if self.sizeAverage else value
