"""cudnn.torch's pooling."""

from __future__ import annotations

from collections.abc import Sequence

from nn import ops
from nn.core import register
from nn.modules.windowed.base import Windowed
from nn.modules.windowed.max_pooling import MaxPooling
from nn.modules.windowed.pooling import AveragePooling, Pooling
from nn.ops.window import Rounding
from nn.torch import LongStorage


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
    """2-D max pooling."""


@register("cudnn.SpatialAveragePooling")
class SpatialAveragePooling(PlanarPooling, AveragePooling):
    """2-D average pooling that counts the padding, whatever `divide` and `count_include_pad` say."""


@register("cudnn.VolumetricMaxPooling")
class VolumetricMaxPooling(VolumePooling, MaxPooling):
    """3-D max pooling."""

    size_fields = ("itime", "iheight", "iwidth")


@register("cudnn.VolumetricAveragePooling")
class VolumetricAveragePooling(VolumePooling, AveragePooling):
    """3-D average pooling that counts the padding."""
