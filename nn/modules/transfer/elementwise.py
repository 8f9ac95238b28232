"""Activations of one element at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import expect_size
from nn.errors import ArgumentError
from nn.modules.arguments import flag, integer, number
from nn.modules.buffered import Buffered, last_output
from nn.ops import Array
from nn.ops.markers import randomized_relu
from nn.torch import Tensor
from nn.torch.types import BOOLEANS

__all__ = [
    "ELU",
    "LeakyReLU",
    "LogSigmoid",
    "PReLU",
    "RReLU",
    "ReLU",
    "Sigmoid",
    "SoftPlus",
    "SoftSign",
    "Tanh",
    "Threshold",
]


class Activation(Layer):
    """A layer whose output has the shape of its input."""

    def output_shape(self, input: Any, x: Array) -> Array:
        return x

    def result(self, x: Array) -> Array:
        """y for a backward pass. As in Lua it is `output`, which a later in-place layer may have changed."""
        return last_output(self, x, x)


class Elementwise(Activation):
    """A layer given by `compute` and its `slope`."""

    def slope(self, x: Array, y: Array) -> Array:
        """dy/dx. A boolean slope passes the gradient or stops it, even one that is NaN."""
        raise NotImplementedError

    def above(self, x: Array, threshold: float) -> Array:
        """Where x exceeds the threshold. THNN's in-place loops ask the opposite question, so there NaN does too."""
        return ~(x <= threshold) if self.inplace else x > threshold

    def gradient(self, x: Array, grad: Array) -> Array:
        slope = self.slope(x, self.result(x))
        return ops.where(slope, grad, 0) if slope.dtype == bool else grad * slope


class Squashing(Elementwise):
    """An activation that works in place only in cudnn, whose field `cudnn.convert` leaves behind."""

    def upgrade(self) -> Iterator[str]:
        vars(self).pop("inplace", None)
        return super().upgrade()


@register
class Tanh(Squashing):
    """y = tanh(x), which squashes each element into (-1, 1).

    Shape: any -> the same.
    """

    shaped_gradOutput = True

    def compute(self, x: Array) -> Array:
        return ops.tanh(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 - y * y


@register
class Sigmoid(Squashing):
    """y = 1 / (1 + exp(-x)), which squashes each element into (0, 1).

    Shape: any -> the same.
    """

    def compute(self, x: Array) -> Array:
        return ops.sigmoid(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y * (1 - y)


@register
class LogSigmoid(Elementwise, Buffered):
    """y = log(1 / (1 + exp(-x))).

    Shape: any -> the same.
    """

    scratch_fields = ("buffer",)

    def compute(self, x: Array) -> Array:
        return ops.log_sigmoid(x)

    def slope(self, x: Array, y: Array) -> Array:
        tail = ops.sigmoid(-abs(self.seen(x)))
        return ops.where(x < 0, 1 - tail, tail)


@register
class SoftSign(Elementwise):
    """y = x / (1 + |x|).

    Shape: any -> the same.
    """

    scratch_fields = ("temp", "tempgrad")

    def compute(self, x: Array) -> Array:
        return ops.softsign(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 / (1 + abs(x)) ** 2


@register
class SoftPlus(Elementwise):
    """y = log(1 + exp(beta x)) / beta, taken as x itself where beta x exceeds 20.

    Shape: any -> the same.

    Args:
        beta: The sharpness of the bend. The larger it is, the nearer this comes to ReLU.
    """

    defaults = {"beta": 1, "threshold": 20}

    def __init__(self, beta: float | None = 1) -> None:
        super().__init__()
        self.beta, self.threshold = number(self, "beta", beta, 1), 20

    def compute(self, x: Array) -> Array:
        return ops.softplus(x, self.beta, self.threshold)

    def slope(self, x: Array, y: Array) -> Array:
        return ops.where(y * self.beta > self.threshold, 1, 1 - ops.exp(-y * self.beta))


@register
class Threshold(Elementwise):
    """y = x where x > th, and v elsewhere. NaN becomes v too, unless the layer works in place.

    Shape: any -> the same.

    Args:
        th: The threshold.
        v: The value for the elements that do not exceed it.
        ip: Whether the output overwrites the input, and gradInput overwrites gradOutput. It needs v <= th.
    """

    def __init__(self, th: float | None = 1e-6, v: float | None = 0, ip: bool | None = False) -> None:
        super().__init__()
        self.threshold, self.val = number(self, "the threshold", th, 1e-6), number(self, "the value", v, 0)
        self.inplace = flag(self, "inplace", ip)
        self.validateParameters()

    def validateParameters(self) -> None:
        if self.inplace and self.val > self.threshold:
            message = f"in place, the value ({self.val}) must not exceed the threshold ({self.threshold})"
            raise self.locate(ArgumentError(message))

    def compute(self, x: Array) -> Array:
        if self.threshold == 0 and self.val == 0:
            return ops.relu(x, keep_nan=bool(self.inplace))
        self.validateParameters()
        return ops.where(self.above(x, self.threshold), x, self.val)

    def slope(self, x: Array, y: Array) -> Array:
        return self.above(x, self.threshold)


@register
class ReLU(Threshold):
    """y = max(x, 0).

    Shape: any -> the same.

    Args:
        p: Whether the output overwrites the input, and gradInput overwrites gradOutput.
    """

    def __init__(self, p: bool | None = False) -> None:
        super().__init__(0, 0, p)


@register
class LeakyReLU(Elementwise):
    """y = x where x > 0, and negval x elsewhere.

    Shape: any -> the same.

    Args:
        negval: The slope below zero.
        ip: Whether the output overwrites the input, and gradInput overwrites gradOutput. As in Lua, neither a negative
            slope nor `LeakyReLU(True)` works in place.
    """

    def __init__(self, negval: float | None = 0.01, ip: bool | None = False) -> None:
        super().__init__()
        self.negval = number(self, "negval", None if isinstance(negval, BOOLEANS) else negval, 0.01)
        self.inplace = flag(self, "inplace", ip) and self.negval >= 0

    def compute(self, x: Array) -> Array:
        return ops.leaky_relu(x, self.negval)

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.where(self.above(x, 0), grad, grad * self.negval)

    def __str__(self) -> str:
        return f"{self.typename()}({self.negval:g})"


@register
class RReLU(Elementwise):
    """y = x where x > 0, and a x elsewhere, with a random slope a for each element.

    Shape: any -> the same.

    Args:
        l, u: Training draws the slopes uniformly between these. Evaluation uses their mean.
        ip: Whether the output overwrites the input, and gradInput overwrites gradOutput.
    """

    kept_fields = ("noise",)

    def __init__(self, l: float | None = 1 / 8, u: float | None = 1 / 3, ip: bool | None = False) -> None:  # noqa: E741
        super().__init__()
        self.lower, self.upper = number(self, "l", l, 1 / 8), number(self, "u", u, 1 / 3)
        if not 0 <= self.lower <= self.upper:
            raise ArgumentError(f"RReLU needs 0 <= l <= u, got {self.lower} and {self.upper}")
        self.noise, self.train, self.inplace = Tensor(), True, flag(self, "inplace", ip)

    def compute(self, x: Array) -> Array:
        if not self.train:
            return randomized_relu(x, self.lower, self.upper)
        noise, leaking = ops.namespace(x).ones(x.shape, x.dtype), x <= 0
        lower, upper = (float(x.dtype.type(bound)) for bound in (self.lower, self.upper))
        noise[leaking] = ops.uniform((int(leaking.sum()),), lower, upper, x.dtype, ops.device_of(x))
        self.keep("noise", noise)
        return x * noise

    def gradient(self, x: Array, grad: Array) -> Array:
        if self.train and self.upper - self.lower > 1e-6:
            return grad * self.recall("noise", x.shape)
        return ops.where(x <= 0, grad * ((self.lower + self.upper) / 2), grad)

    def __str__(self) -> str:
        return f"{self.typename()} (l:{self.lower:f}, u:{self.upper:f})"


@register
class ELU(Elementwise):
    """y = x where x > 0, and alpha (exp(x) - 1) elsewhere.

    Shape: any -> the same.

    Args:
        alpha: How far below zero the output can go.
        inplace: Whether the output overwrites the input, and gradInput overwrites gradOutput.
    """

    def __init__(self, alpha: float | None = 1, inplace: bool | None = False) -> None:
        super().__init__()
        self.alpha, self.inplace = number(self, "alpha", alpha, 1), flag(self, "inplace", inplace)

    def compute(self, x: Array) -> Array:
        return ops.elu(x, self.alpha)

    def slope(self, x: Array, y: Array) -> Array:
        return ops.where(y <= 0, y + self.alpha, 1)

    def __str__(self) -> str:
        return f"{self.typename()} (alpha:{self.alpha:f})"


@register
class PReLU(Layer):
    """y = x where x > 0, and weight x elsewhere: a leaky ReLU that learns its slope, starting from 0.25.

    Until March 2017 a 3-D input was one image. It still is where only its first dimension fits.

    Shape: planes, or batch x planes x ... -> the same.

    Args:
        nOutputPlane: How many planes there are, each with its own slope. Without it, one slope serves any input.
    """

    scratch_fields = ("gradWeightBuf", "gradWeightBuf2")

    def __init__(self, nOutputPlane: int | None = None) -> None:
        super().__init__()
        self.nOutputPlane = integer(self, "nOutputPlane", nOutputPlane, 0)
        self.make_parameter("weight", self.nOutputPlane or 1)
        self.weight.fill(0.25)

    def _is_image(self, x: Array) -> bool:
        return x.ndim == 3 and ops.example(x.shape[0]) == int(self.nOutputPlane) != x.shape[1]

    def compute(self, x: Array) -> Array:
        if self._is_image(x):
            return ops.reshape(self.compute(ops.unsqueeze(x, 0)), x.shape)
        if self.nOutputPlane:
            expect_size(x.shape[min(1, x.ndim - 1)], int(self.nOutputPlane), "input planes")
        return ops.prelu(x, self.array("weight", (int(self.nOutputPlane) or 1,)))

    def gradient(self, x: Array, grad: Array) -> Array:
        if self._is_image(x):
            x, grad = x[None], grad[None]
        return ops.where(x > 0, grad, grad * ops.along_channels(self.weight.array, x.ndim))

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        if self._is_image(x):
            x, grad = x[None], grad[None]
        shares = ops.where(x <= 0, x * grad, 0)
        if not self.nOutputPlane:
            return {"weight": ops.reduce_sum(shares, keepdims=True)}
        return {"weight": shares if x.ndim == 1 else ops.reduce_sum(shares, ops.other_axes(x))}
