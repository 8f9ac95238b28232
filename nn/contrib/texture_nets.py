"""The classes of Dmitry Ulyanov's texture_nets. Its instance norm is fast-neural-style's and CycleGAN's too."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nn import ops
from nn.contrib.fast_neural_style import TotalVariation
from nn.core import register
from nn.core.conventions import default, expect_size
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import flag, integer
from nn.modules.windowed.base import MapLayer
from nn.modules.windowed.resizing import SpatialPadding
from nn.ops import Array
from nn.ops.markers import instance_norm
from nn.torch import Tensor


@register
class InstanceNormalization(MapLayer):
    """Standardises each plane of each image by its own statistics, in either mode, then scales and shifts it.

    Lua's copies of this class differ only in fields that have no bearing on the result. Each runs an inner batch
    norm, `bn`, which is kept for them and not run here.
    """

    defaults = {"eps": 1e-5}

    def __init__(
        self, nOutput: int, eps: float | None = 1e-5, momentum: float | None = 0, affine: bool | None = True
    ) -> None:
        super().__init__()
        self.nOutput, self.eps, self.momentum = nOutput, default(eps, 1e-5), default(momentum, 0)
        self.affine = flag(self, "affine", affine, True)
        self.running_mean, self.running_var = Tensor(nOutput).zero(), Tensor(nOutput).fill(1)
        self.prev_N = self.prev_batch_size = -1
        if self.affine:
            self.make_parameter("weight", nOutput)
            self.make_parameter("bias", nOutput)
            self.weight.uniform()

    def children(self) -> list[tuple[Any, Any]]:
        return []

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        expect_size(x.shape[1], self.whole("nOutput"), "input planes")
        return restore(instance_norm(x, self.array("weight"), self.array("bias"), self.eps))

    def _standardised(self, x: Array) -> tuple[Array, Array]:
        """The input after centring and scaling, and the scale of each map."""
        centred = x - _map_means(x)
        scale = 1 / ops.sqrt(_map_means(centred * centred) + self.eps)
        return centred * scale, scale

    def gradient(self, x: Array, grad: Array) -> Array:
        standard, scale = self._standardised(x)
        gain = scale if self.weight is None else scale * self.weight.array[:, None, None]
        return (grad - _map_means(grad) - standard * _map_means(grad * standard)) * gain

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        standard, grad = self._standardised(self.maps(x)[0])[0], self.maps(grad)[0]
        axes = ops.other_axes(grad)
        return {"weight": ops.reduce_sum(grad * standard, axes), "bias": ops.reduce_sum(grad, axes)}


def _map_means(x: Array) -> Array:
    return ops.reduce_mean(x, (-2, -1), keepdims=True)


@register
class TVLoss(TotalVariation):
    """fast-neural-style's TotalVariation under another name."""


@register
class SpatialCircularPadding(SpatialPadding):
    """Surrounds each map with its opposite edges. As in Lua, the corners' gradient is dropped."""

    border = "wrap"

    def _added(self, x: Array) -> list[tuple[int, int]]:
        widths = [(self.whole(before), self.whole(after)) for before, after in self.sides]
        if min(map(min, widths)) < 0:
            raise ArgumentError(f"the padding must not be negative, got {self}")
        if any(max(pair) > ops.example(length) for pair, length in zip(widths, x.shape[2:])):
            raise ShapeError(f"a map of {ops.describe(x.shape[2:])} is too small for {self}")
        return widths

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        return restore(ops.pad(x, [(0, 0), (0, 0), *self._added(x)], self.border))

    def gradient(self, x: Array, grad: Array) -> Array:
        (top, bottom), (left, right) = self._added(self.maps(x)[0])
        height, width = x.shape[-2:]
        rows, columns = grad[..., top : top + height, :], grad[..., left : left + width]
        result = rows[..., left : left + width].copy()
        result[..., height - top :, :] += columns[..., :top, :]
        result[..., :bottom, :] += columns[..., top + height :, :]
        result[..., width - left :] += rows[..., :left]
        result[..., :right] += rows[..., left + width :]
        return result

    def __str__(self) -> str:
        return super().__str__().replace(" ", "")


@register
class NoiseFill(MapLayer):
    """Replaces the last planes with noise, uniform in [0, mult), in either mode. The gradient passes unchanged."""

    defaults = {"mult": 1}

    def __init__(self, num_noise_channels: int) -> None:
        super().__init__()
        self.num_noise_channels, self.mult = integer(self, "num_noise_channels", num_noise_channels), 1.0

    def compute(self, x: Array) -> Array:
        (x, restore), count = self.maps(x), self.whole("num_noise_channels")
        if not 0 <= count <= ops.example(x.shape[1]):
            raise ShapeError(f"cannot fill {count} of {ops.example(x.shape[1])} planes with noise")
        if not count:
            return restore(x)
        noise = ops.uniform(ops.replaced(x.shape, 1, count), 0, 1, x.dtype, ops.device_of(x)) * self.mult
        kept = x.shape[1] - count
        return restore(ops.concat([ops.narrow(x, 1, 0, kept), noise], 1) if kept else noise)

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad


@register
class GenNoise(MapLayer):
    """`num_planes` maps of the input's size, of normal noise with deviation `mult`, in either mode."""

    defaults = {"mult": 1}

    def __init__(self, num_planes: int) -> None:
        super().__init__()
        self.num_planes, self.mult = integer(self, "num_planes", num_planes), 1.0

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        """In March 2016 each script had its own class of this name, with no field to tell them apart."""
        return "num_planes" in fields

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        shape = ops.replaced(x.shape, 1, self.whole("num_planes"))
        return restore(ops.normal(shape, 0, 1, x.dtype, ops.device_of(x)) * self.mult)

    def output_shape(self, input: Any, x: Array) -> Any:
        return self.output  # computing it again would draw noise

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.full_like(x, 0)
