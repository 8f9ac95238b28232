"""Convolution and full (transposed) convolution. The public classes only translate arguments."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, TypeVar

from nn import ops
from nn.core import register
from nn.core.conventions import as_batch, default, expect_size
from nn.errors import ArgumentError
from nn.modules.windowed.base import Windowed
from nn.ops import Array

C = TypeVar("C", bound="Convolution")


class Convolution(Windowed):
    """Cross-correlation with a weight of outputs x inputs x *kernel, over one sample or a batch."""

    scratch_fields = ("finput", "fgradInput", "_input", "_gradOutput")
    optional_gradInput = True

    nInputPlane: int
    nOutputPlane: int

    def group_count(self) -> int:
        return 1

    def weight_shape(self) -> ops.Shape:
        return (self.nOutputPlane, self.nInputPlane // self.group_count(), *self.each("k"))

    def make_parameters(self) -> None:
        self.make_parameter("weight", *self.weight_shape())
        self.make_parameter("bias", self.nOutputPlane)
        self.reset()

    def noBias(self: C) -> C:
        self.bias = self.gradBias = None
        return self

    def reset(self: C, stdv: float | None = None) -> C:
        return self.draw_parameters(stdv, prod(self.each("k")) * self.nInputPlane)

    def filters(self) -> Array:
        return ops.shaped_like(self.weight.array, self.weight_shape())

    def batch(self, x: Array) -> tuple[Array, Callable[[Array], Array]]:
        x, unbatch = as_batch(x, len(self.axes) + 1)
        expect_size(x.shape[1], self.nInputPlane, "input planes")
        return x, unbatch

    def batches(self, x: Array, grad: Array) -> tuple[Array, Array]:
        return self.batch(x)[0], as_batch(grad, len(self.axes) + 1)[0]

    def compute(self, x: Any) -> Array:
        x, unbatch = self.batch(x)
        return unbatch(ops.conv(x, self.filters(), self.array("bias"), self.window(), self.group_count()))

    def gradient(self, x: Any, grad: Array) -> Any:
        x, grad = self.batches(x, grad)
        return ops.conv_input_gradient(grad, self.filters(), self.window(), x.shape[2:], self.group_count())

    def parameter_gradients(self, x: Any, grad: Array) -> dict[str, Array]:
        x, grad = self.batches(x, grad)
        weight = ops.conv_weight_gradient(x, grad, self.window(), self.group_count())
        return {"weight": weight, "bias": ops.reduce_sum(grad, ops.other_axes(grad))}

    def describe(self, *extras: ops.Shape) -> str:
        """Lua's text: sizes, stride and padding where they are not the plain ones, then `extras`."""
        kernel, stride, padding = self.each("k"), self.each("d"), self.each("pad", 0)
        shown = [stride] * (set(stride) != {1} or any(padding)) + [padding] * any(padding) + list(extras)
        listed = "".join(f", {values[1]},{values[0]}" for values in shown)
        text = f"{self.typename()}({self.nInputPlane} -> {self.nOutputPlane}, {kernel[1]}x{kernel[0]}{listed})"
        return text + (" without bias" if self.bias is None else "")


class FullConvolution(Convolution):
    """The adjoint of a convolution, with a weight of inputs x outputs x *kernel."""

    def weight_shape(self) -> ops.Shape:
        return (self.nInputPlane, self.nOutputPlane // self.group_count(), *self.each("k"))

    def compute(self, x: Any) -> Array:
        x, unbatch = self.batch(x)
        bias, extra = self.array("bias"), self.each("adj", 0)
        return unbatch(ops.conv_transpose(x, self.filters(), bias, self.window(), extra, self.group_count()))

    def gradient(self, x: Any, grad: Array) -> Any:
        return ops.conv(self.batches(x, grad)[1], self.filters(), None, self.window(), self.group_count())

    def parameter_gradients(self, x: Any, grad: Array) -> dict[str, Array]:
        x, grad = self.batches(x, grad)
        weight = ops.conv_weight_gradient(grad, x, self.window(), self.group_count())
        return {"weight": weight, "bias": ops.reduce_sum(grad, ops.other_axes(grad))}


@register
class SpatialConvolution(Convolution):
    """2-D convolution of planes x height x width. `padH` defaults to `padW`."""

    defaults = {"padW": 0, "padH": 0}

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int | None = 1,
        dH: int | None = 1,
        padW: int | None = 0,
        padH: int | None = None,
    ) -> None:
        super().__init__()
        self.nInputPlane, self.nOutputPlane, self.kW, self.kH = nInputPlane, nOutputPlane, kW, kH
        self.dW, self.dH = default(dW, 1), default(dH, 1)
        self.padW = default(padW, 0)
        self.padH = default(padH, self.padW)
        self.make_parameters()

    def __str__(self) -> str:
        return self.describe()


@register
class SpatialDilatedConvolution(SpatialConvolution):
    """2-D convolution whose kernel has gaps."""

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int | None = 1,
        dH: int | None = 1,
        padW: int | None = 0,
        padH: int | None = None,
        dilationW: int | None = 1,
        dilationH: int | None = 1,
    ) -> None:
        super().__init__(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH)
        self.dilationW, self.dilationH = default(dilationW, 1), default(dilationH, 1)

    def __str__(self) -> str:
        return self.describe(self.each("dilation"))


@register
class SpatialFullConvolution(FullConvolution):
    """2-D full convolution. `adjW` and `adjH` lengthen the output."""

    defaults = {"padW": 0, "padH": 0, "adjW": 0, "adjH": 0}

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kW: int,
        kH: int,
        dW: int | None = 1,
        dH: int | None = 1,
        padW: int | None = 0,
        padH: int | None = 0,
        adjW: int | None = 0,
        adjH: int | None = 0,
    ) -> None:
        super().__init__()
        self.nInputPlane, self.nOutputPlane, self.kW, self.kH = nInputPlane, nOutputPlane, kW, kH
        self.dW, self.dH, self.padW, self.padH = (
            default(dW, 1),
            default(dH, 1),
            default(padW, 0),
            default(padH, 0),
        )
        self.adjW, self.adjH = default(adjW, 0), default(adjH, 0)
        if self.adjW >= self.dW or self.adjH >= self.dH:
            raise ArgumentError(f"adjW and adjH must be smaller than dW and dH, got {adjW} and {adjH}")
        self.make_parameters()

    def __str__(self) -> str:
        return self.describe(*[self.each("adj")] * any(self.each("adj")))
