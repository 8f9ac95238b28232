"""Containers and decorators."""

from nn.modules.containers.branches import ConcatTable, ParallelTable
from nn.modules.containers.concat import Concat, DepthConcat, Parallel
from nn.modules.containers.decorators import Bottle, Decorator
from nn.modules.containers.map_table import MapTable
from nn.modules.containers.monitors import NaN, Profile
from nn.modules.containers.placement import GPU, DontCast
from nn.modules.containers.sequential import Sequential
from nn.modules.containers.weight_norm import WeightNorm

__all__ = [
    "GPU",
    "Bottle",
    "Concat",
    "ConcatTable",
    "Decorator",
    "DepthConcat",
    "DontCast",
    "MapTable",
    "NaN",
    "Parallel",
    "ParallelTable",
    "Profile",
    "Sequential",
    "WeightNorm",
]
