"""The .t7 format: bytes to plain values and back. Nothing here knows an nn class."""

from nn.t7.encoding import layout
from nn.t7.reader import load
from nn.t7.values import BooleanKey, Function, Record, Table

__all__ = ["BooleanKey", "Function", "Record", "Table", "layout", "load"]
