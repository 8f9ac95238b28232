"""nnx's padding, normalisation and classifiers of pixels."""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt
from typing import Any

from nn import ops
from nn.contrib.base import sequential
from nn.core import Layer, Module, register
from nn.core.buffers import stored
from nn.core.conventions import axis_of, default, expect_rank, expect_size
from nn.errors import ShapeError
from nn.modules import simple, table, transfer, windowed
from nn.modules.arguments import integer
from nn.modules.containers import Decorator, Sequential
from nn.modules.windowed.normalization import backward_through, forward_through
from nn.ops import Array
from nn.ops.markers import scale_gradient
from nn.torch import Tensor, as_tensor


@register
class SpatialPadding(Layer):
    """Adds a constant border along two dimensions of any tensor, or crops where its width is negative.

    The height grows by pad_t + pad_b, and the width by pad_l + pad_r.

    Shape: ... x height x ... x width x ... -> the same with those two sizes changed.

    Args:
        pad_l, pad_r, pad_t, pad_b: The border's width on the left, right, top and bottom. Each defaults to pad_l.
        y_dim, x_dim: The dimensions of height and width.
        val: The border's value.
    """

    defaults = {"y_dim": 2, "x_dim": 3, "val": 0}

    def __init__(
        self,
        pad_l: int,
        pad_r: int | None = None,
        pad_t: int | None = None,
        pad_b: int | None = None,
        y_dim: int | None = 2,
        x_dim: int | None = 3,
        val: float | None = 0,
    ) -> None:
        super().__init__()
        self.pad_l = pad_l
        self.pad_r, self.pad_t, self.pad_b = (default(width, pad_l) for width in (pad_r, pad_t, pad_b))
        self.y_dim, self.x_dim, self.val = default(y_dim, 2), default(x_dim, 3), default(val, 0)

    def _resized(self, x: Array, sign: int, value: float) -> Array:
        widths = [(0, 0)] * x.ndim
        for dim, *sides in (self.y_dim, self.pad_t, self.pad_b), (self.x_dim, self.pad_l, self.pad_r):
            axis, (before, after) = axis_of(dim, x.ndim), (sign * int(width) for width in sides)
            widths[axis] = max(before, 0), max(after, 0)
            if min(before, after) < 0:
                x = ops.narrow(x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        return ops.pad(x, widths, "constant", value)

    def compute(self, x: Array) -> Array:
        return self._resized(x, 1, self.val)

    def gradient(self, x: Array, grad: Array) -> Array:
        return self._resized(grad, -1, 0)


def _as_rows(maps: Any) -> Tensor:
    """planes x height x width as pixels x planes."""
    expect_rank(Layer.untyped(maps), 3)
    rows: Tensor = maps.contiguous().view(maps.shape[0], maps.shape[1] * maps.shape[2]).t().contiguous()
    return rows


def _as_maps(rows: Tensor, like: Tensor) -> Array:
    return ops.reshape(rows.array.T, (rows.shape[1], *like.shape[1:]))


@register
class SpatialClassifier(Decorator):
    """Runs a module on the planes of each pixel of one image.

    Shape: planes x height x width -> outputs x height x width, or pixels x outputs if `spatialOutput` is unset.

    Args:
        classifier: A module for pixels x planes. By default it is an empty Sequential, which `add` fills.
    """

    scratch_fields = (
        *("inputF", "inputT", "outputF", "outputT"),
        *("gradInputF", "gradInputT", "gradOutputF", "gradOutputT"),
    )
    spatialOutput: bool | None = None

    def __init__(self, classifier: Module | None = None) -> None:
        super(Decorator, self).__init__()
        self.classifier: Any = default(classifier, Sequential())
        self.modules, self.spatialOutput = [self.classifier], True
        vars(self).update({name: Tensor() for name in self.scratch_fields})

    def add(self, module: Module) -> SpatialClassifier:
        self.classifier.add(module)
        return self

    def parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        """As in Lua, none: the classifier's are left to `zeroGradParameters` and `updateParameters`."""
        return [], []

    def inner(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        return _as_rows(input), _as_rows(gradOutput) if self.spatialOutput else gradOutput

    def updateOutput(self, input: Any) -> Any:
        rows = self.modules[0].updateOutput(_as_rows(input))
        self.output = stored(self.output, _as_maps(rows, input), [input, rows]) if self.spatialOutput else rows
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        rows = self.modules[0].updateGradInput(*self.inner(input, gradOutput))
        self.gradInput = stored(self.gradInput, _as_maps(rows, input), [input, gradOutput, rows])
        return self.gradInput


@register
class SpatialLinear(Layer):
    """y = weight x + bias, for the planes x of each pixel of one image.

    Shape: fanin x height x width -> fanout x height x width.

    Args:
        fanin, fanout: The numbers of planes in and out.
    """

    def __init__(self, fanin: int | None = 1, fanout: int | None = 1) -> None:
        super().__init__()
        self.fanin, self.fanout = integer(self, "fanin", fanin, 1), integer(self, "fanout", fanout, 1)
        self.weightDecay = 0  # Lua needs it
        self.make_parameter("weight", self.fanout, self.fanin)
        self.make_parameter("bias", self.fanout)
        self.reset()

    def reset(self, stdv: float | None = None) -> SpatialLinear:
        bound = 1 / sqrt(self.fanout) if stdv is None else stdv * sqrt(3)
        drawn = self.weight.new(self.fanout, self.fanin + 1).uniform(-bound, bound)  # each row, and then its bias
        self.weight.copy(drawn.narrow(2, 1, self.fanin))
        self.bias.copy(drawn.select(2, self.fanin + 1))
        return self

    def _columns(self, x: Array) -> Array:
        expect_rank(x, 3)
        return ops.reshape(x, (x.shape[0], x.shape[1] * x.shape[2]))

    def compute(self, x: Array) -> Array:
        columns, (outputs, inputs) = self._columns(x), self.weight.shape
        expect_size(x.shape[0], inputs, "input planes")
        y = ops.matmul(self.weight.array, columns) + ops.unsqueeze(self.bias.array, 1)
        return ops.reshape(y, (outputs, *x.shape[1:]))

    def gradient(self, x: Array, grad: Array) -> Array:
        return self.weight.array.T @ self._columns(grad)

    def parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        return {"weight": self._columns(grad) @ self._columns(x).T, "bias": ops.reduce_sum(grad, (1, 2))}


def _weighted_sum(planes: int, kernel: Array) -> Sequential:
    """Sums over all planes and a kernel around each pixel."""
    height, width = kernel.shape
    convolution = windowed.SpatialConvolutionMap(windowed.tables.oneToOne(planes), width, height)
    convolution.weight.assign(ops.expand(kernel / kernel.sum(), (planes, height, width)))
    convolution.bias.zero()
    padding = SpatialPadding(width // 2, (width - 1) // 2, height // 2, (height - 1) // 2)
    return sequential(padding, convolution, simple.Sum(1), simple.Replicate(planes))


@register
class SpatialNormalization(Layer):
    """y = (x - local mean) / max(local deviation, threshold), for one image.

    Both statistics are over all planes and the pixels around each one.

    Shape: [planes x] height x width -> planes x height x width.

    Args:
        nInputPlane: The number of planes.
        kernel: The weights of the surrounding pixels: a matrix, or a list of two that are applied in turn.
        threshold: The least divisor, by default the mean of the local deviations.
    """

    scratch_fields = (
        *("input", "inConvo", "inMean", "inputZeroMean", "inputZeroMeanSq", "inConvoVar"),
        *("inVar", "inStdDev", "inStdDevNotUnit", "stdDev", "thstd"),
    )
    remembers_input = True
    fixedThres: float | None = None

    def __init__(self, nInputPlane: int, kernel: Any, threshold: float | None = None) -> None:
        super().__init__()
        self.nfeatures, self.fixedThres = integer(self, "nInputPlane", nInputPlane), threshold
        kernels = [as_tensor(part).array for part in (kernel if isinstance(kernel, Sequence) else [kernel])]
        if len(kernels) not in (1, 2) or any(part.ndim != 2 for part in kernels):
            raise ShapeError(f"{self.label()} needs a 2-D kernel, or a list of two")
        self.convo, self.convostd = Sequential(), Sequential()
        for part in kernels:
            self.convo.add(_weighted_sum(self.nfeatures, part))
            self.convostd.add(_weighted_sum(self.nfeatures, part))
        # Only Lua uses the rest.
        self.squareMod, self.sqrtMod, self.thresMod = transfer.Square(), transfer.Sqrt(), transfer.Threshold()
        self.meanDiviseMod, self.stdDiviseMod, self.diviseMod = (table.CDivTable() for _ in range(3))
        self.subtractMod, self.coef = table.CSubTable(), Tensor(1, 1)

    def children(self) -> list[tuple[Any, Any]]:
        return [("convo", self.convo), ("convostd", self.convostd)]

    def _stages(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """The kernel's share inside the image, the centred image, the local deviation, and the divisor."""
        expect_rank(x, 2, 3)
        x = x if x.ndim == 3 else ops.unsqueeze(x, 0)
        expect_size(x.shape[0], self.nfeatures, "input planes")
        share = forward_through(self.convo, ops.full_like(x, 1)) * 1  # a copy, since the next pass reuses the buffer
        centred = x - forward_through(self.convo, x) / share
        deviation = ops.sqrt(forward_through(self.convostd, centred * centred)) / share
        least = self.fixedThres
        if least is None:
            least = ops.maximum(ops.reduce_mean(deviation, keepdims=True), 1e-3)
            least = scale_gradient(least, 0)  # Lua takes it for a constant
        return share, centred, deviation, ops.maximum(deviation, least)

    def compute(self, x: Array) -> Array:
        _, centred, _, divisor = self._stages(x)
        return centred / divisor

    def gradient(self, x: Array, grad: Array) -> Array:
        share, centred, deviation, divisor = self._stages(x)
        direct = grad / divisor
        by_squares = ops.where(deviation >= divisor, -direct * centred / (2 * (divisor * share) ** 2), 0)
        by_centred = direct + 2 * centred * backward_through(self.convostd, centred * centred, by_squares)
        return by_centred - backward_through(self.convo, x.reshape(centred.shape), by_centred / share)
