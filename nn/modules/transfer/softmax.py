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

__all__ = ["GatedLinearUnit", "LogSoftMax", "SoftMax", "SoftMin", "SpatialLogSoftMax", "SpatialSoftMax"]


def class_axis(x: Array) -> int:
    expect_rank(x, 1, 2, 3, 4)
    return 0 if x.ndim in (1, 3) else 1


@register
class SoftMax(Activation):
    """y = exp(x) / sum(exp(x)), with the sum over the classes.

    Shape: [batch x] classes, or [batch x] classes x H x W -> the same.
    """

    shaped_gradOutput = True

    def compute(self, x: Array) -> Array:
        return ops.softmax(x, class_axis(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        y = self.result(x)
        return y * (grad - ops.reduce_sum(grad * y, class_axis(x), keepdims=True))


@register
class SoftMin(SoftMax):
    """y = exp(-x) / sum(exp(-x)), with the sum over the classes.

    Shape: [batch x] classes, or [batch x] classes x H x W -> the same.
    """

    scratch_fields = ("mininput",)

    def compute(self, x: Array) -> Array:
        return super().compute(-x)

    def gradient(self, x: Array, grad: Array) -> Array:
        return -super().gradient(x, grad)


@register
class LogSoftMax(Activation):
    """y = x - log(sum(exp(x))), with the sum over the classes.

    Shape: [batch x] classes, or [batch x] classes x H x W -> the same.
    """

    shaped_gradOutput = True

    def compute(self, x: Array) -> Array:
        return ops.log_softmax(x, class_axis(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad - ops.exp(self.result(x)) * ops.reduce_sum(grad, class_axis(x), keepdims=True)


@register
class SpatialSoftMax(SoftMax):
    """y = exp(x) / sum(exp(x)), with the sum over each pixel's planes. SoftMax does the same with maps.

    Shape: [batch x] planes x H x W -> the same.
    """


@register
class SpatialLogSoftMax(LogSoftMax):
    """y = x - log(sum(exp(x))), with the sum over each pixel's planes. LogSoftMax does the same with maps.

    Shape: [batch x] planes x H x W -> the same.
    """


@register
class GatedLinearUnit(Layer):
    """y = a sigmoid(b), where a and b are the input's first and second half (Dauphin et al., 2016).

    Shape: any with an even size along `dim` -> the same with half that size.

    Args:
        dim: The dimension to halve, by default the last.
    """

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
