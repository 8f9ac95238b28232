"""Pooling over fixed windows, and its inverse."""

from __future__ import annotations

from typing import Any, TypeVar

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import as_batch, default
from nn.errors import ArgumentError
from nn.modules.windowed.base import Windowed
from nn.ops import Array
from nn.ops.window import Rounding
from nn.torch import LongTensor

P = TypeVar("P", bound="Pooling")


class Pooling(Windowed):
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


class MaxPooling(Pooling):
    """Each window's maximum, skipping NaN. `indices` keeps its 1-based place in the map."""

    kept_fields = index_fields = ("indices",)

    def compute(self, x: Array) -> Array:
        x, unbatch = as_batch(x, len(self.axes) + 1)
        values, places = ops.max_pool(x, self.window())
        self.keep("indices", unbatch(places + 1))
        self.iheight, self.iwidth = x.shape[-2:]
        return unbatch(values)

    def gradient(self, x: Array, grad: Array) -> Array:
        grad = as_batch(grad, len(self.axes) + 1)[0]
        places = self.recall("indices", grad.shape).astype("int64") - 1
        return ops.max_pool_gradient(grad, places, x.shape[-len(self.axes) :])

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "iheight", "iwidth")


@register
class SpatialMaxPooling(MaxPooling):
    """2-D max pooling. The stride defaults to the kernel."""

    defaults = {"padW": 0, "padH": 0, "ceil_mode": False}

    def __init__(
        self,
        kW: int,
        kH: int,
        dW: int | None = None,
        dH: int | None = None,
        padW: int | None = 0,
        padH: int | None = 0,
    ) -> None:
        super().__init__()
        self.kW, self.kH, self.dW, self.dH = kW, kH, default(dW, kW), default(dH, kH)
        self.padW, self.padH, self.ceil_mode = default(padW, 0), default(padH, 0), False
        self.indices = LongTensor()

    def __str__(self) -> str:
        padding = f", {self.padW},{self.padH}" if self.padW or self.padH else ""
        return f"{self.typename()}({self.kW}x{self.kH}, {self.dW},{self.dH}{padding})"


@register
class SpatialMaxUnpooling(Layer):
    """Puts each element back where `poolingModule` last found a maximum, with zeros between."""

    scratch_fields = ("indices",)

    def __init__(self, poolingModule: SpatialMaxPooling) -> None:
        super().__init__()
        if not isinstance(poolingModule, SpatialMaxPooling) or poolingModule.each("k") != poolingModule.each("d"):
            raise ArgumentError("SpatialMaxUnpooling needs a SpatialMaxPooling whose stride equals its kernel")
        self.pooling = poolingModule

    def _places(self, x: Array) -> Array:
        count = self.pooling.iheight * self.pooling.iwidth
        return ops.zero_based(self.pooling.recall("indices", x.shape), count, "pooling index")

    def compute(self, x: Array) -> Array:
        x, unbatch = as_batch(x, 3)
        return unbatch(ops.max_unpool(x, self._places(x), (self.pooling.iheight, self.pooling.iwidth)))

    def gradient(self, x: Array, grad: Array) -> Array:
        x = as_batch(x, 3)[0]
        flat = (*x.shape[:2], -1)
        return ops.gather(grad.reshape(flat), self._places(x).reshape(flat), 2)

    def children(self) -> list[tuple[Any, Any]]:
        return []  # the pooling module runs elsewhere

    def __str__(self) -> str:
        return f"{self.typename()} associated to {self.pooling}"
