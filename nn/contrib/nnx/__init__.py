"""The layers of nnx that early models hold."""

from nn.contrib.nnx.layers import SpatialClassifier, SpatialLinear, SpatialNormalization, SpatialPadding
from nn.contrib.nnx.resampling import SpatialDownSampling, SpatialReSampling, SpatialReSamplingEx, SpatialUpSampling

__all__ = [
    "SpatialClassifier",
    "SpatialDownSampling",
    "SpatialLinear",
    "SpatialNormalization",
    "SpatialPadding",
    "SpatialReSampling",
    "SpatialReSamplingEx",
    "SpatialUpSampling",
]
