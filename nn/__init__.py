"""Lua Torch7's nn in Python: loads any .t7, computes Lua's numbers, and migrates the model."""

from importlib import import_module
from typing import Any

from nn import contrib, ops, t7, torch, utils
from nn import graph as nngraph
from nn._version import __version__
from nn.contrib import *
from nn.contrib.recurrent import *
from nn.core import Container, Criterion, Layer, Module, TableLayer, UnknownModule, ViewLayer, register
from nn.criteria import *
from nn.errors import (
    ArgumentError,
    DeviceError,
    Error,
    ExportError,
    FormatError,
    MissingPackageError,
    RangeError,
    ShapeError,
    TypeMismatchError,
    UnsupportedError,
)
from nn.graph import *
from nn.io import *
from nn.modules.containers import *
from nn.modules.simple import *
from nn.modules.table import *
from nn.modules.transfer import *
from nn.modules.windowed import *
from nn.training import *


def __getattr__(name: str) -> Any:
    if name in ("export", "testing"):
        return import_module(f"nn.{name}")
    raise AttributeError(f"module 'nn' has no attribute {name!r}")
