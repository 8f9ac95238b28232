"""Layers that rearrange elements without computing on them."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from nn import ops
from nn.core import Layer, Module, ViewLayer, register
from nn.core.buffers import aliased
from nn.core.conventions import default
from nn.errors import ArgumentError, ShapeError
from nn.ops import Array
from nn.torch import LongStorage, Tensor
from nn.torch.layout import sizes_of
from nn.torch.storage import position


@register
class Identity(Module):
    """Hands on its input, whatever that is."""

    def updateOutput(self, input: Any) -> Any:
        self.output = input
        return input

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = gradOutput
        return gradOutput


class Reshaping(ViewLayer):
    """A view in other sizes, whose `gradInput` is a view of `gradOutput` in turn."""

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.backward_arrays(input, gradOutput)  # for its checks
        self.gradInput = aliased(self.gradInput, gradOutput.contiguous().viewAs(input))
        return self.gradInput


@register
class Contiguous(Reshaping):
    """Copies its input only if that is not contiguous."""

    def arrange(self, input: Tensor) -> Tensor:
        return input.contiguous()


@register
class View(Reshaping):
    """Views each sample in the given sizes, of which one may be -1.

    Elements left over make the batch, so a batch of one is dropped unless `setNumInputDims` was called.
    """

    numInputDims: int | None = None

    def __init__(self, *size: Any) -> None:
        super().__init__()
        self.resetSize(*size)

    def resetSize(self, *size: Any) -> View:
        sizes = sizes_of(size)
        if min(sizes, default=0) < -1 or sizes.count(-1) > 1:
            raise ArgumentError(f"View's sizes must be positive but for one -1, got {sizes}")
        self.size = LongStorage(sizes)
        self.numElements = abs(prod(sizes))
        return self

    def setNumInputDims(self, numInputDims: int) -> View:
        self.numInputDims = numInputDims
        return self

    def arrange(self, input: Tensor) -> Tensor:
        sizes = self.size.totable()
        lead = max(input.dim() - default(self.numInputDims, input.dim()), 0)
        sample, wanted = prod(input.shape[lead:]), abs(prod(sizes))
        if wanted == 0 or ops.example(sample) % wanted:
            raise ShapeError(f"cannot view {ops.describe(input.shape)} as samples of {ops.describe(sizes)}")
        batch = prod(input.shape[:lead]) * (1 if -1 in sizes else sample // wanted)
        return input.contiguous().view([batch, *sizes] if lead or batch != 1 else sizes)

    def __str__(self) -> str:
        return f"{self.typename()}({', '.join(map(str, self.size))})"


@register
class Replicate(ViewLayer):
    """Repeats the input `nf` times along a new dimension `dim`, without copying."""

    defaults = {"dim": 1}
    ndim: int | None = None

    def __init__(self, nf: int, dim: int | None = 1, ndim: int | None = None) -> None:
        super().__init__()
        self.nfeatures, self.dim, self.ndim = nf, default(dim, 1), ndim
        if self.dim < 1:
            raise ArgumentError(f"Replicate's dim counts from 1, got {dim}")

    def _dimension(self, rank: int) -> int:
        return int(self.dim) + (self.ndim is not None and rank > self.ndim)

    def arrange(self, input: Tensor) -> Tensor:
        return input.unsqueeze(self._dimension(input.dim()), self.nfeatures)

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.reduce_sum(grad, self._dimension(x.ndim) - 1)


@register
class Transpose(Layer):
    """Swaps each given pair of dimensions in turn, and copies the result."""

    numInputDims: int | None = None

    def __init__(self, *permutations: Sequence[int]) -> None:
        super().__init__()
        self.permutations = [list(pair) for pair in permutations]

    def setNumInputDims(self, numInputDims: int) -> Transpose:
        self.numInputDims = numInputDims
        return self

    def _axes(self, rank: int) -> list[int]:
        axes, shift = list(range(rank)), rank - default(self.numInputDims, rank)
        for pair in self.permutations:
            first, second = (position(dim and dim + shift, rank, "dimension") for dim in pair[:2])
            axes[first], axes[second] = axes[second], axes[first]
        return axes

    def compute(self, x: Array) -> Array:
        return ops.transpose(x, tuple(self._axes(x.ndim)))

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad.transpose(tuple(map(self._axes(x.ndim).index, range(x.ndim))))
