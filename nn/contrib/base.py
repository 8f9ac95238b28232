"""The base classes that several packages' layers share, and builders of the networks inside them."""

from __future__ import annotations

from functools import reduce
from typing import Any

from nn.core import Layer, Module
from nn.modules.containers import ConcatTable, Decorator, ParallelTable, Sequential


class BufferedLayer(Layer):
    """A layer that in Lua goes backward partly from buffers of the forward pass, and partly from the input.

    The two differ once a later in-place layer has overwritten the input. So the `x` of a backward pass is a pair: the
    input as the forward pass saw it, and as it is now.
    """

    remembers_input = True

    def backward_arrays(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        seen, grad = super().backward_arrays(input, gradOutput)
        return (seen, self.read(input)), grad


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
