"""Convolutions of planes x height x width."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from nn import ops
from nn.core import register
from nn.core.conventions import default
from nn.modules.windowed.base import Restore
from nn.modules.windowed.convolution import Convolution, FullConvolution
from nn.ops import Array, Shape
from nn.torch import Tensor


class PlanarConvolution(Convolution):
    """The arguments and old fields that the 2-D convolutions share. `padH` defaults to `padW`."""

    remembers_input = True
    defaults = {"dW": 1, "dH": 1, "padW": 0, "padH": 0}

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int | None = 1,
        dH: int | None = 1,
        padW: int | None = 0,
        padH: int | None = None,
    ) -> None:
        super().__init__()
        self.nInputPlane, self.nOutputPlane = nInputPlane, nOutputPlane
        self.set_each("k", (kW, kH))
        self.set_each("d", (dW, dH), 1)
        self.set_each("pad", (padW, default(padH, padW)), 0)
        self.make_parameters()

    def upgrade(self) -> Iterator[str]:
        if "padding" in self:
            self.padW = self.padH = vars(self).pop("padding")
            yield "padding becomes padW and padH"
        yield from super().upgrade()

    def __str__(self) -> str:
        return self.describe()


@register
class SpatialConvolution(PlanarConvolution):
    """2-D convolution, with a weight of nOutputPlane x nInputPlane x kH x kW."""

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        self.unflatten_weight()


@register
class SpatialConvolutionMM(PlanarConvolution):
    """SpatialConvolution with each output plane's filters in one row of the weight."""

    def weight_shape(self) -> Shape:
        outputs, *rest = super().weight_shape()
        return outputs, prod(rest)


@register
class SpatialDilatedConvolution(SpatialConvolution):
    """2-D convolution whose kernel has gaps."""

    remembers_input = False

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int | None = 1,
        dH: int | None = 1,
        padW: int | None = 0,
        padH: int | None = None,
        dilationW: int | None = 1,
        dilationH: int | None = 1,
    ) -> None:
        super().__init__(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH)
        self.set_each("dilation", (dilationW, dilationH), 1)

    def __str__(self) -> str:
        return self.describe("dilation")


@register
class SpatialDepthWiseConvolution(PlanarConvolution):
    """Makes `nOutputPlane` planes of each input plane alone.

    Like THNN's SpatialDepthWiseConvolution.c it reads the elements of an H x W map as a W x H one, so it is a true
    convolution only of square maps.
    """

    def group_count(self) -> int:
        return self.whole("nInputPlane")

    def weight_shape(self) -> Shape:
        return (*self.bias_shape(), *self.each("k"))

    def bias_shape(self) -> Shape:
        return self.whole("nOutputPlane"), self.whole("nInputPlane")

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        self.unflatten_weight()

    def filters(self) -> Array:
        weight = ops.shaped_like(self.weight.array, self.weight_shape())
        return ops.swap_axes(weight, 0, 1).reshape(-1, 1, *self.each("k"))

    def biases(self) -> Array | None:
        return None if self.bias is None else ops.shaped_like(self.bias.array, self.bias_shape()).T

    def as_stored(self, filters: Array, biases: Array) -> dict[str, Array]:
        outputs, inputs = self.bias_shape()
        return super().as_stored(*(part.reshape(inputs, outputs, -1).swapaxes(0, 1) for part in (filters, biases)))

    def operands(self, x: Any) -> tuple[Array, Array, Array | None, Restore]:
        x, filters, biases, restore = super().operands(x)
        return ops.reshape(x, (*x.shape[:2], x.shape[3], x.shape[2])), filters, biases, restore


@register
class SpatialFullConvolution(FullConvolution):
    """2-D full convolution, with a weight of nInputPlane x nOutputPlane x kH x kW. `padH` defaults to 0."""

    defaults = {"padW": 0, "padH": 0, "adjW": 0, "adjH": 0}

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int | None = 1,
        dH: int | None = 1,
        padW: int | None = 0,
        padH: int | None = 0,
        adjW: int | None = 0,
        adjH: int | None = 0,
    ) -> None:
        super().__init__()
        self.nInputPlane, self.nOutputPlane = nInputPlane, nOutputPlane
        self.set_each("k", (kW, kH))
        self.set_each("d", (dW, dH), 1)
        self.set_each("pad", (padW, padH), 0)
        self.set_each("adj", (adjW, adjH), 0)
        self.adjustment()
        self.ones = Tensor()
        self.make_parameters()

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        self.unflatten_weight()

    def __str__(self) -> str:
        return self.describe(*["adj"] * any(self.each("adj")))
