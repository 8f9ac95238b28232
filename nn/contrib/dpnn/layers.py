"""dpnn's layers that torch/nn did not adopt."""

from __future__ import annotations

from math import ceil
from typing import Any

import numpy as np

from nn import ops, torch
from nn.core import Module, register
from nn.core.conventions import axis_of, default, expect_rank, expect_size
from nn.core.nested import sequence
from nn.errors import ArgumentError, ShapeError, UnsupportedError
from nn.modules.arguments import flag, integer, number
from nn.modules.simple.identity import Stopping
from nn.modules.transfer.elementwise import Activation
from nn.modules.windowed.base import MapLayer
from nn.ops import Array
from nn.ops.markers import passing_clip
from nn.torch import Tensor, as_tensor


@register
class ReverseTable(Module):
    """The entries of a list, last first."""

    def __init__(self) -> None:
        super().__init__()
        self.output, self.gradInput = [], []

    def updateOutput(self, input: Any) -> Any:
        self.output = sequence(input)[::-1]
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = sequence(gradOutput)[::-1]
        return self.gradInput


@register
class Clip(Activation):
    """Limits each element to [minval, maxval]. The gradient passes unchanged."""

    scratch_fields = ("_mask", "_byte")

    def __init__(self, minval: float, maxval: float) -> None:
        super().__init__()
        self.minval, self.maxval = number(self, "minval", minval), number(self, "maxval", maxval)

    def compute(self, x: Array) -> Array:
        return passing_clip(x, self.minval, self.maxval)

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad


@register
class ArgMax(Stopping):
    """The 1-based place of the maximum along `dim`, as Long unless `asLong` is false."""

    scratch_fields = ("_value", "_indices")

    def __init__(self, dim: int | None = 1, nInputDim: int | None = None, asLong: bool | None = True) -> None:
        super().__init__()
        self.dim, self.nInputDim = integer(self, "dim", dim, 1), default(nInputDim, 9999)
        self.asLong = flag(self, "asLong", asLong, True)

    def compute(self, x: Array) -> Array:
        axis = axis_of(self.dim + (x.ndim > self.nInputDim), x.ndim)
        places = ops.reshape(ops.extreme(x, axis)[1] + 1, ops.replaced(x.shape, axis) or (1,))
        return places if self.asLong else ops.cast(places, x.dtype)


@register
class SpatialFeatNormalization(MapLayer):
    """(x - mean) / std for each plane."""

    def __init__(self, mean: Any, std: Any = None) -> None:
        super().__init__()
        self.noOfFeats = as_tensor(mean).nElement()
        self.mean = Tensor(self.noOfFeats).copy(as_tensor(mean))
        self.std = Tensor(self.noOfFeats).fill(1) if std is None else Tensor(self.noOfFeats).copy(as_tensor(std))

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        expect_size(x.shape[1], self.mean.nElement(), "input planes")
        return restore((x - ops.along_channels(self.mean.array, 4)) / ops.along_channels(self.std.array, 4))

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad / ops.along_channels(self.std.array, 4)


@register
class SpatialUniformCrop(MapLayer):
    """Crops each image to `oheight` x `owidth`: at random in training, and otherwise one pixel before the middle."""

    kept_fields = index_fields = ("coord",)
    scale: Any = None

    def __init__(self, oheight: int, owidth: int | None = None) -> None:
        super().__init__()
        self.oheight, self.owidth = oheight, default(owidth, oheight)

    def _margins(self, x: Array) -> tuple[int, int]:
        margins = x.shape[2] - self.whole("oheight"), x.shape[3] - self.whole("owidth")
        if min(map(ops.example, margins)) < 1:
            raise ShapeError(f"expected maps larger than {self.oheight}x{self.owidth}, got {ops.describe(x.shape[2:])}")
        return margins

    def _cropped(self, x: Array, top: int, left: int) -> Array:
        return ops.narrow(ops.narrow(x, 2, top, self.whole("oheight")), 3, left, self.whole("owidth"))

    def _middle(self, x: Array) -> list[int]:
        return [(margin - 1) // 2 for margin in self._margins(x)]

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        if self.train is False:
            return restore(self._cropped(x, *self._middle(x)))
        if self.scale is not None:
            raise UnsupportedError("crops of a random scale are not ported: call evaluate(), or set scale to None")
        corners = [[ceil(torch.uniform(1e-2, margin)) for margin in self._margins(x)] for _ in range(x.shape[0])]
        self.keep("coord", np.array(corners, np.int64))
        crops = [self._cropped(ops.narrow(x, 0, i, 1), top - 1, left - 1) for i, (top, left) in enumerate(corners)]
        return restore(ops.concat(crops, 0))

    def gradient(self, x: Array, grad: Array) -> Array:
        x, grad = self.maps(x)[0], self.maps(grad)[0]
        corners = (
            [self._middle(x)] * len(x) if self.train is False else (self.recall("coord", (len(x), 2)) - 1).tolist()
        )
        result = ops.full_like(x, 0)
        for i, corner in enumerate(corners):
            self._cropped(result[i : i + 1], *corner)[...] = grad[i]
        return result


class MaskingDropout(Activation):
    """Multiplies by a mask in training, and does nothing in evaluation."""

    kept_fields = ("noise",)
    mode_group = "dropout"

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p, self.train, self.noise = p, True, Tensor()
        if not 0 <= p < 1:
            raise ArgumentError(f"{self.label()} needs 0 <= p < 1, got {p}")

    def mask(self, x: Array) -> Array:
        raise NotImplementedError

    def compute(self, x: Array) -> Array:
        if not self.train:
            return x
        self.keep("noise", self.mask(x))
        return x * self.recall("noise")

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad * self.recall("noise") if self.train else grad


@register
class TotalDropout(MaskingDropout):
    """Zeroes the whole input with probability `p`."""

    def __init__(self, p: float | None = 0.5) -> None:
        super().__init__(number(self, "p", p, 0.5))

    def mask(self, x: Array) -> Array:
        return ops.bernoulli((1,), 1 - self.p, x.dtype, ops.device_of(x))

    def __str__(self) -> str:
        return f"{self.typename()}({self.p:f})"


@register
class SpatialRegionDropout(MaskingDropout):
    """Zeroes the share `p` of every map along one edge, chosen at random, and scales the rest by 1 / (1 - p)."""

    def __init__(self, p: float | None = 0.2) -> None:
        super().__init__(number(self, "p", p, 0.2))

    def mask(self, x: Array) -> Array:
        expect_rank(x, 3, 4)
        axis, from_end = divmod(torch.random(4) - 1, 2)
        length, mask = x.shape[axis - 2], ops.full_like(x, 1 / (1 - self.p), x.shape[-2:])
        count = int(length * self.p)
        ops.swap_axes(mask, 0, axis)[slice(length - count, length) if from_end else slice(count)] = 0
        return mask

    def __str__(self) -> str:
        return f"{self.typename()} p: {self.p:f}"
