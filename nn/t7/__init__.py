"""The .t7 format: bytes to plain values and back. Nothing here knows an nn class."""

from nn.t7.encoding import Encoding
from nn.t7.layouts import layout
from nn.t7.reader import Document, load, read
from nn.t7.values import BooleanKey, Function, Record, Table
from nn.t7.writer import save

__all__ = [
    "BooleanKey",
    "Document",
    "Encoding",
    "Function",
    "Record",
    "Table",
    "layout",
    "load",
    "read",
    "save",
]
