"""The Module and Criterion protocol, and the base classes that every other class is written against."""

from nn.core.component import Criterion
from nn.core.container import Container
from nn.core.layer import Layer, TableLayer, ViewLayer
from nn.core.module import Module, named_modules
from nn.core.objects import TorchObject, register
from nn.core.unknown import UnknownModule

__all__ = [
    "Container",
    "Criterion",
    "Layer",
    "Module",
    "TableLayer",
    "TorchObject",
    "UnknownModule",
    "ViewLayer",
    "named_modules",
    "register",
]
