"""Convolutions of planes x height x width."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from nn import ops
from nn.core import register
from nn.core.conventions import default, expect_size
from nn.modules.arguments import expect_whole
from nn.modules.windowed.base import Restore
from nn.modules.windowed.convolution import Convolution, FullConvolution
from nn.ops import Array, Shape
from nn.ops.window import gather_patches, scatter_patches
from nn.torch import Tensor

__all__ = [
    "SpatialConvolution",
    "SpatialConvolutionLocal",
    "SpatialConvolutionMM",
    "SpatialDepthWiseConvolution",
    "SpatialDilatedConvolution",
    "SpatialFullConvolution",
]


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
    """2-D convolution: y[o] = bias[o] + the sum over planes i of x[i] cross-correlated with weight[o][i].

    The weight is nOutputPlane x nInputPlane x kH x kW.

    Shape: [batch x] nInputPlane x H x W -> [batch x] nOutputPlane x oH x oW, where oW = (W + 2 padW - kW) // dW + 1,
        and likewise oH.

    Args:
        nInputPlane, nOutputPlane: How many planes go in, and how many come out.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride.
        padW, padH: Zeros added on each side. padH defaults to padW.
    """

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        self.unflatten_weight()


@register
class SpatialConvolutionMM(PlanarConvolution):
    """SpatialConvolution with each output plane's filters in one row: the weight is nOutputPlane x (nInputPlane kH kW).

    Shape: [batch x] nInputPlane x H x W -> [batch x] nOutputPlane x oH x oW, where oW = (W + 2 padW - kW) // dW + 1,
        and likewise oH.

    Args:
        nInputPlane, nOutputPlane: How many planes go in, and how many come out.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride.
        padW, padH: Zeros added on each side. padH defaults to padW.
    """

    def weight_shape(self) -> Shape:
        outputs, *rest = super().weight_shape()
        return outputs, prod(rest)


@register
class SpatialDilatedConvolution(SpatialConvolution):
    """SpatialConvolution whose kernel has gaps. The weight is nOutputPlane x nInputPlane x kH x kW.

    Shape: [batch x] nInputPlane x H x W -> [batch x] nOutputPlane x oH x oW, where oW = (W + 2 padW - dilationW (kW -
        1) - 1) // dW + 1, and likewise oH.

    Args:
        nInputPlane, nOutputPlane: How many planes go in, and how many come out.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride.
        padW, padH: Zeros added on each side. padH defaults to padW.
        dilationW, dilationH: The distance between the kernel's elements.
    """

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
    """2-D convolution of each input plane alone, with a weight of nOutputPlane x nInputPlane x kH x kW.

    Like THNN's SpatialDepthWiseConvolution.c it reads the elements of an H x W map as a W x H one, so it is a true
    convolution only of square maps.

    Shape: [batch x] nInputPlane x H x W -> [batch x] (nInputPlane nOutputPlane) x oH x oW, where for a square map oW =
        (W + 2 padW - kW) // dW + 1, and likewise oH.

    Args:
        nInputPlane: How many planes go in.
        nOutputPlane: How many are made of each.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride.
        padW, padH: Zeros added on each side. padH defaults to padW.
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
    """2-D transposed convolution: each input element adds its multiple of a kernel to the output.

    The weight is nInputPlane x nOutputPlane x kH x kW. Given {input, other}, it picks adjW and adjH so as to reach the
    other tensor's height and width.

    Shape: [batch x] nInputPlane x H x W -> [batch x] nOutputPlane x oH x oW, where oW = (W - 1) dW - 2 padW + kW +
        adjW, and likewise oH.

    Args:
        nInputPlane, nOutputPlane: How many planes go in, and how many come out.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride in the output, and so the factor of enlargement.
        padW, padH: How much is cut off each side of the output. Each defaults to 0.
        adjW, adjH: How much is added on the right and at the bottom, less than the stride.
    """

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
        return self.describe("adj") if any(self.each("adj")) else self.describe()


@register
class SpatialConvolutionLocal(PlanarConvolution):
    """A locally connected layer: a 2-D convolution with other filters and biases at each place.

    The weight is oH x oW x nOutputPlane x nInputPlane x kH x kW, and the bias has the shape of one output.

    Shape: [batch x] nInputPlane x iH x iW -> [batch x] nOutputPlane x oH x oW, where oW = (iW + 2 padW - kW) // dW + 1,
        and likewise oH.

    Args:
        nInputPlane, nOutputPlane: How many planes go in, and how many come out.
        iW, iH: The size of the input's maps, width first.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride.
        padW, padH: Zeros added on each side. padH defaults to padW.
    """

    iW: int
    iH: int

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        iW: int,
        iH: int,
        kW: int,
        kH: int,
        dW: int | None = 1,
        dH: int | None = 1,
        padW: int | None = 0,
        padH: int | None = None,
    ) -> None:
        self.set_each("i", (iW, iH))
        super().__init__(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH)
        self.oH, self.oW = self._output_size()

    def _output_size(self) -> Shape:
        expect_whole(self, "dW", "dH", "padW", "padH")
        return self.window().output_size(self.each("i"))

    def weight_shape(self) -> Shape:
        return (*self._output_size(), *super().weight_shape())

    def bias_shape(self) -> Shape:
        return (*super().bias_shape(), *self._output_size())

    def filters(self) -> Array:
        """Places x output planes x the elements of a patch."""
        shape = self.weight_shape()
        return ops.shaped_like(self.weight.array, (prod(shape[:2]), shape[2], prod(shape[3:])))

    def _patches(self, x: Array) -> tuple[Array, Restore]:
        """Places x the elements of a patch x samples."""
        (x, restore), window = self.maps(x), self.window()
        sample = (self.whole("nInputPlane"), *self.each("i"))
        for size, expected, what in zip(x.shape[1:], sample, ("input planes", "rows", "columns")):
            expect_size(size, expected, what)
        x = ops.pad(x, [(0, 0), (0, 0), *zip(window.padding, window.padding)])
        # Views of patches cannot be recorded, so they are taken of the elements' numbers.
        padded = (sample[0], *[length + 2 * padding for length, padding in zip(sample[1:], window.padding)])
        numbers = np.arange(prod(padded), dtype=np.int64).reshape(1, *padded)
        numbers = gather_patches(numbers, replace(window, padding=(0, 0))).reshape(-1, prod(self._output_size()))
        columns = ops.reshape(x, (x.shape[0], prod(padded))).T
        return ops.take(columns, ops.to_device(numbers.T.copy(), ops.device_of(x)), 0), restore

    def _by_place(self, grad: Array) -> Array:
        """Places x output planes x samples."""
        grad = self.maps(grad)[0]
        return grad.reshape(*grad.shape[:2], -1).T

    def compute(self, x: Any) -> Array:
        patches, restore = self._patches(x)
        y = ops.reshape(ops.matmul(self.filters(), patches).T, (patches.shape[2], *self.bias_shape()))
        return restore(y if self.bias is None else y + ops.shaped_like(self.bias.array, self.bias_shape()))

    def gradient(self, x: Any, grad: Array) -> Array:
        patches = (self.filters().swapaxes(1, 2) @ self._by_place(grad)).T
        patches = patches.reshape(len(patches), -1, *self.each("k"), *self._output_size())
        return scatter_patches(patches, self.window(), self.each("i"))

    def parameter_gradients(self, x: Any, grad: Array) -> dict[str, Array]:
        weight = self._by_place(grad) @ self._patches(x)[0].swapaxes(1, 2)
        return self.as_stored(weight, ops.reduce_sum(self.maps(grad)[0], 0))

    def __str__(self) -> str:
        return self.describe(sizes=self.listed("i", "x"), tells_bias=False)
