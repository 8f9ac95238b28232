"""Convolution and full (transposed) convolution of any rank, and the classes for frames and volumes."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any, ClassVar, TypeVar

from nn import ops
from nn.core import register
from nn.core.conventions import default, expect_size
from nn.core.nested import is_table, sequence
from nn.engine import training
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import expect_whole, flag
from nn.modules.windowed.base import Restore, Temporal, Windowed
from nn.ops import Array, Shape
from nn.ops.normalize import channel_sums
from nn.torch import Tensor

__all__ = [
    "TemporalConvolution",
    "TemporalRowConvolution",
    "VolumetricConvolution",
    "VolumetricDilatedConvolution",
    "VolumetricFullConvolution",
]

C = TypeVar("C", bound="Convolution")


class Convolution(Windowed):
    """Cross-correlation with filters of outputs x inputs/groups x *kernel.

    A class that stores its parameters in another order overrides `filters`, `biases` and `as_stored`.
    """

    scratch_fields: ClassVar[tuple[str, ...]] = ("finput", "fgradInput", "_input", "_gradOutput")
    optional_gradInput = True

    nInputPlane: int
    nOutputPlane: int

    # Parameters

    def group_count(self) -> int:
        return 1

    def weight_shape(self) -> Shape:
        return (self.whole("nOutputPlane"), self.whole("nInputPlane") // self.group_count(), *self.each("k"))

    def bias_shape(self) -> Shape:
        return (self.whole("nOutputPlane"),)

    def fan_in(self) -> int:
        return prod(self.each("k")) * self.nInputPlane

    def make_parameters(self) -> None:
        self.make_parameter("weight", *self.weight_shape())
        self.make_parameter("bias", *self.bias_shape())
        self.reset()

    def reset(self: C, stdv: float | None = None) -> C:
        return self.draw_parameters(stdv, self.fan_in())

    def noBias(self: C) -> C:
        self["bias"] = self["gradBias"] = None
        return self

    def unflatten_weight(self) -> None:
        """Views a 2-D weight and its gradient in `weight_shape`, as Lua does on first use."""
        for name in "weight", "gradWeight":
            tensor = getattr(self, name)
            if isinstance(tensor, Tensor) and tensor.dim() == 2 and tensor.nElement() == prod(self.weight_shape()):
                setattr(self, name, tensor.contiguous().view(*self.weight_shape()))

    def filters(self) -> Array:
        """The weight as the ops take it. As in THNN, it decides the numbers of planes, and not the fields."""
        weight, kernel = self.weight.array, self.each("k")
        if weight.ndim == 2 + len(kernel) and weight.shape[2:] != kernel:
            raise ShapeError(
                f"expected a weight with kernels of {ops.describe(kernel)}, got {ops.describe(weight.shape)}"
            )
        return ops.shaped_like(weight, (weight.shape[0], prod(weight.shape[1:]) // prod(kernel), *kernel))

    def biases(self) -> Array | None:
        return self.array("bias")

    def as_stored(self, filters: Array, biases: Array) -> dict[str, Array]:
        """Gradients for `filters` and `biases`, with their elements in the order of `weight` and `bias`."""
        return {"weight": filters, "bias": biases}

    def planes(self, filters: Array) -> tuple[int, int]:
        """How many planes go in, and how many come out."""
        return filters.shape[1] * self.group_count(), filters.shape[0]

    # Passes

    def operands(self, x: Any) -> tuple[Array, Array, Array | None, Restore]:
        """The input as a batch of maps, the filters and the biases, all checked against each other."""
        (x, restore), filters, biases = self.maps(x), self.filters(), self.biases()
        inputs, outputs = self.planes(filters)
        expect_size(x.shape[1], inputs, "input planes")
        return x, filters, None if biases is None else ops.shaped_like(biases, (outputs,)), restore

    def compute(self, x: Any) -> Array:
        x, filters, biases, restore = self.operands(x)
        conv = training.conv if self.train else ops.conv
        return restore(conv(x, filters, biases, self.window(), self.group_count()))

    def gradient(self, x: Any, grad: Array) -> Any:
        x, filters, _, restore = self.operands(x)
        grad = self.maps(grad)[0]
        return restore(training.conv_input_gradient(grad, filters, self.window(), x.shape[2:], self.group_count()))

    def filter_gradient(self, x: Array, grad: Array) -> Array:
        return training.conv_weight_gradient(x, grad, self.window(), self.group_count())

    def parameter_gradients(self, x: Any, grad: Array) -> dict[str, Array]:
        x, grad = self.operands(x)[0], self.maps(grad)[0]
        return self.as_stored(self.filter_gradient(x, grad), channel_sums(grad))

    def describe(self, *extras: str, sizes: str = "", tells_bias: bool = True) -> str:
        """Lua's text: sizes, stride and padding where they are not the plain ones, then the fields in `extras`."""
        padded = any(self.each("pad", 0))
        strided = any(stride != 1 for stride in self.each("d"))
        shown = ["d"] if strided or padded else []
        shown += ["pad", *extras] if padded else extras
        planes = f"{self.whole('nInputPlane')} -> {self.whole('nOutputPlane')}"
        parts = [planes, *filter(None, [sizes]), self.listed("k", "x"), *map(self.listed, shown)]
        return f"{self.typename()}({', '.join(parts)})" + (" without bias" if tells_bias and self.bias is None else "")


class FullConvolution(Convolution):
    """The adjoint of a convolution, with filters of inputs x outputs/groups x *kernel.

    Several sizes of output fit one size of input. The fields adj choose among them, unless the input is a table
    whose second tensor has the size wanted.
    """

    adjT: int
    adjW: int
    adjH: int

    def weight_shape(self) -> Shape:
        return (self.whole("nInputPlane"), self.whole("nOutputPlane") // self.group_count(), *self.each("k"))

    def planes(self, filters: Array) -> tuple[int, int]:
        return filters.shape[0], filters.shape[1] * self.group_count()

    def adjustment(self) -> Shape:
        extra = self.each("adj", 0)
        if not all(0 <= more < stride for more, stride in zip(extra, self.each("d"))):
            raise ArgumentError(
                f"adj must be from 0 to one less than the stride {self.listed('d')}, got {self.listed('adj')}"
            )
        return extra

    def read(self, input: Any) -> Any:
        if not is_table(input):
            return self.typed(input)
        x, target = sequence(input, 2)[:2]
        return [self.typed(x), self.untyped(target)]

    def operands(self, x: Any) -> tuple[Array, Array, Array | None, Restore]:
        return super().operands(x[0] if is_table(x) else x)

    def compute(self, x: Any) -> Array:
        maps, filters, biases, restore = self.operands(x)
        window, groups = self.window(), self.group_count()
        if not is_table(x):
            conv_transpose = training.conv_transpose if self.train else ops.conv_transpose
            return restore(conv_transpose(maps, filters, biases, window, self.adjustment(), groups))
        if x[1].ndim < window.rank:
            raise ShapeError(f"expected a second tensor of at least {window.rank} dimensions, got {x[1].ndim}")
        expect_whole(self, *[prefix + axis for prefix in ("k", "d", "pad") for axis in self.axes])
        # The longest output, cut to size, leaves the second tensor's size free in an export.
        y = ops.conv_transpose(maps, filters, biases, window, tuple(stride - 1 for stride in window.stride), groups)
        for axis in range(-window.rank, 0):
            stride = window.stride[axis]
            extra = (x[1].shape[axis] + 2 * window.padding[axis] - window.kernel[axis]) % stride
            y = ops.narrow(y, y.ndim + axis, 0, y.shape[axis] - (stride - 1) + extra)
        return restore(y)

    def gradient(self, x: Any, grad: Array) -> Any:
        _, filters, _, restore = self.operands(x)
        result = restore(training.conv(self.maps(grad)[0], filters, None, self.window(), self.group_count()))
        return [result, ops.full_like(x[1], 0)] if is_table(x) else result

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        gradInput = super().updateGradInput(input, gradOutput)
        if is_table(gradInput):  # as in Lua, the second tensor's gradient is one zero, repeated
            zeros = gradInput[1]
            gradInput[1] = zeros.new((1,) * zeros.dim()).expandAs(zeros)
        return gradInput

    def filter_gradient(self, x: Array, grad: Array) -> Array:
        return super().filter_gradient(grad, x)


class FrameConvolution(Temporal, Convolution):
    """A convolution over `kW` frames at a time, without padding."""

    def __init__(self, inputFrameSize: int, kW: int, dW: int | None) -> None:
        super().__init__()
        self.inputFrameSize, self.kW = inputFrameSize, kW
        self.set_each("d", (dW,), 1)

    def fan_in(self) -> int:
        return self.each("k")[0] * self.inputFrameSize

    def bias_shape(self) -> Shape:
        return self.weight_shape()[:1]


@register
class TemporalConvolution(FrameConvolution):
    """1-D convolution: each output frame is weight times kW input frames laid end to end, plus bias.

    The weight is outputFrameSize x (kW inputFrameSize).

    Shape: [batch x] frames x inputFrameSize -> [batch x] ((frames - kW) // dW + 1) x outputFrameSize.

    Args:
        inputFrameSize, outputFrameSize: How many features a frame has going in, and coming out.
        kW: How many frames the kernel covers.
        dW: The stride.
    """

    def __init__(self, inputFrameSize: int, outputFrameSize: int, kW: int, dW: int | None = 1) -> None:
        super().__init__(inputFrameSize, kW, dW)
        self.outputFrameSize = outputFrameSize
        self.make_parameters()

    def weight_shape(self) -> Shape:
        return self.whole("outputFrameSize"), self.each("k")[0] * self.whole("inputFrameSize")

    def filters(self) -> Array:
        frames = (self.whole("outputFrameSize"), *self.each("k"), self.whole("inputFrameSize"))
        return ops.swap_axes(ops.shaped_like(self.weight.array, frames), 1, 2)

    def as_stored(self, filters: Array, biases: Array) -> dict[str, Array]:
        return super().as_stored(filters.swapaxes(1, 2), biases)

    sharedAccUpdateGradParameters = Convolution.defaultAccUpdateGradParameters


@register
class TemporalRowConvolution(FrameConvolution):
    """1-D convolution of each feature alone, with a weight of inputFrameSize x 1 x kW.

    Shape: [batch x] frames x inputFrameSize -> [batch x] ((frames - kW) // dW + 1) x inputFrameSize.

    Args:
        inputFrameSize: How many features a frame has.
        kW: How many frames the kernel covers.
        dW: The stride.
        featFirst: Whether input and output are features x frames instead.
    """

    remembers_input = True
    featFirst: bool | None = None

    def __init__(self, inputFrameSize: int, kW: int, dW: int | None = 1, featFirst: bool | None = False) -> None:
        super().__init__(inputFrameSize, kW, dW)
        self.featFirst = flag(self, "featFirst", featFirst)
        self.make_parameters()

    def features_come_first(self) -> bool:
        return bool(self.featFirst)

    def group_count(self) -> int:
        return self.whole("inputFrameSize")

    def weight_shape(self) -> Shape:
        return (self.group_count(), 1, *self.each("k"))

    def __str__(self) -> str:
        stride = "" if self.each("d") == (1,) else f", {self.listed('d')}"
        text = f"{self.typename()}({self.group_count()}, {self.listed('k')}{stride})"
        return text + (" without bias" if self.bias is None else "")


@register
class VolumetricConvolution(Convolution):
    """3-D convolution: y[o] = bias[o] + the sum over planes i of x[i] cross-correlated with weight[o][i].

    The weight is nOutputPlane x nInputPlane x kT x kH x kW.

    Shape: [batch x] nInputPlane x T x H x W -> [batch x] nOutputPlane x oT x oH x oW, where oW = (W + 2 padW - kW) //
        dW + 1, and likewise oT and oH.

    Args:
        nInputPlane, nOutputPlane: How many planes go in, and how many come out.
        kT, kW, kH: The kernel's size in time, width and height.
        dT, dW, dH: The stride.
        padT, padW, padH: Zeros added on each side. padW defaults to padT, and padH to padW.
    """

    remembers_input = True
    axes = "THW"
    defaults = {"padT": 0, "padW": 0, "padH": 0}

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kT: int,
        kW: int,
        kH: int,
        dT: int | None = 1,
        dW: int | None = 1,
        dH: int | None = 1,
        padT: int | None = 0,
        padW: int | None = None,
        padH: int | None = None,
    ) -> None:
        super().__init__()
        self.nInputPlane, self.nOutputPlane = nInputPlane, nOutputPlane
        self.set_each("k", (kT, kW, kH))
        self.set_each("d", (dT, dW, dH), 1)
        padW = default(padW, padT)
        self.set_each("pad", (padT, padW, default(padH, padW)), 0)
        self.make_parameters()

    def __str__(self) -> str:
        return self.describe(tells_bias=False)


@register
class VolumetricDilatedConvolution(VolumetricConvolution):
    """VolumetricConvolution whose kernel has gaps. The weight is nOutputPlane x nInputPlane x kT x kH x kW.

    Shape: [batch x] nInputPlane x T x H x W -> [batch x] nOutputPlane x oT x oH x oW, where oW = (W + 2 padW -
        dilationW (kW - 1) - 1) // dW + 1, and likewise oT and oH.

    Args:
        nInputPlane, nOutputPlane: How many planes go in, and how many come out.
        kT, kW, kH: The kernel's size in time, width and height.
        dT, dW, dH: The stride.
        padT, padW, padH: Zeros added on each side. padW defaults to padT, and padH to padW.
        dilationT, dilationW, dilationH: The distance between the kernel's elements.
    """

    remembers_input = False

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kT: int,
        kW: int,
        kH: int,
        dT: int | None = 1,
        dW: int | None = 1,
        dH: int | None = 1,
        padT: int | None = 0,
        padW: int | None = None,
        padH: int | None = None,
        dilationT: int | None = 1,
        dilationW: int | None = 1,
        dilationH: int | None = 1,
    ) -> None:
        super().__init__(nInputPlane, nOutputPlane, kT, kW, kH, dT, dW, dH, padT, padW, padH)
        self.set_each("dilation", (dilationT, dilationW, dilationH), 1)

    def __str__(self) -> str:
        return self.describe("dilation")


@register
class VolumetricFullConvolution(FullConvolution):
    """3-D transposed convolution: each input element adds its multiple of a kernel to the output.

    The weight is nInputPlane x nOutputPlane x kT x kH x kW. Given {input, other}, it picks adjT, adjW and adjH so as to
    reach the other tensor's last three sizes.

    Shape: [batch x] nInputPlane x T x H x W -> [batch x] nOutputPlane x oT x oH x oW, where oW = (W - 1) dW - 2 padW +
        kW + adjW, and likewise oT and oH.

    Args:
        nInputPlane, nOutputPlane: How many planes go in, and how many come out.
        kT, kW, kH: The kernel's size in time, width and height.
        dT, dW, dH: The stride in the output, and so the factor of enlargement.
        padT, padW, padH: How much is cut off each side of the output. Each defaults to 0.
        adjT, adjW, adjH: How much is added at the end of each axis, less than the stride.
    """

    axes = "THW"
    defaults = {"padT": 0, "padW": 0, "padH": 0, "adjT": 0, "adjW": 0, "adjH": 0}

    def __init__(
        self,
        nInputPlane: int,
        nOutputPlane: int,
        kT: int,
        kW: int,
        kH: int,
        dT: int | None = 1,
        dW: int | None = 1,
        dH: int | None = 1,
        padT: int | None = 0,
        padW: int | None = 0,
        padH: int | None = 0,
        adjT: int | None = 0,
        adjW: int | None = 0,
        adjH: int | None = 0,
    ) -> None:
        super().__init__()
        self.nInputPlane, self.nOutputPlane = nInputPlane, nOutputPlane
        self.set_each("k", (kT, kW, kH))
        self.set_each("d", (dT, dW, dH), 1)
        self.set_each("pad", (padT, padW, padH), 0)
        self.set_each("adj", (adjT, adjW, adjH), 0)
        self.adjustment()
        self.ones, self.finput, self.fgradInput = Tensor(), Tensor(), Tensor()
        self.make_parameters()

    def upgrade(self) -> Iterator[str]:
        if "adjW" not in self:
            for name in "weight", "gradWeight":
                if name in self and self[name].dim() > 1:
                    self[name] = self[name].transpose(1, 2).contiguous()
            yield "adjW is missing, so the weight has output planes first, and is transposed"
        for axis in self.axes:
            if f"p{axis}" in self and f"pad{axis}" not in self:
                self[f"pad{axis}"] = self[f"p{axis}"]
                yield f"p{axis} becomes pad{axis}"
        yield from super().upgrade()

    def __str__(self) -> str:
        return self.describe("adj", tells_bias=False) if any(self.each("adj")) else self.describe(tells_bias=False)
