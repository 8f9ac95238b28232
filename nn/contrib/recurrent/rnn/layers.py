"""rnn's layers without state, and its masking, for which a sample of zeros or the index 0 is padding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nn import ops
from nn.contrib.recurrent.sequences import blank_rows
from nn.core import Layer, Module, register
from nn.core.buffers import stored
from nn.core.conventions import axis_of, expect_rank, expect_size
from nn.core.nested import is_table, mapped, sequence
from nn.errors import Error
from nn.modules.arguments import flag, integer, number
from nn.modules.containers import Decorator
from nn.modules.simple import Dropout, Identity, Linear, LookupTable
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.torch import Tensor


@register
class LinearNoBias(Linear):
    """y = weight x.

    Shape: [batch x] inputSize -> [batch x] outputSize.

    Args:
        inputSize, outputSize: The numbers of features in and out.
    """

    def __init__(self, inputSize: int, outputSize: int) -> None:
        super().__init__(inputSize, outputSize, False)


@register
class SAdd(Layer):
    """y = x + addend.

    Shape: any -> the same.

    Args:
        addend: The number to add.
        negate: Whether to give -(x + addend) instead.
    """

    negate = False

    def __init__(self, addend: float, negate: bool | None = False) -> None:
        super().__init__()
        self.addend, self.negate = number(self, "addend", addend), flag(self, "negate", negate)

    def compute(self, x: Array) -> Array:
        return -self.addend - x if self.negate else x + self.addend

    def gradient(self, x: Array, grad: Array) -> Array:
        return -grad if self.negate else grad


@register
class CopyGrad(Identity):
    """y = x. Unlike Identity's, its `gradInput` is a copy.

    Shape: any -> the same.
    """

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = stored(self.gradInput, Layer.untyped(gradOutput), gradOutput)
        return self.gradInput


@register("nn.Dropout")
class LazyDropout(Dropout):
    """nn.Dropout as rnn redefines it: in training, y = x * mask / (1 - p).

    Shape: any -> the same.

    Args:
        p: The probability that an element of the mask is 0.
        v1: Whether to multiply by 1 - p in evaluate mode, instead of dividing in training.
        inplace: Whether to write the output over the input.
        lazy: Whether the mask is kept until the layer has gone backward.
        mono: Whether one mask serves the whole batch.
    """

    mono = False

    def __init__(
        self,
        p: float | None = 0.5,
        v1: bool | None = False,
        inplace: bool | None = None,
        lazy: bool | None = False,
        mono: bool | None = False,
    ) -> None:
        super().__init__(p, v1, inplace)
        self.lazy, self.mono, self.flag = flag(self, "lazy", lazy), flag(self, "mono", mono), True

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        return bool(fields.get("lazy") or fields.get("mono"))

    def _noise_shape(self, x: Array) -> ops.Shape:
        return (1, *x.shape[1:]) if self.mono else x.shape

    def compute(self, x: Array) -> Array:
        if not (self.train and self.p > 0):
            return super().compute(x)
        if self.lazy and not self.flag and "noise" in self and self.noise.shape:
            return x * self._noise(x)
        self.flag = False
        return super().compute(x)

    def _noise(self, x: Array) -> Array:
        """Lua may have repeated a mono mask over the batch."""
        return ops.narrow(self.recall("noise"), 0, 0, 1) if self.mono else self.recall("noise", x.shape)

    def gradient(self, x: Array, grad: Array) -> Array:
        self.flag = True
        return super().gradient(x, grad)

    def clearState(self) -> LazyDropout:
        self.flag = True
        return super().clearState()

    def __str__(self) -> str:
        return f"{self.typename()}({self.p:.1f}, {'lazy' if self.lazy else 'busy'})"


@register
class SeqReverseSequence(Layer):
    """Reverses a tensor along one dimension.

    Shape: any -> the same.

    Args:
        dim: That dimension.
    """

    scratch_fields = index_fields = ("outputIndices", "gradIndices")

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = integer(self, "dim", dim)

    def compute(self, x: Array) -> Array:
        return ops.flip(x, axis_of(self.dim, x.ndim))

    def gradient(self, x: Array, grad: Array) -> Array:
        return self.compute(grad)


def first_array(input: Any) -> Array:
    """The first tensor of nested lists, which says where the padding is."""
    while is_table(input):
        input = sequence(input, 1)[0]
    return Layer.untyped(input)


@register
class MaskZero(Decorator):
    """output = module(input), but zeros for each sample whose input is all zeros.

    Of a table, the first tensor decides. As in Lua, the module's `accGradParameters` gets `gradOutput` without the
    mask.

    Shape: that of the module.

    Args:
        module: The module to run.
        nInputDim: The dimensions of one sample. An input with one more is a batch.
        silent: Silenced a warning in Lua.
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
    """A MaskZero that masks the parameters' gradients too. Lua takes the padding out of the batch, for speed.

    Shape: that of the module.

    Args:
        module: The module to run.
        nInputDim: The dimensions of one sample. An input with one more is a batch.
        silent: Silenced a warning in Lua.
    """

    def __init__(self, module: Module, nInputDim: int, silent: bool | None = None) -> None:
        super().__init__(module, nInputDim)
        self.temp, self.gradTemp = Tensor(), Tensor()

    def inner(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        return input, self.masked_gradient(gradOutput)


@register
class LookupTableMaskZero(LookupTable):
    """y = weight[index + 1], and zeros for the index 0. Each forward pass clears the weight's first row.

    Shape: [batch x] n indices -> [batch x] n x nOutput.

    Args:
        nIndex: The largest index.
        nOutput: The length of each vector.
    """

    remembers_input = True  # Lua keeps the indices plus one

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
