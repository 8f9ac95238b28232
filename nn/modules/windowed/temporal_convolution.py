"""Convolutions of frames x features."""

from __future__ import annotations

from nn import ops
from nn.core import register
from nn.modules.arguments import flag
from nn.modules.windowed.base import Temporal
from nn.modules.windowed.convolution import Convolution
from nn.ops import Array, Shape


class FrameConvolution(Temporal, Convolution):
    """A convolution over `kW` frames at a time, without padding."""

    def __init__(self, inputFrameSize: int, kW: int, dW: int | None) -> None:
        super().__init__()
        self.inputFrameSize, self.kW = inputFrameSize, kW
        self.set_each("d", (dW,), 1)

    def fan_in(self) -> int:
        return self.each("k")[0] * self.inputFrameSize

    def bias_shape(self) -> Shape:
        return self.weight_shape()[:1]


@register
class TemporalConvolution(FrameConvolution):
    """1-D convolution. Each row of the weight holds one output feature's `kW` frames, one after another."""

    def __init__(self, inputFrameSize: int, outputFrameSize: int, kW: int, dW: int | None = 1) -> None:
        super().__init__(inputFrameSize, kW, dW)
        self.outputFrameSize = outputFrameSize
        self.make_parameters()

    def weight_shape(self) -> Shape:
        return self.whole("outputFrameSize"), self.each("k")[0] * self.whole("inputFrameSize")

    def filters(self) -> Array:
        frames = (self.whole("outputFrameSize"), *self.each("k"), self.whole("inputFrameSize"))
        return ops.swap_axes(ops.shaped_like(self.weight.array, frames), 1, 2)

    def as_stored(self, filters: Array, biases: Array) -> dict[str, Array]:
        return super().as_stored(filters.swapaxes(1, 2), biases)

    sharedAccUpdateGradParameters = Convolution.defaultAccUpdateGradParameters


@register
class TemporalRowConvolution(FrameConvolution):
    """1-D convolution of each feature alone. With `featFirst`, input and output are features x frames."""

    remembers_input = True
    featFirst: bool | None = None

    def __init__(self, inputFrameSize: int, kW: int, dW: int | None = 1, featFirst: bool | None = False) -> None:
        super().__init__(inputFrameSize, kW, dW)
        self.featFirst = flag(self, "featFirst", featFirst)
        self.make_parameters()

    def features_come_first(self) -> bool:
        return bool(self.featFirst)

    def group_count(self) -> int:
        return self.whole("inputFrameSize")

    def weight_shape(self) -> Shape:
        return (self.group_count(), 1, *self.each("k"))

    def __str__(self) -> str:
        stride = "" if self.each("d") == (1,) else f", {self.listed('d')}"
        text = f"{self.typename()}({self.group_count()}, {self.listed('k')}{stride})"
        return text + (" without bias" if self.bias is None else "")
