"""Softmax over the planes of each pixel, which is what the plain classes do with maps too."""

from __future__ import annotations

from nn.core import register
from nn.modules.transfer import LogSoftMax, SoftMax


@register
class SpatialSoftMax(SoftMax):
    """exp(x) over its sum across planes."""


@register
class SpatialLogSoftMax(LogSoftMax):
    """The logarithm of SpatialSoftMax."""
