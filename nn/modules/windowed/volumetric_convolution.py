"""Convolutions of planes x time x height x width."""

from __future__ import annotations

from collections.abc import Iterator

from nn.core import register
from nn.core.conventions import default
from nn.modules.windowed.convolution import Convolution, FullConvolution
from nn.torch import Tensor


@register
class VolumetricConvolution(Convolution):
    """3-D convolution, with a weight of nOutputPlane x nInputPlane x kT x kH x kW.

    `padW` defaults to `padT`, and `padH` to `padW`.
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
    """3-D convolution whose kernel has gaps."""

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
    """3-D full convolution, with a weight of nInputPlane x nOutputPlane x kT x kH x kW. Each pad defaults to 0."""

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
        return self.describe(*["adj"] * any(self.each("adj")), tells_bias=False)
