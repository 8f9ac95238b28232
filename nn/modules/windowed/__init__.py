"""Temporal, spatial and volumetric layers."""

from nn.modules.windowed.batch_norm import (
    BatchNormalization,
    SpatialBatchNormalization,
    VolumetricBatchNormalization,
)
from nn.modules.windowed.convolution import (
    SpatialConvolution,
    SpatialDilatedConvolution,
    SpatialFullConvolution,
)
from nn.modules.windowed.pooling import SpatialMaxPooling, SpatialMaxUnpooling

__all__ = [
    "BatchNormalization",
    "SpatialBatchNormalization",
    "SpatialConvolution",
    "SpatialDilatedConvolution",
    "SpatialFullConvolution",
    "SpatialMaxPooling",
    "SpatialMaxUnpooling",
    "VolumetricBatchNormalization",
]
