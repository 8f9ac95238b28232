"""Modules that take or give tables."""

from nn.modules.table.arithmetic import (
    CAddTable,
    CAddTensorTable,
    CDivTable,
    CMaxTable,
    CMinTable,
    CMulTable,
    CSubTable,
)
from nn.modules.table.criterion_table import CriterionTable
from nn.modules.table.distances import CosineDistance, DotProduct, PairwiseDistance
from nn.modules.table.joining import JoinTable, SplitTable
from nn.modules.table.products import MM, MV, MixtureTable
from nn.modules.table.structure import FlattenTable, NarrowTable, SelectTable, ZipTable, ZipTableOneToMany

__all__ = [
    "MM",
    "MV",
    "CAddTable",
    "CAddTensorTable",
    "CDivTable",
    "CMaxTable",
    "CMinTable",
    "CMulTable",
    "CSubTable",
    "CosineDistance",
    "CriterionTable",
    "DotProduct",
    "FlattenTable",
    "JoinTable",
    "MixtureTable",
    "NarrowTable",
    "PairwiseDistance",
    "SelectTable",
    "SplitTable",
    "ZipTable",
    "ZipTableOneToMany",
]
