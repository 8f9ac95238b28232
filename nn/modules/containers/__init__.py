"""Containers and decorators."""

from nn.modules.containers.branches import Concat, ConcatTable, DepthConcat, MapTable, Parallel, ParallelTable
from nn.modules.containers.decorators import GPU, Bottle, Decorator, DontCast, NaN, Profile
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
