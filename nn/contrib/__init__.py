"""Classes from packages other than nn and nngraph, a file or a package for each origin."""

from nn.contrib import cudnn, inn, w2nn
from nn.contrib.cunn import DataParallelTable
from nn.contrib.dpnn import (
    ArgMax,
    Clip,
    FireModule,
    Inception,
    ReverseTable,
    Serial,
    SpatialFeatNormalization,
    SpatialRegionDropout,
    SpatialUniformCrop,
    TotalDropout,
)
from nn.contrib.inn import SpatialConstDiagonal, SpatialSymmetricPadding
from nn.contrib.legacy import L2Normalize, Rectifier, SpatialConvolutionCUDA, SpatialMaxPoolingCUDA
from nn.contrib.nce import NCECriterion, NCEModule
from nn.contrib.nnx import (
    SpatialClassifier,
    SpatialDownSampling,
    SpatialLinear,
    SpatialNormalization,
    SpatialPadding,
    SpatialReSampling,
    SpatialReSamplingEx,
    SpatialUpSampling,
)
from nn.contrib.reinforce import (
    BinaryClassReward,
    CategoricalEntropy,
    ReinforceBernoulli,
    ReinforceCategorical,
    ReinforceGamma,
    ReinforceNormal,
    VRClassReward,
)
from nn.contrib.stn import AffineGridGeneratorBHWD, AffineTransformMatrixGenerator, BilinearSamplerBHWD
from nn.contrib.stock import StockCopy, to_stock
from nn.contrib.style_transfer import (
    AdaptiveInstanceNormalization,
    GenNoise,
    GramMatrix,
    InstanceNormalization,
    NoiseFill,
    ShaveImage,
    SpatialCircularPadding,
    TotalVariation,
    TVLoss,
)

__all__ = [
    "AdaptiveInstanceNormalization", "AffineGridGeneratorBHWD", "AffineTransformMatrixGenerator", "ArgMax",
    "BilinearSamplerBHWD", "BinaryClassReward", "CategoricalEntropy", "Clip", "DataParallelTable", "FireModule",
    "GenNoise", "GramMatrix", "Inception", "InstanceNormalization", "L2Normalize", "NCECriterion", "NCEModule",
    "NoiseFill", "Rectifier", "ReinforceBernoulli", "ReinforceCategorical", "ReinforceGamma", "ReinforceNormal",
    "ReverseTable", "Serial", "ShaveImage", "SpatialCircularPadding", "SpatialClassifier", "SpatialConstDiagonal",
    "SpatialConvolutionCUDA", "SpatialDownSampling", "SpatialFeatNormalization", "SpatialLinear",
    "SpatialMaxPoolingCUDA", "SpatialNormalization", "SpatialPadding", "SpatialReSampling", "SpatialReSamplingEx",
    "SpatialRegionDropout", "SpatialSymmetricPadding", "SpatialUniformCrop", "SpatialUpSampling", "StockCopy", "TVLoss",
    "TotalDropout", "TotalVariation", "VRClassReward", "cudnn", "inn", "to_stock", "w2nn",
]  # fmt: skip
