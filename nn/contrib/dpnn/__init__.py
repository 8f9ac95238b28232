"""The classes of Element-Research's dpnn that are not recurrent."""

from nn.contrib.dpnn.blocks import FireModule, Inception, Serial
from nn.contrib.dpnn.layers import (
    ArgMax,
    Clip,
    ReverseTable,
    SpatialFeatNormalization,
    SpatialRegionDropout,
    SpatialUniformCrop,
    TotalDropout,
)

__all__ = [
    "ArgMax",
    "Clip",
    "FireModule",
    "Inception",
    "ReverseTable",
    "Serial",
    "SpatialFeatNormalization",
    "SpatialRegionDropout",
    "SpatialUniformCrop",
    "TotalDropout",
]
