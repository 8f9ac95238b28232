"""Layers that drop random parts of their input in training, or add noise to it."""

from __future__ import annotations

from typing import Any, ClassVar

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import expect_rank
from nn.errors import ArgumentError, Error
from nn.modules.arguments import flag, number, optional
from nn.ops import Array
from nn.torch import Tensor

__all__ = ["Dropout", "SpatialDropout", "VolumetricDropout", "WhiteNoise"]


class Dropping(Layer):
    """Multiplies by a random mask in training. One draw covers the last `map_rank` dimensions."""

    map_rank: ClassVar[int] = 0
    kept_fields = ("noise",)
    mode_group = "dropout"

    stochastic_inference: bool | None = None
    v2: bool | None = None
    """Whether the mask is divided by 1 - p in training, and not the output multiplied by it in evaluation."""

    def __init__(self, p: float | None = 0.5, stochasticInference: bool | None = False) -> None:
        super().__init__()
        self.p, self.train = number(self, "p", p, 0.5), True
        self.stochastic_inference = flag(self, "stochasticInference", stochasticInference)
        self.noise = Tensor()

    def setp(self, p: float) -> None:
        self.p = number(self, "p", p)

    def _noise_shape(self, x: Array) -> ops.Shape:
        if self.map_rank:
            expect_rank(x, self.map_rank + 1, self.map_rank + 2)
        return (*x.shape[: x.ndim - self.map_rank], *[1] * self.map_rank)

    def compute(self, x: Array) -> Array:
        noise = None
        if (self.train or self.stochastic_inference) and (self.p > 0 or self.map_rank):
            noise = ops.bernoulli(self._noise_shape(x), 1 - self.p, x.dtype, ops.device_of(x))
            noise = noise / (1 - self.p) if self.v2 else noise
            self.keep("noise", noise)
        return ops.dropout(x, noise, self.p, bool(self.v2), self.map_rank)

    def gradient(self, x: Array, grad: Array) -> Array:
        if self.map_rank and not self.train:
            raise Error("goes backward only in training mode, as in Torch7")
        noise = self.recall("noise", self._noise_shape(x)) if self.train and self.p > 0 else None
        return ops.dropout(grad, noise, self.p, bool(self.v2))

    def __str__(self) -> str:
        return f"{self.typename()}({self.p:f})"


@register
class Dropout(Dropping):
    """In training, zeroes each element with probability p and divides the others by 1 - p. In evaluation, y = x.

    Shape: any -> the same.

    Args:
        p: The probability of dropping an element.
        v1: Whether, as in the oldest nn, training does not divide, and evaluation multiplies by 1 - p.
        inplace: Whether the output overwrites the input, and gradInput overwrites gradOutput.
        stochasticInference: Whether it drops in evaluate mode too.
    """

    def __init__(
        self,
        p: float | None = 0.5,
        v1: bool | None = False,
        inplace: bool | None = None,
        stochasticInference: bool | None = False,
    ) -> None:
        super().__init__(p, stochasticInference)
        self.v2, self.inplace = not flag(self, "v1", v1), optional(flag, self, "inplace", inplace)
        if not 0 <= self.p < 1:
            raise ArgumentError(f"Dropout needs 0 <= p < 1, got {p}")


@register
class SpatialDropout(Dropping):
    """In training, zeroes whole planes. Unlike Dropout it does not rescale then, but gives (1 - p) x in evaluation.

    Shape: [batch x] planes x H x W -> the same.

    Args:
        p: The probability of dropping a plane.
        stochasticInference: Whether it drops in evaluate mode too.
    """

    map_rank = 2


@register
class VolumetricDropout(Dropping):
    """In training, zeroes whole volumes. Unlike Dropout it does not rescale then, but gives (1 - p) x in evaluation.

    Shape: [batch x] planes x T x H x W -> the same.

    Args:
        p: The probability of dropping a plane's volume.
        stochasticInference: Whether it drops in evaluate mode too.
    """

    map_rank = 3


@register
class WhiteNoise(Layer):
    """y = x + Gaussian noise in training, and x + mean in evaluation.

    Shape: any -> the same.

    Args:
        mean, std: The noise's mean and standard deviation.
    """

    scratch_fields = ("noise",)

    def __init__(self, mean: float | None = 0, std: float | None = 0.1) -> None:
        super().__init__()
        self.mean, self.std = number(self, "mean", mean, 0), number(self, "std", std, 0.1)
        self.noise = Tensor()

    def compute(self, x: Array) -> Array:
        if self.train is False:
            return x + self.mean if self.mean else x
        return x + ops.normal(x.shape, self.mean, self.std, x.dtype, ops.device_of(x))

    def output_shape(self, input: Any, x: Array) -> Array:
        return x

    def gradient(self, x: Array, grad: Array) -> Array:
        if self.train is False:
            raise Error("goes backward only in training mode, as in Torch7")
        return grad

    def __str__(self) -> str:
        return f"{self.typename()} mean: {self.mean:f}, std: {self.std:f}"
