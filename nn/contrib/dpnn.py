"""The layers and blocks of Element-Research's dpnn that torch/nn did not adopt."""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil
from typing import Any

import numpy as np

from nn import ops, torch
from nn.contrib.base import Block, sequential
from nn.core import Layer, Module, register
from nn.core.conventions import axis_of, default, expect_rank, expect_size, lua_text
from nn.core.nested import entry, sequence
from nn.errors import ArgumentError, ShapeError, UnsupportedError
from nn.modules import transfer, windowed
from nn.modules.arguments import flag, integer, number
from nn.modules.containers import Concat, Decorator, DepthConcat, Sequential
from nn.modules.simple.identity import Stopping
from nn.modules.transfer.elementwise import Activation
from nn.modules.windowed.base import MapLayer
from nn.ops import Array
from nn.ops.markers import passing_clip
from nn.torch import Tensor, as_tensor

__path__: list[str] = []  # old pickles name modules under this one


@register
class ReverseTable(Module):
    """The entries of a list, last first.

    Shape: {x1, ..., xn} -> {xn, ..., x1}.
    """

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
    """y = min(max(x, minval), maxval). The gradient passes unchanged.

    Shape: any -> the same.

    Args:
        minval, maxval: The least and the largest output.
    """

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
    """The 1-based place of the maximum along a dimension, which the output lacks. The gradient is zero.

    Shape: any -> the same without that dimension.

    Args:
        dim: The dimension, in one sample.
        nInputDim: The dimensions of one sample. An input with more is a batch.
        asLong: Whether the output is a LongTensor, or else has the input's type.
    """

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
    """y = (x - mean) / std, for each plane.

    Shape: [batch x] planes x height x width -> the same.

    Args:
        mean: A number for each plane.
        std: A number for each plane, by default 1.
    """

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
    """Crops each image: at random in training, and otherwise one pixel before the middle.

    Shape: [batch x] planes x height x width -> [batch x] planes x oheight x owidth.

    Args:
        oheight, owidth: The crop's size, which is smaller than the image. owidth defaults to oheight.
    """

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
    """In training, y = 0 with probability p and otherwise y = x, for a whole tensor at once.

    Shape: any -> the same.

    Args:
        p: The probability of zeros.
    """

    def __init__(self, p: float | None = 0.5) -> None:
        super().__init__(number(self, "p", p, 0.5))

    def mask(self, x: Array) -> Array:
        return ops.bernoulli((1,), 1 - self.p, x.dtype, ops.device_of(x))

    def __str__(self) -> str:
        return f"{self.typename()}({self.p:f})"


@register
class SpatialRegionDropout(MaskingDropout):
    """In training, zeroes a strip along one edge, chosen at random, and scales the rest by 1 / (1 - p).

    Shape: [batch x] planes x height x width -> the same.

    Args:
        p: The share of each map that the strip covers.
    """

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


def _as_batch(maps: Any) -> Any:
    expect_rank(Layer.untyped(maps), 3, 4)
    return maps if maps.dim() == 4 else maps.unsqueeze(1)


def _like(input: Any, batch: Any) -> Any:
    return batch if input.dim() == 4 or batch is None else batch.select(1, 1)


@register
class Inception(Block):
    """GoogLeNet's block: columns of convolutions and one of pooling, joined by DepthConcat.

    Shape: [batch x] inputSize x height x width -> maps with the planes of all columns.

    Args:
        config: A mapping with Lua's keys. It needs inputSize; outputSize, the planes of each column of convolutions;
            and reduceSize, those of the 1 x 1 convolution that begins each such column, then of one after the pooling,
            and then of one in a column alone. The others are reduceStride, kernelSize, kernelStride, transfer,
            batchNorm, padding, pool, poolSize and poolStride.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.inputSize, self.outputSize = config["inputSize"], config["outputSize"]
        self.reduceSize, self.reduceStride = config["reduceSize"], config.get("reduceStride", [])
        self.kernelSize, self.kernelStride = config.get("kernelSize", [5, 3]), config.get("kernelStride", [1, 1])
        self.transfer, self.batchNorm = default(config.get("transfer"), transfer.ReLU()), config.get("batchNorm")
        self.poolSize, self.poolStride = config.get("poolSize", 3), config.get("poolStride", 1)
        self.padding, self.pool = config.get("padding", True), config.get("pool")
        if self.pool is None:
            self.pool = windowed.SpatialMaxPooling(self.poolSize, self.poolSize, self.poolStride, self.poolStride)
        columns, count = DepthConcat(2), len(self.kernelSize)
        for place in range(1, count + 1):
            column = self._reduced(Sequential(), place)
            size, stride = entry(self.kernelSize, place), entry(self.kernelStride, place)
            planes = entry(self.reduceSize, place), entry(self.outputSize, place)
            padding = size // 2 if self.padding else 0
            columns.add(self._convolved(column, *planes, size, size, stride, stride, padding))
        columns.add(self._reduced(Sequential().add(self.pool), count + 1))
        if entry(self.reduceSize, count + 2):
            columns.add(self._reduced(Sequential(), count + 2))
        super().__init__(columns)

    def _convolved(self, column: Sequential, *arguments: int) -> Sequential:
        column.add(windowed.SpatialConvolution(*arguments))
        if self.batchNorm:
            column.add(windowed.SpatialBatchNormalization(arguments[1]))
        return column.add(self.transfer.clone())

    def _reduced(self, column: Sequential, place: int) -> Sequential:
        planes, stride = entry(self.reduceSize, place), default(entry(self.reduceStride, place), 1)
        return self._convolved(column, self.inputSize, planes, 1, 1, stride, stride) if planes else column

    def inner(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        return _as_batch(input), _as_batch(gradOutput)

    def updateOutput(self, input: Any) -> Any:
        self.output = _like(input, super().updateOutput(_as_batch(input)))
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = _like(input, super().updateGradInput(input, gradOutput))
        return self.gradInput


@register
class FireModule(Block):
    """SqueezeNet's block: a 1 x 1 convolution that squeezes, then two side by side that expand.

    Shape: batch x nInputPlane x height x width -> batch x (e1x1 + e3x3) x height x width.

    Args:
        nInputPlane: The input's planes.
        s1x1: The planes after squeezing.
        e1x1, e3x3: The planes of the expanding 1 x 1 and 3 x 3 convolutions.
        activation: The name of the class that follows each stage.
    """

    def __init__(self, nInputPlane: int, s1x1: int, e1x1: int, e3x3: int, activation: str | None = "ReLU") -> None:
        self.nInputPlane, self.s1x1, self.e1x1, self.e3x3 = nInputPlane, s1x1, e1x1, e3x3
        self.activation = default(activation, "ReLU")
        if not isinstance(vars(transfer).get(self.activation), type):
            raise ArgumentError(f"FireModule needs the name of an activation, such as 'ReLU', got {activation!r}")
        activated = getattr(transfer, self.activation)
        self.squeeze = windowed.SpatialConvolution(nInputPlane, s1x1, 1, 1)
        self.expand = Concat(2).add(windowed.SpatialConvolution(s1x1, e1x1, 1, 1))
        self.expand.add(windowed.SpatialConvolution(s1x1, e3x3, 3, 3, 1, 1, 1, 1))
        self.module = sequential(self.squeeze, activated(), self.expand, activated())
        super().__init__(self.module)

    def __str__(self) -> str:
        planes, squeezed, small, large = map(lua_text, (self.nInputPlane, self.s1x1, self.e1x1, self.e3x3))
        return (
            f"{self.typename()} inputPlanes: {planes} -> Squeeze Planes: {squeezed} -> "
            f"Expand: {small}(1x1) + {large}(3x3), activation: {lua_text(self.activation)}"
        )


@register
class Serial(Decorator):
    """output = module(input). It told dpnn which buffers to leave out when saving, as `clearState` does here.

    Shape: that of the module.

    Args:
        module: The module to run.
        tensortype: The type in which Lua saves it. It is only kept.
    """

    def __init__(self, module: Module, tensortype: str | None = None) -> None:
        super().__init__(module)
        self.tensortype = tensortype
