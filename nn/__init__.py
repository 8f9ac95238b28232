"""Lua Torch7's nn in Python: loads any .t7, computes Lua's numbers, and migrates the model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nn import _moved, core, ops, t7, torch, utils  # noqa: F401 (_moved is there for its finder)
from nn._version import __version__
from nn.core import Container, Criterion, Layer, Module, TableLayer, UnknownModule, ViewLayer, register
from nn.errors import (
    ArgumentError,
    DeviceError,
    Error,
    ExportError,
    FormatError,
    MissingPackageError,
    RangeError,
    ShapeError,
    TypeMismatchError,
    UnsupportedError,
)
from nn.io import *

if TYPE_CHECKING:
    from nn import export, image, inspection, lua, optim, testing
    from nn.catalogue import *

# The public names, which keep working from release to release. Those of a subpackage are in its own `__all__`.
__all__ = [
    "Abs", "AbsCriterion", "AdaptiveInstanceNormalization", "Add", "AddConstant", "AffineGridGeneratorBHWD",
    "AffineTransformMatrixGenerator", "ArgMax", "ArgumentError", "BCECriterion", "BatchNormalization", "BiSequencer",
    "BiSequencerLM", "Bilinear", "BilinearSamplerBHWD", "BinaryClassReward", "Bottle", "CAdd", "CAddTable",
    "CAddTensorTable", "CDivTable", "CMaxTable", "CMinTable", "CMul", "CMulTable", "CReLU", "CSubTable",
    "CategoricalEntropy", "Clamp", "ClassNLLCriterion", "ClassSimplexCriterion", "Clip", "Collapse", "Concat",
    "ConcatTable", "Constant", "Container", "Contiguous", "Convert", "Copy", "CopyGrad", "Cosine", "CosineDistance",
    "CosineEmbeddingCriterion", "Criterion", "CriterionTable", "CrossEntropyCriterion", "DataParallelTable",
    "Decorator", "DepthConcat", "DeviceError", "DistKLDivCriterion", "DistanceRatioCriterion", "DontCast", "DotProduct",
    "Dropout", "ELU", "Error", "Euclidean", "Exp", "ExpandAs", "ExplicitState", "ExportError", "FastLSTM",
    "FeatureLPPooling", "FireModule", "FlattenTable", "FormatError", "GPU", "GRU", "GatedLinearUnit", "GenNoise",
    "GradientReversal", "GramMatrix", "HardShrink", "HardTanh", "HingeEmbeddingCriterion", "Identity", "Inception",
    "Index", "IndexLinear", "InstanceNormalization", "Jacobian", "JoinTable", "JustElement", "JustTable", "Kmeans",
    "L1Cost", "L1HingeEmbeddingCriterion", "L1Penalty", "L2Normalize", "LSTM", "LanguageModel", "Layer",
    "LayerNormalization", "LeakyReLU", "Linear", "LinearNoBias", "LinearRNN", "LinearWeightNorm", "Log", "LogSigmoid",
    "LogSoftMax", "LookupRNN", "LookupTable", "LookupTableMaskZero", "MM", "MSECriterion", "MV", "MapTable",
    "MarginCriterion", "MarginRankingCriterion", "MaskZero", "MaskZeroCriterion", "MaskedSelect", "Max", "MaxOut",
    "Maxout", "Mean", "Min", "MissingPackageError", "MixtureTable", "Module", "ModuleCriterion", "ModuleFromCriterion",
    "MuFuRu", "Mul", "MulConstant", "MultiCriterion", "MultiLabelMarginCriterion", "MultiLabelSoftMarginCriterion",
    "MultiMarginCriterion", "NCECriterion", "NCEModule", "NaN", "Narrow", "NarrowTable", "Node", "NoiseFill",
    "NormStabilizer", "Normalize", "OneHot", "PReLU", "Padding", "PairwiseDistance", "Parallel", "ParallelCriterion",
    "ParallelTable", "PartialLinear", "PixelShuffle", "Power", "PrintSize", "Profile", "RReLU", "RangeError", "ReLU",
    "ReLU6", "RecGRU", "RecLSTM", "Rectifier", "Recurrence", "Recurrent", "RecurrentAttention", "Recursor",
    "ReinforceBernoulli", "ReinforceCategorical", "ReinforceGamma", "ReinforceNormal", "Repeater", "RepeaterCriterion",
    "Replicate", "Reshape", "ReverseSequence", "ReverseTable", "ReverseUnreverse", "SAdd", "Select", "SelectTable",
    "SeqBGRU", "SeqBLSTM", "SeqBRNN", "SeqGRU", "SeqLSTM", "SeqLSTMP", "SeqReverseSequence", "Sequencer",
    "SequencerCriterion", "Sequential", "Serial", "ShapeError", "ShaveImage", "Sigmoid", "SmoothL1Criterion",
    "SoftMarginCriterion", "SoftMax", "SoftMin", "SoftPlus", "SoftShrink", "SoftSign", "SparseJacobian", "SparseLinear",
    "SpatialAdaptiveAveragePooling", "SpatialAdaptiveMaxPooling", "SpatialAutoCropMSECriterion",
    "SpatialAveragePooling", "SpatialBatchNormalization", "SpatialCircularPadding", "SpatialClassNLLCriterion",
    "SpatialClassifier", "SpatialConstDiagonal", "SpatialContrastiveNormalization", "SpatialConvolution",
    "SpatialConvolutionCUDA", "SpatialConvolutionLocal", "SpatialConvolutionMM", "SpatialConvolutionMap",
    "SpatialCrossMapLRN", "SpatialDepthWiseConvolution", "SpatialDilatedConvolution", "SpatialDilatedMaxPooling",
    "SpatialDivisiveNormalization", "SpatialDownSampling", "SpatialDropout", "SpatialFeatNormalization",
    "SpatialFractionalMaxPooling", "SpatialFullConvolution", "SpatialFullConvolutionMap", "SpatialGlimpse",
    "SpatialLPPooling", "SpatialLinear", "SpatialLogSoftMax", "SpatialMaxPooling", "SpatialMaxPoolingCUDA",
    "SpatialMaxUnpooling", "SpatialNormalization", "SpatialPadding", "SpatialReSampling", "SpatialReSamplingEx",
    "SpatialReflectionPadding", "SpatialRegionDropout", "SpatialReplicationPadding", "SpatialSoftMax",
    "SpatialSubSampling", "SpatialSubtractiveNormalization", "SpatialSymmetricPadding", "SpatialUniformCrop",
    "SpatialUpSampling", "SpatialUpSamplingBilinear", "SpatialUpSamplingNearest", "SpatialZeroPadding", "SplitTable",
    "Sqrt", "Square", "Squeeze", "StepGRU", "StepLSTM", "StochasticGradient", "StockCopy", "Sum", "TVLoss",
    "TableLayer", "Tanh", "TanhShrink", "TemporalAdapter", "TemporalConvolution", "TemporalCrossEntropyCriterion",
    "TemporalDynamicKMaxPooling", "TemporalMaxPooling", "TemporalRowConvolution", "TemporalSubSampling", "Threshold",
    "TotalDropout", "TotalVariation", "Transpose", "TrimZero", "TypeMismatchError", "UnknownModule", "Unsqueeze",
    "UnsupportedError", "UpSampling", "VRClassReward", "VanillaRNN", "VariableLength", "View", "ViewLayer",
    "VolumetricAveragePooling", "VolumetricBatchNormalization", "VolumetricConvolution", "VolumetricDilatedConvolution",
    "VolumetricDilatedMaxPooling", "VolumetricDropout", "VolumetricFractionalMaxPooling", "VolumetricFullConvolution",
    "VolumetricMaxPooling", "VolumetricMaxUnpooling", "VolumetricReplicationPadding", "WeightNorm", "WeightedEuclidean",
    "WeightedMSECriterion", "WhiteNoise", "ZeroGrad", "ZipTable", "ZipTableOneToMany", "__version__", "contrib",
    "cudnn", "export", "find_networks", "gModule", "image", "inn", "inspection", "load", "lua", "nest", "nngraph",
    "ops", "optim", "pick_network", "register", "save", "t7", "tables", "testing", "to_stock", "torch", "utils", "w2nn",
]  # fmt: skip


def _loaded(name: str) -> Any:
    """Defining three hundred classes would double the time of `import nn`, so that waits for the first use of one."""
    if name not in __all__:
        raise AttributeError(f"module 'nn' has no attribute {name!r}")
    if name in ("export", "image", "inspection", "lua", "optim", "testing"):
        return import_module(f"nn.{name}")
    return globals().setdefault(name, getattr(import_module("nn.catalogue"), name))


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # or an editor would accept any misspelt name
    __getattr__ = _loaded

core.component.Component._make_node = lambda component, inputs: _loaded("Node").of(component, inputs)
