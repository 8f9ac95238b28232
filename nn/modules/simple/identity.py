"""Identity and penalty layers, which hand their input on or ignore it."""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.core import Layer, ViewLayer, register
from nn.core.buffers import stored
from nn.core.conventions import default
from nn.core.nested import mapped, summary
from nn.errors import printable
from nn.modules.arguments import flag, integer, number, optional
from nn.modules.simple.shape import Identity
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.torch import Tensor
from nn.torch.layout import is_array
from nn.trace import Cell

__all__ = ["Constant", "GradientReversal", "L1Penalty", "PrintSize", "ZeroGrad"]


def _scaling_gradient(input: Tensor, factor: float) -> Tensor:
    """The input. While recording, a view of it that tells an exporter how the gradient is scaled."""
    return input.marked(lambda x: ops.scale_gradient(x, factor)) if isinstance(input, Cell) else input


class Stopping(Layer):
    """A layer whose gradient is zero, whatever `gradOutput` is."""

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        zeros = mapped(lambda tensor: ops.full_like(self.untyped(tensor), 0), input)
        self.gradInput = stored(self.gradInput, zeros, [gradOutput, input])
        return self.gradInput


@register
class ZeroGrad(Stopping, ViewLayer):
    """y = x, with a gradient of zero.

    Shape: any -> the same.
    """

    def arrange(self, input: Tensor) -> Tensor:
        return _scaling_gradient(input, 0)


@register
class Constant(Stopping):
    """y = value, whatever the input, which gets a gradient of zero.

    Shape: any -> [batch x] the shape of `value`.

    Args:
        value: A tensor, or a number, which stands for a vector of one element.
        nInputDim: How many dimensions one sample has. An input with more is a batch, and gets the value once for each
            sample.
    """

    nInputDim: int | None = None

    def __init__(self, value: Any, nInputDim: int | None = None) -> None:
        super().__init__()
        is_tensor = isinstance(value, Tensor) or is_array(value)
        self.value: Tensor = value if is_tensor else Tensor(1).fill(number(self, "value", value))
        self.nInputDim = optional(integer, self, "nInputDim", nInputDim)

    def read(self, input: Any) -> Any:
        return None if self.nInputDim is None else self.untyped(input)

    def compute(self, x: Array | None) -> Array:
        value = self.value.type(self.type()).array
        if x is None or x.ndim <= self.nInputDim:
            return value
        return ops.expand(ops.unsqueeze(value, 0), (x.shape[0], *value.shape))


@register
class GradientReversal(ViewLayer):
    """y = x, with the gradient multiplied by -lambda (Ganin and Lempitsky, 2015).

    Shape: any -> the same.

    Args:
        lambda_: The strength of the reversed gradient. `setLambda` changes it.
    """

    lua_version = 2
    defaults = {"lambda": 1}

    def __init__(self, lambda_: float | None = 1) -> None:
        super().__init__()
        self.setLambda(default(lambda_, 1))

    def setLambda(self, lambda_: float) -> None:
        self.lambda_ = number(self, "lambda", lambda_)

    def arrange(self, input: Tensor) -> Tensor:
        return _scaling_gradient(input, -self.lambda_)

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.multiply(grad, -self.lambda_)


@register
class L1Penalty(Layer):
    """y = x. It notes `loss` = l1weight sum(|x|), and adds that loss's gradient to gradOutput.

    Shape: any -> the same.

    Args:
        l1weight: The penalty's strength.
        sizeAverage: Whether the penalty is divided by the number of elements.
        provideOutput: Whether gradOutput counts. Without it the gradient is the penalty's alone.
    """

    defaults = {"provideOutput": False}

    def __init__(self, l1weight: float, sizeAverage: bool | None = False, provideOutput: bool | None = True) -> None:
        super().__init__()
        self.l1weight, self.sizeAverage = number(self, "l1weight", l1weight), flag(self, "sizeAverage", sizeAverage)
        self.provideOutput = flag(self, "provideOutput", provideOutput, True)

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "loss")

    def _strength(self, x: Array) -> float:
        return float(self.l1weight / x.size if self.sizeAverage else self.l1weight)

    def updateOutput(self, input: Any) -> Any:
        x = self.untyped(input)
        if RECORDER.get() is None:
            self.loss = self._strength(x) * float(abs(x).sum(dtype="float64"))
        self.output = input
        return input

    def output_shape(self, input: Any, x: Array) -> Array:
        return x

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return super().updateGradInput(input, gradOutput if self.provideOutput else input)

    def gradient(self, x: Array, grad: Array) -> Array:
        penalty = ((x > 0).astype(x.dtype) - (x < 0)) * self._strength(x)
        return penalty + grad if self.provideOutput else penalty


@register
class PrintSize(Identity):
    """y = x. It prints the sizes of what passes through in `forward` and `backward`.

    Shape: any tensor or table -> the same.

    Args:
        prefix: What each printed line starts with.
    """

    def __init__(self, prefix: str | None = "PrintSize") -> None:
        super().__init__()
        self.prefix = default(prefix, "PrintSize")

    def _print(self, name: str, value: Any) -> None:
        if RECORDER.get() is None:
            print(f"{printable(str(self.prefix))}:{name} {summary(value)}")

    def updateOutput(self, input: Any) -> Any:
        self._print("input", input)
        return super().updateOutput(input)

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self._print("gradOutput", gradOutput)
        return super().updateGradInput(input, gradOutput)
