"""What the convolution and pooling classes share: Lua's fields, read as a window of any rank."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from nn.core import Layer
from nn.core.conventions import default
from nn.ops import Shape, Window
from nn.ops.window import Rounding


class Windowed(Layer):
    """A layer with fields such as kH and kW, dH and dW, padH and padW: one for each letter of `axes`."""

    axes: ClassVar[str] = "HW"
    """The axes in the order that arrays have them. Constructors give width before height."""

    def each(self, prefix: str, fallback: int | None = None) -> Shape:
        return tuple(default(getattr(self, prefix + axis, None), fallback) for axis in self.axes)

    def rounding(self) -> Rounding:
        return "floor"

    def window(self) -> Window:
        return Window(self.each("k"), self.each("d"), self.each("pad", 0), self.each("dilation", 1), self.rounding())

    def upgrade(self) -> Iterator[str]:
        if "padding" in self:
            self.padW = self.padH = vars(self).pop("padding")
            yield "padding becomes padW and padH"
        yield from super().upgrade()
