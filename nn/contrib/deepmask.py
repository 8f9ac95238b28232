"""The layers of Facebook's DeepMask and SharpMask."""

from __future__ import annotations

from nn import ops
from nn.contrib.inn import ConstAffine
from nn.core import register
from nn.errors import ShapeError
from nn.modules.windowed import SpatialZeroPadding
from nn.ops import Array
from nn.ops.markers import scale_gradient


@register
class SpatialSymmetricPadding(SpatialZeroPadding):
    """Surrounds each map with its mirror image, edge included. As in Lua, the border's gradient is dropped."""

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        added, cropped = self._widths(x)
        for axis in 2, 3:
            (before, after), length = added[axis], x.shape[axis] - sum(cropped[axis])
            if max(before, after) > ops.example(length):
                raise ShapeError(f"a side of {ops.example(length)} is too small for {self}")
            x = ops.narrow(x, axis, cropped[axis][0], length)
            head, tail = _mirrored(x, axis, 0, before), _mirrored(x, axis, length - after, after)
            x = ops.concat([*head, x, *tail], axis)
        return restore(x)


def _mirrored(x: Array, axis: int, start: int, width: int) -> list[Array]:
    return [scale_gradient(ops.flip(ops.narrow(x, axis, start, width), axis), 0)] if width else []


@register
class SpatialConstDiagonal(ConstAffine):
    """inn.ConstAffine under DeepMask's name."""
