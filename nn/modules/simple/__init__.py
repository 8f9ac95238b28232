"""Simple layers: linear maps, reductions, changes of shape, dropout and the like."""

from nn.modules.simple.dropout import Dropout, SpatialDropout, VolumetricDropout
from nn.modules.simple.extremes import Max, Min
from nn.modules.simple.linear import Linear
from nn.modules.simple.maxout import MaxOut, Maxout
from nn.modules.simple.padding import Padding
from nn.modules.simple.scale import CMul
from nn.modules.simple.shape import Contiguous, Identity, Replicate, Transpose, View

__all__ = [
    "CMul",
    "Contiguous",
    "Dropout",
    "Identity",
    "Linear",
    "Max",
    "MaxOut",
    "Maxout",
    "Min",
    "Padding",
    "Replicate",
    "SpatialDropout",
    "Transpose",
    "View",
    "VolumetricDropout",
]
