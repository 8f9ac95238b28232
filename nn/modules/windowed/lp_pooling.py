"""Pooling by (sum of x^p)^(1/p). As in Lua, no absolute value is taken first."""

from __future__ import annotations

from math import prod

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import default, expect_rank
from nn.errors import ArgumentError
from nn.modules import transfer
from nn.modules.arguments import integer, number
from nn.modules.containers import Sequential
from nn.modules.windowed.pooling import SpatialAveragePooling
from nn.ops import Array
from nn.ops.window import gather_patches, scatter_patches


@register
class SpatialLPPooling(Sequential):
    """Pools each window of each plane. The stride defaults to the kernel, and `nInputPlane` is not used."""

    def __init__(
        self, nInputPlane: int, pnorm: float, kW: int, kH: int, dW: int | None = None, dH: int | None = None
    ) -> None:
        super().__init__()
        if pnorm == 0:
            raise ArgumentError("SpatialLPPooling needs a pnorm other than 0")
        self.kW, self.kH, self.dW, self.dH = kW, kH, default(dW, kW), default(dH, kH)
        self.add(transfer.Square() if pnorm == 2 else transfer.Power(pnorm))
        self.add(SpatialAveragePooling(kW, kH, self.dW, self.dH))
        self.add(transfer.MulConstant(kW * kH))
        self.add(transfer.Sqrt() if pnorm == 2 else transfer.Power(1 / pnorm))


@register
class FeatureLPPooling(Layer):
    """Pools `width` neighbouring features. They lie along the first dimension, or in `batch_mode` the second."""

    batch_mode: bool | int | None = None

    def __init__(self, width: int, stride: int, power: float, batch_mode: bool | int | None = False) -> None:
        super().__init__()
        width, stride = integer(self, "width", width), integer(self, "stride", stride)
        if not (2 <= width <= 16 and 1 <= stride <= 4):
            raise ArgumentError(
                f"FeatureLPPooling needs a width in 2..16 and a stride in 1..4, got {width} and {stride}"
            )
        self.width, self.stride, self.power, self.batch_mode = (
            width,
            stride,
            number(self, "power", power),
            default(batch_mode, False),
        )

    def _axis(self) -> int:
        return 1 if self.batch_mode else 0

    def _window(self) -> ops.Window:
        return ops.Window((int(self.width), 1), (int(self.stride), 1), (0, 0))

    def _as_maps(self, x: Array) -> Array:
        """One map for each sample, with a row for each feature."""
        axis = self._axis()
        expect_rank(x, *range(axis + 1, axis + 4))
        return ops.reshape(x, (prod(x.shape[:axis]), 1, x.shape[axis], prod(x.shape[axis + 1 :])))

    def compute(self, x: Array) -> Array:
        sums = ops.avg_pool(ops.power(self._as_maps(x), self.power), self._window(), "none")
        return ops.reshape(ops.power(sums, 1 / self.power), ops.replaced(x.shape, self._axis(), sums.shape[2]))

    def gradient(self, x: Array, grad: Array) -> Array:
        y, grad = (self._as_maps(part)[:, :, None, None] for part in (self.compute(x), grad))
        x = self._as_maps(x)
        slopes = ops.power(gather_patches(x, self._window()) / y, self.power - 1)
        # THNN gives no gradient to a window whose norm is 0.
        return scatter_patches(ops.where(y == 0, 0, grad * slopes), self._window(), x.shape[2:])

    def __str__(self) -> str:
        return f"{self.typename()}(w{int(self.width)} s{int(self.stride)} power {int(self.power)} batch {self._axis()}"
