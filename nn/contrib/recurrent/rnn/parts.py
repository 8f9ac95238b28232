"""The small modules from which rnn builds its layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nn import ops
from nn.core import Layer, register
from nn.core.buffers import stored
from nn.core.conventions import axis_of
from nn.modules.arguments import flag, integer, number
from nn.modules.simple import Dropout, Identity, Linear
from nn.ops import Array


@register
class LinearNoBias(Linear):
    """y = weight x."""

    def __init__(self, inputSize: int, outputSize: int) -> None:
        super().__init__(inputSize, outputSize, False)


@register
class SAdd(Layer):
    """x + addend, or with `negate` its negative."""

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
    """An Identity whose `gradInput` is a copy."""

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = stored(self.gradInput, Layer.untyped(gradOutput), gradOutput)
        return self.gradInput


@register("nn.Dropout")
class LazyDropout(Dropout):
    """nn.Dropout as rnn redefines it.

    A `lazy` one keeps its mask until it has gone backward, and a `mono` one has one mask for the whole batch.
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
    """Reverses a tensor along `dim`."""

    scratch_fields = index_fields = ("outputIndices", "gradIndices")

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = integer(self, "dim", dim)

    def compute(self, x: Array) -> Array:
        return ops.flip(x, axis_of(self.dim, x.ndim))

    def gradient(self, x: Array, grad: Array) -> Array:
        return self.compute(grad)
