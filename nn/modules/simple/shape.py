"""Layers that rearrange elements without computing on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Sized
from math import prod
from typing import Any, TypeVar

from nn import ops
from nn.core import Layer, Module, ViewLayer, register
from nn.core.buffers import aliased
from nn.core.conventions import default, lua_text
from nn.core.nested import InputShape
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import expect_whole, flag, integer, optional
from nn.modules.simple.folding import warn_if_folded
from nn.ops import Array
from nn.torch import LongStorage, Tensor
from nn.torch.layout import sizes_of
from nn.torch.storage import position
from nn.torch.types import BOOLEANS

__all__ = ["Collapse", "Contiguous", "Identity", "Replicate", "Reshape", "Squeeze", "Transpose", "Unsqueeze", "View"]

R = TypeVar("R", bound="RankAware")


@register
class Identity(Module):
    """y = x, whatever that is.

    Shape: any tensor or table -> the same.
    """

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

    def _checked_view(self, input: Tensor, sizes: list[int]) -> Tensor:
        """The view, after a look for a folded image once for each size of input."""
        view, before = input.contiguous().view(sizes), tuple(map(ops.example, input.shape))
        if before != self._input_shape:
            self._input_shape = before
            warn_if_folded(self, before, tuple(map(ops.example, view.shape)), open_batch=self["size"][1] == -1)
        return view

    def expected_input(self, following: InputShape = None) -> InputShape:
        """A reshape to fixed sizes tells those that the layers after it leave free."""
        sizes = self["size"].totable() if "size" in self else []
        sample = sizes[1:] if sizes[:1] == [-1] else sizes
        fills = isinstance(following, tuple) and len(following) == 1 + len(sample) and "time" not in following
        return ("batch", *sample) if sample and -1 not in sample and (fills or following is None) else following


@register
class Contiguous(Reshaping):
    """y = x, copied only if it is not contiguous.

    Shape: any -> the same.
    """

    def arrange(self, input: Tensor) -> Tensor:
        return input.contiguous()


@register
class View(Reshaping, RankAware):
    """Views each sample in other sizes.

    Elements left over make the batch, so a batch of one is dropped unless `setNumInputDims` was called. It warns when
    that cuts an image into several samples.

    Shape: any with a multiple of the elements of `size` -> [batch x] size.

    Args:
        *size: A sample's sizes, one by one or as a LongStorage. One may be -1, for whatever fits.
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
        shape = [batch, *sizes] if lead or batch != 1 else sizes
        infers_batch = (sizes[0] == -1 and not lead) if -1 in sizes else ops.example(sample) > wanted
        return self._checked_view(input, shape) if infers_batch else input.contiguous().view(shape)

    def __str__(self) -> str:
        return f"{self.typename()}({', '.join(map(str, self.size))})"


@register
class Reshape(Reshaping):
    """Views the input, or each of its samples, in other sizes. It warns when that cuts an image into several samples.

    Shape: [batch x] any with as many elements as `size` -> [batch x] size.

    Args:
        *size: A sample's sizes, one by one or as a LongStorage. As in Lua, `batchMode` may follow them.
        batchMode: Whether the first dimension is a batch. By default it is if its size is 1, or if the input has more
            elements than the sizes hold.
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
        shape = [input.shape[0], *sizes] if batched else sizes
        infers_batch = (sizes[0] == -1 and not batched) if -1 in sizes else batched
        return self._checked_view(input, shape) if infers_batch else input.contiguous().view(shape)

    def __str__(self) -> str:
        return f"{self.typename()}({'x'.join(map(str, self.size))})"


@register
class Collapse(Reshaping):
    """Flattens each sample.

    Shape: [batch x] a x b x ... -> [batch x] (a b ...).

    Args:
        nInputDim: How many dimensions one sample has. An input with more is a batch.
    """

    scratch_fields = ("_input",)

    def __init__(self, nInputDim: int) -> None:
        super().__init__()
        self.nInputDim = integer(self, "nInputDim", nInputDim)

    def arrange(self, input: Tensor) -> Tensor:
        lead = int(input.dim() > self.nInputDim)
        return input.contiguous().view(*input.shape[:lead], prod(input.shape[lead:]))


@register
class Squeeze(Reshaping, RankAware):
    """Removes dimensions of size 1.

    Shape: such as a x 1 x b -> a x b.

    Args:
        dim: The one to remove, if its size is 1. By default all such, but for the batch.
        numInputDims: How many dimensions one sample has. An input with one more is a batch, and `dim` then counts
            within a sample.
    """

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
    """Inserts a dimension of size 1.

    Shape: such as a x b -> a x 1 x b, for a `pos` of 2.

    Args:
        pos: The new dimension's position within a sample, from 1.
        numInputDims: How many of the last dimensions make one sample. As in Lua, the first input sets it if nothing
            else has.
    """

    def __init__(self, pos: int, numInputDims: int | None = None) -> None:
        super().__init__()
        self.pos = integer(self, "pos", pos)
        self.setNumInputDims(numInputDims)

    def arrange(self, input: Tensor) -> Tensor:
        expect_whole(self, "pos", "numInputDims")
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
    """Repeats the input along a new dimension, without copying.

    Shape: such as a x b -> a x nf x b, for a `dim` of 2.

    Args:
        nf: How many copies there are. Its field is `nfeatures`.
        dim: The new dimension's position, from 1.
        ndim: How many dimensions one sample has. An input with more is a batch, and `dim` then counts within a sample.
    """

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
        expect_whole(self, "dim")
        return int(self.dim) + (self.ndim is not None and rank > self.ndim)

    def arrange(self, input: Tensor) -> Tensor:
        return input.unsqueeze(self._dimension(input.dim()), self.nfeatures)

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.reduce_sum(grad, self._dimension(x.ndim) - 1)


@register
class Transpose(Layer, RankAware):
    """Swaps pairs of dimensions in turn, and copies the result. After `setNumInputDims` they count within a sample.

    Shape: such as a x b x c -> c x b x a, for [1, 3].

    Args:
        *permutations: Pairs of dimensions, from 1, as in `Transpose([1, 2], [2, 3])`.
    """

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

    def expected_input(self, following: InputShape = None) -> InputShape:
        if not isinstance(following, tuple) or any(dim > len(following) for pair in self.permutations for dim in pair):
            return following
        axes = self._axes(len(following))
        return tuple(following[axes.index(axis)] for axis in range(len(axes)))

    def compute(self, x: Array) -> Array:
        return ops.transpose(x, tuple(self._axes(x.ndim)))

    def backward_arrays(self, input: Any, gradOutput: Any) -> tuple[Array, Array]:
        """Lua swaps the dimensions of `gradOutput` as it comes: from an in-place CAddTable, in another's shape."""
        x, grad = super().backward_arrays(input, gradOutput)
        return x, grad.reshape(gradOutput.shape) if gradOutput.dim() == x.ndim else grad

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad.transpose(tuple(map(self._axes(x.ndim).index, range(x.ndim))))
