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

__all__ = ["Abs", "AddConstant", "Exp", "Log", "MulConstant", "Power", "Sqrt", "Square"]


@register
class Exp(Elementwise):
    """y = exp(x).

    Shape: any -> the same.
    """

    def compute(self, x: Array) -> Array:
        return ops.exp(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y


@register
class Log(Elementwise):
    """y = log(x), the natural logarithm.

    Shape: any -> the same.
    """

    def compute(self, x: Array) -> Array:
        return ops.log(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 / x


@register
class Abs(Elementwise):
    """y = |x|, whose slope at zero is taken as 1.

    Shape: any -> the same.
    """

    def compute(self, x: Array) -> Array:
        return rising_absolute(x)

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.where(x >= 0, grad, -grad)


@register
class Square(Elementwise):
    """y = x^2.

    Shape: any -> the same.

    Args:
        args: Ignored, as in Lua.
    """

    shaped_gradOutput = True

    def __init__(self, args: Any = None) -> None:
        super().__init__()

    def compute(self, x: Array) -> Array:
        return x * x

    def slope(self, x: Array, y: Array) -> Array:
        return 2 * x


@register
class Sqrt(Elementwise):
    """y = sqrt(x), whose slope at zero is taken as 0.

    Shape: any -> the same.

    Args:
        b: Stored as `eps`. As in Lua, it has no effect.
    """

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
    """y = x^p.

    Shape: any -> the same.

    Args:
        p: The exponent. Its field is `pow`.
    """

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
    """y = constant_scalar x.

    Shape: any -> the same.

    Args:
        constant_scalar: The fixed factor.
        ip: Whether the output overwrites the input, which the backward pass then restores.
    """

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
    """y = x + constant_scalar.

    Shape: any, or with a vector [batch x] its length -> the same.

    Args:
        constant_scalar: A fixed number, or a fixed vector that is added to each row.
        ip: Whether the output overwrites the input, which the backward pass then restores.
    """

    def __init__(self, constant_scalar: Any, ip: bool | None = False) -> None:
        super().__init__()
        if not (isinstance(constant_scalar, Tensor) or is_array(constant_scalar)):
            constant_scalar = number(self, "the constant", constant_scalar)
        self.constant_scalar: float | Tensor = constant_scalar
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
