"""LeNet's subsampling: sum pooling with a gain and a bias for each plane."""

from __future__ import annotations

from math import prod
from typing import TypeVar

from nn import ops
from nn.core import register
from nn.core.conventions import expect_size
from nn.modules.windowed.base import Restore, Temporal, Windowed
from nn.ops import Array
from nn.ops.pool import avg_pool_gradient

S = TypeVar("S", bound="SubSampling")


class SubSampling(Windowed):
    """weight * (sum over the window) + bias. The stride defaults to 1."""

    optional_gradInput = True

    def make_parameters(self, planes: int) -> None:
        self.make_parameter("weight", planes)
        self.make_parameter("bias", planes)
        self.reset()

    def reset(self: S, stdv: float | None = None) -> S:
        return self.draw_parameters(stdv, prod(self.window().kernel))

    def _gains(self, rank: int) -> Array:
        """The oldest files have a weight of planes x kH x kW, of which THNN reads only the first elements."""
        weight = self.weight.array
        gains = weight if weight.ndim == 1 else ops.narrow(weight.reshape(-1), 0, 0, weight.shape[0])
        return ops.along_channels(gains, rank)

    def _sums(self, x: Array) -> tuple[Array, Restore]:
        x, restore = self.maps(x)
        expect_size(x.shape[1], self.weight.shape[0], "input planes")
        return ops.avg_pool(x, self.window(), "none"), restore

    def compute(self, x: Array) -> Array:
        sums, restore = self._sums(x)
        bias = ops.shaped_like(self.bias.array, self.weight.shape[:1])
        return restore(sums * self._gains(sums.ndim) + ops.along_channels(bias, sums.ndim))

    def gradient(self, x: Array, grad: Array) -> Array:
        (x, restore), grad = self.maps(x), self.maps(grad)[0]
        return restore(avg_pool_gradient(grad * self._gains(grad.ndim), self.window(), x.shape[2:], "none"))

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        grad = self.maps(grad)[0]
        gains, bias = (ops.reduce_sum(part, ops.other_axes(grad)) for part in (grad * self._sums(x)[0], grad))
        return {"weight": ops.pad(gains, [(0, self.weight.nElement() - gains.size)]), "bias": bias}


@register
class SpatialSubSampling(SubSampling):
    """Subsampling of planes x height x width."""

    def __init__(self, nInputPlane: int, kW: int, kH: int, dW: int | None = 1, dH: int | None = 1) -> None:
        super().__init__()
        self.nInputPlane = nInputPlane
        self.set_each("k", (kW, kH))
        self.set_each("d", (dW, dH), 1)
        self.make_parameters(nInputPlane)


@register
class TemporalSubSampling(Temporal, SubSampling):
    """Subsampling of one sequence of frames x features."""

    takes_batch = False

    def __init__(self, inputFrameSize: int, kW: int, dW: int | None = 1) -> None:
        super().__init__()
        self.inputFrameSize, self.kW = inputFrameSize, kW
        self.set_each("d", (dW,), 1)
        self.make_parameters(inputFrameSize)
