"""The criteria of torch/nn."""

from nn.criteria.classification import *
from nn.criteria.combined import *
from nn.criteria.embedding import *
from nn.criteria.pointwise import *
