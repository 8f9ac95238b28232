"""The classes of Justin Johnson's fast-neural-style. Its InstanceNormalization is in `texture_nets`."""

from __future__ import annotations

from nn import ops
from nn.core import ViewLayer, register
from nn.errors import ShapeError
from nn.modules.arguments import flag, integer, number
from nn.modules.windowed.base import MapLayer
from nn.ops import Array
from nn.torch import Tensor


@register
class ShaveImage(MapLayer):
    """Crops `size` pixels from each side."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = integer(self, "size", size)

    def compute(self, x: Array) -> Array:
        (x, restore), border = self.maps(x), self.whole("size")
        if min(map(ops.example, x.shape[2:])) <= 2 * border:
            raise ShapeError(f"a map of {ops.describe(x.shape[2:])} is too small to lose {border} on each side")
        for axis in 2, 3:
            x = ops.narrow(x, axis, border, x.shape[axis] - 2 * border)
        return restore(x)

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.pad(self.maps(grad)[0], [(0, 0)] * 2 + [(self.whole("size"),) * 2] * 2)


@register
class TotalVariation(ViewLayer):
    """Hands on its input. Backward, it adds `strength` times the gradient of the neighbours' squared differences."""

    scratch_fields = ("x_diff", "y_diff")

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength, self.x_diff, self.y_diff = number(self, "strength", strength), Tensor(), Tensor()

    def arrange(self, input: Tensor) -> Tensor:
        return input

    def gradient(self, x: Array, grad: Array) -> Array:
        across, down = x[..., :-1, :-1] - x[..., :-1, 1:], x[..., :-1, :-1] - x[..., 1:, :-1]
        penalty = ops.full_like(x, 0)
        penalty[..., :-1, :-1] += across + down
        penalty[..., :-1, 1:] -= across
        penalty[..., 1:, :-1] -= down
        return grad + penalty * self.strength


@register
class GramMatrix(MapLayer):
    """The inner product of each pair of planes. With `normalize` it is divided by planes x height x width."""

    defaults = {"normalize": True}
    scratch_fields = ("buffer",)

    def __init__(self, normalize: bool | None = True) -> None:
        super().__init__()
        self.normalize, self.buffer = flag(self, "normalize", normalize, True), Tensor()

    def _rows(self, x: Array) -> Array:
        x = self.maps(x)[0]
        return ops.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3]))

    def _scaled(self, products: Array, rows: Array) -> Array:
        return products / (rows.shape[1] * rows.shape[2]) if self.normalize else products

    def compute(self, x: Array) -> Array:
        rows, restore = self._rows(x), self.maps(x)[1]
        return restore(self._scaled(ops.matmul(rows, ops.swap_axes(rows, 1, 2)), rows))

    def gradient(self, x: Array, grad: Array) -> Array:
        rows = self._rows(x)
        return self._scaled((grad + grad.swapaxes(-1, -2)) @ rows, rows)
