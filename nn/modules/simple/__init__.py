"""Simple layers: linear maps, reductions, changes of shape, dropout and the like."""

from nn.modules.simple.composed import CReLU, LayerNormalization, MaxOut, Maxout
from nn.modules.simple.conversion import Convert, Copy
from nn.modules.simple.distance import Cosine, Euclidean, Kmeans, WeightedEuclidean
from nn.modules.simple.dropout import Dropout, SpatialDropout, VolumetricDropout, WhiteNoise
from nn.modules.simple.identity import Constant, GradientReversal, L1Penalty, PrintSize, ZeroGrad
from nn.modules.simple.linear import Bilinear, Linear, LinearWeightNorm, PartialLinear
from nn.modules.simple.lookup import LookupTable, OneHot
from nn.modules.simple.reductions import Max, Mean, Min, Normalize, Sum
from nn.modules.simple.scale import Add, CAdd, CMul, Mul
from nn.modules.simple.shape import (
    Collapse,
    Contiguous,
    Identity,
    Replicate,
    Reshape,
    Squeeze,
    Transpose,
    Unsqueeze,
    View,
)
from nn.modules.simple.slicing import Index, MaskedSelect, Narrow, Padding, Select
from nn.modules.simple.sparse import IndexLinear, SparseLinear

__all__ = [
    "Add",
    "Bilinear",
    "CAdd",
    "CMul",
    "CReLU",
    "Collapse",
    "Constant",
    "Contiguous",
    "Convert",
    "Copy",
    "Cosine",
    "Dropout",
    "Euclidean",
    "GradientReversal",
    "Identity",
    "Index",
    "IndexLinear",
    "Kmeans",
    "L1Penalty",
    "LayerNormalization",
    "Linear",
    "LinearWeightNorm",
    "LookupTable",
    "MaskedSelect",
    "Max",
    "MaxOut",
    "Maxout",
    "Mean",
    "Min",
    "Mul",
    "Narrow",
    "Normalize",
    "OneHot",
    "Padding",
    "PartialLinear",
    "PrintSize",
    "Replicate",
    "Reshape",
    "Select",
    "SparseLinear",
    "SpatialDropout",
    "Squeeze",
    "Sum",
    "Transpose",
    "Unsqueeze",
    "View",
    "VolumetricDropout",
    "WeightedEuclidean",
    "WhiteNoise",
    "ZeroGrad",
]
