"""Max pooling over fixed windows, and its inverse."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from operator import gt
from typing import Any, ClassVar

import numpy as np

from nn import ops
from nn.core import register
from nn.errors import ArgumentError, ShapeError
from nn.modules.windowed.base import PoolingLayer, Temporal
from nn.modules.windowed.pooling import Pooling
from nn.ops import Array, Shape
from nn.ops.pool import max_pool_gradient
from nn.ops.regions import region_max
from nn.t7 import Record
from nn.torch import LongTensor

__all__ = [
    "SpatialDilatedMaxPooling",
    "SpatialMaxPooling",
    "SpatialMaxUnpooling",
    "TemporalMaxPooling",
    "VolumetricDilatedMaxPooling",
    "VolumetricMaxPooling",
    "VolumetricMaxUnpooling",
]


def _may_miss(window: ops.Window) -> bool:
    """Whether a window can lie past the map's end, or straddle the map with its gaps."""
    overshoots = window.rounding == "ceil" and any(map(gt, window.stride, window.kernel))
    return overshoots or (max(window.dilation) > 1 and any(window.padding))


class MaxPooling(Pooling):
    """Each window's maximum, skipping NaN. `indices` keeps its 1-based place in the map."""

    kept_fields = index_fields = ("indices",)
    size_fields: ClassVar[tuple[str, ...]] = ("iheight", "iwidth")
    """Where the size of the last input's maps is kept, for unpooling."""

    def maxima(self, x: Array) -> tuple[Array, Array]:
        return ops.max_pool(x, self.window())

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        values, places = self.maxima(x)
        if _may_miss(self.window()):  # THNN's search starts from the lowest finite number
            values = ops.maximum(values, float(np.finfo(x.dtype).min))
        self.keep("indices", restore(places + 1))
        vars(self).update(zip(self.size_fields, x.shape[2:]))
        return restore(values)

    def gradient(self, x: Array, grad: Array) -> Array:
        places = self.maps(self.recall("indices", grad.shape))[0].astype("int64") - 1
        x, restore = self.maps(x)
        return restore(max_pool_gradient(self.maps(grad)[0], places, x.shape[2:]))

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), *self.size_fields)


class RelativeMaxPooling(MaxPooling):
    """A class whose `indices` in Lua count from each window's start, so that neither side can use the other's."""

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        self.indices = LongTensor()

    def to_record(self) -> Record:
        record = super().to_record()
        record.fields["indices"] = LongTensor()
        return record


@register
class TemporalMaxPooling(Temporal, RelativeMaxPooling):
    """y = each feature's maximum over kW frames.

    Shape: [batch x] frames x features -> [batch x] ((frames - kW) // dW + 1) x features.

    Args:
        kW: How many frames a window covers.
        dW: The stride, by default kW.
    """

    size_fields = ()
    optional_gradInput = True

    def __init__(self, kW: int, dW: int | None = None) -> None:
        super().__init__()
        self.kW = kW
        self.set_each("d", (dW,), "k")

    def window(self) -> ops.Window:
        return ops.Window(self.each("k"), self.each("d"), (0,))

    def __str__(self) -> str:
        return self.typename()


@register
class SpatialMaxPooling(MaxPooling):
    """y = the maximum of each window of each plane.

    Shape: [batch x] planes x H x W -> [batch x] planes x oH x oW, where oW = (W + 2 padW - kW) // dW + 1, and likewise
        oH. After `ceil()` the division rounds up.

    Args:
        kW, kH: The kernel's size, width first.
        dW, dH: The stride, by default the kernel's size.
        padW, padH: Padding on each side, at most half the kernel.
    """

    defaults = {"padW": 0, "padH": 0, "ceil_mode": False}

    def __init__(
        self, kW: int, kH: int, dW: int | None = None, dH: int | None = None, padW: int | None = 0, padH: int | None = 0
    ) -> None:
        super().__init__()
        self.set_each("k", (kW, kH))
        self.set_each("d", (dW, dH), "k")
        self.set_each("pad", (padW, padH), 0)
        self.ceil_mode, self.indices = False, LongTensor()


@register
class SpatialDilatedMaxPooling(SpatialMaxPooling):
    """SpatialMaxPooling whose window has gaps.

    Shape: [batch x] planes x H x W -> [batch x] planes x oH x oW, where oW = (W + 2 padW - dilationW (kW - 1) - 1) //
        dW + 1, and likewise oH. After `ceil()` the division rounds up.

    Args:
        kW, kH: The kernel's size, width first.
        dW, dH: The stride, by default the kernel's size.
        padW, padH: Padding on each side, at most half the kernel.
        dilationW, dilationH: The distance between the kernel's elements.
    """

    def __init__(
        self,
        kW: int,
        kH: int,
        dW: int | None = None,
        dH: int | None = None,
        padW: int | None = 0,
        padH: int | None = 0,
        dilationW: int | None = 1,
        dilationH: int | None = 1,
    ) -> None:
        super().__init__(kW, kH, dW, dH, padW, padH)
        self.set_each("dilation", (dilationW, dilationH), 1)

    def __str__(self) -> str:
        return self.describe("dilation")


@register
class VolumetricMaxPooling(RelativeMaxPooling):
    """y = the maximum of each 3-D window of each plane.

    Shape: [batch x] planes x T x H x W -> [batch x] planes x oT x oH x oW, where oW = (W + 2 padW - kW) // dW + 1, and
        likewise oT and oH. After `ceil()` the division rounds up.

    Args:
        kT, kW, kH: The kernel's size in time, width and height.
        dT, dW, dH: The stride, by default the kernel's size.
        padT, padW, padH: Padding on each side, at most half the kernel.
    """

    axes = "THW"
    size_fields = ("itime", "iheight", "iwidth")
    lua_version = 2
    defaults = {"padT": 0, "padW": 0, "padH": 0, "ceil_mode": False}

    def __init__(
        self,
        kT: int,
        kW: int,
        kH: int,
        dT: int | None = None,
        dW: int | None = None,
        dH: int | None = None,
        padT: int | None = 0,
        padW: int | None = 0,
        padH: int | None = 0,
    ) -> None:
        super().__init__()
        self.set_each("k", (kT, kW, kH))
        self.set_each("d", (dT, dW, dH), "k")
        self.set_each("pad", (padT, padW, padH), 0)
        self.ceil_mode, self.indices = False, LongTensor()


@register
class VolumetricDilatedMaxPooling(VolumetricMaxPooling):
    """VolumetricMaxPooling whose window has gaps.

    As in THNN's VolumetricDilatedMaxPooling.c, a window that starts n cells into the padding has n taps fewer, though
    with gaps fewer than n lie there. That shows where padding and dilation are both 2 or more.

    Shape: [batch x] planes x T x H x W -> [batch x] planes x oT x oH x oW, where oW = (W + 2 padW - dilationW (kW - 1)
        - 1) // dW + 1, and likewise oT and oH. After `ceil()` the division rounds up.

    Args:
        kT, kW, kH: The kernel's size in time, width and height.
        dT, dW, dH: The stride, by default the kernel's size.
        padT, padW, padH: Padding on each side, at most half the kernel.
        dilationT, dilationW, dilationH: The distance between the kernel's elements.
    """

    def __init__(
        self,
        kT: int,
        kW: int,
        kH: int,
        dT: int | None = None,
        dW: int | None = None,
        dH: int | None = None,
        padT: int | None = 0,
        padW: int | None = 0,
        padH: int | None = 0,
        dilationT: int | None = 1,
        dilationW: int | None = 1,
        dilationH: int | None = 1,
    ) -> None:
        super().__init__(kT, kW, kH, dT, dW, dH, padT, padW, padH)
        self.set_each("dilation", (dilationT, dilationW, dilationH), 1)

    def maxima(self, x: Array) -> tuple[Array, Array]:
        window = self.window()
        if all(min(pair) < 2 for pair in zip(window.padding, window.dilation)):
            return super().maxima(x)
        size = tuple(map(int, x.shape[2:]))
        cells = [_shortened_cells(window, size, axis) for axis in range(window.rank)]
        return region_max(x, [ops.to_device(part, ops.device_of(x)) for part in cells])

    def __str__(self) -> str:
        return self.describe("dilation")


def _shortened_cells(window: ops.Window, size: Shape, axis: int) -> Array:
    """The cells that THNN's windows meet along an axis. A short window repeats its last."""
    kernel, gap = window.kernel[axis], window.dilation[axis]
    starts = np.arange(window.output_size(size)[axis], dtype=np.int64) * window.stride[axis] - window.padding[axis]
    first = np.where(starts < 0, starts % gap, starts)
    taps = np.minimum(kernel + np.minimum(starts, 0), (size[axis] - 1 - first) // gap + 1)
    if taps.min() < 1:
        raise ShapeError(f"a map of {ops.describe(size)} is so small that a window meets only padding")
    return first[:, None] + np.minimum(np.arange(kernel), taps[:, None] - 1) * gap


class MaxUnpooling(PoolingLayer):
    """Puts each element back where `poolingModule` last found a maximum, with zeros between."""

    scratch_fields = ("indices",)
    inverts: ClassVar[type[MaxPooling]]

    def __init__(self, poolingModule: MaxPooling) -> None:
        super().__init__()
        pooling = poolingModule
        if not isinstance(pooling, self.inverts) or pooling.each("k") != pooling.each("d") or "dilationW" in pooling:
            raise ArgumentError(
                f"{self.label()} needs a {self.inverts.__name__} whose stride equals its kernel, got {pooling}"
            )
        self.pooling = pooling

    def _places(self, x: Array) -> tuple[Array, Shape]:
        """Where each element of a batch goes, and the size of the maps."""
        indices = self.pooling.recall("indices")
        if not ops.same_shape(self.maps(indices)[0].shape, x.shape):
            raise ShapeError(f"expected the size of the pooling module's last output, {ops.describe(indices.shape)}")
        size = tuple(self.pooling[name] for name in self.pooling.size_fields)
        return ops.zero_based(self.maps(indices)[0], prod(size), "pooling index"), size

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        return restore(ops.max_unpool(x, *self._places(x)))

    def gradient(self, x: Array, grad: Array) -> Array:
        x = self.maps(x)[0]
        flat = (*x.shape[:2], -1)
        return ops.gather(grad.reshape(flat), self._places(x)[0].reshape(flat), 2)

    def children(self) -> list[tuple[Any, Any]]:
        return []  # the pooling module runs elsewhere

    def __str__(self) -> str:
        return f"{self.typename()} associated to {self.pooling}"


@register
class SpatialMaxUnpooling(MaxUnpooling):
    """Puts each element back where a pooling layer last found a maximum, with zeros between.

    Shape: that of the pooling layer's last output -> that of its input.

    Args:
        poolingModule: A SpatialMaxPooling that runs before this layer, and whose stride equals its kernel. Its field is
            `pooling`.
    """

    inverts = SpatialMaxPooling


@register
class VolumetricMaxUnpooling(MaxUnpooling):
    """Puts each element back where a 3-D pooling layer last found a maximum, with zeros between.

    Shape: that of the pooling layer's last output -> that of its input.

    Args:
        poolingModule: A VolumetricMaxPooling that runs before this layer, and whose stride equals its kernel. Its field
            is `pooling`.
    """

    axes = "THW"
    inverts = VolumetricMaxPooling
