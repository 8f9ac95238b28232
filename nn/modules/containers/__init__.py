"""Containers and decorators."""

from nn.modules.containers.branches import *
from nn.modules.containers.decorators import *
from nn.modules.containers.sequential import *
from nn.modules.containers.weight_norm import *
