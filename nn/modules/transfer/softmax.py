"""Activations that normalise over classes: dimension 1 of a vector or an image, dimension 2 of a batch of them."""

from __future__ import annotations

from nn import ops
from nn.core import register
from nn.core.conventions import expect_rank
from nn.modules.transfer.elementwise import Activation
from nn.ops import Array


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
