"""Containers in one expression."""

from __future__ import annotations

from functools import reduce

from nn.core import Module
from nn.modules.containers import ConcatTable, ParallelTable, Sequential


def chain(*modules: Module) -> Sequential:
    return reduce(Sequential.add, modules, Sequential())


def fan(*modules: Module) -> ConcatTable:
    return reduce(ConcatTable.add, modules, ConcatTable())


def abreast(*modules: Module) -> ParallelTable:
    return reduce(ParallelTable.add, modules, ParallelTable())
