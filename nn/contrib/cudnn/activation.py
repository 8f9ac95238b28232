"""cudnn.torch's activations, each of which can work in place, and its softmaxes."""

from __future__ import annotations

from math import prod
from typing import ClassVar

from nn import ops
from nn.core import register
from nn.core.conventions import expect_rank
from nn.modules import transfer
from nn.modules.arguments import flag, number
from nn.modules.transfer.elementwise import Activation, Elementwise
from nn.ops import Array


class Pointwise(Elementwise):
    def __init__(self, inplace: bool | None = False) -> None:
        super().__init__()
        self.inplace = flag(self, "inplace", inplace)


@register("cudnn.ReLU")
class ReLU(Pointwise):
    """max(x, 0). NaN stays NaN."""

    def compute(self, x: Array) -> Array:
        return ops.relu(x)

    def slope(self, x: Array, y: Array) -> Array:
        return x > 0


@register("cudnn.ClippedReLU")
class ClippedReLU(Pointwise):
    """Limits each element to [0, ceiling]."""

    def __init__(self, ceiling: float, inplace: bool | None = False) -> None:
        super().__init__(inplace)
        self.ceiling = number(self, "ceiling", ceiling)

    def compute(self, x: Array) -> Array:
        return ops.clip(x, 0, self.ceiling)

    def slope(self, x: Array, y: Array) -> Array:
        return (x > 0) & (x < self.ceiling)


@register("cudnn.Tanh")
class Tanh(Pointwise):
    """Squashes each element into (-1, 1)."""

    compute, slope = transfer.Tanh.compute, transfer.Tanh.slope


@register("cudnn.Sigmoid")
class Sigmoid(Pointwise):
    """Squashes each element into (0, 1)."""

    compute, slope = transfer.Sigmoid.compute, transfer.Sigmoid.slope


class CudnnSoftMax(Activation):
    """Normalises over the planes at each position, or over the whole of each sample."""

    scratch_fields = ("_gradOutput",)
    logarithmic: ClassVar[bool] = False
    whole_sample: ClassVar[bool] = False
    has_batch: ClassVar[dict[int, bool]] = {1: False, 2: True, 3: False, 4: True}
    """For each rank of input, whether the first dimension is a batch."""

    def __init__(self, fast: bool | None = False) -> None:
        super().__init__()
        self.algorithm = f"CUDNN_SOFTMAX_{'LOG' if self.logarithmic else 'FAST' if fast else 'ACCURATE'}"

    def _folded(self, x: Array) -> tuple[Array, int]:
        """`x` with the elements to normalise along one axis, and that axis."""
        expect_rank(x, *self.has_batch)
        axis = int(self.has_batch[x.ndim])
        if self.whole_sample and x.ndim > 2:
            x = ops.reshape(x, (*x.shape[:axis], prod(x.shape[axis:])))
        return x, axis

    def compute(self, x: Array) -> Array:
        y = (ops.log_softmax if self.logarithmic else ops.softmax)(*self._folded(x))
        return y if y.ndim == x.ndim else ops.reshape(y, x.shape)

    def gradient(self, x: Array, grad: Array) -> Array:
        (y, axis), (grad, _) = self._folded(self.result(x)), self._folded(grad)
        if self.logarithmic:
            return grad - ops.exp(y) * ops.reduce_sum(grad, axis, keepdims=True)
        return y * (grad - ops.reduce_sum(grad * y, axis, keepdims=True))


@register("cudnn.SpatialSoftMax")
class SpatialSoftMax(CudnnSoftMax):
    """Softmax over the planes at each position."""


@register("cudnn.SpatialLogSoftMax")
class SpatialLogSoftMax(SpatialSoftMax):
    """The logarithm of SpatialSoftMax."""

    logarithmic = True


@register("cudnn.SoftMax")
class SoftMax(CudnnSoftMax):
    """Softmax over planes, rows and columns together. A 3-D input is one sample."""

    whole_sample = True


@register("cudnn.LogSoftMax")
class LogSoftMax(SoftMax):
    """The logarithm of SoftMax."""

    logarithmic = True


@register("cudnn.VolumetricSoftMax")
class VolumetricSoftMax(CudnnSoftMax):
    """Softmax over the planes at each position of a volume."""

    has_batch = {4: False, 5: True}

    def __init__(self, fast: bool | None = False) -> None:
        super().__init__(fast)
        self.ssm = SpatialSoftMax(fast)  # only Lua runs it
        self.ssm.algorithm = self.algorithm


@register("cudnn.VolumetricLogSoftMax")
class VolumetricLogSoftMax(VolumetricSoftMax):
    """The logarithm of VolumetricSoftMax."""

    logarithmic = True
