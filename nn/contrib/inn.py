"""The classes of imagine-nn, which loadcaffe uses, and the two that DeepMask adds to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from nn import ops
from nn.contrib.base import concat_table, sequential
from nn.core import Layer, Module, register
from nn.core.conventions import default, expect_rank, expect_size
from nn.errors import ShapeError
from nn.modules import simple, table, transfer, windowed
from nn.modules.containers import Concat, Sequential
from nn.modules.transfer.elementwise import Activation
from nn.modules.windowed import SpatialZeroPadding
from nn.modules.windowed.pooling import Pooling
from nn.ops import Array
from nn.ops.markers import scale_gradient
from nn.ops.window import Rounding
from nn.torch import Tensor

__all__ = [
    "ConstAffine",
    "MeanSubtraction",
    "SpatialAveragePooling",
    "SpatialCrossResponseNormalization",
    "SpatialMaxPooling",
    "SpatialPyramidPooling",
    "SpatialSameResponseNormalization",
]


@register("inn.ConstAffine", "inn.SpatialConstAffine")
class ConstAffine(Activation):
    """y = x * a + b for each plane: a frozen batch norm, in which `a` and `b` are not parameters.

    Shape: batch x planes [x height x width] -> the same.

    Args:
        nOutputPlane: The number of planes, and so the length of a and b, which start as ones and zeros.
        inplace: Ignored, as in Lua.
    """

    def __init__(self, nOutputPlane: int, inplace: bool | None = False) -> None:
        super().__init__()
        self.a, self.b = Tensor(nOutputPlane).fill(1), Tensor(nOutputPlane).zero()
        self.inplace = False  # Lua ignores the argument too

    def compute(self, x: Array) -> Array:
        expect_rank(x, 2, 4)
        expect_size(x.shape[1], self.a.nElement(), "input planes")
        return x * ops.along_channels(self.a.array, x.ndim) + ops.along_channels(self.b.array, x.ndim)

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad * ops.along_channels(self.a.array, x.ndim)


@register("inn.MeanSubtraction")
class MeanSubtraction(Activation):
    """y = x - mean, for each image.

    Shape: [batch x] planes x height x width -> the same.

    Args:
        mean: A tensor of planes x height x width.
    """

    def __init__(self, mean: Any) -> None:
        super().__init__()
        self.mean: Tensor = mean

    def compute(self, x: Array) -> Array:
        expect_rank(x, 3, 4)
        mean = self.mean.array
        if mean.ndim == 4:  # Lua leaves it expanded over the last batch
            mean = ops.select(mean, 0, 0)
        return x - ops.shaped_like(mean, x.shape[-3:])

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad


class AlwaysCeil(Pooling):
    """Pooling that rounds up as Caffe does, whatever `ceil_mode` says."""

    def rounding(self) -> Rounding:
        return "ceil_inside" if any(self.each("pad", 0)) else "ceil"


@register("inn.SpatialMaxPooling")
class SpatialMaxPooling(AlwaysCeil, windowed.SpatialMaxPooling):
    """2-D max pooling, always in ceil mode.

    The width becomes ceil((width + 2 padW - kW) / dW) + 1, and likewise the height. With padding, a last window that
    would start in it is dropped.

    Shape: [batch x] planes x height x width -> [batch x] planes x oheight x owidth.

    Args:
        kW, kH: The window's size, width first.
        dW, dH: The stride, by default the window's size.
        padW, padH: The padding on each side.
    """


@register("inn.SpatialAveragePooling")
class SpatialAveragePooling(AlwaysCeil, windowed.SpatialAveragePooling):
    """2-D average pooling, always in ceil mode.

    The width becomes ceil((width + 2 padW - kW) / dW) + 1, and likewise the height. With padding, a last window that
    would start in it is dropped.

    Shape: [batch x] planes x height x width -> [batch x] planes x oheight x owidth.

    Args:
        kW, kH: The window's size, width first.
        dW, dH: The stride.
        padW, padH: The padding on each side.
    """

    defaults = {**windowed.SpatialAveragePooling.defaults, "divide": True}


@register("inn.SpatialCrossResponseNormalization")
class SpatialCrossResponseNormalization(windowed.SpatialCrossMapLRN):
    """y = x / (k + alpha / size * sum of x^2 over neighbouring planes)^beta.

    It is nn.SpatialCrossMapLRN under its earlier name.

    Shape: [batch x] planes x height x width -> the same.

    Args:
        size: How many neighbouring planes the sum covers.
        alpha, beta, k: The formula's constants.
    """

    defaults = {"k": 1}


class FormerWrapper(Module):
    """A container that until 2016 was a plain module, with the container in `module` or `modules`."""

    def upgrade(self) -> Iterator[str]:
        for name in "module", "modules":
            if isinstance(vars(self).get(name), Module):
                self.modules = vars(self).pop(name).modules
                yield f"the container in {name} gives the list of modules"
        yield from super().upgrade()


@register("inn.SpatialSameResponseNormalization", "inn.LocalResponseNormalization")
class SpatialSameResponseNormalization(FormerWrapper, Sequential):
    """y = x / (1 + alpha * mean of x^2 over nearby pixels of the same plane)^beta.

    Shape: [batch x] planes x height x width -> the same.

    Args:
        size: The side of the square of pixels, an odd number.
        alpha, beta: The formula's constants.
    """

    def __init__(self, size: int | None = 3, alpha: float | None = 5e-5, beta: float | None = 0.75) -> None:
        super().__init__()
        side = self["size"] = default(size, 3)
        self.alpha, self.beta = default(alpha, 5e-5), default(beta, 0.75)
        divisor = sequential(
            transfer.Square(),
            windowed.SpatialAveragePooling(side, side, 1, 1, side // 2, side // 2),
            transfer.MulConstant(self.alpha, True),
            transfer.AddConstant(1, True),
            transfer.Power(self.beta),
        )
        self.add(concat_table(simple.Identity(), divisor)).add(table.CDivTable())


@register("inn.SpatialPyramidPooling")
class SpatialPyramidPooling(FormerWrapper, Concat):
    """Max-pools each image to several grids, and joins the results into one vector.

    Shape: [batch x] planes x height x width -> [batch x] (planes * the number of cells in all grids).

    Args:
        *grids: The (width, height) of each grid, one by one or in a list.
    """

    def __init__(self, *grids: Sequence[Any]) -> None:
        super().__init__(1)
        self.pyr = [list(grid) for grid in (grids[0] if isinstance(grids[0][0], Sequence) else grids)]
        for width, height in self.pyr:
            pooling = windowed.SpatialAdaptiveMaxPooling(width, height)
            self.add(sequential(pooling, simple.View(-1).setNumInputDims(3), simple.Contiguous()))

    def updateOutput(self, input: Any) -> Any:
        expect_rank(Layer.untyped(input), 3, 4)
        self.dimension = input.dim() - 2
        return super().updateOutput(input)


@register
class SpatialSymmetricPadding(SpatialZeroPadding):
    """DeepMask's padding, which surrounds each map with its mirror image, edge included.

    The height grows by pad_t + pad_b and the width by pad_l + pad_r. A negative width crops. As in Lua, the border's
    gradient is dropped.

    Shape: [batch x] planes x height x width -> [batch x] planes x oheight x owidth.

    Args:
        pad_l, pad_r, pad_t, pad_b: The border's width on the left, right, top and bottom. Each defaults to pad_l.
    """

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        added, cropped = self._widths(x)
        for axis in 2, 3:
            (before, after), length = added[axis], x.shape[axis] - sum(cropped[axis])
            if max(before, after) > ops.example(length):
                raise ShapeError(f"a side of {ops.example(length)} is too small for {self}")
            x = ops.narrow(x, axis, cropped[axis][0], length)
            head, tail = _mirrored(x, axis, 0, before), _mirrored(x, axis, length - after, after)
            x = ops.concat([*head, x, *tail], axis)
        return restore(x)


def _mirrored(x: Array, axis: int, start: int, width: int) -> list[Array]:
    return [scale_gradient(ops.flip(ops.narrow(x, axis, start, width), axis), 0)] if width else []


@register
class SpatialConstDiagonal(ConstAffine):
    """DeepMask's name for inn.ConstAffine: y = x * a + b for each plane.

    Shape: batch x planes [x height x width] -> the same.

    Args:
        nOutputPlane: The number of planes, and so the length of a and b, which start as ones and zeros.
        inplace: Ignored, as in Lua.
    """
