"""Activations that cut off the ends of the range, or shrink its middle to zero."""

from __future__ import annotations

from nn import ops
from nn.core import register
from nn.errors import ArgumentError
from nn.modules.arguments import flag, number
from nn.modules.transfer.elementwise import Elementwise, Tanh
from nn.ops import Array

__all__ = ["Clamp", "HardShrink", "HardTanh", "ReLU6", "SoftShrink", "TanhShrink"]


class Clipping(Elementwise):
    """Limits each element to `bounds`. As in THNN, NaN becomes the upper one, except in place beyond one dimension."""

    def bounds(self) -> tuple[float, float]:
        raise NotImplementedError

    def compute(self, x: Array) -> Array:
        return ops.hard_tanh(x, *self.bounds(), keep_nan=bool(self.inplace) and x.ndim > 1)

    def slope(self, x: Array, y: Array) -> Array:
        low, high = self.bounds()
        return ~((x <= low) | (x >= high))


@register
class HardTanh(Clipping):
    """y = min(max(x, min_value), max_value).

    Shape: any -> the same.

    Args:
        min_value, max_value: The ends of the output's range.
        inplace: Whether the output overwrites the input, and gradInput overwrites gradOutput.
    """

    defaults = {"min_val": -1, "max_val": 1}

    def __init__(self, min_value: float | None = -1, max_value: float | None = 1, inplace: bool | None = False) -> None:
        super().__init__()
        self.min_val, self.max_val = number(self, "min_value", min_value, -1), number(self, "max_value", max_value, 1)
        self.inplace = flag(self, "inplace", inplace)
        if not self.min_val < self.max_val:
            raise ArgumentError(f"{self.label()} needs min_value < max_value, got {self.min_val} and {self.max_val}")

    def bounds(self) -> tuple[float, float]:
        return self.min_val, self.max_val


@register
class Clamp(HardTanh):
    """y = min(max(x, min_value), max_value): HardTanh, never in place.

    Shape: any -> the same.

    Args:
        min_value, max_value: The ends of the output's range.
    """

    def __init__(self, min_value: float | None = -1, max_value: float | None = 1) -> None:
        super().__init__(min_value, max_value)


@register
class ReLU6(Clipping):
    """y = min(max(x, 0), 6).

    Shape: any -> the same.

    Args:
        inplace: Whether the output overwrites the input, and gradInput overwrites gradOutput.
    """

    def __init__(self, inplace: bool | None = False) -> None:
        super().__init__()
        self.inplace = flag(self, "inplace", inplace)

    def bounds(self) -> tuple[float, float]:
        return 0, 6


class Shrinking(Elementwise):
    """Zeroes the elements within `lam` of zero."""

    def __init__(self, lam: float | None = 0.5) -> None:
        super().__init__()
        self.lambda_ = number(self, "lam", lam, 0.5)

    def slope(self, x: Array, y: Array) -> Array:
        return abs(x) > self.lambda_


@register
class HardShrink(Shrinking):
    """y = x where |x| > lam, and 0 elsewhere.

    Shape: any -> the same.

    Args:
        lam: Half the width of the band that becomes zero. Its field is `lambda_`.
    """

    def compute(self, x: Array) -> Array:
        return ops.hard_shrink(x, self.lambda_)


@register
class SoftShrink(Shrinking):
    """y = sign(x) max(|x| - lam, 0).

    Shape: any -> the same.

    Args:
        lam: How far each element moves towards zero. Its field is `lambda_`.
    """

    def compute(self, x: Array) -> Array:
        return ops.soft_shrink(x, self.lambda_)


@register
class TanhShrink(Elementwise):
    """y = x - tanh(x).

    Shape: any -> the same.
    """

    shaped_gradOutput = remembers_input = True

    def __init__(self) -> None:
        super().__init__()
        self.tanh = Tanh()  # only Lua runs it

    def compute(self, x: Array) -> Array:
        return ops.tanh_shrink(x)

    def slope(self, x: Array, y: Array) -> Array:
        return ops.tanh(x) ** 2
