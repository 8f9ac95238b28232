"""Modules that take or give tables."""

from nn.modules.table.arithmetic import *
from nn.modules.table.distances import *
from nn.modules.table.structure import *
