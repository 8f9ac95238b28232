"""cudnn.torch's convolution, pooling and normalisation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar, TypeVar

from nn import ops
from nn.core import register
from nn.core.conventions import default
from nn.errors import ArgumentError
from nn.modules import windowed
from nn.modules.windowed.base import Windowed
from nn.modules.windowed.convolution import Convolution
from nn.modules.windowed.max_pooling import MaxPooling
from nn.modules.windowed.pooling import AveragePooling, Pooling
from nn.ops import Array
from nn.ops.window import Rounding
from nn.torch import LongStorage

C = TypeVar("C", bound="CudnnConvolution")


class CudnnConvolution(Convolution):
    """Adds `groups`. The fields decide the weight's shape, which is kept as it was saved."""

    remembers_input = False
    scratch_fields: ClassVar[tuple[str, ...]] = (
        *Convolution.scratch_fields,
        "input_slice",
        "output_slice",
        "extraBuffer",
        "scaleT",
    )

    groups: int | None = None

    def group_count(self) -> int:
        groups = self.whole("groups", 1)
        if groups < 1 or self.whole("nInputPlane") % groups or self.whole("nOutputPlane") % groups:
            raise ArgumentError(f"the numbers of planes must be multiples of groups, which is {groups}")
        return groups

    def unflatten_weight(self) -> None:
        pass

    def filters(self) -> Array:
        # For most of 2015 the weight was sized kW x kH, though cuDNN read it as kH x kW.
        return ops.shaped_like(self.weight.array, self.weight_shape())

    def fastest(self: C, mode: bool | None = True) -> C:
        """Chose among cuDNN's algorithms, as did `setMode` and `resetMode`. None of them has an effect here."""
        return self

    def setMode(self: C, fmode: str | None = None, bdmode: str | None = None, bwmode: str | None = None) -> C:
        return self

    def resetMode(self: C) -> C:
        return self


@register("cudnn.SpatialConvolution")
class SpatialConvolution(CudnnConvolution, windowed.SpatialConvolution):
    """2-D convolution.

    owidth = (width + 2 padW - kW) // dW + 1, and likewise in height. The weight is nOutputPlane x (nInputPlane /
    groups) x kH x kW.

    Shape: [batch x] nInputPlane x height x width -> [batch x] nOutputPlane x oheight x owidth.

    Args:
        nInputPlane, nOutputPlane: The numbers of planes in and out.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride.
        padW, padH: Zeros added on each side. Unlike nn's, padH defaults to 0.
        groups: Into how many sets the planes are split. Each set of outputs sees one set of inputs.
    """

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
        groups: int | None = 1,
    ) -> None:
        self.groups = default(groups, 1)
        super().__init__(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, default(padH, 0))

    def upgrade(self) -> Iterator[str]:
        if "padW" in self:  # in 2015 nn's constructor left a `padding` of 0 beside it, which cudnn never read
            vars(self).pop("padding", None)
        yield from super().upgrade()


@register("cudnn.SpatialDilatedConvolution")
class SpatialDilatedConvolution(SpatialConvolution):
    """2-D convolution, by a kernel with gaps.

    owidth = (width + 2 padW - dilationW (kW - 1) - 1) // dW + 1, and likewise in height.

    Shape: [batch x] nInputPlane x height x width -> [batch x] nOutputPlane x oheight x owidth.

    Args:
        nInputPlane, nOutputPlane: The numbers of planes in and out.
        kW, kH: The kernel's size, width first.
        dW, dH: The stride.
        padW, padH: Zeros added on each side.
        dilationW, dilationH: The distance between the kernel's elements.
        groups: Into how many sets the planes are split. Each set of outputs sees one set of inputs.
    """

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
        dilationW: int | None = 1,
        dilationH: int | None = 1,
        groups: int | None = 1,
    ) -> None:
        super().__init__(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH, groups)
        self.set_each("dilation", (dilationW, dilationH), 1)


@register("cudnn.SpatialFullConvolution")
class SpatialFullConvolution(CudnnConvolution, windowed.SpatialFullConvolution):
    """2-D transposed convolution.

    owidth = (width - 1) dW - 2 padW + kW + adjW, and likewise in height.

    Shape: [batch x] nInputPlane x height x width -> [batch x] nOutputPlane x oheight x owidth.

    Args:
        *arguments, **named: Those of nn.SpatialFullConvolution: nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH,
            adjW and adjH. An eleventh is groups.
        groups: Into how many sets the planes are split. Each set of outputs sees one set of inputs.
    """

    def __init__(self, *arguments: int, groups: int | None = 1, **named: int) -> None:
        self.groups = default(arguments[10] if len(arguments) == 11 else groups, 1)
        super().__init__(*(arguments[:10] if len(arguments) == 11 else arguments), **named)


@register("cudnn.TemporalConvolution")
class TemporalConvolution(CudnnConvolution, windowed.TemporalConvolution):
    """1-D convolution, with padding.

    oframes = (frames + 2 padH - kH) // dH + 1. The field `kW` is the frame size.

    Shape: [batch x] frames x inputFrameSize -> [batch x] oframes x outputFrameSize.

    Args:
        inputFrameSize, outputFrameSize: The numbers of features in and out.
        kH: How many frames the kernel covers.
        dH: The stride.
        padH: Frames of zeros added at each end.
    """

    axes = "H"
    scratch_fields = (*CudnnConvolution.scratch_fields, "buffer", "_output")

    def __init__(
        self, inputFrameSize: int, outputFrameSize: int, kH: int, dH: int | None = 1, padH: int | None = 0
    ) -> None:
        Convolution.__init__(self)
        self.inputFrameSize, self.outputFrameSize = inputFrameSize, outputFrameSize
        self.nInputPlane, self.nOutputPlane, self.groups = 1, outputFrameSize, 1
        self.kW, self.dW, self.padW = inputFrameSize, 1, 0
        self.kH, self.dH, self.padH = kH, default(dH, 1), default(padH, 0)
        self.make_parameters()

    def filters(self) -> Array:
        return windowed.TemporalConvolution.filters(self)


@register("cudnn.VolumetricConvolution")
class VolumetricConvolution(CudnnConvolution, windowed.VolumetricConvolution):
    """3-D convolution.

    owidth = (width + 2 padW - kW) // dW + 1, and likewise in time and height.

    Shape: [batch x] nInputPlane x time x height x width -> [batch x] nOutputPlane x otime x oheight x owidth.

    Args:
        nInputPlane, nOutputPlane: The numbers of planes in and out.
        kT, kW, kH: The kernel's size in time, width and height.
        dT, dW, dH: The stride.
        padT, padW, padH: Zeros added on each side.
    """


@register("cudnn.VolumetricDilatedConvolution")
class VolumetricDilatedConvolution(CudnnConvolution, windowed.VolumetricDilatedConvolution):
    """3-D convolution, by a kernel with gaps.

    owidth = (width + 2 padW - dilationW (kW - 1) - 1) // dW + 1, and likewise in time and height.

    Shape: [batch x] nInputPlane x time x height x width -> [batch x] nOutputPlane x otime x oheight x owidth.

    Args:
        nInputPlane, nOutputPlane: The numbers of planes in and out.
        kT, kW, kH: The kernel's size in time, width and height.
        dT, dW, dH: The stride.
        padT, padW, padH: Zeros added on each side.
        dilationT, dilationW, dilationH: The distance between the kernel's elements.
    """


@register("cudnn.VolumetricFullConvolution")
class VolumetricFullConvolution(CudnnConvolution, windowed.VolumetricFullConvolution):
    """3-D transposed convolution.

    owidth = (width - 1) dW - 2 padW + kW + adjW, and likewise in time and height.

    Shape: [batch x] nInputPlane x time x height x width -> [batch x] nOutputPlane x otime x oheight x owidth.

    Args:
        nInputPlane, nOutputPlane: The numbers of planes in and out.
        kT, kW, kH: The kernel's size in time, width and height.
        dT, dW, dH: The factor by which it enlarges.
        padT, padW, padH: What is cropped from each side of the output.
        adjT, adjW, adjH: What is added at the output's far side.
    """


class CudnnPooling(Pooling):
    """The stride defaults to the kernel. Ceil mode keeps even a last window that starts in the padding."""

    scratch_fields = ("_gradOutput",)

    def _set_window(self, kernel: Sequence[int], stride: Sequence[int | None], padding: Sequence[int | None]) -> None:
        self.set_each("k", kernel)
        self.set_each("d", stride, "k")
        self.set_each("pad", padding, 0)
        self.ceil_mode, self.iSize = False, LongStorage([0] * (len(self.axes) + 2))

    def rounding(self) -> Rounding:
        return "ceil" if self.ceil_mode else "floor"

    def window(self) -> ops.Window:
        return Windowed.window(self)  # without nn's limit on the padding


class PlanarPooling(CudnnPooling):
    defaults = {"padW": 0, "padH": 0, "ceil_mode": False}

    def __init__(
        self, kW: int, kH: int, dW: int | None = None, dH: int | None = None, padW: int | None = 0, padH: int | None = 0
    ) -> None:
        super().__init__()
        self._set_window((kW, kH), (dW, dH), (padW, padH))


class VolumePooling(CudnnPooling):
    axes = "THW"
    defaults = {"padT": 0, **PlanarPooling.defaults}

    def __init__(
        self,
        kT: int,
        kW: int,
        kH: int,
        dT: int | None = None,
        dW: int | None = None,
        dH: int | None = None,
        padT: int | None = 0,
        padW: int | None = 0,
        padH: int | None = 0,
    ) -> None:
        super().__init__()
        self._set_window((kT, kW, kH), (dT, dW, dH), (padT, padW, padH))


@register("cudnn.SpatialMaxPooling")
class SpatialMaxPooling(PlanarPooling, MaxPooling):
    """The maximum of each 2-D window.

    The width becomes (width + 2 padW - kW) // dW + 1, and likewise the height. After `ceil()` it is rounded up.

    Shape: [batch x] planes x height x width -> [batch x] planes x oheight x owidth.

    Args:
        kW, kH: The window's size, width first.
        dW, dH: The stride, by default the window's size.
        padW, padH: The padding on each side.
    """


@register("cudnn.SpatialAveragePooling")
class SpatialAveragePooling(PlanarPooling, AveragePooling):
    """The mean of each 2-D window. It counts the padding, whatever `divide` and `count_include_pad` say.

    The width becomes (width + 2 padW - kW) // dW + 1, and likewise the height. After `ceil()` it is rounded up.

    Shape: [batch x] planes x height x width -> [batch x] planes x oheight x owidth.

    Args:
        kW, kH: The window's size, width first.
        dW, dH: The stride, by default the window's size.
        padW, padH: Zeros added on each side.
    """


@register("cudnn.VolumetricMaxPooling")
class VolumetricMaxPooling(VolumePooling, MaxPooling):
    """The maximum of each 3-D window.

    The width becomes (width + 2 padW - kW) // dW + 1, and likewise the others. After `ceil()` it is rounded up.

    Shape: [batch x] planes x time x height x width -> [batch x] planes x otime x oheight x owidth.

    Args:
        kT, kW, kH: The window's size in time, width and height.
        dT, dW, dH: The stride, by default the window's size.
        padT, padW, padH: The padding on each side.
    """

    size_fields = ("itime", "iheight", "iwidth")


@register("cudnn.VolumetricAveragePooling")
class VolumetricAveragePooling(VolumePooling, AveragePooling):
    """The mean of each 3-D window. It counts the padding.

    The width becomes (width + 2 padW - kW) // dW + 1, and likewise the others. After `ceil()` it is rounded up.

    Shape: [batch x] planes x time x height x width -> [batch x] planes x otime x oheight x owidth.

    Args:
        kT, kW, kH: The window's size in time, width and height.
        dT, dW, dH: The stride, by default the window's size.
        padT, padW, padH: Zeros added on each side.
    """


@register("cudnn.BatchNormalization")
class BatchNormalization(windowed.BatchNormalization):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, for each feature.

    The statistics are the batch's in training, even for one sample, and otherwise the running ones.

    Shape: batch x nOutput -> the same.

    Args:
        nOutput: The number of features.
        eps: Added to the variance.
        momentum: The share of each batch's statistics in the running ones.
        affine: Whether there are a weight and a bias.
    """

    scratch_fields = (*windowed.BatchNormalization.scratch_fields, "scaleT")
    single_sample_uses_running_stats = False  # whatever is set on nn's class


@register("cudnn.SpatialBatchNormalization")
class SpatialBatchNormalization(BatchNormalization):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, for each plane.

    The statistics are the batch's in training, even for one sample, and otherwise the running ones.

    Shape: batch x nOutput x height x width -> the same.

    Args:
        nOutput: The number of planes.
        eps: Added to the variance.
        momentum: The share of each batch's statistics in the running ones.
        affine: Whether there are a weight and a bias.
    """

    nDim = 4


@register("cudnn.VolumetricBatchNormalization")
class VolumetricBatchNormalization(BatchNormalization):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, for each plane.

    The statistics are the batch's in training, even for one sample, and otherwise the running ones.

    Shape: batch x nOutput x time x height x width -> the same.

    Args:
        nOutput: The number of planes.
        eps: Added to the variance.
        momentum: The share of each batch's statistics in the running ones.
        affine: Whether there are a weight and a bias.
    """

    nDim = 5


@register("cudnn.SpatialCrossMapLRN")
class SpatialCrossMapLRN(windowed.SpatialCrossMapLRN):
    """y = x / (k + alpha / size * sum of x^2 over neighbouring planes)^beta.

    Shape: [batch x] planes x height x width -> the same.

    Args:
        size: How many neighbouring planes the sum covers.
        alpha, beta, k: The formula's constants.
    """

    def __init__(
        self, size: int | None = 5, alpha: float | None = 1e-4, beta: float | None = 0.75, k: float | None = 1
    ) -> None:
        super().__init__(default(size, 5), alpha, beta, k)

    def upgrade(self) -> Iterator[str]:
        if "K" in self and "k" not in self:
            self.k = vars(self).pop("K")
            yield "K becomes k"
        yield from super().upgrade()
