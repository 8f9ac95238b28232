"""rnn's layers without state, and its masking, for which a sample of zeros or the index 0 is padding."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, TypeVar

from nn import ops
from nn.contrib.recurrent.sequences import blank_rows
from nn.core import Layer, Module, register
from nn.core.buffers import stored
from nn.core.conventions import axis_of, expect_rank, expect_size, on_device
from nn.core.nested import exactly, expect_tensor, is_table, mapped, sequence, summary, tensors
from nn.errors import Error, ShapeError
from nn.modules.arguments import flag, integer, number
from nn.modules.containers import Decorator
from nn.modules.simple import Dropout, Identity, Linear, LookupTable
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.torch import Tensor, as_tensor

M = TypeVar("M", bound="Masking")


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


@register
class ReverseSequence(Module):
    """Reverses a sequence in time.

    Shape: {x1, ..., xn} -> {xn, ..., x1}, or time x any -> the same.
    """

    scratch_fields = index_fields = ("_range",)

    def _reversed(self, old: Any, steps: Any) -> Any:
        return sequence(steps)[::-1] if is_table(steps) else stored(old, ops.flip(Layer.untyped(steps), 0), steps)

    def updateOutput(self, input: Any) -> Any:
        self.output = self._reversed(self.output, input)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = self._reversed(self.gradInput, gradOutput)
        return self.gradInput


@register
class ExpandAs(Module):
    """Takes {a, b} to {a, b repeated along its dimensions of size 1 to the shape of a}, without a copy.

    Shape: {any, the same with some sizes 1} -> {any, the same}.
    """

    scratch_fields = ("sum1", "sum2")

    def __init__(self) -> None:
        super().__init__()
        self.output, self.gradInput, self.sum1, self.sum2 = [], [], Tensor(), Tensor()

    def updateOutput(self, input: Any) -> Any:
        model, repeated = map(expect_tensor, sequence(input, 2)[:2])
        self.output = [model, repeated.expandAs(model)]
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        (first, second), shape = exactly(gradOutput, 2), sequence(input, 2)[1].shape
        axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
        self.gradInput = [first, stored(None, Layer.untyped(second).sum(axis=axes, keepdims=True))]
        return self.gradInput


def first_array(input: Any) -> Array:
    """The first tensor of nested lists, which says where the padding is."""
    while is_table(input):
        input = sequence(input, 1)[0]
    return Layer.untyped(input)


def as_mask(zeroMask: Any) -> Any:
    """The argument of `setZeroMask` as a field: a tensor, False for no padding, or None for a mask yet to be set."""
    return zeroMask if zeroMask is None or zeroMask is False else expect_tensor(as_tensor(zeroMask))


def mask_array(zeroMask: Any, shape: ops.Shape, like: Array) -> Array | None:
    """A mask from `setZeroMask`, which must have `shape`, as booleans beside `like`. None means no padding."""
    if zeroMask is False:
        return None
    if not isinstance(zeroMask, Tensor) or not zeroMask.shape:
        raise Error("needs a mask of the padding: call setZeroMask(mask), or setZeroMask(False) if there is none")
    if not ops.same_shape(zeroMask.shape, shape):
        raise ShapeError(
            f"expected a zeroMask of {ops.describe(shape)}, got {summary(zeroMask)}: call setZeroMask for this input"
        )
    return on_device(zeroMask.array, ops.device_of(like)) > 0


class Masking(Module):
    """A module that leaves out padding. With `v2`, as in torch/rnn, a mask from outside says where that is."""

    v2 = False
    zeroMask: Any = None
    mask_is_optional = False

    def setZeroMask(self, zeroMask: Any) -> None:
        self.zeroMask = as_mask(zeroMask)

    def field_kind(self, name: Any, kind: Any) -> Any:
        return None if name == "zeroMask" else super().field_kind(name, kind)

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "zeroMask")

    def prepare_inference(self) -> None:
        super().prepare_inference()
        self.mask_is_optional = True  # or else no such file could be run or converted from the command line

    def given_mask(self, shape: ops.Shape, like: Array) -> Array | None:
        if self.zeroMask is None and self.mask_is_optional:
            warnings.warn(f"{self.typename()} has no mask from setZeroMask, so no step counts as padding", stacklevel=1)
            return None
        return mask_array(self.zeroMask, shape, like)

    def clearState(self: M) -> M:
        if self.zeroMask is not False:
            self.zeroMask = None
        return super().clearState()


@register
class MaskZero(Masking, Decorator):
    """output = module(input), but zeros for each sample that is padding.

    Padding is a sample whose input is all zeros; of a table, the first tensor decides. Without `nInputDim` it is
    wherever the mask from `setZeroMask` is 1, as in torch/rnn. As in Lua, the module's `accGradParameters` gets
    `gradOutput` without the mask.

    Shape: that of the module.

    Args:
        module: The module to run.
        nInputDim: The dimensions of one sample, so that an input with one more is a batch. True, which is
            torch/rnn's `v1`, means that the input is always a batch.
        silent: Silenced a warning in Lua. Unless nInputDim is a number it is torch/rnn's `maskinput`: whether to zero
            the padding in the input and its gradient, in place.
        maskoutput: Whether to zero it in the output.
    """

    scratch_fields = ("_zeroMask", "gradOutput", "temp", "gradTemp")
    nInputDim: int | None = None
    batchmode = maskoutput = True
    maskinput = False

    def __init__(
        self, module: Module, nInputDim: int | None = None, silent: bool | None = None, maskoutput: bool | None = True
    ) -> None:
        super().__init__(module)
        self.maskoutput = flag(self, "maskoutput", maskoutput, True)
        if nInputDim is None or isinstance(nInputDim, bool):
            self.v2, self.maskinput = not nInputDim, flag(self, "silent", silent)
        else:
            self.nInputDim = integer(self, "nInputDim", nInputDim)

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        return "nInputDim" in fields or "v2" in fields

    def masks_blank_rows(self) -> bool:
        """Whether, on a matrix, it just zeroes the output for the rows of zeros."""
        return self.nInputDim in (1, None) and not self.v2 and self.maskoutput and not self.maskinput

    def _padding(self, input: Any) -> Array | None:
        """True for each sample that is padding. A mask from outside may cover time and batch."""
        x = first_array(input)
        if self.v2:
            return self.given_mask(x.shape[: len(getattr(self.zeroMask, "shape", ()))], x)
        rank = x.ndim - 1 if self.nInputDim is None else self.nInputDim
        expect_rank(x, rank, rank + 1)
        self.batchmode = x.ndim > rank
        blank = blank_rows(x, rank) if rank else ops.equal(x, 0)
        blank = ops.reshape(blank, (blank.size,))
        self.zeroMask = stored(None, ops.cast(blank, "uint8"))
        return blank

    def _last_padding(self) -> Array | None:
        if self.zeroMask is False:
            return None
        if self.zeroMask is None or not self.zeroMask.shape:
            raise Error("zeroMask is empty: call forward first")
        return self.zeroMask.array > 0 if self.v2 else self.zeroMask.array.reshape(-1) > 0

    def masked(self, value: Any, blank: Array) -> Any:
        def zeroed(tensor: Any) -> Array:
            x = Layer.untyped(tensor)
            for size, expected in zip(x.shape, blank.shape) if self.batchmode else ():
                expect_size(size, expected, "samples")
            spread = ops.reshape(blank, (*blank.shape, *[1] * (x.ndim - blank.ndim)))
            return ops.where(on_device(spread, ops.device_of(x)), 0, x)

        return mapped(zeroed, value)

    def _mask_input(self, value: Any, blank: Array | None) -> None:
        for tensor in tensors(value) if self.maskinput and blank is not None else ():
            tensor.assign(self.masked(tensor, blank))

    def updateOutput(self, input: Any) -> Any:
        blank = self._padding(input)
        self._mask_input(input, blank)
        output = self.modules[0].updateOutput(input)
        if self.maskoutput and blank is not None:
            output = stored(self.output, self.masked(output, blank), [input, output])
        self.output = output
        return output

    def masked_gradient(self, gradOutput: Any) -> Any:
        blank = self._last_padding()
        return stored(None, self.masked(gradOutput, blank)) if self.maskoutput and blank is not None else gradOutput

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self._mask_input(super().updateGradInput(input, self.masked_gradient(gradOutput)), self._last_padding())
        return self.gradInput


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
        super().__init__(module, integer(self, "nInputDim", nInputDim))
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

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        """Lua's forward pass keeps a copy of the indices."""
        super().accGradParameters(Tensor.holding(self.seen(self.untyped(input)).copy()), gradOutput, scale)
