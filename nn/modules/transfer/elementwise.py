"""Activations of one element at a time."""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import default, expect_size
from nn.errors import ArgumentError
from nn.ops import Array


class Elementwise(Layer):
    """A layer given by `compute` and its `slope`."""

    def slope(self, x: Array, y: Array) -> Array:
        """dy/dx. A boolean slope passes the gradient or stops it, even one that is NaN."""
        raise NotImplementedError

    def output_shape(self, input: Any, x: Array) -> Array:
        return x

    def gradient(self, x: Array, grad: Array) -> Array:
        y = self.output.array.reshape(x.shape) if self.output.nElement() == x.size else self.compute(x)
        slope = self.slope(x, y)
        return ops.where(slope, grad, 0) if slope.dtype == bool else grad * slope


@register
class Tanh(Elementwise):
    """Squashes each element into (-1, 1)."""

    def compute(self, x: Array) -> Array:
        return ops.tanh(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 - y * y


@register
class Sigmoid(Elementwise):
    """Squashes each element into (0, 1)."""

    def compute(self, x: Array) -> Array:
        return ops.sigmoid(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y * (1 - y)


@register
class Threshold(Elementwise):
    """x where it exceeds `th`, and `v` elsewhere. NaN becomes `v` too, unless the layer works in place."""

    def __init__(self, th: float | None = 1e-6, v: float | None = 0, ip: bool | None = False) -> None:
        super().__init__()
        self.threshold, self.val, self.inplace = default(th, 1e-6), default(v, 0), bool(ip)
        self.validateParameters()

    def validateParameters(self) -> None:
        if self.inplace and self.val > self.threshold:
            raise ArgumentError(f"in place, the value ({self.val}) must not exceed the threshold ({self.threshold})")

    def compute(self, x: Array) -> Array:
        if self.threshold == 0 and self.val == 0:
            return ops.relu(x, keep_nan=bool(self.inplace))
        self.validateParameters()
        return ops.where(x <= self.threshold, self.val, x) if self.inplace else ops.where(self.slope(x, x), x, self.val)

    def slope(self, x: Array, y: Array) -> Array:
        return ~(x <= self.threshold) if self.inplace else x > self.threshold


@register
class ReLU(Threshold):
    """max(x, 0), in place if `p`."""

    def __init__(self, p: bool | None = False) -> None:
        super().__init__(0, 0, p)


@register
class PReLU(Layer):
    """A leaky ReLU that learns its slope: one for all, or one for each plane along dimension 2."""

    scratch_fields = ("gradWeightBuf", "gradWeightBuf2")

    def __init__(self, nOutputPlane: int | None = None) -> None:
        super().__init__()
        self.nOutputPlane = default(nOutputPlane, 0)
        self.make_parameter("weight", self.nOutputPlane or 1)
        self.weight.fill(0.25)

    def compute(self, x: Array) -> Array:
        if self.nOutputPlane:
            expect_size(x.shape[min(1, x.ndim - 1)], self.nOutputPlane, "input planes")
        return ops.prelu(x, self.weight.array)

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.where(x > 0, grad, grad * ops.along_channels(self.weight.array, x.ndim))

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        shares = ops.where(x <= 0, x * grad, 0)
        if not self.nOutputPlane:
            return {"weight": ops.reduce_sum(shares, keepdims=True)}
        return {"weight": shares if x.ndim == 1 else ops.reduce_sum(shares, ops.other_axes(x))}
