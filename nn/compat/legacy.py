"""The classes of PyTorch 0.4's `torch.legacy.nn`, for `isinstance` and for editing a loaded model.

They take Lua's arguments, but for dimensions and indices, which count from 0. A new module is of floats.
"""

from __future__ import annotations

from typing import Any

import nn.catalogue  # noqa: F401 (it registers the classes that do the work)
from nn import core
from nn.compat.objects import Builtin
from nn.core.objects import class_for

_NAMES = """
    Abs AbsCriterion Add AddConstant BCECriterion BatchNormalization Bilinear CAddTable CDivTable CMul CMulTable
    CSubTable Clamp ClassNLLCriterion ClassSimplexCriterion Concat ConcatTable Contiguous Copy Cosine CosineDistance
    CosineEmbeddingCriterion CriterionTable CrossEntropyCriterion DepthConcat DistKLDivCriterion DotProduct Dropout ELU
    Euclidean Exp FlattenTable GradientReversal HardShrink HardTanh HingeEmbeddingCriterion Identity Index JoinTable
    L1Cost L1HingeEmbeddingCriterion L1Penalty LeakyReLU Linear Log LogSigmoid LogSoftMax LookupTable MM MSECriterion MV
    MarginCriterion MarginRankingCriterion MaskedSelect Max Mean Min MixtureTable Mul MulConstant MultiCriterion
    MultiLabelMarginCriterion MultiLabelSoftMarginCriterion MultiMarginCriterion Narrow NarrowTable Normalize PReLU
    Padding PairwiseDistance Parallel ParallelCriterion ParallelTable PartialLinear Power RReLU ReLU ReLU6 Replicate
    Reshape Select SelectTable Sequential Sigmoid SmoothL1Criterion SoftMarginCriterion SoftMax SoftMin SoftPlus
    SoftShrink SoftSign SpatialAdaptiveMaxPooling SpatialAveragePooling SpatialBatchNormalization
    SpatialClassNLLCriterion SpatialContrastiveNormalization SpatialConvolution SpatialConvolutionLocal
    SpatialConvolutionMap SpatialCrossMapLRN SpatialDilatedConvolution SpatialDivisiveNormalization SpatialDropout
    SpatialFractionalMaxPooling SpatialFullConvolution SpatialFullConvolutionMap SpatialLPPooling SpatialMaxPooling
    SpatialMaxUnpooling SpatialReflectionPadding SpatialReplicationPadding SpatialSoftMax SpatialSubSampling
    SpatialSubtractiveNormalization SpatialUpSamplingNearest SpatialZeroPadding SplitTable Sqrt Square Squeeze Sum Tanh
    TanhShrink TemporalConvolution TemporalMaxPooling TemporalSubSampling Threshold Transpose Unsqueeze View
    VolumetricAveragePooling VolumetricBatchNormalization VolumetricConvolution VolumetricDropout
    VolumetricFullConvolution VolumetricMaxPooling VolumetricMaxUnpooling VolumetricReplicationPadding WeightedEuclidean
    WeightedMSECriterion
"""
_PARENTS = {
    "Clamp": "HardTanh",
    "Mean": "Sum",
    "ReLU": "Threshold",
    "SpatialBatchNormalization": "BatchNormalization",
    "SpatialDilatedConvolution": "SpatialConvolution",
    "SpatialLPPooling": "Sequential",
    "VolumetricBatchNormalization": "BatchNormalization",
}


class Module(Builtin):
    """A module. Its fields are attributes."""


class Criterion(Builtin):
    """A criterion. Its fields are attributes."""


class Container(Module):
    """A module that holds a list of `modules`."""

    def add(self, module: Any) -> Container:
        """Appends a module, and returns this container."""
        self.modules.append(module)
        return self

    def size(self) -> int:
        """How many modules it holds."""
        return len(self.modules)

    def __len__(self) -> int:
        return len(self.modules)

    def __bool__(self) -> bool:
        return True


def _class_named(name: str) -> type[Builtin]:
    if f"nn.{name}" not in Builtin.classes:
        ours: Any = class_for(f"nn.{name}", {})
        base = Criterion if issubclass(ours, core.Criterion) else Module
        base = Container if issubclass(ours, core.Container) else base
        type(name, (_class_named(_PARENTS[name]) if name in _PARENTS else base,), {"__module__": __name__})
    return Builtin.classes[f"nn.{name}"]


globals().update({name: _class_named(name) for name in _NAMES.split()})


def __getattr__(name: str) -> Any:  # which also tells a type checker that there are further names
    raise AttributeError(f"torch.legacy.nn had no {name!r}")
