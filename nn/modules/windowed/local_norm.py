"""Normalisation by a neighbourhood: across planes, or within a kernel around each pixel."""

from __future__ import annotations

from collections.abc import Iterator
from math import sqrt
from typing import Any, TypeVar

import numpy as np

from nn import ops
from nn.core import Module, register
from nn.core.buffers import stored
from nn.core.conventions import default, expect_size
from nn.errors import ArgumentError
from nn.modules import simple, table, transfer
from nn.modules.arguments import integer, number
from nn.modules.containers import Sequential
from nn.modules.windowed import tables
from nn.modules.windowed.base import MapLayer
from nn.modules.windowed.map_convolution import SpatialConvolutionMap
from nn.modules.windowed.padding import SpatialZeroPadding
from nn.modules.windowed.spatial_convolution import SpatialConvolution
from nn.ops import Array
from nn.ops.lrn import local_response_norm_gradient
from nn.torch import Tensor, as_tensor

K = TypeVar("K", bound="KernelNormalization")
C = TypeVar("C", bound="SpatialContrastiveNormalization")


@register
class SpatialCrossMapLRN(MapLayer):
    """x / (k + alpha / size * sum of x^2 over `size` neighbouring planes)^beta."""

    scratch_fields = ("scale", "paddedRatio", "accumRatio")

    def __init__(self, size: int, alpha: float | None = 1e-4, beta: float | None = 0.75, k: float | None = 1) -> None:
        super().__init__()
        self.size, self.alpha = number(self, "size", size), number(self, "alpha", alpha, 1e-4)
        self.beta, self.k = number(self, "beta", beta, 0.75), number(self, "k", k, 1)

    def settings(self) -> tuple[int, float, float, float]:
        if self.whole("size") < 1:
            raise ArgumentError(f"size must be positive, got {self.whole('size')}")
        return self.whole("size"), self.alpha, self.beta, self.k

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        return restore(ops.local_response_norm(x, *self.settings()))

    def gradient(self, x: Array, grad: Array) -> Array:
        return local_response_norm_gradient(self.maps(x)[0], self.maps(grad)[0], *self.settings())


def _checked_kernel(kernel: Any, planes: int) -> Array:
    if planes < 1:
        raise ArgumentError(f"expected a positive nInputPlane, got {planes}")
    weights = np.ones((9, 9)) if kernel is None else ops.to_device(as_tensor(kernel).array, "cpu").astype(float)
    if weights.ndim not in (1, 2) or not all(side % 2 for side in weights.shape):
        raise ArgumentError(f"expected a 1-D or 2-D kernel with odd sizes, got {ops.describe(weights.shape)}")
    return weights


def _in_default_type(array: Array) -> Tensor:
    return Tensor(array.shape).assign(array)


def forward_through(module: Module, x: Array) -> Array:
    """The estimators give an extra dimension of size 1, which Lua ignores by pairing elements by count."""
    return ops.shaped_like(module.forward(stored(None, x)).array, x.shape)


def backward_through(module: Module, x: Array, grad: Array) -> Array:
    return module.updateGradInput(stored(None, x), stored(None, grad)).array


class KernelNormalization(MapLayer):
    """Averages over all planes and a kernel around each pixel. A 1-D kernel is applied along both axes.

    The averaging is left to the modules that Lua builds for it, because their layout has changed between versions.
    """

    scratch_fields = ("ones", "_coef", "localsums", "adjustedsums", "localstds", "adjustedstds", "thresholdedstds")

    def __init__(self, nInputPlane: int, kernel: Array) -> None:
        super().__init__()
        self.nInputPlane, self.kernel = nInputPlane, _in_default_type(kernel)
        self.meanestimator = self.estimator()
        self.divider, self.coef = table.CDivTable(), Tensor(1, 1, 1)

    def estimator(self) -> Sequential:
        planes, kernel = self.nInputPlane, self.kernel.array
        height, width = kernel.shape[0], kernel.shape[-1]
        convolutions: list[Module]
        if kernel.ndim == 2:
            convolutions = [SpatialConvolution(planes, 1, width, height)]
        else:
            along_rows = SpatialConvolutionMap(tables.oneToOne(planes), width, 1)
            convolutions = [along_rows, SpatialConvolution(planes, 1, 1, height)]
        estimator = Sequential().add(SpatialZeroPadding(width // 2, width // 2, height // 2, height // 2))
        for convolution in convolutions:
            convolution.weight.assign(np.resize(kernel, convolution.weight.shape))
            convolution.bias.zero()
            estimator.add(convolution)
        return estimator.add(simple.Replicate(planes, 1, 3))

    def border_gain(self, x: Array) -> Array:
        """What makes up for the part of the kernel that lies outside the map."""
        expect_size(self.maps(x)[0].shape[1], self.nInputPlane, "input planes")
        return 1 / forward_through(self.meanestimator, ops.full_like(x, 1, x.shape[-3:]))

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        # Lua's cache of the border's gain is not kept up here, so it must not be saved back as valid.
        self._inpsz, self.coef = None, self.kernel.new(1, 1, 1)

    def clearState(self: K) -> K:
        for _, child in self.children():
            child.clearState()
        return super().clearState()


@register
class SpatialSubtractiveNormalization(KernelNormalization):
    """Subtracts the local mean. The kernel defaults to 9 x 9 ones."""

    def __init__(self, nInputPlane: int | None = 1, kernel: Any = None) -> None:
        planes = integer(self, "nInputPlane", nInputPlane, 1)
        weights = _checked_kernel(kernel, planes)
        super().__init__(planes, weights / (weights.sum() * planes))
        self.subtractor = table.CSubTable()

    def compute(self, x: Array) -> Array:
        gain = self.border_gain(x)
        return x - forward_through(self.meanestimator, x) * gain

    def gradient(self, x: Array, grad: Array) -> Array:
        gain = self.border_gain(x)
        forward_through(self.meanestimator, x)
        return grad - backward_through(self.meanestimator, x, grad * gain)


@register
class SpatialDivisiveNormalization(KernelNormalization):
    """Divides by the local root mean square, or by `thresval` where that is not above `threshold`."""

    def __init__(
        self,
        nInputPlane: int | None = 1,
        kernel: Any = None,
        threshold: float | None = 1e-4,
        thresval: float | None = None,
    ) -> None:
        planes = integer(self, "nInputPlane", nInputPlane, 1)
        weights = _checked_kernel(kernel, planes)
        super().__init__(planes, weights / (weights.sum() * (planes if weights.ndim == 2 else sqrt(planes))))
        self.threshold = default(threshold, 1e-4)
        self.thresval = default(thresval, self.threshold)
        self.stdestimator = self.estimator().insert(transfer.Square(), 1).add(transfer.Sqrt())
        self.normalizer, self.thresholder = table.CDivTable(), transfer.Threshold(self.threshold, self.thresval)

    def compute(self, x: Array) -> Array:
        deviation = self.border_gain(x) * forward_through(self.stdestimator, x)
        return x / forward_through(self.thresholder, deviation)

    def gradient(self, x: Array, grad: Array) -> Array:
        gain = self.border_gain(x)
        deviation = gain * forward_through(self.stdestimator, x)
        divisor = forward_through(self.thresholder, deviation)
        direct = grad / divisor
        return direct - backward_through(
            self.stdestimator, x, gain * backward_through(self.thresholder, deviation, direct * x / divisor)
        )


@register
class SpatialContrastiveNormalization(Module):
    """Subtractive normalisation, then divisive."""

    def __init__(
        self,
        nInputPlane: int | None = 1,
        kernel: Any = None,
        threshold: float | None = 1e-4,
        thresval: float | None = None,
    ) -> None:
        super().__init__()
        subtractive = SpatialSubtractiveNormalization(nInputPlane, kernel)
        divisive = SpatialDivisiveNormalization(nInputPlane, kernel, threshold, thresval)
        self.nInputPlane, self.kernel = divisive.nInputPlane, divisive.kernel
        self.threshold, self.thresval = divisive.threshold, divisive.thresval
        self.normalizer = Sequential().add(subtractive).add(divisive)

    def updateOutput(self, input: Any) -> Any:
        self.output = self.normalizer.updateOutput(input)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = self.normalizer.updateGradInput(input, gradOutput)
        return self.gradInput

    def clearState(self: C) -> C:
        self.normalizer.clearState()
        return super().clearState()
