"""Padding: a sample that is all zeros, or the index 0, stands for no input."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nn import ops
from nn.contrib.recurrent.sequences import blank_rows
from nn.core import Layer, Module, register
from nn.core.buffers import stored
from nn.core.conventions import expect_rank, expect_size
from nn.core.nested import is_table, mapped, sequence
from nn.errors import Error
from nn.modules.arguments import integer
from nn.modules.containers import Decorator
from nn.modules.simple import LookupTable
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.torch import Tensor


def first_array(input: Any) -> Array:
    """The first tensor of nested lists, which says where the padding is."""
    while is_table(input):
        input = sequence(input, 1)[0]
    return Layer.untyped(input)


@register
class MaskZero(Decorator):
    """Zeroes the output for each sample, of `nInputDim` dimensions, that is all zeros.

    As in Lua, the module's `accGradParameters` gets `gradOutput` without the mask.
    """

    kept_fields = ("zeroMask",)
    scratch_fields = ("_zeroMask", "gradOutput", "temp", "gradTemp")
    zeroMask: Tensor | None = None

    def __init__(self, module: Module, nInputDim: int, silent: bool | None = None) -> None:
        super().__init__(module)
        self.nInputDim = integer(self, "nInputDim", nInputDim)

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        """The later torch/rnn has another class of this name."""
        return "nInputDim" in fields

    def field_kind(self, name: Any, kind: Any) -> Any:
        return None if name == "zeroMask" else super().field_kind(name, kind)

    def masked(self, value: Any, blank: Array) -> Any:
        def zeroed(tensor: Any) -> Array:
            x = Layer.untyped(tensor)
            if self.batchmode:
                expect_size(x.shape[0], blank.shape[0], "samples")
            return ops.where(ops.reshape(blank, (blank.size, *[1] * (x.ndim - 1))), 0, x)

        return mapped(zeroed, value)

    def updateOutput(self, input: Any) -> Any:
        x = first_array(input)
        expect_rank(x, self.nInputDim, self.nInputDim + 1)
        self.batchmode = x.ndim > self.nInputDim
        blank = blank_rows(x, self.nInputDim) if self.nInputDim else ops.equal(x, 0)
        self.zeroMask = stored(None, ops.cast(blank, "uint8"))
        output = self.modules[0].updateOutput(input)
        self.output = stored(self.output, self.masked(output, blank), [input, output])
        return self.output

    def masked_gradient(self, gradOutput: Any) -> Any:
        if self.zeroMask is None or not self.zeroMask.shape:
            raise Error("zeroMask is empty: call forward first")
        return stored(None, self.masked(gradOutput, self.zeroMask.array > 0))

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return super().updateGradInput(input, self.masked_gradient(gradOutput))


@register
class TrimZero(MaskZero):
    """Lua takes the padding out of the batch, for speed. Here it is masked, in the parameters' gradients too."""

    def __init__(self, module: Module, nInputDim: int, silent: bool | None = None) -> None:
        super().__init__(module, nInputDim)
        self.temp, self.gradTemp = Tensor(), Tensor()

    def inner(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        return input, self.masked_gradient(gradOutput)


@register
class LookupTableMaskZero(LookupTable):
    """Takes the indices 0..nIndex, and 0 to zeros. Its first row is for 0, and each forward pass clears it."""

    def __init__(self, nIndex: int, nOutput: int) -> None:
        super().__init__(integer(self, "nIndex", nIndex) + 1, nOutput)

    def read(self, input: Any) -> Array:
        x = self.untyped(input)
        expect_rank(x, 1, 2)
        x = ops.cast(x, "int64", self.weight.device)
        padding = ops.equal(x, 0)
        return ops.where(padding, 0, ops.zero_based(ops.where(padding, 1, x), self.weight.shape[0] - 1) + 1)

    def compute(self, x: Array) -> Array:
        if RECORDER.get() is None:
            self.weight.writable()[0] = 0
        return ops.where(ops.unsqueeze(ops.equal(x, 0), -1), 0, super().compute(x))
