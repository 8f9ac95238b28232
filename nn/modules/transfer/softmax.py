"""Activations along a dimension: softmax and gating."""

from __future__ import annotations

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import default, expect_rank
from nn.errors import ShapeError
from nn.modules.arguments import integer, optional
from nn.modules.transfer.elementwise import Activation
from nn.ops import Array
from nn.torch.storage import position


def class_axis(x: Array) -> int:
    expect_rank(x, 1, 2, 3, 4)
    return 0 if x.ndim in (1, 3) else 1


@register
class SoftMax(Activation):
    """exp(x) / sum(exp(x))."""

    shaped_gradOutput = True

    def compute(self, x: Array) -> Array:
        return ops.softmax(x, class_axis(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        y = self.result(x)
        return y * (grad - ops.reduce_sum(grad * y, class_axis(x), keepdims=True))


@register
class SoftMin(SoftMax):
    """exp(-x) / sum(exp(-x))."""

    scratch_fields = ("mininput",)

    def compute(self, x: Array) -> Array:
        return super().compute(-x)

    def gradient(self, x: Array, grad: Array) -> Array:
        return -super().gradient(x, grad)


@register
class LogSoftMax(Activation):
    """x - log(sum(exp(x)))."""

    shaped_gradOutput = True

    def compute(self, x: Array) -> Array:
        return ops.log_softmax(x, class_axis(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad - ops.exp(self.result(x)) * ops.reduce_sum(grad, class_axis(x), keepdims=True)


@register
class SpatialSoftMax(SoftMax):
    """exp(x) over its sum across planes."""


@register
class SpatialLogSoftMax(LogSoftMax):
    """The logarithm of SpatialSoftMax."""


@register
class GatedLinearUnit(Layer):
    """The first half of `dim`, by default the last dimension, times the sigmoid of the second half."""

    dim: int | None = None

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = optional(integer, self, "dim", dim)

    def _axis(self, x: Array) -> int:
        axis = position(default(self.dim, x.ndim), x.ndim, "dimension")
        if (size := ops.example(x.shape[axis])) % 2:
            raise ShapeError(f"expected an even size along dimension {axis + 1}, got {size}")
        return axis

    def compute(self, x: Array) -> Array:
        return ops.glu(x, self._axis(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        axis = self._axis(x)
        values, gates = ops.namespace(x).split(x, 2, axis)
        gates = ops.sigmoid(gates)
        return ops.concat([grad * gates, grad * values * gates * (1 - gates)], axis)
