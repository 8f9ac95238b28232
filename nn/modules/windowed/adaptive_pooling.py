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
    """The means over `H` x `W` regions that cover the map."""

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        return restore(ops.adaptive_avg_pool(x, self.output_size()))

    def gradient(self, x: Array, grad: Array) -> Array:
        return adaptive_avg_pool_gradient(self.maps(grad)[0], x.shape[-2:])


@register
class SpatialAdaptiveMaxPooling(AdaptivePooling):
    """The maxima over `H` x `W` regions that cover the map."""

    scratch_fields = index_fields = ("indices",)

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
    """2-D fractional max pooling. `arg1` and `arg2` are the output's width and height, or their ratios."""

    def __init__(self, poolSizeW: int, poolSizeH: int, arg1: float, arg2: float) -> None:
        super().__init__((poolSizeW, poolSizeH), (arg1, arg2))


@register
class VolumetricFractionalMaxPooling(FractionalMaxPooling):
    """3-D fractional max pooling of planes x height x width x time, an order that no other layer has.

    `arg1`, `arg2` and `arg3` are the output's time, width and height, or their ratios.
    """

    axes = "HWT"

    def __init__(self, poolSizeT: int, poolSizeW: int, poolSizeH: int, arg1: float, arg2: float, arg3: float) -> None:
        super().__init__((poolSizeT, poolSizeW, poolSizeH), (arg1, arg2, arg3))


@register
class TemporalDynamicKMaxPooling(Layer):
    """Each feature's k largest values in their order in time, where k = max(minK, ceil(factor * frames))."""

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
