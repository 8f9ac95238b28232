"""Simple layers: linear maps, reductions, changes of shape, dropout and the like."""

from nn.modules.simple.composed import CReLU, LayerNormalization
from nn.modules.simple.conversion import Convert, Copy
from nn.modules.simple.dropout import Dropout, SpatialDropout, VolumetricDropout, WhiteNoise
from nn.modules.simple.extremes import Max, Min
from nn.modules.simple.index_linear import IndexLinear
from nn.modules.simple.linear import Bilinear, Linear, LinearWeightNorm, PartialLinear
from nn.modules.simple.lookup import LookupTable, OneHot
from nn.modules.simple.maxout import MaxOut, Maxout
from nn.modules.simple.normalize import Normalize
from nn.modules.simple.padding import Padding
from nn.modules.simple.passing import Constant, GradientReversal, L1Penalty, PrintSize, ZeroGrad
from nn.modules.simple.scale import Add, CAdd, CMul, Mul
from nn.modules.simple.selection import Index, MaskedSelect, Narrow, Select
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
from nn.modules.simple.sparse_linear import SparseLinear
from nn.modules.simple.sums import Mean, Sum
from nn.modules.simple.templates import Cosine, Euclidean, Kmeans, WeightedEuclidean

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
