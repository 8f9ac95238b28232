"""Batch normalisation (Ioffe and Szegedy, 2015)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, TypeVar

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import expect_rank, expect_size
from nn.modules.arguments import flag, integer, number
from nn.ops import Array
from nn.ops.normalize import channel_sums
from nn.torch import Tensor

B = TypeVar("B", bound="BatchNormalization")


@register
class BatchNormalization(Layer):
    """(x - mean) / sqrt(variance + eps) * weight + bias, for each feature.

    Training uses the batch's statistics and moves the running ones towards them by `momentum`. Evaluation uses
    the running ones, and gives a lone sample a batch dimension.
    """

    shaped_gradOutput = True
    nDim: ClassVar[int] = 2
    lua_version = 2
    kept_fields = ("save_mean", "save_std")
    scratch_fields: ClassVar[tuple[str, ...]] = (
        "buffer",
        "buffer2",
        "centered",
        "std",
        "normalized",
        "_input",
        "_gradOutput",
    )
    optional_gradInput = True
    mode_group = "batch_norm"

    running_mean: Any = None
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

    def compute(self, x: Array) -> Array:
        x, features = self._batch(x), (self.running_mean.nElement(),)
        weight, bias = self.array("weight", features), self.array("bias", features)
        running_var = self.array("running_var", features)
        if not self._uses_batch(x):
            return ops.batch_norm(x, self.running_mean.array, running_var, weight, bias, self.eps, self.momentum)
        mean, variance = ops.channel_moments(x)
        count = ops.example(x.size // x.shape[1])
        for running, seen in (self.running_mean, mean), (self.running_var, variance * (count / (count - 1))):
            running.assign(self.momentum * seen + (1 - self.momentum) * running.array)
        if self.eps == 0:  # THNN gives a constant feature no gain, where this would give NaN
            variance = ops.where(ops.equal(variance, 0), float("inf"), variance)
        self.keep("save_mean", mean)
        self.keep("save_std", 1 / ops.sqrt(variance + self.eps))
        return ops.batch_norm(x, mean, variance, weight, bias, self.eps)

    def _centred(self, x: Array) -> tuple[Array, Array]:
        """The input less its mean, and 1 / the standard deviation of each feature."""
        if self._uses_batch(x):
            mean, scale = self.recall("save_mean"), self.recall("save_std")
        else:
            mean, scale = self.running_mean.array, 1 / ops.sqrt(self.running_var.array + self.eps)
        return x - ops.along_channels(mean, x.ndim), scale

    def output_shape(self, input: Any, x: Array) -> Array:
        return self._batch(x)

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        lone = not self.train and isinstance(input, Tensor) and input.dim() == self.nDim - 1
        return super().updateGradInput(input.contiguous().view(1, *input.shape) if lone else input, gradOutput)

    def gradient(self, x: Array, grad: Array) -> Array:
        x = self._batch(x)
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
        centred, scale = self._centred(self._batch(x))
        return {"weight": channel_sums(grad, centred) * scale, "bias": channel_sums(grad)}

    def __str__(self) -> str:
        return f"{self.typename()} ({self.nDim}D) ({self.running_mean.nElement()})"


@register
class SpatialBatchNormalization(BatchNormalization):
    """Batch normalisation of each plane of a batch of images."""

    nDim = 4


@register
class VolumetricBatchNormalization(BatchNormalization):
    """Batch normalisation of each plane of a batch of volumes."""

    nDim = 5
