"""What the layers on maps share: Lua's fields read as a window of any rank, and Lua's layouts read as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

from nn import ops
from nn.core import Layer
from nn.core.conventions import as_batch, default, expect_rank, lua_text
from nn.core.nested import InputShape
from nn.errors import ArgumentError
from nn.modules.arguments import number
from nn.ops import Array, Shape, Window
from nn.ops.window import Rounding

Restore = Callable[[Array], Array]


class MapLayer(Layer):
    """A layer on planes x *axes, or a batch of those, with fields such as kH and kW for each letter of `axes`."""

    shaped_gradOutput = True
    axes: ClassVar[str] = "HW"
    """The axes in the order that arrays have them."""
    takes_batch: ClassVar[bool] = True

    def each(self, prefix: str, fallback: int | None = None) -> Shape:
        """The fields with a prefix, in the order of `axes`. Fractions are cut off, as on their way into C."""
        return tuple(self.whole(prefix + axis, fallback) for axis in self.axes)

    def whole(self, name: str, fallback: int | None = None) -> int:
        value = default(getattr(self, name, None), fallback)
        if not isinstance(value, (int, float)):
            raise ArgumentError(f"{name} must be a number, got {lua_text(value)}")
        return int(value)

    def _argument_names(self, prefix: str) -> list[str]:
        """Constructors and `tostring` give time, width, height."""
        return [prefix + axis for axis in sorted(self.axes, key="TWH".index)]

    def set_each(self, prefix: str, values: Sequence[float | None], fallback: int | str | None = None) -> None:
        """Sets fields from a constructor's arguments. A `fallback` that is text is the prefix of other fields."""
        for name, value in zip(self._argument_names(prefix), values, strict=True):
            self[name] = number(self, name, value, self[fallback + name[-1]] if isinstance(fallback, str) else fallback)

    def listed(self, prefix: str, separator: str = ",") -> str:
        return separator.join(lua_text(self[name]) for name in self._argument_names(prefix))

    def expected_input(self, following: InputShape = None) -> InputShape:
        axes = ("depth", "height", "width")[-len(self.axes) :]
        if "nInputPlane" in self:
            return "batch", self["nInputPlane"], *axes
        feeds_maps = isinstance(following, tuple) and len(following) >= 2 + len(axes)
        return following if feeds_maps else ("batch", "channels", *axes)

    def maps(self, x: Array) -> tuple[Array, Restore]:
        """`x` as batch x planes x *axes, and the function that takes a result back to the layout of `x`."""
        if not self.takes_batch:
            expect_rank(x, len(self.axes) + 1)
        return as_batch(x, len(self.axes) + 1)


class PoolingLayer(MapLayer):
    def empty(self) -> None:
        """The older name of `clearState`, which Lua's pooling and unpooling layers keep."""
        self.clearState()


class Windowed(MapLayer):
    """A layer that slides a window: k is its size, d its stride, and pad and dilation may be absent."""

    # A class has those of its `axes`.
    kT: int
    kW: int
    kH: int
    dT: int
    dW: int
    dH: int
    padT: int
    padW: int
    padH: int
    dilationT: int
    dilationW: int
    dilationH: int

    def rounding(self) -> Rounding:
        return "floor"

    def window(self) -> Window:
        return Window(self.each("k"), self.each("d"), self.each("pad", 0), self.each("dilation", 1), self.rounding())


class Temporal(Windowed):
    """A windowed layer on frames x features, or a batch of those. The features are its planes."""

    axes = "W"

    def features_come_first(self) -> bool:
        return False

    def expected_input(self, following: InputShape = None) -> InputShape:
        if "inputFrameSize" not in self:
            return following
        features = self["inputFrameSize"]
        return ("batch", features, "time") if self.features_come_first() else ("batch", "time", features)

    def maps(self, x: Array) -> tuple[Array, Restore]:
        x, unbatch = super().maps(x)
        if self.features_come_first():
            return x, unbatch
        return ops.swap_axes(x, 1, 2), lambda y: unbatch(ops.swap_axes(y, 1, 2))
