"""dpnn's decorators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nn.contrib.building import Block, chain
from nn.core import Layer, Module, register
from nn.core.conventions import default, expect_rank, lua_text
from nn.core.nested import entry
from nn.errors import ArgumentError
from nn.modules import transfer, windowed
from nn.modules.containers import Concat, Decorator, DepthConcat, Sequential


def _as_batch(maps: Any) -> Any:
    expect_rank(Layer.untyped(maps), 3, 4)
    return maps if maps.dim() == 4 else maps.unsqueeze(1)


def _like(input: Any, batch: Any) -> Any:
    return batch if input.dim() == 4 or batch is None else batch.select(1, 1)


@register
class Inception(Block):
    """GoogLeNet's block: columns of convolutions and one of pooling, joined by DepthConcat.

    `config` has Lua's keys. It needs inputSize, and the lists outputSize and reduceSize. The others are reduceStride,
    kernelSize, kernelStride, transfer, batchNorm, padding, pool, poolSize and poolStride.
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
    """SqueezeNet's block: squeezes to `s1x1` planes, then expands by 1 x 1 and 3 x 3 convolutions side by side."""

    def __init__(self, nInputPlane: int, s1x1: int, e1x1: int, e3x3: int, activation: str | None = "ReLU") -> None:
        self.nInputPlane, self.s1x1, self.e1x1, self.e3x3 = nInputPlane, s1x1, e1x1, e3x3
        self.activation = default(activation, "ReLU")
        if self.activation not in transfer.__all__:
            raise ArgumentError(f"FireModule needs the name of an activation, such as 'ReLU', got {activation!r}")
        activated = getattr(transfer, self.activation)
        self.squeeze = windowed.SpatialConvolution(nInputPlane, s1x1, 1, 1)
        self.expand = Concat(2).add(windowed.SpatialConvolution(s1x1, e1x1, 1, 1))
        self.expand.add(windowed.SpatialConvolution(s1x1, e3x3, 3, 3, 1, 1, 1, 1))
        self.module = chain(self.squeeze, activated(), self.expand, activated())
        super().__init__(self.module)

    def __str__(self) -> str:
        planes, squeezed, small, large = map(lua_text, (self.nInputPlane, self.s1x1, self.e1x1, self.e3x3))
        return (
            f"{self.typename()} inputPlanes: {planes} -> Squeeze Planes: {squeezed} -> "
            f"Expand: {small}(1x1) + {large}(3x3), activation: {lua_text(self.activation)}"
        )


@register
class Serial(Decorator):
    """Told dpnn which buffers to leave out when saving `module`. Here that is the job of `clearState`."""

    def __init__(self, module: Module, tensortype: str | None = None) -> None:
        super().__init__(module)
        self.tensortype = tensortype
