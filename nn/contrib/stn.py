"""Spatial transformers (Jaderberg and others, 2015), as in stnbhwd. Images have their planes last."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from nn import ops
from nn.core import Layer, TableLayer, register
from nn.core.conventions import as_batch, expect_size
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import integer
from nn.modules.buffered import Buffered
from nn.ops import Array
from nn.ops.resample import size_as_array
from nn.torch import Tensor


@register
class AffineTransformMatrixGenerator(Buffered):
    """Makes the matrix of an affine map from its parameters: rotation x scaling x translation.

    The n numbers are an angle, a scale and two shifts, whichever are used. If none is, they are the matrix's six
    entries.

    Shape: [batch x] n -> [batch x] 2 x 3.

    Args:
        useRotation: Whether the input has an angle, in radians.
        useScale: Whether it has one scale for both axes.
        useTranslation: Whether it has the shifts in y and x.
    """

    scratch_fields = ("rotationOutput", "scaleOutput")

    useRotation: bool | None = None
    useScale: bool | None = None
    useTranslation: bool | None = None

    def __init__(
        self, useRotation: bool | None = None, useScale: bool | None = None, useTranslation: bool | None = None
    ) -> None:
        super().__init__()
        self.fullMode = not (useRotation or useScale or useTranslation)
        self.useRotation, self.useScale, self.useTranslation = useRotation, useScale, useTranslation

    def _used(self) -> list[bool]:
        return [bool(use) for use in (self.useRotation, self.useScale, self.useTranslation, self.useTranslation)]

    def _settings(self, x: Array) -> list[Array]:
        """The angle, the scale and the two shifts of each sample."""
        expect_size(x.shape[1], sum(self._used()), "parameters")
        given = (ops.select(x, 1, column) for column in range(sum(self._used())))
        neutral = (0, 1, 0, 0)
        return [next(given) if use else ops.full_like(x, n, x.shape[:1]) for use, n in zip(self._used(), neutral)]

    def compute(self, x: Array) -> Array:
        x, restore = as_batch(x, 1)
        if self.fullMode:
            expect_size(x.shape[1], 6, "parameters")
        else:
            angle, scale, first, second = self._settings(x)
            cos, sin = ops.cos(angle) * scale, ops.sin(angle) * scale
            x = ops.stack([cos, -sin, cos * first - sin * second, sin, cos, sin * first + cos * second], 1)
        return restore(ops.reshape(x, (x.shape[0], 2, 3)))

    def gradient(self, x: Array, grad: Array) -> Array:
        if self.fullMode:
            return grad
        seen, now = (self._settings(as_batch(part, 1)[0]) for part in (self.seen(x), x))
        (angle, scale, _, _), (angle_now, scale_now, first, second) = seen, now
        cos, sin, g = ops.cos(angle), ops.sin(angle), grad.reshape(-1, 6).T
        by_cos, by_sin = g[0] + g[4] + g[2] * first + g[5] * second, g[3] - g[1] + g[5] * first - g[2] * second
        slopes = [
            (by_sin * ops.cos(angle_now) - by_cos * ops.sin(angle_now)) * scale_now,
            by_cos * cos + by_sin * sin,
            (g[2] * cos + g[5] * sin) * scale,
            (g[5] * cos - g[2] * sin) * scale,
        ]
        return ops.stack([slope for slope, use in zip(slopes, self._used()) if use], 1)


@register
class AffineGridGeneratorBHWD(Layer):
    """Moves a regular grid of points (y, x), each from -1 to 1, by an affine map: point' = matrix (y, x, 1).

    Shape: [batch x] 2 x 3 -> [batch x] height x width x 2.

    Args:
        height, width: The grid's size, at least 2 each.
    """

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        height, width = integer(self, "height", height), integer(self, "width", width)
        if min(height, width) < 2:
            raise ArgumentError(f"{self.label()} needs a grid of at least 2x2, got {height}x{width}")
        self.height, self.width = height, width
        rows, columns = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
        self.baseGrid = Tensor(height, width, 3).assign(np.stack([rows, columns, np.ones_like(rows)], 2))
        self.batchGrid = self.baseGrid.clone().view(1, height, width, 3)  # only Lua reads it

    def _points(self) -> Array:
        return ops.shaped_like(self.baseGrid.array, (self.height * self.width, 3))

    def compute(self, x: Array) -> Array:
        x, restore = as_batch(x, 2)
        if not ops.same_shape(x.shape[1:], (2, 3)):
            raise ShapeError(f"expected matrices of 2x3, got {ops.describe(x.shape[1:])}")
        moved = ops.matmul(self._points(), ops.swap_axes(x, 1, 2))
        return restore(ops.reshape(moved, (x.shape[0], self.height, self.width, 2)))

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad.reshape(-1, self.height * self.width, 2).swapaxes(1, 2) @ self._points()


def _neighbours(coordinates: Array, length: int) -> list[tuple[Array, Array, Array]]:
    """For coordinates from -1 to 1 along `length` cells: the cell on each side, its weight, and that weight's slope.

    A cell outside the image is replaced by the nearest one inside, with no weight.
    """
    last = ops.cast(size_as_array(length - 1, ops.device_of(coordinates)), coordinates.dtype)
    place = (coordinates + 1) * last / 2
    lower = ops.floor(place)
    sides = []
    for cell, weight, direction in (lower, 1 - (place - lower), -0.5), (lower + 1, place - lower, 0.5):
        inside = (cell >= 0) & (cell <= last)
        index = ops.cast(ops.where(inside, cell, 0), np.int64)
        sides.append((index, ops.where(inside, weight, 0), ops.where(inside, last * direction, 0)))
    return sides


@register
class BilinearSamplerBHWD(TableLayer):
    """Reads images by bilinear interpolation at points (y, x), each from -1 to 1. Outside, an image is zero.

    The input is {images, grids}.

    Shape: {[batch x] H x W x planes, [batch x] height x width x 2} -> [batch x] height x width x planes.
    """

    arity = 2

    def _corners(self, images: Array, grids: Array) -> Iterator[tuple[Array, Array, Array, Array, Array]]:
        """For each point's four neighbours: its flat index, its values, its weight, and the weight's slopes."""
        (count, height, width, planes), points = images.shape, grids.shape[1] * grids.shape[2]
        expect_size(grids.shape[0], count, "grids")
        expect_size(grids.shape[3], 2, "coordinates")
        pixels, grids = ops.reshape(images, (count, height * width, planes)), ops.reshape(grids, (count, points, 2))
        sides = (_neighbours(ops.narrow(grids, 2, axis, 1), length) for axis, length in enumerate((height, width)))
        for (row, by_row, row_slope), (column, by_column, column_slope) in product(*sides):
            index = ops.expand(row * width + column, (count, points, planes))
            yield index, ops.gather(pixels, index, 1), by_row * by_column, row_slope * by_column, by_row * column_slope

    def compute(self, x: list[Array]) -> Array:
        (images, restore), (grids, _) = as_batch(x[0], 3), as_batch(x[1], 3)
        first, *rest = (values * weight for _, values, weight, _, _ in self._corners(images, grids))
        return restore(ops.reshape(sum(rest, first), (*grids.shape[:3], images.shape[3])))

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        images, grids = as_batch(x[0], 3)[0], as_batch(x[1], 3)[0]
        grad = grad.reshape(len(images), -1, images.shape[3])
        by_images = by_grids = 0
        for index, values, weight, *slopes in self._corners(images, grids):
            by_images += ops.scatter_add(grad * weight, index, 1, images.shape[1] * images.shape[2])
            by_grids += ops.reduce_sum(grad * values, 2, keepdims=True) * ops.concat(slopes, 2)
        return [ops.reshape(by_images, x[0].shape), ops.reshape(by_grids, x[1].shape)]
