"""Layers that rearrange elements without computing on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Sized
from math import prod
from typing import Any, TypeVar

from nn import ops
from nn.core import Layer, Module, ViewLayer, register
from nn.core.buffers import aliased
from nn.core.conventions import default, lua_text
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import flag, integer, optional
from nn.ops import Array
from nn.torch import LongStorage, Tensor
from nn.torch.layout import sizes_of
from nn.torch.storage import position
from nn.torch.types import BOOLEANS

R = TypeVar("R", bound="RankAware")


@register
class Identity(Module):
    """Hands on its input, whatever that is."""

    def updateOutput(self, input: Any) -> Any:
        self.output = input
        return input

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = gradOutput
        return gradOutput


class RankAware(Module):
    """A module that can be told how many dimensions one sample has, so that it knows a batch."""

    numInputDims: int | None = None

    def setNumInputDims(self: R, numInputDims: int | None) -> R:
        self.numInputDims = optional(integer, self, "numInputDims", numInputDims)
        return self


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
class View(Reshaping, RankAware):
    """Views each sample in the given sizes, of which one may be -1.

    Elements left over make the batch, so a batch of one is dropped unless `setNumInputDims` was called.
    """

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
class Reshape(Reshaping):
    """Views the input in the given sizes, or each sample if `batchMode`, which may also come last as in Lua.

    By default the input is a batch if its first size is 1, or if it has more elements than the sizes hold.
    """

    scratch_fields = ("_input", "_gradOutput")
    batchMode: bool | None = None

    def __init__(self, *size: Any, batchMode: bool | None = None) -> None:
        super().__init__()
        if size and isinstance(size[-1], BOOLEANS):
            size, batchMode = size[:-1], size[-1]
        sizes = sizes_of(size)
        self.batchMode, self.nelement = optional(flag, self, "batchMode", batchMode), prod(sizes)
        self.size, self.batchsize = LongStorage(sizes), LongStorage([1, *sizes])

    def upgrade(self) -> Iterator[str]:
        # Lua leaves the first size uninitialised, and then it may not fit a 4-byte long.
        self.batchsize = LongStorage([1, *self.size])
        return super().upgrade()

    def arrange(self, input: Tensor) -> Tensor:
        sizes, batched = self.size.totable(), self.batchMode
        if batched is None:  # what is a batch for the example is one for any number of samples
            batched = ops.example(input.nElement()) != prod(sizes) or ops.example(input.shape[0]) == 1
            if not batched and input.dim() > 1:
                int(input.nElement())  # but one sample may be a batch at other sizes, so they become static
        return input.contiguous().view([input.shape[0], *sizes] if batched else sizes)

    def __str__(self) -> str:
        return f"{self.typename()}({'x'.join(map(str, self.size))})"


@register
class Collapse(Reshaping):
    """Flattens each sample. An input of more than `nInputDim` dimensions is a batch."""

    scratch_fields = ("_input",)

    def __init__(self, nInputDim: int) -> None:
        super().__init__()
        self.nInputDim = integer(self, "nInputDim", nInputDim)

    def arrange(self, input: Tensor) -> Tensor:
        lead = int(input.dim() > self.nInputDim)
        return input.contiguous().view(*input.shape[:lead], prod(input.shape[lead:]))


@register
class Squeeze(Reshaping, RankAware):
    """Removes `dim` if its size is 1, or without a `dim` all such dimensions but the batch."""

    dim: int | None = None

    def __init__(self, dim: int | None = None, numInputDims: int | None = None) -> None:
        super().__init__()
        self.dim = optional(integer, self, "dim", dim)
        self.setNumInputDims(numInputDims)

    def arrange(self, input: Tensor) -> Tensor:
        batched = self.numInputDims == input.dim() - 1
        dims = range(input.dim(), batched, -1) if self.dim is None else [self.dim and self.dim + batched]
        for dim in dims:
            if input.size(dim) == 1:
                input = input._slice(dim, 1)
        return input


@register
class Unsqueeze(Reshaping, RankAware):
    """Inserts a dimension of size 1 at `pos`, counted within the last `numInputDims` dimensions.

    As in Lua, the first input sets `numInputDims` if nothing else has.
    """

    def __init__(self, pos: int, numInputDims: int | None = None) -> None:
        super().__init__()
        self.pos = integer(self, "pos", pos)
        self.setNumInputDims(numInputDims)

    def arrange(self, input: Tensor) -> Tensor:
        rank = default(self.numInputDims, input.dim())
        if input.dim() < rank:
            raise ShapeError(f"expected at least {rank} dimensions (numInputDims), got {input.dim()}")
        view = input.unsqueeze(self.pos + input.dim() - rank)
        self.numInputDims = rank
        return view

    def __str__(self) -> str:
        return f"{self.typename()}(dim {lua_text(self.pos)})"


@register
class Replicate(ViewLayer):
    """Repeats the input `nf` times along a new dimension `dim`, without copying."""

    shaped_gradOutput = True
    defaults = {"dim": 1}
    ndim: int | None = None

    def __init__(self, nf: int, dim: int | None = 1, ndim: int | None = None) -> None:
        super().__init__()
        self.nfeatures, self.dim = integer(self, "nf", nf), integer(self, "dim", dim, 1)
        self.ndim = optional(integer, self, "ndim", ndim)
        if self.nfeatures < 1 or self.dim < 1:
            raise ArgumentError(f"Replicate needs at least one copy and a dim counted from 1, got {nf} and {dim}")

    def _dimension(self, rank: int) -> int:
        return int(self.dim) + (self.ndim is not None and rank > self.ndim)

    def arrange(self, input: Tensor) -> Tensor:
        return input.unsqueeze(self._dimension(input.dim()), self.nfeatures)

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.reduce_sum(grad, self._dimension(x.ndim) - 1)


@register
class Transpose(Layer, RankAware):
    """Swaps each given pair of dimensions in turn, and copies the result."""

    shaped_gradOutput = True

    def __init__(self, *permutations: Sequence[int]) -> None:
        super().__init__()
        if not all(isinstance(pair, Sized) and len(pair) >= 2 for pair in permutations):
            raise ArgumentError(f"Transpose takes pairs of dimensions, as in Transpose([1, 2]), got {permutations}")
        self.permutations = [[integer(self, "a dimension", dim) for dim in pair] for pair in permutations]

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
