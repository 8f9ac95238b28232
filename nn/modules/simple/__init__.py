"""Simple layers: linear maps, reductions, changes of shape, dropout and the like."""

from nn.modules.simple.conversion import Convert, Copy
from nn.modules.simple.dropout import Dropout, SpatialDropout, VolumetricDropout
from nn.modules.simple.extremes import Max, Min
from nn.modules.simple.linear import Linear
from nn.modules.simple.lookup import LookupTable, OneHot
from nn.modules.simple.maxout import MaxOut, Maxout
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
from nn.modules.simple.sums import Mean, Sum

__all__ = [
    "Add",
    "CAdd",
    "CMul",
    "Collapse",
    "Constant",
    "Contiguous",
    "Convert",
    "Copy",
    "Dropout",
    "GradientReversal",
    "Identity",
    "Index",
    "L1Penalty",
    "Linear",
    "LookupTable",
    "MaskedSelect",
    "Max",
    "MaxOut",
    "Maxout",
    "Mean",
    "Min",
    "Mul",
    "Narrow",
    "OneHot",
    "Padding",
    "PrintSize",
    "Replicate",
    "Reshape",
    "Select",
    "SpatialDropout",
    "Squeeze",
    "Sum",
    "Transpose",
    "Unsqueeze",
    "View",
    "VolumetricDropout",
    "ZeroGrad",
]
