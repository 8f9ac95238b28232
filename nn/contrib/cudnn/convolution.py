"""cudnn.torch's convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, TypeVar

from nn import ops
from nn.core import register
from nn.core.conventions import default
from nn.errors import ArgumentError
from nn.modules import windowed
from nn.modules.windowed.convolution import Convolution
from nn.ops import Array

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
    """2-D convolution in `groups` separate sets of planes. `padH` defaults to 0."""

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
    """SpatialConvolution whose kernel has gaps."""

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
    """nn's full convolution, with `groups` after its other arguments."""

    def __init__(self, *arguments: int, groups: int | None = 1, **named: int) -> None:
        self.groups = default(arguments[10] if len(arguments) == 11 else groups, 1)
        super().__init__(*(arguments[:10] if len(arguments) == 11 else arguments), **named)


@register("cudnn.TemporalConvolution")
class TemporalConvolution(CudnnConvolution, windowed.TemporalConvolution):
    """nn's 1-D convolution, with padding. Time runs along `kH`, `dH` and `padH`; `kW` is the frame size."""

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
    """nn's 3-D convolution."""


@register("cudnn.VolumetricDilatedConvolution")
class VolumetricDilatedConvolution(CudnnConvolution, windowed.VolumetricDilatedConvolution):
    """nn's 3-D convolution whose kernel has gaps."""


@register("cudnn.VolumetricFullConvolution")
class VolumetricFullConvolution(CudnnConvolution, windowed.VolumetricFullConvolution):
    """nn's 3-D full convolution."""
