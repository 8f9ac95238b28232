"""Convolution without shared weights."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from nn import ops
from nn.core import register
from nn.core.conventions import expect_size
from nn.modules.windowed.base import Restore
from nn.modules.windowed.spatial_convolution import PlanarConvolution
from nn.ops import Array, Shape
from nn.ops.window import gather_patches, scatter_patches


@register
class SpatialConvolutionLocal(PlanarConvolution):
    """A 2-D convolution of `iH` x `iW` maps with other filters and biases at each place.

    The weight is oH x oW x nOutputPlane x nInputPlane x kH x kW, and the bias has the shape of one output.
    """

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
