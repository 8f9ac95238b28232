"""The activation that halves a dimension."""

from __future__ import annotations

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import default
from nn.errors import ShapeError
from nn.modules.arguments import integer, optional
from nn.ops import Array
from nn.torch.storage import position


@register
class GatedLinearUnit(Layer):
    """The first half of `dim`, by default the last dimension, times the sigmoid of the second half."""

    dim: int | None = None

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = optional(integer, self, "dim", dim)

    def _axis(self, x: Array) -> int:
        axis = position(default(self.dim, x.ndim), x.ndim, "dimension")
        if (size := ops.example(x.shape[axis])) % 2:
            raise ShapeError(f"expected an even size along dimension {axis + 1}, got {size}")
        return axis

    def compute(self, x: Array) -> Array:
        return ops.glu(x, self._axis(x))

    def gradient(self, x: Array, grad: Array) -> Array:
        axis = self._axis(x)
        values, gates = ops.namespace(x).split(x, 2, axis)
        gates = ops.sigmoid(gates)
        return ops.concat([grad * gates, grad * values * gates * (1 - gates)], axis)
