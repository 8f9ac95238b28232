"""Temporal, spatial and volumetric layers."""

from nn.modules.windowed import tables as tables
from nn.modules.windowed.adaptive_pooling import *
from nn.modules.windowed.convolution import *
from nn.modules.windowed.map_convolution import *
from nn.modules.windowed.max_pooling import *
from nn.modules.windowed.normalization import *
from nn.modules.windowed.pooling import *
from nn.modules.windowed.resizing import *
from nn.modules.windowed.spatial_convolution import *
