"""The largest or smallest element along a dimension."""

from __future__ import annotations

from typing import Any, ClassVar

from nn import ops
from nn.core import Layer, register
from nn.core.buffers import aliased
from nn.core.conventions import axis_of, default
from nn.errors import ShapeError
from nn.torch import Tensor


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
        self.dimension = default(dimension, 1)
        self.nInputDims = nInputDims

    def updateOutput(self, input: Any) -> Any:
        x = self.typed(input)
        axis = axis_of(self.dimension, x.ndim, self.nInputDims)
        values, indices = ops.extreme(x, axis, self.largest)
        self.keep("_output", values)
        self.keep("_indices", indices + 1)
        self.output = aliased(self.output, self._output.select(axis + 1, 1))
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        x, grad = self.typed(input), self.typed(gradOutput)
        axis = axis_of(self.dimension, x.ndim, self.nInputDims)
        shape = ops.replaced(x.shape, axis, 1)
        if grad.size * x.shape[axis] != x.size:
            raise ShapeError(f"expected a gradOutput of {ops.describe(shape)}, got {ops.describe(grad.shape)}")
        indices = ops.zero_based(self.recall("_indices", shape), x.shape[axis])
        if type(self.gradInput) is not type(input) or self.gradInput.shares_storage(input):
            self.gradInput = input.new()
        assert isinstance(self.gradInput, Tensor)
        ops.spread(grad.reshape(shape), indices, axis, self.gradInput.resizeAs(input).writable())
        return self.gradInput


@register
class Max(Extreme):
    """The maximum along a dimension."""

    largest = True


@register
class Min(Extreme):
    """The minimum along a dimension."""

    largest = False
