"""For the classes that assemble a network of other modules."""

from __future__ import annotations

from functools import reduce
from typing import Any

from nn.core import Module
from nn.modules.containers import ConcatTable, Decorator, ParallelTable, Sequential


class Block(Decorator):
    """A decorator around a network that its constructor builds. Its other fields only describe that network."""

    def children(self) -> list[tuple[Any, Any]]:
        return list(enumerate(self.modules, 1))


def sequential(*modules: Module) -> Sequential:
    return reduce(Sequential.add, modules, Sequential())


def concat_table(*modules: Module) -> ConcatTable:
    return reduce(ConcatTable.add, modules, ConcatTable())


def parallel_table(*modules: Module) -> ParallelTable:
    return reduce(ParallelTable.add, modules, ParallelTable())
