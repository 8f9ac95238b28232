"""Layers that Torch7 builds as a Sequential of others, or that are saved as one."""

from __future__ import annotations

from collections.abc import Mapping
from math import sqrt
from typing import Any

from nn import ops
from nn.core import Layer, Module, register
from nn.core.conventions import axis_of
from nn.core.nested import expect_tensor, sequence
from nn.errors import ArgumentError, ShapeError, TypeMismatchError
from nn.modules.arguments import expect_whole, flag, integer, number
from nn.modules.containers import Bottle, ConcatTable, Sequential
from nn.modules.simple.linear import Linear
from nn.modules.simple.reductions import Max, Mean, Normalize
from nn.modules.simple.scale import Add, CMul
from nn.modules.simple.shape import Contiguous, Identity, Replicate, Transpose, View
from nn.modules.table import CSubTable, JoinTable
from nn.modules.transfer import MulConstant, ReLU
from nn.ops import Array
from nn.t7 import Record
from nn.torch import Tensor

__all__ = ["CReLU", "LayerNormalization", "MaxOut", "Maxout"]

_BOTH = (
    "nn.Maxout(inputSize, outputSize, maxoutNumber) is Torch7's layer with weights; "
    "nn.MaxOut(pieces, dimension=-1) is the bare activation"
)
_MARKER = "maxOut"
_STOCK = ["nn.Transpose", "nn.Contiguous", "nn.Bottle", "nn.Transpose"]


@register
class CReLU(Sequential):
    """y = max(x, 0) followed by max(-x, 0), along the first dimension of each sample (Shang et al., 2016).

    Shape: [batch x] planes x ... -> [batch x] 2 planes x ....

    Args:
        nInputDims: How many dimensions one sample has. An input with one more is a batch.
        inplace: Whether the ReLU inside works in place. The input is never overwritten.
    """

    def __init__(self, nInputDims: int, inplace: bool | None = False) -> None:
        super().__init__()
        self.nInputDims, self.inplace = integer(self, "nInputDims", nInputDims), flag(self, "inplace", inplace)
        self.add(ConcatTable().add(Identity()).add(MulConstant(-1))).add(JoinTable(2)).add(ReLU(self.inplace))

    def _rows(self, tensor: Tensor, input: Any) -> Tensor:
        """The tensor with one row for each sample of the input."""
        is_batch = expect_tensor(input).dim() == self.nInputDims + 1
        return expect_tensor(tensor).contiguous().view(input.shape[0] if is_batch else 1, -1)

    def updateOutput(self, input: Any) -> Any:
        rows = super().updateOutput(self._rows(input, input))
        axis = int(input.dim() == self.nInputDims + 1)
        self.output = rows.view(ops.replaced(input.shape, axis, 2 * input.shape[axis]))
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        rows = super().updateGradInput(self._rows(input, input), self._rows(gradOutput, input))
        self.gradInput = rows.viewAs(input)
        return self.gradInput

    backward = Module.backward
    accGradParameters = Module.accGradParameters
    accUpdateGradParameters = Module.accUpdateGradParameters

    def __str__(self) -> str:
        return "CReLU()"


@register
class LayerNormalization(Sequential):
    """y = gain (x - mean) / deviation + bias, with the mean and deviation of each sample's features (Ba et al., 2016).

    Shape: [batch x] nOutput -> the same.

    Args:
        nOutput: How many features a sample has.
        bias: The value at which the learned bias starts. The gain starts at 1.
        eps: Added to the sum of the squared differences from the mean.
        affine: Whether there are a gain and a bias.
    """

    def __init__(
        self, nOutput: int, bias: float | None = 0, eps: float | None = 1e-10, affine: bool | None = True
    ) -> None:
        super().__init__()
        size = integer(self, "nOutput", nOutput)
        mean = Sequential().add(Mean(1, 1)).add(Replicate(size, 1, 1))
        self.add(ConcatTable().add(Identity()).add(mean)).add(CSubTable())
        self.add(Normalize(2, eps)).add(MulConstant(sqrt(size)))
        if flag(self, "affine", affine, True):
            shift, gain = Add(size, False), CMul(size)
            shift.bias.fill(number(self, "bias", bias, 0))
            gain.weight.fill(1)
            self.add(gain).add(shift)


@register
class Maxout(Sequential):
    """y[j] = the maximum of several linear functions of x (Goodfellow et al., 2013).

    Shape: [batch x] inputSize -> [batch x] outputSize.

    Args:
        inputSize, outputSize: How many features go in, and how many come out.
        maxoutNumber: How many linear functions each output has.
        preprocess: A module that runs before the maximum, on [batch x] maxoutNumber x outputSize.
        **others: Refused, with a message that tells this class from MaxOut.
    """

    def __init__(
        self,
        inputSize: int | None = None,
        outputSize: int | None = None,
        maxoutNumber: int | None = None,
        preprocess: Module | None = None,
        **others: Any,
    ) -> None:
        if inputSize is None or outputSize is None or maxoutNumber is None or others:
            raise ArgumentError(f"wrong arguments for Maxout. {_BOTH}")
        super().__init__()
        outputSize, maxoutNumber = integer(self, "outputSize", outputSize), integer(self, "maxoutNumber", maxoutNumber)
        self.add(Linear(inputSize, outputSize * maxoutNumber))
        self.add(View(maxoutNumber, outputSize).setNumInputDims(1))
        if preprocess is not None:
            self.add(preprocess)
        self.add(Max(1, 2))


@register("nn.MaxOut", "nn.Sequential")
class MaxOut(Layer):
    """Cuts a dimension into equal blocks, and takes their elementwise maximum.

    `Linear(i, o * k)` and then `MaxOut(k)` is `Maxout(i, o, k)`. Torch7 has no such class, so it is saved as a
    Sequential of stock modules, with a marker by which it loads as a MaxOut again.

    Shape: any -> the same, with the size along `dimension` divided by `pieces`.

    Args:
        pieces: How many blocks there are.
        dimension: The dimension to cut, counted from the end: -3 for a map's planes.
        *more, **others: Refused, with a message that tells this class from Maxout.
    """

    def __init__(self, pieces: int | None = None, *more: Any, dimension: int = -1, **others: Any) -> None:
        if pieces is None or more or others:
            raise ArgumentError(f"wrong arguments for MaxOut. {_BOTH}")
        super().__init__()
        self.pieces, self.dimension = integer(self, "pieces", pieces), integer(self, "dimension", dimension)
        expect_whole(self, "pieces", "dimension")
        if self.pieces < 1:
            raise ArgumentError(f"MaxOut needs a positive number of pieces, got {pieces}")
        if self.dimension >= 0:
            raise ArgumentError(f"MaxOut's dimension counts from the end (-3 for a map's channels), got {dimension}")

    def _grouped(self, x: Array) -> tuple[Array, int]:
        if x.dtype.kind != "f":
            raise TypeMismatchError(f"expected a floating type, got {x.dtype}")
        axis = axis_of(self.dimension, x.ndim)
        size = x.shape[axis]
        if ops.example(size) % self.pieces:
            raise ShapeError(f"expected a multiple of {self.pieces} along dimension {self.dimension}, got {size}")
        return ops.reshape(x, ops.replaced(x.shape, axis, self.pieces, size // self.pieces)), axis

    def compute(self, x: Array) -> Array:
        return ops.reduce_max(*self._grouped(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        grouped, axis = self._grouped(x)
        return ops.reduce_max_bp(grouped, grad, axis)

    def to_record(self) -> Record:
        def to_end() -> Module:
            return Transpose([1, -self.dimension]).setNumInputDims(-self.dimension)

        maximum = Sequential().add(View(self.pieces, -1).setNumInputDims(1)).add(Max(1, 2))
        stock = Sequential().add(to_end()).add(Contiguous()).add(Bottle(maximum)).add(to_end())
        stock.type(self.type())
        for name, value in self.fields().items():
            stock[name] = value
        stock[_MARKER] = True
        return stock.to_record()

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        if fields.get(_MARKER) is not True:
            return False
        # Lua may have added modules since, and then it is just a Sequential.
        return [record.name for record in sequence(fields["modules"])] == _STOCK

    def restore(self, record: Record) -> None:
        super().restore(record)
        del self.modules, self.maxOut  # type: ignore[attr-defined]

    def __str__(self) -> str:
        return f"nn.MaxOut({self.pieces}" + (")" if self.dimension == -1 else f", dimension={self.dimension})")
