"""Modules that take or give tables."""

from nn.modules.table.arithmetic import CAddTable
from nn.modules.table.structure import JoinTable, SelectTable, SplitTable

__all__ = [
    "CAddTable",
    "JoinTable",
    "SelectTable",
    "SplitTable",
]
