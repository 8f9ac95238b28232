"""The classes of the style transfer projects fast-neural-style, texture_nets and AdaIN-style."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nn import ops
from nn.core import TableLayer, ViewLayer, register
from nn.core.conventions import default, expect_rank, expect_size
from nn.core.nested import InputShape
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import flag, integer, number
from nn.modules.buffered import Buffered
from nn.modules.windowed.base import MapLayer
from nn.modules.windowed.resizing import SpatialPadding
from nn.ops import Array
from nn.ops.markers import instance_norm
from nn.torch import Tensor


@register
class ShaveImage(MapLayer):
    """Crops a border from maps.

    Shape: [batch x] planes x height x width -> [batch x] planes x (height - 2 size) x (width - 2 size).

    Args:
        size: How many pixels each side loses.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = integer(self, "size", size)

    def compute(self, x: Array) -> Array:
        (x, restore), border = self.maps(x), self.whole("size")
        if min(map(ops.example, x.shape[2:])) <= 2 * border:
            raise ShapeError(f"a map of {ops.describe(x.shape[2:])} is too small to lose {border} on each side")
        for axis in 2, 3:
            x = ops.narrow(x, axis, border, x.shape[axis] - 2 * border)
        return restore(x)

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.pad(self.maps(grad)[0], [(0, 0)] * 2 + [(self.whole("size"),) * 2] * 2)


@register
class TotalVariation(ViewLayer):
    """Hands on maps, and adds a penalty on their roughness to the gradient.

    The penalty is strength / 2 times the sum of the squared differences between each pixel and those to its right and
    below it, over all pixels that have both.

    Shape: [batch x] planes x height x width -> the same.

    Args:
        strength: The penalty's weight.
    """

    scratch_fields = ("x_diff", "y_diff")

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength, self.x_diff, self.y_diff = number(self, "strength", strength), Tensor(), Tensor()

    def arrange(self, input: Tensor) -> Tensor:
        return input

    def gradient(self, x: Array, grad: Array) -> Array:
        across, down = x[..., :-1, :-1] - x[..., :-1, 1:], x[..., :-1, :-1] - x[..., 1:, :-1]
        penalty = ops.full_like(x, 0)
        penalty[..., :-1, :-1] += across + down
        penalty[..., :-1, 1:] -= across
        penalty[..., 1:, :-1] -= down
        return grad + penalty * self.strength


@register
class GramMatrix(MapLayer):
    """The inner product of each pair of planes: y[i, j] = sum over the pixels of x[i] x[j].

    Shape: [batch x] planes x height x width -> [batch x] planes x planes.

    Args:
        normalize: Whether to divide by planes x height x width.
    """

    defaults = {"normalize": True}
    scratch_fields = ("buffer",)

    def __init__(self, normalize: bool | None = True) -> None:
        super().__init__()
        self.normalize, self.buffer = flag(self, "normalize", normalize, True), Tensor()

    def _rows(self, x: Array) -> Array:
        x = self.maps(x)[0]
        return ops.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3]))

    def _scaled(self, products: Array, rows: Array) -> Array:
        return products / (rows.shape[1] * rows.shape[2]) if self.normalize else products

    def compute(self, x: Array) -> Array:
        rows, restore = self._rows(x), self.maps(x)[1]
        return restore(self._scaled(ops.matmul(rows, ops.swap_axes(rows, 1, 2)), rows))

    def gradient(self, x: Array, grad: Array) -> Array:
        rows = self._rows(x)
        return self._scaled((grad + grad.swapaxes(-1, -2)) @ rows, rows)


@register
class InstanceNormalization(Buffered, MapLayer):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, with the statistics of each plane of each image.

    It is the same in either mode. The copies of this class in fast-neural-style, texture_nets and CycleGAN differ only
    in fields that have no bearing on the result. Each runs an inner batch norm, `bn`, which is kept for them and not
    run here.

    Shape: [batch x] planes x height x width -> the same.

    Args:
        nOutput: The number of planes.
        eps: Added to the variance.
        momentum: For Lua's inner batch norm. It has no effect on the output.
        affine: Whether there are a weight and a bias for each plane.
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

    def expected_input(self, following: InputShape = None) -> InputShape:
        return "batch", self.nOutput, "height", "width"

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        expect_size(x.shape[1], self.whole("nOutput"), "input planes")
        return restore(instance_norm(x, self.array("weight"), self.array("bias"), self.eps))

    def _standardised(self, x: Array) -> tuple[Array, Array]:
        """The input after centring and scaling, and the scale of each map."""
        seen = self.seen(x)
        mean = _map_means(seen)
        scale = 1 / ops.sqrt(_map_means((seen - mean) ** 2) + self.eps)
        return (x - mean) * scale, scale

    def gradient(self, x: Array, grad: Array) -> Array:
        standard, scale = self._standardised(x)
        gain = scale if self.weight is None else scale * self.weight.array[:, None, None]
        return (grad - _map_means(grad) - standard * _map_means(grad * standard)) * gain

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        standard, grad = self.maps(self._standardised(x)[0])[0], self.maps(grad)[0]
        axes = ops.other_axes(grad)
        return {"weight": ops.reduce_sum(grad * standard, axes), "bias": ops.reduce_sum(grad, axes)}


@register
class AdaptiveInstanceNormalization(TableLayer):
    """Gives each plane of the content the mean and deviation of that plane of the style (Huang and Belongie, 2017).

    y = (content - mean) / sqrt(variance + eps) * std(style) + mean(style). As in Lua, it has no backward pass, and
    the output for a single image is a batch of one.

    Shape: {[batch x] planes x height x width, the same with any height and width} -> batch x planes x height x width.

    Args:
        nOutput: The number of planes.
        disabled: Whether the content is handed on as it is.
        eps: Added to the content's variance.
    """

    arity = 2
    scratch_fields = ("bn", "batchSize")  # Lua makes `bn` anew only when the batch size differs
    disabled: bool | None = None

    def __init__(self, nOutput: int, disabled: bool | None = None, eps: float | None = 1e-5) -> None:
        super().__init__()
        self.nOutput, self.eps = integer(self, "nOutput", nOutput), number(self, "eps", eps, 1e-5)
        self.disabled, self.batchSize = disabled, -1

    def children(self) -> list[tuple[Any, Any]]:
        return []

    def expected_input(self, following: InputShape = None) -> InputShape:
        return [("batch", self.nOutput, "height", "width")] * 2

    def _as_batch(self, maps: Array) -> Array:
        expect_rank(maps, 3, 4)
        expect_size(maps.shape[-3], self.nOutput, "input planes")
        return maps if maps.ndim == 4 else ops.reshape(maps, (1, *maps.shape))

    def compute(self, x: list[Array]) -> Array:
        if self.disabled:
            return x[0]
        content, style = map(self._as_batch, x)
        expect_size(style.shape[0], content.shape[0], "style images")
        mean = _map_means(style)
        deviation = ops.sqrt(_map_means((style - mean) * (style - mean)))
        return instance_norm(content, None, None, self.eps) * deviation + mean


def _map_means(x: Array) -> Array:
    return ops.reduce_mean(x, (-2, -1), keepdims=True)


@register
class TVLoss(TotalVariation):
    """texture_nets' name for TotalVariation: y = x, and the gradient gains that of a penalty on roughness.

    Shape: [batch x] planes x height x width -> the same.

    Args:
        strength: The penalty's weight.
    """


@register
class SpatialCircularPadding(SpatialPadding):
    """Surrounds each map with its opposite edges. As in Lua, the corners' gradient is dropped.

    The height grows by pad_t + pad_b and the width by pad_l + pad_r.

    Shape: [batch x] planes x height x width -> [batch x] planes x oheight x owidth.

    Args:
        pad_l, pad_r, pad_t, pad_b: The border's width on the left, right, top and bottom. Each defaults to pad_l.
    """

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
    """Replaces the last planes of maps with noise, in either mode.

    The noise is uniform in [0, mult), where the field `mult` starts as 1. The gradient passes unchanged.

    Shape: [batch x] planes x height x width -> the same.

    Args:
        num_noise_channels: How many planes to replace.
    """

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
    """Normal noise, in either mode, whose deviation is the field `mult`. That starts as 1.

    Shape: [batch x] planes x height x width -> [batch x] num_planes x height x width.

    Args:
        num_planes: How many planes of noise to give.
    """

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
