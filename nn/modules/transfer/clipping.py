"""Activations that cut off the ends of the range, or shrink its middle to zero."""

from __future__ import annotations

from nn import ops
from nn.core import register
from nn.errors import ArgumentError
from nn.modules.arguments import flag, number
from nn.modules.transfer.elementwise import Elementwise, Tanh
from nn.ops import Array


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
    """Limits each element to [min_value, max_value]."""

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
    """HardTanh, never in place."""

    def __init__(self, min_value: float | None = -1, max_value: float | None = 1) -> None:
        super().__init__(min_value, max_value)


@register
class ReLU6(Clipping):
    """Limits each element to [0, 6]."""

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
    """Zeroes the elements within `lam` of zero, and leaves the others."""

    def compute(self, x: Array) -> Array:
        return ops.hard_shrink(x, self.lambda_)


@register
class SoftShrink(Shrinking):
    """Moves each element towards zero by at most `lam`."""

    def compute(self, x: Array) -> Array:
        return ops.soft_shrink(x, self.lambda_)


@register
class TanhShrink(Elementwise):
    """x - tanh(x)."""

    shaped_gradOutput = True

    def __init__(self) -> None:
        super().__init__()
        self.tanh = Tanh()  # only Lua runs it

    def compute(self, x: Array) -> Array:
        return ops.tanh_shrink(x)

    def slope(self, x: Array, y: Array) -> Array:
        return ops.tanh(x) ** 2
