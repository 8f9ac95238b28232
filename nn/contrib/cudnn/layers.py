"""cudnn.torch's layers, where they differ from nn's."""

from __future__ import annotations

from nn.core import register
from nn.modules import transfer, windowed


@register("cudnn.SpatialConvolution")
class SpatialConvolution(windowed.SpatialConvolution):
    """nn's convolution, with `groups`."""

    groups: int = 1

    def group_count(self) -> int:
        return self.groups


@register("cudnn.ReLU")
class ReLU(transfer.ReLU):
    """nn's ReLU, saved without `threshold` and `val`."""

    threshold = val = 0
