"""Plain arithmetic on each element."""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.core import register
from nn.core.conventions import expect_rank, expect_size
from nn.modules.arguments import flag, number
from nn.modules.transfer.elementwise import Activation, Elementwise
from nn.ops import Array
from nn.ops.markers import rising_absolute
from nn.torch import Tensor
from nn.torch.layout import is_array


@register
class Exp(Elementwise):
    """e to the power x."""

    def compute(self, x: Array) -> Array:
        return ops.exp(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y


@register
class Log(Elementwise):
    """The natural logarithm."""

    def compute(self, x: Array) -> Array:
        return ops.log(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 / x


@register
class Abs(Elementwise):
    """|x|, whose slope at zero is taken as 1."""

    def compute(self, x: Array) -> Array:
        return rising_absolute(x)

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.where(x >= 0, grad, -grad)


@register
class Square(Elementwise):
    """x times x."""

    shaped_gradOutput = True

    def __init__(self, args: Any = None) -> None:
        super().__init__()

    def compute(self, x: Array) -> Array:
        return x * x

    def slope(self, x: Array, y: Array) -> Array:
        return 2 * x


@register
class Sqrt(Elementwise):
    """The square root, whose slope at zero is taken as 0. As in Lua, `b` is stored as `eps` and has no effect."""

    shaped_gradOutput = True

    def __init__(self, b: float | None = 0) -> None:
        super().__init__()
        self.eps = number(self, "b", b, 0)

    def compute(self, x: Array) -> Array:
        return ops.sqrt(x)

    def gradient(self, x: Array, grad: Array) -> Array:
        y = self.result(x)
        return ops.where(y == 0, 0, 0.5 * grad / y)


@register
class Power(Elementwise):
    """x to the power `p`."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.pow = number(self, "p", p)

    def compute(self, x: Array) -> Array:
        return ops.power(x, self.pow)

    def slope(self, x: Array, y: Array) -> Array:
        return ops.multiply(ops.power(x, self.pow - 1), self.pow)


class Invertible(Activation):
    """A layer that, if it works in place, gives the input its old values back on the way backward."""

    def inverse(self, y: Array) -> Array:
        raise NotImplementedError

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        gradInput = super().updateGradInput(input, gradOutput)
        if self.inplace and gradInput is not None:
            input.assign(self.inverse(input.array))
        return gradInput


@register
class MulConstant(Invertible):
    """Multiplies by a fixed number."""

    optional_gradInput = True

    def __init__(self, constant_scalar: float, ip: bool | None = False) -> None:
        super().__init__()
        self.constant_scalar, self.inplace = number(self, "the constant", constant_scalar), flag(self, "inplace", ip)

    def compute(self, x: Array) -> Array:
        return ops.multiply(x, self.constant_scalar)

    def gradient(self, x: Array, grad: Array) -> Array:
        return self.compute(grad)

    def inverse(self, y: Array) -> Array:
        return ops.divide(y, self.constant_scalar)


@register
class AddConstant(Invertible):
    """Adds a fixed number, or a fixed vector to a vector or to each row of a matrix."""

    def __init__(self, constant_scalar: Any, ip: bool | None = False) -> None:
        super().__init__()
        is_vector = isinstance(constant_scalar, Tensor) or is_array(constant_scalar)
        self.constant_scalar = constant_scalar if is_vector else number(self, "the constant", constant_scalar)
        self.inplace = flag(self, "inplace", ip)

    def _addend(self, x: Array) -> Any:
        if not isinstance(self.constant_scalar, Tensor):
            return self.constant_scalar
        expect_rank(x, 1, 2)
        expect_size(x.shape[-1], self.constant_scalar.nElement(), "features")
        return ops.shaped_like(self.typed(self.constant_scalar), (self.constant_scalar.nElement(),))

    def compute(self, x: Array) -> Array:
        return ops.add(x, self._addend(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        return grad

    def inverse(self, y: Array) -> Array:
        return ops.subtract(y, self._addend(y))
