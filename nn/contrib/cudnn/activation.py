"""cudnn.torch's activations, its softmaxes, and the cross-entropy criteria that rest on those."""

from __future__ import annotations

from math import prod
from typing import Any, ClassVar

from nn import ops
from nn.core import Criterion, Layer, register
from nn.core.conventions import expect_rank
from nn.criteria import SpatialClassNLLCriterion
from nn.errors import ShapeError
from nn.modules import transfer
from nn.modules.arguments import flag, number
from nn.modules.transfer.elementwise import Activation, Elementwise
from nn.ops import Array, describe, replaced
from nn.torch import Tensor


class Pointwise(Elementwise):
    """A function of each element that can work in place."""

    def __init__(self, inplace: bool | None = False) -> None:
        super().__init__()
        self.inplace = flag(self, "inplace", inplace)


@register("cudnn.ReLU")
class ReLU(Pointwise):
    """y = max(x, 0). NaN stays NaN.

    Shape: any -> the same.

    Args:
        inplace: Whether to write the output over the input.
    """

    def compute(self, x: Array) -> Array:
        return ops.relu(x)

    def slope(self, x: Array, y: Array) -> Array:
        return x > 0


@register("cudnn.ClippedReLU")
class ClippedReLU(Pointwise):
    """y = min(max(x, 0), ceiling).

    Shape: any -> the same.

    Args:
        ceiling: The largest output.
        inplace: Whether to write the output over the input.
    """

    def __init__(self, ceiling: float, inplace: bool | None = False) -> None:
        super().__init__(inplace)
        self.ceiling = number(self, "ceiling", ceiling)

    def compute(self, x: Array) -> Array:
        return ops.clip(x, 0, self.ceiling)

    def slope(self, x: Array, y: Array) -> Array:
        return (x > 0) & (x < self.ceiling)


@register("cudnn.Tanh")
class Tanh(Pointwise):
    """y = tanh(x).

    Shape: any -> the same.

    Args:
        inplace: Whether to write the output over the input.
    """

    compute, slope = transfer.Tanh.compute, transfer.Tanh.slope


@register("cudnn.Sigmoid")
class Sigmoid(Pointwise):
    """y = 1 / (1 + exp(-x)).

    Shape: any -> the same.

    Args:
        inplace: Whether to write the output over the input.
    """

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
    """y = exp(x) / sum of exp(x), over the planes at each position.

    Shape: [batch x] planes [x height x width] -> the same.

    Args:
        fast: Chose cuDNN's algorithm, and has no effect here.
    """


@register("cudnn.SpatialLogSoftMax")
class SpatialLogSoftMax(SpatialSoftMax):
    """y = x - log(sum of exp(x)), over the planes at each position.

    Shape: [batch x] planes [x height x width] -> the same.

    Args:
        fast: Chose cuDNN's algorithm, and has no effect here.
    """

    logarithmic = True


@register("cudnn.SoftMax")
class SoftMax(CudnnSoftMax):
    """y = exp(x) / sum of exp(x), over all elements of each sample.

    A 3-D input is one sample.

    Shape: [batch x] planes [x height x width] -> the same.

    Args:
        fast: Chose cuDNN's algorithm, and has no effect here.
    """

    whole_sample = True


@register("cudnn.LogSoftMax")
class LogSoftMax(SoftMax):
    """y = x - log(sum of exp(x)), over all elements of each sample.

    A 3-D input is one sample.

    Shape: [batch x] planes [x height x width] -> the same.

    Args:
        fast: Chose cuDNN's algorithm, and has no effect here.
    """

    logarithmic = True


@register("cudnn.VolumetricSoftMax")
class VolumetricSoftMax(CudnnSoftMax):
    """y = exp(x) / sum of exp(x), over the planes at each position of a volume.

    Shape: [batch x] planes x time x height x width -> the same.

    Args:
        fast: Chose cuDNN's algorithm, and has no effect here.
    """

    has_batch = {4: False, 5: True}

    def __init__(self, fast: bool | None = False) -> None:
        super().__init__(fast)
        self.ssm = SpatialSoftMax(fast)  # only Lua runs it
        self.ssm.algorithm = self.algorithm


@register("cudnn.VolumetricLogSoftMax")
class VolumetricLogSoftMax(VolumetricSoftMax):
    """y = x - log(sum of exp(x)), over the planes at each position of a volume.

    Shape: [batch x] planes x time x height x width -> the same.

    Args:
        fast: Chose cuDNN's algorithm, and has no effect here.
    """

    logarithmic = True


@register("cudnn.SpatialCrossEntropyCriterion")
class SpatialCrossEntropyCriterion(Criterion):
    """The mean over all positions of -log(softmax(scores)[label]), or the sum if `sizeAverage` is unset.

    Shape: scores of batch x classes x height x width, 1-based labels of batch x height x width -> a number.

    Args:
        weights: A weight for each class. The mean is then weighted too.
    """

    def __init__(self, weights: Any = None) -> None:
        super().__init__()
        self.slsm, self.nll, self.sizeAverage = SpatialLogSoftMax(), SpatialClassNLLCriterion(weights), True

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        self.nll.sizeAverage = self.sizeAverage
        self.output = self.nll.updateOutput(self.slsm.updateOutput(input), target)
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        self.gradInput = self.slsm.updateGradInput(input, self.nll.updateGradInput(self.slsm.output, target))
        return self.gradInput


def _as_images(input: Any, target: Any) -> tuple[Tensor, Tensor]:
    """Scores and labels with time folded into height."""
    expect_rank(Layer.untyped(input), 5)
    if Layer.untyped(target).shape != replaced(input.shape, 1):
        raise ShapeError(f"expected a target of {describe(replaced(input.shape, 1))}, got {describe(target.shape)}")
    width = input.shape[-1]
    return input.contiguous().view(*input.shape[:2], -1, width), target.contiguous().view(input.shape[0], -1, width)


@register("cudnn.VolumetricCrossEntropyCriterion")
class VolumetricCrossEntropyCriterion(Criterion):
    """The mean over all positions of a volume of -log(softmax(scores)[label]).

    Shape: scores of batch x classes x time x height x width, 1-based labels without the classes -> a number.

    Args:
        weights: A weight for each class. The mean is then weighted too.
    """

    def __init__(self, weights: Any = None) -> None:
        super().__init__()
        self.scec = SpatialCrossEntropyCriterion(weights)

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        self.output = self.scec.updateOutput(*_as_images(input, target))
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        self.gradInput = self.scec.updateGradInput(*_as_images(input, target)).viewAs(input)
        return self.gradInput
