"""Sums, extremes and norms along a dimension."""

from __future__ import annotations

from math import inf
from typing import Any, ClassVar

from nn import ops
from nn.core import Layer, register
from nn.core.buffers import aliased
from nn.core.conventions import axis_of, expect_rank
from nn.engine.training import extreme_into, spread
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import flag, integer, number, optional
from nn.modules.buffered import Buffered
from nn.ops import Array
from nn.torch import Tensor
from nn.torch.types import Kind, kind_of
from nn.trace import Placeholder

__all__ = ["Max", "Mean", "Min", "Normalize", "Sum"]


@register
class Sum(Layer):
    """y = the sum of x along a dimension.

    Shape: any -> the same without `dimension`. A vector gives one element.

    Args:
        dimension: The dimension to reduce. A negative one counts from the end.
        nInputDims: How many dimensions one sample has. An input with one more is a batch, and `dimension` then counts
            within a sample.
        sizeAverage: Whether the sum is divided by the dimension's size.
        squeeze: Whether the dimension is removed, and not left with size 1.
    """

    defaults = {"squeeze": True}
    scratch_fields = ("_gradOutput", "_gradInput")

    nInputDims: int | None = None
    sizeAverage: bool | None = None

    def __init__(
        self,
        dimension: int | None = 1,
        nInputDims: int | None = None,
        sizeAverage: bool | None = False,
        squeeze: bool | None = True,
    ) -> None:
        super().__init__()
        self.dimension = integer(self, "dimension", dimension, 1)
        self.nInputDims = optional(integer, self, "nInputDims", nInputDims)
        self.sizeAverage, self.squeeze = flag(self, "sizeAverage", sizeAverage), flag(self, "squeeze", squeeze, True)

    def compute(self, x: Array) -> Array:
        reduce = ops.reduce_mean if self.sizeAverage else ops.reduce_sum
        return reduce(x, axis_of(self.dimension, x.ndim, self.nInputDims), self.squeeze is False or x.ndim == 1)

    def gradient(self, x: Array, grad: Array) -> Array:
        axis = axis_of(self.dimension, x.ndim, self.nInputDims)
        grad = grad / x.shape[axis] if self.sizeAverage else grad
        return ops.expand(grad.reshape(ops.replaced(x.shape, axis, 1)), x.shape)


@register
class Mean(Sum):
    """y = the mean of x along a dimension.

    Shape: any -> the same without `dimension`. A vector gives one element.

    Args:
        dimension: The dimension to reduce. A negative one counts from the end.
        nInputDims: How many dimensions one sample has. An input with one more is a batch, and `dimension` then counts
            within a sample.
    """

    defaults = {"squeeze": True, "sizeAverage": True}

    def __init__(self, dimension: int | None = 1, nInputDims: int | None = None) -> None:
        super().__init__(dimension, nInputDims, True)


class Extreme(Layer):
    """Reduces `dimension`, which may count from the end. A vector reduces to one element.

    An input with one dimension more than `nInputDims` is a batch. The gradient goes to the first of any ties,
    or to the first NaN.
    """

    largest: ClassVar[bool]
    kept_fields = ("_output", "_indices")
    index_fields = ("_indices",)

    nInputDims: int | None = None
    _output: Any = None
    _indices: Any = None

    def __init__(self, dimension: int | None = 1, nInputDims: int | None = None) -> None:
        super().__init__()
        self.dimension = integer(self, "dimension", dimension, 1)
        self.nInputDims = optional(integer, self, "nInputDims", nInputDims)

    def updateOutput(self, input: Any) -> Any:
        x = self.typed(input)
        axis = axis_of(self.dimension, x.ndim, self.nInputDims)
        if isinstance(x, Placeholder):
            self.keep("_output", ops.extreme(x, axis, self.largest)[0])
        else:
            shape = ops.replaced(x.shape, axis, 1)
            values = self._buffer("_output", kind_of(x.dtype, input.device), shape, input)
            extreme_into(
                x, axis, self.largest, values, self._buffer("_indices", kind_of("int64", input.device), shape, input)
            )
            self._input_shape = x.shape
        self.output = aliased(self.output, self._output._slice(axis + 1, 1))
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        x, grad = self.typed(input), self.typed(gradOutput)
        axis = axis_of(self.dimension, x.ndim, self.nInputDims)
        shape = ops.replaced(x.shape, axis, 1)
        if grad.size * x.shape[axis] != x.size:
            raise ShapeError(f"expected a gradOutput of {ops.describe(shape)}, got {ops.describe(grad.shape)}")
        indices = self.recall("_indices", shape)
        if self._input_shape != x.shape:  # the indices come from a file, or from another input
            indices = ops.zero_based(indices, x.shape[axis]) + 1
        out = self._buffer("gradInput", input.kind, x.shape, input)
        spread(grad.reshape(shape), indices, axis, out)
        return self.gradInput

    def _buffer(self, name: str, kind: Kind, shape: ops.Shape, input: Tensor) -> Array:
        """A field's memory, to be written in place: fresh memory of this size would cost more than the work."""
        tensor = getattr(self, name)
        if type(tensor) is not kind.tensor or tensor.shares_storage(input) or not tensor.isContiguous():
            tensor = self[name] = kind.tensor()
        return tensor.resize(shape).writable()


@register
class Max(Extreme):
    """y = the maximum of x along a dimension. The gradient goes to the first of any ties, or to the first NaN.

    Shape: any -> the same without `dimension`. A vector gives one element.

    Args:
        dimension: The dimension to reduce. A negative one counts from the end.
        nInputDims: How many dimensions one sample has. An input with one more is a batch, and `dimension` then counts
            within a sample.
    """

    largest = True


@register
class Min(Extreme):
    """y = the minimum of x along a dimension. The gradient goes to the first of any ties, or to the first NaN.

    Shape: any -> the same without `dimension`. A vector gives one element.

    Args:
        dimension: The dimension to reduce. A negative one counts from the end.
        nInputDims: How many dimensions one sample has. An input with one more is a batch, and `dimension` then counts
            within a sample.
    """

    largest = False


@register
class Normalize(Buffered):
    """y = x / (sum(|x|^p) + eps)^(1/p), which gives each sample unit length.

    Shape: [batch x] features -> the same.

    Args:
        p: The norm's order. An infinite one divides by max(|x|) + eps.
        eps: Keeps a sample of zeros from dividing by zero.
    """

    shaped_gradOutput = True
    scratch_fields = ("_output", "_indices", "_gradInput", "buffer", "buffer2", "norm", "normp", "cross")
    index_fields = ("_indices",)

    def __init__(self, p: float, eps: float | None = 1e-10) -> None:
        super().__init__()
        self.p, self.eps = number(self, "p", p), number(self, "eps", eps, 1e-10)
        if not self.p > 0:
            raise ArgumentError(f"Normalize needs a positive p, got {p}")

    def compute(self, x: Array) -> Array:
        expect_rank(x, 1, 2)
        return x / ops.vector_norm(x, -1, self.p, self.eps)

    def gradient(self, x: Array, grad: Array) -> Array:
        norm = ops.vector_norm(self.seen(x), -1, self.p, self.eps)
        if self.p == inf:
            log_slope = ops.reduce_max_bp(abs(self.seen(x)), 1 / (norm * norm), -1) * x
        else:
            size = abs(x) + self.eps if self.p < 2 else abs(x)  # or a zero would divide
            log_slope = x * size ** (self.p - 2) / norm**self.p
        return (grad - log_slope * ops.reduce_sum(x * grad, -1, keepdims=True)) / norm

    def __str__(self) -> str:
        return f"{self.typename()}({self.p:.{0 if self.p % 1 == 0 else 6}f})"
