"""Temporal, spatial and volumetric layers."""

from nn.modules.windowed import tables
from nn.modules.windowed.batch_norm import BatchNormalization, SpatialBatchNormalization, VolumetricBatchNormalization
from nn.modules.windowed.local_convolution import SpatialConvolutionLocal
from nn.modules.windowed.local_norm import (
    SpatialContrastiveNormalization,
    SpatialCrossMapLRN,
    SpatialDivisiveNormalization,
    SpatialSubtractiveNormalization,
)
from nn.modules.windowed.lp_pooling import FeatureLPPooling, SpatialLPPooling
from nn.modules.windowed.map_convolution import SpatialConvolutionMap, SpatialFullConvolutionMap
from nn.modules.windowed.max_pooling import (
    SpatialDilatedMaxPooling,
    SpatialMaxPooling,
    SpatialMaxUnpooling,
    TemporalMaxPooling,
    VolumetricDilatedMaxPooling,
    VolumetricMaxPooling,
    VolumetricMaxUnpooling,
)
from nn.modules.windowed.padding import (
    SpatialReflectionPadding,
    SpatialReplicationPadding,
    SpatialZeroPadding,
    VolumetricReplicationPadding,
)
from nn.modules.windowed.pooling import SpatialAveragePooling, VolumetricAveragePooling
from nn.modules.windowed.region_pooling import (
    SpatialAdaptiveAveragePooling,
    SpatialAdaptiveMaxPooling,
    SpatialFractionalMaxPooling,
    TemporalDynamicKMaxPooling,
    VolumetricFractionalMaxPooling,
)
from nn.modules.windowed.softmax import SpatialLogSoftMax, SpatialSoftMax
from nn.modules.windowed.spatial_convolution import (
    SpatialConvolution,
    SpatialConvolutionMM,
    SpatialDepthWiseConvolution,
    SpatialDilatedConvolution,
    SpatialFullConvolution,
)
from nn.modules.windowed.subsampling import SpatialSubSampling, TemporalSubSampling
from nn.modules.windowed.temporal_convolution import TemporalConvolution, TemporalRowConvolution
from nn.modules.windowed.upsampling import PixelShuffle, SpatialUpSamplingBilinear, SpatialUpSamplingNearest, UpSampling
from nn.modules.windowed.volumetric_convolution import (
    VolumetricConvolution,
    VolumetricDilatedConvolution,
    VolumetricFullConvolution,
)

__all__ = [
    "BatchNormalization",
    "FeatureLPPooling",
    "PixelShuffle",
    "SpatialAdaptiveAveragePooling",
    "SpatialAdaptiveMaxPooling",
    "SpatialAveragePooling",
    "SpatialBatchNormalization",
    "SpatialContrastiveNormalization",
    "SpatialConvolution",
    "SpatialConvolutionLocal",
    "SpatialConvolutionMM",
    "SpatialConvolutionMap",
    "SpatialCrossMapLRN",
    "SpatialDepthWiseConvolution",
    "SpatialDilatedConvolution",
    "SpatialDilatedMaxPooling",
    "SpatialDivisiveNormalization",
    "SpatialFractionalMaxPooling",
    "SpatialFullConvolution",
    "SpatialFullConvolutionMap",
    "SpatialLPPooling",
    "SpatialLogSoftMax",
    "SpatialMaxPooling",
    "SpatialMaxUnpooling",
    "SpatialReflectionPadding",
    "SpatialReplicationPadding",
    "SpatialSoftMax",
    "SpatialSubSampling",
    "SpatialSubtractiveNormalization",
    "SpatialUpSamplingBilinear",
    "SpatialUpSamplingNearest",
    "SpatialZeroPadding",
    "TemporalConvolution",
    "TemporalDynamicKMaxPooling",
    "TemporalMaxPooling",
    "TemporalRowConvolution",
    "TemporalSubSampling",
    "UpSampling",
    "VolumetricAveragePooling",
    "VolumetricBatchNormalization",
    "VolumetricConvolution",
    "VolumetricDilatedConvolution",
    "VolumetricDilatedMaxPooling",
    "VolumetricFractionalMaxPooling",
    "VolumetricFullConvolution",
    "VolumetricMaxPooling",
    "VolumetricMaxUnpooling",
    "VolumetricReplicationPadding",
    "tables",
]
