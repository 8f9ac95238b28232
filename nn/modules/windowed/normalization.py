"""Normalisation by the statistics of a batch, of neighbouring planes, or of neighbouring pixels."""

from __future__ import annotations

from collections.abc import Iterator
from math import sqrt
from typing import Any, ClassVar, TypeVar

import numpy as np

from nn import ops
from nn.core import Layer, Module, register
from nn.core.buffers import stored
from nn.core.conventions import default, expect_rank, expect_size
from nn.core.nested import InputShape
from nn.engine import training
from nn.errors import ArgumentError
from nn.modules import simple, table, transfer
from nn.modules.arguments import expect_whole, flag, integer, number
from nn.modules.buffered import Buffered, last_output
from nn.modules.containers import Sequential
from nn.modules.windowed import tables
from nn.modules.windowed.base import MapLayer
from nn.modules.windowed.map_convolution import SpatialConvolutionMap
from nn.modules.windowed.resizing import SpatialZeroPadding
from nn.modules.windowed.spatial_convolution import SpatialConvolution
from nn.ops import Array, cuda
from nn.ops.normalize import channel_sums, local_response_norm_gradient
from nn.torch import Tensor, as_tensor

__all__ = [
    "BatchNormalization",
    "SpatialBatchNormalization",
    "SpatialContrastiveNormalization",
    "SpatialCrossMapLRN",
    "SpatialDivisiveNormalization",
    "SpatialSubtractiveNormalization",
    "VolumetricBatchNormalization",
]

B = TypeVar("B", bound="BatchNormalization")
K = TypeVar("K", bound="KernelNormalization")
C = TypeVar("C", bound="SpatialContrastiveNormalization")


@register
class BatchNormalization(Layer):
    """y = (x - mean) / sqrt(variance + eps) weight + bias, for each feature (Ioffe and Szegedy, 2015).

    Training uses the batch's statistics, and moves `running_mean` and `running_var` towards them. Evaluation uses the
    running ones, and gives a lone sample a batch dimension.

    Shape: batch x nOutput -> the same.

    Args:
        nOutput: How many features there are.
        eps: Added to the variance.
        momentum: The share by which each training batch moves the running statistics.
        affine: Whether there are a weight and a bias.
    """

    shaped_gradOutput = True
    nDim: ClassVar[int] = 2
    lua_version = 2
    kept_fields = ("save_mean", "save_std")
    scratch_fields: ClassVar[tuple[str, ...]] = (
        *("buffer", "buffer2", "centered", "std", "normalized"),
        *("_input", "_gradOutput"),
    )
    optional_gradInput = True
    mode_group = "batch_norm"

    running_mean: Tensor = None  # type: ignore[assignment]  # nil only in a file from before its first batch
    single_sample_uses_running_stats: bool = False
    """Set on a layer or on this class for the rule of nn since August 2017, which breaks instance norm."""

    def __init__(
        self, nOutput: int, eps: float | None = 1e-5, momentum: float | None = 0.1, affine: bool | None = True
    ) -> None:
        super().__init__()
        self.eps, self.momentum = number(self, "eps", eps, 1e-5), number(self, "momentum", momentum, 0.1)
        self.affine, self.train = flag(self, "affine", affine, True), True
        nOutput = integer(self, "nOutput", nOutput)
        self.running_mean, self.running_var = Tensor(nOutput), Tensor(nOutput)
        if self.affine:
            self.make_parameter("weight", nOutput)
            self.make_parameter("bias", nOutput)
        self.reset()

    def reset(self: B, stdv: float | None = None) -> B:
        if self.weight is not None:
            self.weight.uniform()
        if self.bias is not None:
            self.bias.zero()
        self.running_mean.zero()
        self.running_var.fill(1)
        return self

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        if self.weight is not None and not (isinstance(self.running_mean, Tensor) and self.running_mean.shape):
            count = self.weight.nElement()  # in spring 2015 the first batch made them
            self.running_mean, self.running_var = self.weight.new(count).zero(), self.weight.new(count).fill(1)
            vars(self).pop("running_std", None)
            yield "it has seen no batch, so the running mean is 0 and the variance 1"
        if "running_std" in self and "running_var" not in self:
            self.running_var = Tensor.holding(vars(self).pop("running_std").array ** -2 - self.eps)
            yield "running_std becomes running_var"

    def _batch(self, x: Array) -> Array:
        expect_rank(x, *([self.nDim] if self.train else [self.nDim - 1, self.nDim]))
        x = x if x.ndim == self.nDim else ops.unsqueeze(x, 0)
        expect_size(x.shape[1], self.running_mean.nElement(), "features")
        return x

    def _uses_batch(self, x: Array) -> bool:
        values = x.shape[0] if self.single_sample_uses_running_stats else x.size // x.shape[1]
        return bool(self.train) and values != 1

    def expected_input(self, following: InputShape = None) -> InputShape:
        return "batch", self.running_mean.nElement(), *("depth", "height", "width")[5 - self.nDim :]

    def compute(self, x: Array) -> Array:
        x, features = self._batch(x), (self.running_mean.nElement(),)
        weight, bias = self.array("weight", features), self.array("bias", features)
        running_var = self.array("running_var", features)
        if not self._uses_batch(x):
            return ops.batch_norm(x, self.running_mean.array, running_var, weight, bias, self.eps, self.momentum)
        if cuda.takes_channels(x, self.running_mean.array, self.running_var.array, weight, bias):
            for name in "save_mean", "save_std":
                if type(getattr(self, name, None)) is not type(self.running_mean):
                    self[name] = self.running_mean.new()
                self[name].resize(features)
            statistics = [self[name].writable() for name in ("running_mean", "running_var", "save_mean", "save_std")]
            return cuda.batch_norm_training(x, weight, bias, statistics, self.eps, self.momentum)
        y, mean, variance = training.batch_norm(x, weight, bias, self.eps) or (None, *ops.channel_moments(x))
        count = ops.example(x.size // x.shape[1])
        for running, seen in (self.running_mean, mean), (self.running_var, variance * (count / (count - 1))):
            running.assign(self.momentum * seen + (1 - self.momentum) * running.array)
        if self.eps == 0:  # THNN gives a constant feature no gain, where this would give NaN
            variance = ops.where(ops.equal(variance, 0), float("inf"), variance)
        self.keep("save_mean", mean)
        self.keep("save_std", 1 / ops.sqrt(variance + self.eps))
        return ops.batch_norm(x, mean, variance, weight, bias, self.eps) if y is None else y

    def _centred(self, x: Array) -> tuple[Array, Array]:
        """The input less its mean, and 1 / the standard deviation of each feature."""
        if self._uses_batch(x):
            mean, scale = self.recall("save_mean"), self.recall("save_std")
        else:
            mean, scale = self.running_mean.array, 1 / ops.sqrt(self.running_var.array + self.eps)
        return x - ops.along_channels(mean, x.ndim), scale

    def _gradients_on_kernels(self, x: Array, grad: Array, for_input: bool) -> tuple[Array, Array, Array] | None:
        """Those for the weight, the bias and the input from one kernel, if it takes this batch."""
        if not self._uses_batch(x):
            return None
        vectors = self.recall("save_mean"), self.recall("save_std"), self.array("weight")
        if cuda.takes(x, grad) and cuda.takes_channels(x, *vectors):
            return cuda.batch_norm_gradients(x, grad, *vectors, for_input)
        return training.batch_norm_gradients(x, grad, *vectors, for_input)

    def output_shape(self, input: Any, x: Array) -> Array:
        return self._batch(x)

    def _is_lone(self, input: Any) -> bool:
        return not self.train and isinstance(input, Tensor) and input.dim() == self.nDim - 1

    def updateOutput(self, input: Any) -> Any:
        output = super().updateOutput(input)
        if self._is_lone(input) and input.isContiguous():
            input.set(input.unsqueeze(1))  # as in Lua, every later reader of this tensor sees a batch too
        return output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        batch = input.contiguous().view(1, *input.shape) if self._is_lone(input) else input
        return super().updateGradInput(batch, gradOutput)

    def gradient(self, x: Array, grad: Array) -> Array:
        x = self._batch(x)
        if gradients := self._gradients_on_kernels(x, grad, for_input=True):
            return gradients[2]
        result, scale = self._centred(x)
        gain = ops.along_channels(scale if self.weight is None else scale * self.weight.array, x.ndim)
        if not self._uses_batch(x):
            return grad * gain
        count = x.size // x.shape[1]
        result *= ops.along_channels(channel_sums(grad, result) * scale * scale / -count, x.ndim)
        result += grad
        result -= ops.along_channels(channel_sums(grad) / count, x.ndim)
        result *= gain
        return result

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        x = self._batch(x)
        if gradients := self._gradients_on_kernels(x, grad, for_input=False):
            return {"weight": gradients[0], "bias": gradients[1]}
        centred, scale = self._centred(x)
        return {"weight": channel_sums(grad, centred) * scale, "bias": channel_sums(grad)}

    def __str__(self) -> str:
        return f"{self.typename()} ({self.nDim}D) ({self.running_mean.nElement()})"


@register
class SpatialBatchNormalization(BatchNormalization):
    """y = (x - mean) / sqrt(variance + eps) weight + bias, for each plane.

    Training takes the statistics over the batch and all pixels. Evaluation uses `running_mean` and `running_var`, and
    gives a lone sample a batch dimension.

    Shape: batch x nOutput x H x W -> the same.

    Args:
        nOutput: How many planes there are.
        eps: Added to the variance.
        momentum: The share by which each training batch moves the running statistics.
        affine: Whether there are a weight and a bias.
    """

    nDim = 4


@register
class VolumetricBatchNormalization(BatchNormalization):
    """y = (x - mean) / sqrt(variance + eps) weight + bias, for each plane of volumes.

    Training takes the statistics over the batch and all voxels. Evaluation uses `running_mean` and `running_var`, and
    gives a lone sample a batch dimension.

    Shape: batch x nOutput x T x H x W -> the same.

    Args:
        nOutput: How many planes there are.
        eps: Added to the variance.
        momentum: The share by which each training batch moves the running statistics.
        affine: Whether there are a weight and a bias.
    """

    nDim = 5


@register
class SpatialCrossMapLRN(MapLayer, Buffered):
    """Local response normalisation: y = x / (k + alpha / size * the sum of x^2 over neighbouring planes)^beta.

    Shape: [batch x] planes x H x W -> the same.

    Args:
        size: How many planes the sum covers, centred on each.
        alpha: The factor of the mean square.
        beta: The divisor's exponent.
        k: The constant in the divisor.
    """

    scratch_fields = ("scale", "paddedRatio", "accumRatio")

    def __init__(self, size: int, alpha: float | None = 1e-4, beta: float | None = 0.75, k: float | None = 1) -> None:
        super().__init__()
        self.size, self.alpha = number(self, "size", size), number(self, "alpha", alpha, 1e-4)
        self.beta, self.k = number(self, "beta", beta, 0.75), number(self, "k", k, 1)

    def settings(self) -> tuple[int, float, float, float]:
        expect_whole(self, "size")
        if self.whole("size") < 1:
            raise ArgumentError(f"size must be positive, got {self.whole('size')}")
        return self.whole("size"), self.alpha, self.beta, self.k

    def compute(self, x: Array) -> Array:
        x, restore = self.maps(x)
        return restore(ops.local_response_norm(x, *self.settings()))

    def gradient(self, x: Array, grad: Array) -> Array:
        x, seen, y, grad = (self.maps(part)[0] for part in (x, self.seen(x), last_output(self, x, grad), grad))
        return local_response_norm_gradient(x, grad, *self.settings(), seen=seen, y=y)


def _checked_kernel(kernel: Any, planes: int) -> Array:
    if planes < 1:
        raise ArgumentError(f"expected a positive nInputPlane, got {planes}")
    weights = np.ones((9, 9)) if kernel is None else ops.to_device(as_tensor(kernel).array, "cpu").astype(float)
    if weights.ndim not in (1, 2) or not all(side % 2 for side in weights.shape):
        raise ArgumentError(f"expected a 1-D or 2-D kernel with odd sizes, got {ops.describe(weights.shape)}")
    return weights


def _in_default_type(array: Array) -> Tensor:
    return Tensor(array.shape).assign(array)


def forward_through(module: Module, x: Array) -> Array:
    """The estimators give an extra dimension of size 1, which Lua ignores by pairing elements by count."""
    return ops.shaped_like(module.forward(stored(None, x)).array, x.shape)


def backward_through(module: Module, x: Array, grad: Array) -> Array:
    return module.updateGradInput(stored(None, x), stored(None, grad)).array


class KernelNormalization(MapLayer):
    """Averages over all planes and a kernel around each pixel. A 1-D kernel is applied along both axes.

    The averaging is left to the modules that Lua builds for it, because their layout has changed between versions.
    """

    scratch_fields = ("ones", "_coef", "localsums", "adjustedsums", "localstds", "adjustedstds", "thresholdedstds")

    def __init__(self, nInputPlane: int, kernel: Array) -> None:
        super().__init__()
        self.nInputPlane, self.kernel = nInputPlane, _in_default_type(kernel)
        self.meanestimator = self.estimator()
        self.divider, self.coef = table.CDivTable(), Tensor(1, 1, 1)

    def estimator(self) -> Sequential:
        planes, kernel = self.nInputPlane, self.kernel.array
        height, width = kernel.shape[0], kernel.shape[-1]
        convolutions: list[Module]
        if kernel.ndim == 2:
            convolutions = [SpatialConvolution(planes, 1, width, height)]
        else:
            along_rows = SpatialConvolutionMap(tables.oneToOne(planes), width, 1)
            convolutions = [along_rows, SpatialConvolution(planes, 1, 1, height)]
        estimator = Sequential().add(SpatialZeroPadding(width // 2, width // 2, height // 2, height // 2))
        for convolution in convolutions:
            convolution.weight.assign(np.resize(kernel, convolution.weight.shape))
            convolution.bias.zero()
            estimator.add(convolution)
        return estimator.add(simple.Replicate(planes, 1, 3))

    def border_gain(self, x: Array) -> Array:
        """What makes up for the part of the kernel that lies outside the map."""
        expect_size(self.maps(x)[0].shape[1], self.whole("nInputPlane"), "input planes")
        return 1 / forward_through(self.meanestimator, ops.full_like(x, 1, x.shape[-3:]))

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        # Lua's cache of the border's gain is not kept up here, so it must not be saved back as valid.
        self._inpsz, self.coef = None, self.kernel.new(1, 1, 1)

    def clearState(self: K) -> K:
        for _, child in self.children():
            child.clearState()
        return super().clearState()


@register
class SpatialSubtractiveNormalization(KernelNormalization):
    """y = x - the weighted mean over all planes of each pixel's neighbourhood.

    Shape: [batch x] nInputPlane x H x W -> the same.

    Args:
        nInputPlane: How many planes the input has.
        kernel: The neighbourhood's weights, with odd sizes: a matrix, or a vector that is applied along both axes. By
            default 9 x 9 ones.
    """

    def __init__(self, nInputPlane: int | None = 1, kernel: Any = None) -> None:
        planes = integer(self, "nInputPlane", nInputPlane, 1)
        weights = _checked_kernel(kernel, planes)
        super().__init__(planes, weights / (weights.sum() * planes))
        self.subtractor = table.CSubTable()

    def compute(self, x: Array) -> Array:
        gain = self.border_gain(x)
        return x - forward_through(self.meanestimator, x) * gain

    def gradient(self, x: Array, grad: Array) -> Array:
        gain = self.border_gain(x)
        forward_through(self.meanestimator, x)
        return grad - backward_through(self.meanestimator, x, grad * gain)


@register
class SpatialDivisiveNormalization(KernelNormalization, Buffered):
    """y = x / deviation, the weighted root mean square over all planes of each pixel's neighbourhood.

    Shape: [batch x] nInputPlane x H x W -> the same.

    Args:
        nInputPlane: How many planes the input has.
        kernel: The neighbourhood's weights, with odd sizes: a matrix, or a vector that is applied along both axes. By
            default 9 x 9 ones.
        threshold, thresval: A deviation that is not above `threshold` is replaced by `thresval`, by default `threshold`
            itself.
    """

    def __init__(
        self,
        nInputPlane: int | None = 1,
        kernel: Any = None,
        threshold: float | None = 1e-4,
        thresval: float | None = None,
    ) -> None:
        planes = integer(self, "nInputPlane", nInputPlane, 1)
        weights = _checked_kernel(kernel, planes)
        super().__init__(planes, weights / (weights.sum() * (planes if weights.ndim == 2 else sqrt(planes))))
        self.threshold = default(threshold, 1e-4)
        self.thresval = default(thresval, self.threshold)
        self.stdestimator = self.estimator().insert(transfer.Square(), 1).add(transfer.Sqrt())
        self.normalizer, self.thresholder = table.CDivTable(), transfer.Threshold(self.threshold, self.thresval)

    def compute(self, x: Array) -> Array:
        deviation = self.border_gain(x) * forward_through(self.stdestimator, x)
        return x / forward_through(self.thresholder, deviation)

    def gradient(self, x: Array, grad: Array) -> Array:
        gain = self.border_gain(x)
        deviation = gain * forward_through(self.stdestimator, self.seen(x))
        divisor = forward_through(self.thresholder, deviation)
        direct = grad / divisor
        return direct - backward_through(
            self.stdestimator, x, gain * backward_through(self.thresholder, deviation, direct * x / divisor)
        )


@register
class SpatialContrastiveNormalization(Module):
    """SpatialSubtractiveNormalization, then SpatialDivisiveNormalization: y = (x - local mean) / local deviation.

    Shape: [batch x] nInputPlane x H x W -> the same.

    Args:
        nInputPlane: How many planes the input has.
        kernel: The neighbourhood's weights, with odd sizes: a matrix, or a vector that is applied along both axes. By
            default 9 x 9 ones.
        threshold, thresval: A deviation that is not above `threshold` is replaced by `thresval`, by default `threshold`
            itself.
    """

    def __init__(
        self,
        nInputPlane: int | None = 1,
        kernel: Any = None,
        threshold: float | None = 1e-4,
        thresval: float | None = None,
    ) -> None:
        super().__init__()
        subtractive = SpatialSubtractiveNormalization(nInputPlane, kernel)
        divisive = SpatialDivisiveNormalization(nInputPlane, kernel, threshold, thresval)
        self.nInputPlane, self.kernel = divisive.nInputPlane, divisive.kernel
        self.threshold, self.thresval = divisive.threshold, divisive.thresval
        self.normalizer = Sequential().add(subtractive).add(divisive)

    def updateOutput(self, input: Any) -> Any:
        self.output = self.normalizer.updateOutput(input)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = self.normalizer.updateGradInput(input, gradOutput)
        return self.gradInput

    def clearState(self: C) -> C:
        self.normalizer.clearState()
        return super().clearState()
