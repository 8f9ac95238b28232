"""Simple layers: linear maps, reductions, changes of shape, dropout and the like."""

from nn.modules.simple.composed import *
from nn.modules.simple.conversion import *
from nn.modules.simple.distance import *
from nn.modules.simple.dropout import *
from nn.modules.simple.identity import *
from nn.modules.simple.linear import *
from nn.modules.simple.lookup import *
from nn.modules.simple.reductions import *
from nn.modules.simple.scale import *
from nn.modules.simple.shape import *
from nn.modules.simple.slicing import *
from nn.modules.simple.sparse import *
