"""Layers that turn 1-based indices, of any element type, into vectors."""

from __future__ import annotations

from numbers import Real
from typing import Any, TypeVar

from nn import ops
from nn.core import Layer, register
from nn.core.buffers import stored
from nn.core.conventions import default, expect_rank, on_device, scaled
from nn.core.nested import InputShape, as_tensors
from nn.errors import ArgumentError
from nn.modules.arguments import integer, number, optional
from nn.modules.buffered import Buffered
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.t7 import Record
from nn.torch import Tensor
from nn.torch.types import kind_named, kind_of

__all__ = ["LookupTable", "OneHot"]

L = TypeVar("L", bound="LookupTable")


@register
class LookupTable(Buffered):
    """An embedding: y = weight[index] for each index, from 1, in a tensor of any type.

    Shape: [batch x] n -> [batch x] n x nOutput.

    Args:
        nIndex: How many rows the weight has.
        nOutput: The length of each.
        paddingValue: The index whose row gets no gradient, or 0 for none.
        maxNorm: If given, a forward pass first shrinks each row that it reads to at most this norm, for good.
        normType: That norm's order, by default 2.
    """

    lua_version = 4
    defaults = {"paddingValue": 0}
    scratch_fields = ("_input", "_count", "_sorted", "_indices")

    maxNorm: float | None = None
    normType: float | None = None
    shouldScaleGradByFreq: bool | None = None

    def __init__(
        self,
        nIndex: int,
        nOutput: int,
        paddingValue: int | None = 0,
        maxNorm: float | None = None,
        normType: float | None = None,
    ) -> None:
        super().__init__()
        self.make_parameter("weight", nIndex, nOutput)
        self.setPadding(paddingValue).setMaxNorm(maxNorm).setNormType(normType).reset()

    def reset(self: L, stdv: float | None = None) -> L:
        self.weight.normal(0, default(stdv, 1))
        return self

    def accUpdateOnly(self: L) -> L:
        self["gradWeight"] = None
        return self

    def setPadding(self: L, paddingValue: int | None) -> L:
        self.paddingValue = integer(self, "paddingValue", paddingValue, 0)
        return self

    def setMaxNorm(self: L, maxNorm: float | None) -> L:
        self.maxNorm = optional(number, self, "maxNorm", maxNorm)
        return self

    def setNormType(self: L, normType: float | None) -> L:
        self.normType = optional(number, self, "normType", normType)
        return self

    def scaleGradByFreq(self: L) -> L:
        """Divides each row's gradient by the number of times that the input names the row."""
        self.shouldScaleGradByFreq = True
        return self

    def expected_input(self, following: InputShape = None) -> InputShape:
        return "batch", "time"

    def read(self, input: Any) -> Array:
        """The 0-based rows."""
        x = self.untyped(input)
        expect_rank(x, 1, 2)
        return ops.zero_based(on_device(x, self.weight.device), self.weight.shape[0])

    def compute(self, x: Array) -> Array:
        padding = self.paddingValue - 1 if 1 <= self.paddingValue <= self.weight.shape[0] else None
        rows = ops.embedding(self.weight.array, x, padding, bool(self.shouldScaleGradByFreq))
        if self.maxNorm is None:
            return rows
        p = default(self.normType, 2)
        if p <= 0:
            raise ArgumentError(f"expected a positive normType, got {p}")
        norms = ops.vector_norm(rows, -1, p)
        rows = ops.where(norms > self.maxNorm, rows * (self.maxNorm / (norms + 1e-7)), rows)
        if RECORDER.get() is None:
            self.weight.writable()[x] = rows
        return rows

    def renorm(self, input: Any) -> None:
        """Shrinks the rows that `input` names to `maxNorm`."""
        self.compute(self.read(as_tensors(input)))

    def output_shape(self, input: Any, x: Array) -> Array:
        return ops.expand(self.weight.array[0], (*x.shape, *self.weight.shape[1:]))

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = stored(self.gradInput, ops.full_like(self.untyped(input), 0), input)
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        indices = self.untyped(input)
        if indices.dtype != "int64" or not input.isContiguous():  # then Lua's forward pass made a copy
            input = Tensor.holding(self.seen(indices).copy())
        rows, grad = self.backward_arrays(input, gradOutput)
        xp, rows = ops.namespace(rows), rows.reshape(-1)
        grad = scaled(grad.reshape(rows.size, -1), scale)
        if self.shouldScaleGradByFreq:
            grad = grad / xp.bincount(rows)[rows, None].astype(grad.dtype)
        if self.paddingValue:
            grad = ops.where(rows[:, None] == self.paddingValue - 1, 0, grad)
        total = self.gradient_of("weight").writable()
        xp.add.at(total, rows, grad.reshape(-1, *total.shape[1:]))

    sharedAccUpdateGradParameters = Layer.defaultAccUpdateGradParameters

    def to_record(self) -> Record:
        """Lua's index buffers must have the types that its kernels take on the weight's device."""
        record, long = super().to_record(), kind_of("int64", self.weight.device)
        if long.device == "cuda":
            record.fields.update({name: long.tensor() for name in self.scratch_fields})
        else:
            record.fields.update({"_input": long.tensor(), "_count": kind_of("int32", "cpu").tensor()})
        return record


@register
class OneHot(Layer):
    """Turns each index, from 1, into a vector of zeros with a one at that place.

    Shape: any -> the same x outputSize. A plain number gives one vector.

    Args:
        outputSize: The largest index.
    """

    scratch_fields = index_fields = ("_input", "_single")

    def __init__(self, outputSize: int) -> None:
        super().__init__()
        self.outputSize = integer(self, "outputSize", outputSize)

    def expected_input(self, following: InputShape = None) -> InputShape:
        return ("batch",)

    def read(self, input: Any) -> Array:
        device = kind_named(self.type()).device
        if isinstance(input, Real) and not isinstance(input, bool):
            return ops.full((), float(input), "float64", device)
        return on_device(self.untyped(input), device)

    def compute(self, x: Array) -> Array:
        count = int(self.outputSize)
        indices = ops.zero_based(x if x.ndim else ops.reshape(x, (1,)), count)
        rows = ops.one_hot(indices, count, kind_named(self.type()).dtype)
        return rows if x.ndim else ops.reshape(rows, (count,))

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        if not isinstance(input, Tensor):
            return 0
        kind = kind_named(self.type())
        self.gradInput = stored(self.gradInput, ops.full(input.shape, 0, kind.dtype, kind.device), input)
        return self.gradInput
