"""Pooling that sums over fixed windows: averages, subsampling and Lp norms."""

from __future__ import annotations

from math import prod
from typing import TypeVar

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import default, expect_rank, expect_size
from nn.errors import ArgumentError
from nn.modules import transfer
from nn.modules.arguments import integer, number
from nn.modules.buffered import last_output
from nn.modules.containers import Sequential
from nn.modules.windowed.base import PoolingLayer, Restore, Temporal, Windowed
from nn.ops import Array
from nn.ops.pool import Divisor, avg_pool_gradient
from nn.ops.window import Rounding, gather_patches, scatter_patches

__all__ = [
    "FeatureLPPooling",
    "SpatialAveragePooling",
    "SpatialLPPooling",
    "SpatialSubSampling",
    "TemporalSubSampling",
    "VolumetricAveragePooling",
]

P = TypeVar("P", bound="Pooling")
A = TypeVar("A", bound="SpatialAveragePooling")
S = TypeVar("S", bound="SubSampling")


class Pooling(Windowed, PoolingLayer):
    """Reduces each window of each plane to one number."""

    ceil_mode: bool | None = None

    def ceil(self: P) -> P:
        """Keeps a last window that overhangs the input."""
        self.ceil_mode = True
        return self

    def floor(self: P) -> P:
        self.ceil_mode = False
        return self

    def rounding(self) -> Rounding:
        if not self.ceil_mode:
            return "floor"
        return "ceil_inside" if any(self.each("pad", 0)) else "ceil"

    def window(self) -> ops.Window:
        window = super().window()
        if any(padding > size // 2 for padding, size in zip(window.padding, window.kernel)):
            raise ArgumentError(f"padding {window.padding} must not exceed half the kernel {window.kernel}")
        return window

    def describe(self, *extras: str) -> str:
        """Lua's text: kernel, stride, padding if there is any, then the fields in `extras`."""
        shown = ["d", "pad", *extras] if any(self.each("pad", 0)) else ["d", *extras]
        return f"{self.typename()}({', '.join([self.listed('k', 'x'), *map(self.listed, shown)])})"

    def __str__(self) -> str:
        return self.describe()


class AveragePooling(Pooling):
    """Each window's sum, divided as `divisor` says and multiplied by `gain`."""

    optional_gradInput = True

    def divisor(self) -> Divisor:
        return "padded"

    def gain(self) -> int:
        return 1

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        y = ops.avg_pool(x, self.window(), self.divisor())
        return restore(y if self.gain() == 1 else y * self.gain())

    def gradient(self, x: Array, grad: Array) -> Array:
        (x, restore), grad = self.maps(x), self.maps(grad)[0]
        return restore(avg_pool_gradient(grad * self.gain(), self.window(), x.shape[2:], self.divisor()))


@register
class SpatialAveragePooling(AveragePooling):
    """y = the mean of each window of each plane, or kW kH times that if the field `divide` is False.

    Padding counts as zeros, unless `setCountExcludePad` was called.

    Shape: [batch x] planes x H x W -> [batch x] planes x oH x oW, where oW = (W + 2 padW - kW) // dW + 1, and likewise
        oH. After `ceil()` the division rounds up.

    Args:
        kW, kH: The kernel's size, width first.
        dW, dH: The stride. Unlike max pooling's, it defaults to 1.
        padW, padH: Padding on each side, at most half the kernel.
    """

    defaults = {"padW": 0, "padH": 0, "ceil_mode": False, "count_include_pad": True, "divide": False}

    def __init__(
        self, kW: int, kH: int, dW: int | None = 1, dH: int | None = 1, padW: int | None = 0, padH: int | None = 0
    ) -> None:
        super().__init__()
        self.set_each("k", (kW, kH))
        self.set_each("d", (dW, dH), 1)
        self.set_each("pad", (padW, padH), 0)
        self.ceil_mode, self.count_include_pad, self.divide = False, True, True

    def setCountIncludePad(self: A) -> A:
        self.count_include_pad = True
        return self

    def setCountExcludePad(self: A) -> A:
        """Averages over only those elements of a window that are not padding."""
        self.count_include_pad = False
        return self

    def divisor(self) -> Divisor:
        return "padded" if self.count_include_pad else "inside"

    def gain(self) -> int:
        return 1 if self.divide else prod(self.each("k"))


@register
class VolumetricAveragePooling(AveragePooling):
    """y = the mean of each 3-D window of each plane.

    Shape: [batch x] planes x T x H x W -> [batch x] planes x oT x oH x oW, where oW = (W - kW) // dW + 1, and likewise
        oT and oH.

    Args:
        kT, kW, kH: The kernel's size in time, width and height.
        dT, dW, dH: The stride, by default the kernel's size.
    """

    axes = "THW"

    def __init__(
        self, kT: int, kW: int, kH: int, dT: int | None = None, dW: int | None = None, dH: int | None = None
    ) -> None:
        super().__init__()
        self.set_each("k", (kT, kW, kH))
        self.set_each("d", (dT, dW, dH), "k")

    def window(self) -> ops.Window:
        """Lua's class neither pads nor rounds up, whatever fields `cudnn.convert` has left in it."""
        return ops.Window(self.each("k"), self.each("d"), (0, 0, 0))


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
    """LeNet's subsampling: y = weight (the sum of each window) + bias, with a weight and a bias for each plane.

    Shape: [batch x] nInputPlane x H x W -> [batch x] nInputPlane x oH x oW, where oW = (W - kW) // dW + 1, and likewise
        oH.

    Args:
        nInputPlane: How many planes there are.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride.
    """

    def __init__(self, nInputPlane: int, kW: int, kH: int, dW: int | None = 1, dH: int | None = 1) -> None:
        super().__init__()
        self.nInputPlane = nInputPlane
        self.set_each("k", (kW, kH))
        self.set_each("d", (dW, dH), 1)
        self.make_parameters(nInputPlane)


@register
class TemporalSubSampling(Temporal, SubSampling):
    """y = weight (the sum over kW frames) + bias, with a weight and a bias for each feature.

    Shape: frames x inputFrameSize -> ((frames - kW) // dW + 1) x inputFrameSize.

    Args:
        inputFrameSize: How many features a frame has.
        kW: How many frames a window covers.
        dW: The stride.
    """

    takes_batch = False

    def __init__(self, inputFrameSize: int, kW: int, dW: int | None = 1) -> None:
        super().__init__()
        self.inputFrameSize, self.kW = inputFrameSize, kW
        self.set_each("d", (dW,), 1)
        self.make_parameters(inputFrameSize)


@register
class SpatialLPPooling(Sequential):
    """y = (the sum of x^pnorm over each window)^(1/pnorm). As in Lua, no absolute value is taken first.

    Shape: [batch x] planes x H x W -> [batch x] planes x oH x oW, where oW = (W - kW) // dW + 1, and likewise oH.

    Args:
        nInputPlane: Ignored, as in Lua.
        pnorm: The norm's order.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride, by default the kernel's size.
    """

    def __init__(
        self, nInputPlane: int, pnorm: float, kW: int, kH: int, dW: int | None = None, dH: int | None = None
    ) -> None:
        super().__init__()
        if pnorm == 0:
            raise ArgumentError("SpatialLPPooling needs a pnorm other than 0")
        self.kW, self.kH, self.dW, self.dH = kW, kH, default(dW, kW), default(dH, kH)
        self.add(transfer.Square() if pnorm == 2 else transfer.Power(pnorm))
        self.add(SpatialAveragePooling(kW, kH, self.dW, self.dH))
        self.add(transfer.MulConstant(kW * kH))
        self.add(transfer.Sqrt() if pnorm == 2 else transfer.Power(1 / pnorm))


@register
class FeatureLPPooling(Layer):
    """y = (the sum of x^power over neighbouring features)^(1/power). As in Lua, no absolute value is taken first.

    Shape: [batch x] features, and up to two more dimensions -> the same with (features - width) // stride + 1 features.

    Args:
        width: How many features a window covers, from 2 to 16.
        stride: The step between windows, from 1 to 4.
        power: The norm's order.
        batch_mode: Whether the first dimension is a batch.
    """

    batch_mode: bool | int | None = None

    def __init__(self, width: int, stride: int, power: float, batch_mode: bool | int | None = False) -> None:
        super().__init__()
        self.width, self.stride = integer(self, "width", width), integer(self, "stride", stride)
        if not (2 <= width <= 16 and 1 <= stride <= 4):
            raise ArgumentError(f"{self.label()} needs a width in 2..16 and a stride in 1..4, got {width} and {stride}")
        self.power, self.batch_mode = number(self, "power", power), default(batch_mode, False)

    def _axis(self) -> int:
        return 1 if self.batch_mode else 0

    def _window(self) -> ops.Window:
        return ops.Window((int(self.width), 1), (int(self.stride), 1), (0, 0))

    def _as_maps(self, x: Array) -> Array:
        """One map for each sample, with a row for each feature."""
        axis = self._axis()
        expect_rank(x, *range(axis + 1, axis + 4))
        return ops.reshape(x, (prod(x.shape[:axis]), 1, x.shape[axis], prod(x.shape[axis + 1 :])))

    def compute(self, x: Array) -> Array:
        sums = ops.avg_pool(ops.power(self._as_maps(x), self.power), self._window(), "none")
        return ops.reshape(ops.power(sums, 1 / self.power), ops.replaced(x.shape, self._axis(), sums.shape[2]))

    def gradient(self, x: Array, grad: Array) -> Array:
        y, grad = (self._as_maps(part)[:, :, None, None] for part in (last_output(self, x, grad), grad))
        x = self._as_maps(x)
        slopes = ops.power(gather_patches(x, self._window()) / y, self.power - 1)
        # THNN gives no gradient to a window whose norm is 0.
        return scatter_patches(ops.where(y == 0, 0, grad * slopes), self._window(), x.shape[2:])

    def __str__(self) -> str:
        return f"{self.typename()}(w{int(self.width)} s{int(self.stride)} power {int(self.power)} batch {self._axis()}"
