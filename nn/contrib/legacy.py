"""Early classes that later ones replaced: those that torch/nn dropped or renamed, and the ReLU of DeepMind's DQN."""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.core import Module, register
from nn.core.conventions import default, expect_rank
from nn.core.objects import CLASSES
from nn.modules import containers, table, windowed
from nn.modules.buffered import Buffered
from nn.modules.transfer.elementwise import Elementwise
from nn.modules.windowed.base import Restore, Windowed
from nn.modules.windowed.convolution import Convolution
from nn.modules.windowed.max_pooling import MaxPooling
from nn.ops import Array, Shape

_FORMER_NAMES: dict[str, type[Module]] = {
    "nn.ElementTable": table.SelectTable,
    "nn.SpatialConcat": containers.DepthConcat,
    "nn.SpatialCrossLRN": windowed.SpatialCrossMapLRN,
    "nn.SpatialDeconvolution": windowed.SpatialFullConvolution,
    "nn.VolumetricDeconvolution": windowed.VolumetricFullConvolution,
}
for _name, _class in _FORMER_NAMES.items():
    CLASSES.setdefault(_name, []).append(_class)


class BatchLast(Windowed):
    """A layer from cuda-convnet, on planes x height x width x batch."""

    def maps(self, x: Array) -> tuple[Array, Restore]:
        expect_rank(x, 4)
        return ops.transpose(x, (3, 0, 1, 2)), lambda y: ops.transpose(y, (1, 2, 3, 0))


@register
class SpatialConvolutionCUDA(BatchLast, Convolution):
    """2-D convolution with the batch last as in cuda-convnet.

    owidth = (width + padding - kW) // dW + 1, and likewise in height. The weight is nInputPlane x kH x kW x
    nOutputPlane.

    Shape: nInputPlane x height x width x batch -> nOutputPlane x oheight x owidth x batch.

    Args:
        nInputPlane, nOutputPlane: The numbers of planes in and out.
        kW, kH: The window's size, width first.
        dW, dH: The stride.
        padding: The total of zeros on both sides, of which the smaller half comes first.
        partialSum: Tuned the GPU's kernel, and has no effect here.
    """

    defaults = {"padding": 0}
    scratch_fields = ("gradWeightPartial", "biasrepc")

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int | None = 1,
        dH: int | None = 1,
        padding: int | None = 0,
        partialSum: int | None = 0,
    ) -> None:
        super().__init__()
        self.nInputPlane, self.nOutputPlane = nInputPlane, nOutputPlane
        self.set_each("k", (kW, kH))
        self.set_each("d", (dW, dH), 1)
        self.padding, self.partialSum = default(padding, 0), default(partialSum, 0)
        self.make_parameters()

    def weight_shape(self) -> Shape:
        return self.whole("nInputPlane"), *self.each("k"), self.whole("nOutputPlane")

    def filters(self) -> Array:
        return ops.transpose(ops.shaped_like(self.weight.array, self.weight_shape()), (3, 0, 1, 2))

    def as_stored(self, filters: Array, biases: Array) -> dict[str, Array]:
        return super().as_stored(filters.transpose(1, 2, 3, 0), biases)

    def window(self) -> ops.Window:
        return ops.Window(self.each("k"), self.each("d"), (self.whole("padding") // 2,) * 2)

    def operands(self, x: Any) -> tuple[Array, Array, Array | None, Restore]:
        x, filters, biases, restore = super().operands(x)
        if self.whole("padding") % 2:
            x = ops.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)])
        return x, filters, biases, restore

    def gradient(self, x: Array, grad: Array) -> Array:
        return super().gradient(x, grad)[:, : x.shape[1], : x.shape[2]]


@register
class SpatialMaxPoolingCUDA(BatchLast, MaxPooling):
    """2-D max pooling with the batch last as in cuda-convnet.

    The width becomes (width - kW) // dW + 1, and likewise the height.

    Shape: planes x height x width x batch -> planes x oheight x owidth x batch.

    Args:
        kW, kH: The window's size, width first.
        dW, dH: The stride, by default the window's size.
    """

    def __init__(self, kW: int, kH: int, dW: int | None = None, dH: int | None = None) -> None:
        super().__init__()
        self.set_each("k", (kW, kH))
        self.set_each("d", (dW, dH), "k")


@register
class L2Normalize(Buffered):
    """y = x / sqrt(sum of x^2), for each row of batch x features. Unlike Normalize, it has no eps.

    Shape: batch x features -> the same.
    """

    scratch_fields = ("buffer", "normSquared", "eye", "diag")

    def _lengths(self, x: Array) -> Array:
        expect_rank(x, 2)
        return ops.sqrt(ops.reduce_sum(x * x, 1, keepdims=True))

    def compute(self, x: Array) -> Array:
        return x / self._lengths(x)

    def gradient(self, x: Array, grad: Array) -> Array:
        lengths = self._lengths(self.seen(x))
        y = x / lengths
        return (grad - y * ops.reduce_sum(grad * y, 1, keepdims=True)) / lengths


@register
class Rectifier(Elementwise):
    """DQN's ReLU: y = max(x, 0). NaN stays NaN.

    Shape: any -> the same.
    """

    def compute(self, x: Array) -> Array:
        return ops.relu(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y > 0
