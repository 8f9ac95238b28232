"""nnx's layers that change the size of maps."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import prod
from operator import mul

import numpy as np

from nn import ops
from nn.core import register
from nn.core.conventions import axis_of, default
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import integer
from nn.modules.windowed.base import MapLayer, Restore
from nn.ops import Array, Shape
from nn.ops.pool import avg_pool_gradient
from nn.ops.resample import neighbours
from nn.torch import LongStorage

_MODES = ("simple", "average", "bilinear")

# The functions here take batch x planes x height x width.


def _blocks(factors: Shape, whole: bool = True) -> ops.Window:
    """Blocks side by side, or only the first pixel of each."""
    return ops.Window(factors if whole else (1, 1), factors, (0, 0))


def _cropped(x: Array, size: Shape) -> Array:
    return ops.narrow(ops.narrow(x, 2, 0, size[0]), 3, 0, size[1])


def _padded(x: Array, size: Shape) -> Array:
    return ops.pad(x, [(0, 0), (0, 0), (0, size[0] - x.shape[2]), (0, size[1] - x.shape[3])])


def _repeated(x: Array, factors: Shape) -> Array:
    (*lead, height, width), (rows, columns) = x.shape, factors
    blocks = ops.expand(ops.reshape(x, (*lead, height, 1, width, 1)), (*lead, height, rows, width, columns))
    return ops.reshape(blocks, (*lead, height * rows, width * columns))


def _block_sums(x: Array, factors: Shape) -> Array:
    return ops.avg_pool(x, _blocks(factors)) * prod(factors)


def _rounded_mean(mean: Array, window: ops.Window) -> Array:
    """nnx multiplies a sum by a float32 reciprocal, whatever the tensor's type."""
    count = prod(window.kernel)
    return mean * (count * float(np.float32(1 / count)))


def _corners(like: Array, source: Shape, target: Shape) -> Iterator[tuple[Array, Array, Array]]:
    """For each of the four neighbours of the target's points: its rows, its columns and its weights.

    Unlike nn's interpolation, nnx's works out each product of two weights in float32.
    """
    sides = []
    for length, count in zip(source, target):
        lower, upper, weight = neighbours(length, count, like)
        weight = ops.cast(weight, np.float32)
        sides.append([(lower, 1 - weight), (upper, weight)])
    for (rows, by_row), (columns, by_column) in product(*sides):
        yield rows, columns, ops.cast(ops.unsqueeze(by_row, 1) * by_column, like.dtype)


def interpolated(x: Array, size: Shape) -> Array:
    corners = _corners(x, x.shape[2:], size)
    first, *rest = (ops.take(ops.take(x, rows, 2), columns, 3) * weights for rows, columns, weights in corners)
    return sum(rest, first)


def interpolation_gradient(grad: Array, size: Shape) -> Array:
    return sum(
        ops.one_hot(rows, size[0], grad.dtype).T @ (grad * weights) @ ops.one_hot(columns, size[1], grad.dtype)
        for rows, columns, weights in _corners(grad, size, grad.shape[2:])
    )


@register
class SpatialDownSampling(MapLayer):
    """The mean of each block of pixels of one image.

    Shape: planes x height x width -> planes x (height // rH) x (width // rW).

    Args:
        rW, rH: The block's size, width first.
    """

    takes_batch = False
    rW: int
    rH: int

    def __init__(self, rW: int, rH: int) -> None:
        super().__init__()
        self.set_each("r", (rW, rH))

    def compute(self, x: Array) -> Array:
        (x, restore), window = self.maps(x), _blocks(self.each("r"))
        return restore(_rounded_mean(ops.avg_pool(x, window), window))

    def gradient(self, x: Array, grad: Array) -> Array:
        window = _blocks(self.each("r"))
        return _rounded_mean(avg_pool_gradient(self.maps(grad)[0], window, x.shape[1:]), window)


class _AlongAnyAxes(MapLayer):
    """A layer on the dimensions `yDim` and `xDim` of a tensor of any rank."""

    defaults = {"yDim": 2, "xDim": 3}

    def _set_dimensions(self, yDim: int | None, xDim: int | None) -> None:
        self.yDim, self.xDim = integer(self, "yDim", yDim, 2), integer(self, "xDim", xDim, 3)
        if self.xDim != self.yDim + 1:
            raise ArgumentError(f"{self.label()} needs xDim = yDim + 1, got {self.xDim} and {self.yDim}")
        self.inputSize, self.outputSize = LongStorage([0] * 4), LongStorage([0] * 4)  # Lua fills these

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "inputSize", "outputSize")

    def maps(self, x: Array) -> tuple[Array, Restore]:
        end = axis_of(self.xDim, x.ndim) + 1
        before, size, after = x.shape[: end - 2], x.shape[end - 2 : end], x.shape[end:]

        def restore(y: Array) -> Array:
            return ops.reshape(ops.transpose(y, (0, 2, 3, 1)), (*before, *y.shape[2:], *after))

        return ops.transpose(ops.reshape(x, (prod(before), *size, prod(after))), (0, 3, 1, 2)), restore


@register
class SpatialUpSampling(_AlongAnyAxes):
    """Repeats each pixel in a block, so that height x width becomes (dH height) x (dW width).

    Shape: ... x height x width x ... -> ... x (dH height) x (dW width) x ...

    Args:
        dW, dH: The block's size, width first.
        yDim, xDim: The dimensions of height and width, which are adjacent.
    """

    def __init__(self, dW: int, dH: int, yDim: int | None = 2, xDim: int | None = 3) -> None:
        super().__init__()
        self.set_each("d", (dW, dH))
        self._set_dimensions(yDim, xDim)

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        return restore(_repeated(x, _blocks(self.each("d")).kernel))

    def gradient(self, x: Array, grad: Array) -> Array:
        grad, restore = self.maps(grad)
        return restore(_block_sums(grad, self.each("d")))


@register
class SpatialReSampling(MapLayer):
    """Bilinear interpolation of maps to oheight x owidth, with aligned corners.

    As in Lua, a size that comes from a ratio is set for good by the first input.

    Shape: [batch x] planes x height x width -> [batch x] planes x oheight x owidth.

    Args:
        rwidth, rheight: The output's size as a multiple of the input's.
        owidth, oheight: The output's size, which takes precedence.
    """

    rwidth: float | None = None
    rheight: float | None = None
    owidth: int | None = None
    oheight: int | None = None

    def __init__(
        self,
        rwidth: float | None = None,
        rheight: float | None = None,
        owidth: int | None = None,
        oheight: int | None = None,
    ) -> None:
        super().__init__()
        if default(owidth, rwidth) is None or default(oheight, rheight) is None:
            raise ArgumentError(f"{self.label()} needs a size or a ratio for both width and height")
        self.rwidth, self.rheight, self.owidth, self.oheight = rwidth, rheight, owidth, oheight

    def _length(self, side: str, length: int) -> int:
        """The output's "height" or "width", given the input's."""
        if self[f"o{side}"] is None:
            self[f"o{side}"] = self[f"r{side}"] * int(length)
        return self.whole(f"o{side}")

    def _output_size(self, x: Array) -> Shape:
        size = tuple(map(self._length, ("height", "width"), x.shape[2:]))
        if min(size) < 1:
            raise ShapeError(f"a map of {ops.describe(x.shape[2:])} would become {ops.describe(size)}")
        return size

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        return restore(interpolated(x, self._output_size(x)))

    def gradient(self, x: Array, grad: Array) -> Array:
        x, restore = self.maps(x)
        return restore(interpolation_gradient(self.maps(grad)[0], x.shape[2:]))


@register
class SpatialReSamplingEx(_AlongAnyAxes, SpatialReSampling):
    """Resizes two dimensions of any tensor to oheight x owidth.

    Shape: ... x height x width x ... -> ... x oheight x owidth x ...

    Args:
        rwidth, rheight: The output's size as a multiple of the input's.
        owidth, oheight: The output's size, which takes precedence.
        mode: "bilinear" interpolates. The others work by whole factors and then crop, and enlarge by repeating pixels.
            To shrink, "simple" takes the first pixel of each block, and "average" the mean.
        yDim, xDim: The dimensions of height and width, which are adjacent.
    """

    def __init__(
        self,
        rwidth: float | None = None,
        rheight: float | None = None,
        owidth: int | None = None,
        oheight: int | None = None,
        mode: str | None = "simple",
        yDim: int | None = 2,
        xDim: int | None = 3,
    ) -> None:
        super().__init__(rwidth, rheight, owidth, oheight)
        self._set_dimensions(yDim, xDim)
        self.mode = default(mode, "simple")
        if self.mode not in _MODES:
            raise ArgumentError(f"{self.label()}: mode is one of {_MODES}, got {mode!r}")
        self.mode_c = _MODES.index(self.mode)  # the field that decides

    def _length(self, side: str, length: int) -> int:
        return int(self[f"o{side}"] or self[f"r{side}"] * int(length) + 0.5)

    def _method(self, x: Array, size: Shape) -> tuple[str, Shape]:
        """The mode or "repeat", and the whole factor along each axis."""
        pairs = list(zip(map(int, x.shape[2:]), size))
        grows = {new >= old for old, new in pairs}
        if len(grows) > 1:
            raise ShapeError(f"cannot enlarge one side and shrink the other, from {ops.describe(x.shape[2:])}")
        mode = _MODES[self.whole("mode_c")]
        if True in grows and mode != "bilinear":
            return "repeat", tuple(-(-new // old) for old, new in pairs)
        return mode, tuple(old // new for old, new in pairs)

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        size = self._output_size(x)
        method, factors = self._method(x, size)
        if method == "bilinear":
            return restore(interpolated(x, size))
        if method == "repeat":
            return restore(_cropped(_repeated(x, factors), size))
        window = _blocks(factors, method == "average")
        return restore(_cropped(_rounded_mean(ops.avg_pool(x, window), window), size))

    def gradient(self, x: Array, grad: Array) -> Array:
        (x, restore), grad = self.maps(x), self.maps(grad)[0]
        size, (method, factors) = x.shape[2:], self._method(x, grad.shape[2:])
        if method == "bilinear":
            return restore(interpolation_gradient(grad, size))
        if method == "repeat":
            return restore(_block_sums(_padded(grad, tuple(map(mul, size, factors))), factors))
        covered = tuple(map(mul, grad.shape[2:], factors))
        return restore(_padded(avg_pool_gradient(grad, _blocks(factors, method == "average"), covered), size))
