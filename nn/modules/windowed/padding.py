"""Borders around maps."""

from __future__ import annotations

from typing import Any, ClassVar

from nn import ops
from nn.core import register
from nn.core.conventions import converted, default
from nn.errors import ShapeError
from nn.modules.windowed.base import MapLayer
from nn.ops import Array
from nn.ops.resample import pad_gradient
from nn.ops.shape import PadMode

Widths = list[tuple[int, int]]


class MapPadding(MapLayer):
    """Adds a border on each side, or crops where its width is negative. Widths default to the left one."""

    border: ClassVar[PadMode]
    sides: ClassVar[tuple[tuple[str, str], ...]]
    """For each axis, the fields that hold the width before and the width after."""

    def _widths(self, x: Array) -> tuple[Widths, Widths]:
        """What is added on each side of each axis of a batch, and what is then cropped."""
        widths = [(0, 0), (0, 0), *[(self.whole(before), self.whole(after)) for before, after in self.sides]]
        added = [(max(before, 0), max(after, 0)) for before, after in widths]
        cropped = [(max(-before, 0), max(-after, 0)) for before, after in widths]
        for length, more, less in zip(map(ops.example, x.shape), added, cropped):
            left = length - sum(less) + (0 if self.border == "constant" else sum(more))
            if left < 1 or (self.border == "reflect" and max(more) >= length):
                raise ShapeError(f"a map of {ops.describe(x.shape[2:])} is too small for {self}")
        return added, cropped

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        added, cropped = self._widths(x)
        x = ops.pad(x, added, self.border)
        for axis, (before, after) in enumerate(cropped):
            if before or after:
                x = ops.narrow(x, axis, before, x.shape[axis] - before - after)
        return restore(x)

    def gradient(self, x: Array, grad: Array) -> Array:
        added, cropped = self._widths(self.maps(x)[0])
        return pad_gradient(ops.pad(self.maps(grad)[0], cropped), added, self.border)


class SpatialPadding(MapPadding):
    sides = (("pad_t", "pad_b"), ("pad_l", "pad_r"))

    def __init__(
        self, pad_l: int, pad_r: int | None = None, pad_t: int | None = None, pad_b: int | None = None
    ) -> None:
        super().__init__()
        self.pad_l = pad_l
        self.pad_r, self.pad_t, self.pad_b = (default(width, pad_l) for width in (pad_r, pad_t, pad_b))

    def __str__(self) -> str:
        widths = ", ".join(f"{side}={self.whole('pad_' + side)}" for side in "lrtb")
        return f"{self.typename()}({widths})"


@register
class SpatialZeroPadding(SpatialPadding):
    """Surrounds each map with zeros."""

    border = "constant"

    def read(self, input: Any) -> Array:
        return converted(self._type, [self.untyped(input)])[0]


@register
class SpatialReflectionPadding(SpatialPadding):
    """Surrounds each map with its mirror image, in which the edge is not repeated."""

    border = "reflect"


@register
class SpatialReplicationPadding(SpatialPadding):
    """Surrounds each map with copies of its edge."""

    border = "edge"


@register
class VolumetricReplicationPadding(MapPadding):
    """Surrounds each volume with copies of its faces."""

    axes = "THW"
    border = "edge"
    sides = (("pfront", "pback"), ("ptop", "pbottom"), ("pleft", "pright"))

    def __init__(
        self,
        pleft: int,
        pright: int | None = None,
        ptop: int | None = None,
        pbottom: int | None = None,
        pfront: int | None = None,
        pback: int | None = None,
    ) -> None:
        super().__init__()
        self.pleft = pleft
        self.pright, self.ptop, self.pbottom, self.pfront, self.pback = (
            default(width, pleft) for width in (pright, ptop, pbottom, pfront, pback)
        )

    def __str__(self) -> str:
        widths = ", ".join(f"{name[1:]}={self.whole(name)}" for pair in reversed(self.sides) for name in pair)
        return f"{self.typename()}({widths})"
