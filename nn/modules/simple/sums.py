"""The sum or the mean along a dimension."""

from __future__ import annotations

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import axis_of
from nn.modules.arguments import flag, integer, optional
from nn.ops import Array


@register
class Sum(Layer):
    """Adds up `dimension`, which may count from the end. A vector reduces to one element.

    An input with one dimension more than `nInputDims` is a batch.
    """

    defaults = {"squeeze": True}
    scratch_fields = ("_gradOutput", "_gradInput")

    nInputDims: int | None = None
    sizeAverage: bool | None = None

    def __init__(
        self,
        dimension: int | None = 1,
        nInputDims: int | None = None,
        sizeAverage: bool | None = False,
        squeeze: bool | None = True,
    ) -> None:
        super().__init__()
        self.dimension, self.nInputDims = (
            integer(self, "dimension", dimension, 1),
            optional(integer, self, "nInputDims", nInputDims),
        )
        self.sizeAverage, self.squeeze = flag(self, "sizeAverage", sizeAverage), flag(self, "squeeze", squeeze, True)

    def compute(self, x: Array) -> Array:
        reduce = ops.reduce_mean if self.sizeAverage else ops.reduce_sum
        return reduce(x, axis_of(self.dimension, x.ndim, self.nInputDims), self.squeeze is False or x.ndim == 1)

    def gradient(self, x: Array, grad: Array) -> Array:
        axis = axis_of(self.dimension, x.ndim, self.nInputDims)
        grad = grad / x.shape[axis] if self.sizeAverage else grad
        return ops.expand(grad.reshape(ops.replaced(x.shape, axis, 1)), x.shape)


@register
class Mean(Sum):
    """Averages `dimension`."""

    defaults = {"squeeze": True, "sizeAverage": True}

    def __init__(self, dimension: int | None = 1, nInputDims: int | None = None) -> None:
        super().__init__(dimension, nInputDims, True)
