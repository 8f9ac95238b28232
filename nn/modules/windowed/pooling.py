"""What pooling over fixed windows shares, and its averaging kinds."""

from __future__ import annotations

from math import prod
from typing import TypeVar

from nn import ops
from nn.core import register
from nn.errors import ArgumentError
from nn.modules.windowed.base import PoolingLayer, Windowed
from nn.ops import Array
from nn.ops.pool import Divisor, avg_pool_gradient
from nn.ops.window import Rounding

P = TypeVar("P", bound="Pooling")
A = TypeVar("A", bound="SpatialAveragePooling")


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
        shown = ["d", *["pad"] * any(self.each("pad", 0)), *extras]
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
    """2-D average pooling. The stride defaults to 1. Without `divide`, the mean is multiplied by kW * kH."""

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
    """3-D average pooling. The stride defaults to the kernel."""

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
