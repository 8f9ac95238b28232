"""Containers and decorators."""

from nn.modules.containers.branches import ConcatTable, ParallelTable
from nn.modules.containers.decorators import Bottle, Decorator
from nn.modules.containers.sequential import Sequential

__all__ = [
    "Bottle",
    "ConcatTable",
    "Decorator",
    "ParallelTable",
    "Sequential",
]
