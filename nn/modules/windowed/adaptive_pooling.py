"""Pooling whose regions depend on the input: adaptive, fractional and k-max."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, floor
from typing import TypeVar

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import expect_rank
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import flag, number
from nn.modules.windowed.base import PoolingLayer
from nn.ops import Array, Shape
from nn.ops.pool import max_pool_gradient
from nn.ops.regions import adaptive_avg_pool_gradient, adaptive_max_pool_gradient

__all__ = [
    "SpatialAdaptiveAveragePooling",
    "SpatialAdaptiveMaxPooling",
    "SpatialFractionalMaxPooling",
    "TemporalDynamicKMaxPooling",
    "VolumetricFractionalMaxPooling",
]

F = TypeVar("F", bound="FractionalMaxPooling")


class AdaptivePooling(PoolingLayer):
    """Pools maps of any size to `H` x `W`."""

    def __init__(self, W: int, H: int) -> None:
        super().__init__()
        self.W, self.H = W, H

    def output_size(self) -> Shape:
        if min(self.each("")) < 1:
            raise ArgumentError(f"W and H must be positive, got {self.listed('')}")
        return self.each("")


@register
class SpatialAdaptiveAveragePooling(AdaptivePooling):
    """y = the mean of each of H x W regions that cover a map of any size.

    Of n columns, region j (from 0) takes those from floor(j n / W) to before ceil((j + 1) n / W), and likewise of rows.

    Shape: [batch x] planes x any x any -> [batch x] planes x H x W.

    Args:
        W, H: The output's size, width first.
    """

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        return restore(ops.adaptive_avg_pool(x, self.output_size()))

    def gradient(self, x: Array, grad: Array) -> Array:
        return adaptive_avg_pool_gradient(self.maps(grad)[0], x.shape[-2:])


@register
class SpatialAdaptiveMaxPooling(AdaptivePooling):
    """y = the maximum of each of H x W regions that cover a map of any size.

    Of n columns, region j (from 0) takes those from floor(j n / W) to before ceil((j + 1) n / W), and likewise of rows.

    Shape: [batch x] planes x any x any -> [batch x] planes x H x W.

    Args:
        W, H: The output's size, width first.
    """

    scratch_fields = index_fields = ("indices",)
    remembers_input = True

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        return restore(ops.adaptive_max_pool(x, self.output_size()))

    def gradient(self, x: Array, grad: Array) -> Array:
        return adaptive_max_pool_gradient(self.maps(x)[0], self.maps(grad)[0])


class FractionalMaxPooling(PoolingLayer):
    """Max pooling at random, uneven steps, which are drawn in evaluate mode too.

    The output has the sizes given, or if they are below 1, those shares of the input's.
    """

    kept_fields = ("indices", "randomSamples")
    index_fields = ("indices",)

    newRandomPool: bool | None = None
    """Despite its name, whether the regions are kept."""

    poolSizeT: int
    poolSizeW: int
    poolSizeH: int
    outT: int
    outW: int
    outH: int
    ratioT: float
    ratioW: float
    ratioH: float

    def __init__(self, kernel: Sequence[int], sizes: Sequence[float]) -> None:
        super().__init__()
        self.set_each("poolSize", kernel)
        sizes = [number(self, "an output size", size) for size in sizes]
        if min(kernel) < 2:
            raise ArgumentError(f"{self.label()} needs pool sizes of at least 2, got {kernel}")
        if not (min(sizes) >= 1 or all(0 < ratio < 1 for ratio in sizes)):
            raise ArgumentError(f"{self.label()} needs output sizes, or ratios that are all in (0, 1), got {sizes}")
        self.set_each("out" if min(sizes) >= 1 else "ratio", sizes)
        self.newRandomPool = False

    def fixPoolingRegions(self: F, val: bool | None = True) -> F:
        """Keeps the regions for as long as the numbers of samples and planes stay the same."""
        self.newRandomPool = flag(self, "val", val, True)
        return self

    def _output_size(self, size: Shape) -> Shape:
        if "ratioW" in self:
            counts = tuple(floor(length * self["ratio" + axis]) for length, axis in zip(size, self.axes))
        else:
            counts = self.each("out")
        kernel = self.each("poolSize")
        if not all(1 <= count <= ops.example(length) - side for count, length, side in zip(counts, size, kernel)):
            windows = f"{ops.describe(counts)} windows of {ops.describe(kernel)}"
            raise ShapeError(f"a map of {ops.describe(size)} is too small for {windows}")
        return counts

    def _samples(self, x: Array) -> Array:
        shape = (*x.shape[:2], len(self.axes))
        if not (self.newRandomPool and "randomSamples" in self and self["randomSamples"].shape == shape):
            self.keep("randomSamples", ops.uniform(shape, 0, 1, x.dtype, ops.device_of(x)))
        return self.recall("randomSamples")

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        size = self._output_size(x.shape[2:])
        values, places = ops.fractional_max_pool(x, self._samples(x), self.each("poolSize"), size)
        self.keep("indices", restore(places + 1))
        return restore(values)

    def gradient(self, x: Array, grad: Array) -> Array:
        grad = self.maps(grad)[0]
        places = self.recall("indices", grad.shape).astype("int64") - 1
        return max_pool_gradient(grad, places, x.shape[-len(self.axes) :])

    def clearState(self: F) -> F:
        self.indices = self.randomSamples = None  # Lua fails on empty samples
        return super().clearState()

    def __str__(self) -> str:
        sizes = self.listed("out", "x") if "outW" in self else "x".join("0" * len(self.axes))  # Lua's %d of a ratio
        return f"{self.typename()}({sizes}, {self.listed('poolSize')})"


@register
class SpatialFractionalMaxPooling(FractionalMaxPooling):
    """y = the maximum of windows that lie at random, uneven steps (Graham, 2014).

    The steps are drawn in evaluate mode too, unless `fixPoolingRegions` was called.

    Shape: [batch x] planes x H x W -> [batch x] planes x oH x oW.

    Args:
        poolSizeW, poolSizeH: The window's size, at least 2.
        arg1, arg2: oW and oH, or if they are below 1, their ratios to W and H.
    """

    def __init__(self, poolSizeW: int, poolSizeH: int, arg1: float, arg2: float) -> None:
        super().__init__((poolSizeW, poolSizeH), (arg1, arg2))


@register
class VolumetricFractionalMaxPooling(FractionalMaxPooling):
    """y = the maximum of 3-D windows that lie at random, uneven steps. Time comes last, as in no other layer.

    The steps are drawn in evaluate mode too, unless `fixPoolingRegions` was called.

    Shape: [batch x] planes x H x W x T -> [batch x] planes x oH x oW x oT.

    Args:
        poolSizeT, poolSizeW, poolSizeH: The window's size, at least 2.
        arg1, arg2, arg3: oT, oW and oH, or if they are below 1, their ratios to T, W and H.
    """

    axes = "HWT"

    def __init__(self, poolSizeT: int, poolSizeW: int, poolSizeH: int, arg1: float, arg2: float, arg3: float) -> None:
        super().__init__((poolSizeT, poolSizeW, poolSizeH), (arg1, arg2, arg3))


@register
class TemporalDynamicKMaxPooling(Layer):
    """y = each feature's k largest values, in their order in time, where k = max(minK, ceil(factor frames)).

    Shape: [batch x] frames x features -> [batch x] k x features.

    Args:
        minK: The fewest frames that are kept.
        factor: The share of the frames that is kept, if that is more.
    """

    kept_fields = index_fields = ("indices",)
    optional_gradInput = True

    def __init__(self, minK: int, factor: float | None = 0) -> None:
        super().__init__()
        self.minK, self.factor = number(self, "minK", minK), number(self, "factor", factor, 0)

    def compute(self, x: Array) -> Array:
        expect_rank(x, 2, 3)
        axis = x.ndim - 2
        count = max(int(self.minK), ceil(self.factor * int(x.shape[axis])) if self.factor else 0)
        if not 1 <= count <= ops.example(x.shape[axis]):
            raise ShapeError(f"cannot keep {count} of {ops.example(x.shape[axis])} frames")
        best = ops.top_indices(x, axis, count)
        frames = ops.gather(best, ops.top_indices(best, axis, count, largest=False), axis)
        self.keep("indices", frames + 1)
        return ops.gather(x, frames, axis)

    def gradient(self, x: Array, grad: Array) -> Array:
        frames = ops.zero_based(self.recall("indices", grad.shape), x.shape[-2], "frame")
        return ops.scatter(grad, frames, x.ndim - 2, x.shape[-2])
