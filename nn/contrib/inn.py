"""The classes of imagine-nn, which loadcaffe and DeepMask use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from nn import ops
from nn.contrib.building import chain, fan
from nn.core import Layer, Module, register
from nn.core.conventions import default, expect_rank, expect_size
from nn.modules import simple, table, transfer, windowed
from nn.modules.containers import Concat, Sequential
from nn.modules.transfer.elementwise import Activation
from nn.modules.windowed.pooling import Pooling
from nn.ops import Array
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
    """x * a + b for each plane: a frozen batch norm, in which `a` and `b` are not parameters."""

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
    """Subtracts a mean image from each sample."""

    def __init__(self, mean: Any) -> None:
        super().__init__()
        self.mean = mean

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
    """2-D max pooling, always in ceil mode."""


@register("inn.SpatialAveragePooling")
class SpatialAveragePooling(AlwaysCeil, windowed.SpatialAveragePooling):
    """2-D average pooling, always in ceil mode."""

    defaults = {**windowed.SpatialAveragePooling.defaults, "divide": True}


@register("inn.SpatialCrossResponseNormalization")
class SpatialCrossResponseNormalization(windowed.SpatialCrossMapLRN):
    """nn.SpatialCrossMapLRN under its earlier name."""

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
    """x / (1 + alpha * mean of x^2 over `size` x `size` pixels of the same plane)^beta."""

    def __init__(self, size: int | None = 3, alpha: float | None = 5e-5, beta: float | None = 0.75) -> None:
        super().__init__()
        side = self["size"] = default(size, 3)
        self.alpha, self.beta = default(alpha, 5e-5), default(beta, 0.75)
        divisor = chain(
            transfer.Square(),
            windowed.SpatialAveragePooling(side, side, 1, 1, side // 2, side // 2),
            transfer.MulConstant(self.alpha, True),
            transfer.AddConstant(1, True),
            transfer.Power(self.beta),
        )
        self.add(fan(simple.Identity(), divisor)).add(table.CDivTable())


@register("inn.SpatialPyramidPooling")
class SpatialPyramidPooling(FormerWrapper, Concat):
    """Max-pools each image to several grids, given as (width, height), and joins the results into one vector."""

    def __init__(self, *grids: Sequence[Any]) -> None:
        super().__init__(1)
        self.pyr = [list(grid) for grid in (grids[0] if isinstance(grids[0][0], Sequence) else grids)]
        for width, height in self.pyr:
            pooling = windowed.SpatialAdaptiveMaxPooling(width, height)
            self.add(chain(pooling, simple.View(-1).setNumInputDims(3), simple.Contiguous()))

    def updateOutput(self, input: Any) -> Any:
        expect_rank(Layer.untyped(input), 3, 4)
        self.dimension = input.dim() - 2
        return super().updateOutput(input)
