"""What can be told of a module's input from the model's structure alone."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from nn.core import Layer, Module, ViewLayer
from nn.graph import gModule
from nn.modules import simple
from nn.modules.containers import Concat, Sequential
from nn.modules.transfer.elementwise import Activation
from nn.t7.traverse import walk
from nn.torch import Tensor


class Wiring:
    """Knows which module feeds which, wherever nothing else reads the same output."""

    def __init__(self, root: Any) -> None:
        self._feeders: dict[Module, Module | None] = {}
        self._openers: dict[Module, Module] = {}
        self._inside: set[Module] = set()
        for item in walk(root):
            if isinstance(item, Module):
                self._inside.update(child for _, child in item.children())
            if type(item) is Sequential and item.modules:
                self._openers[item.modules[0]] = item
                self._feeders.update((second, first) for first, second in pairwise(item.modules))
            elif isinstance(item, gModule):
                for node in item.forwardnodes:
                    reader = node.children_[1].data if node.children_.get(1) and not node.children_.get(2) else None
                    if reader and reader.module is not None and not reader.mapindex.get(2):
                        self._feeders[reader.module] = node.data.module

    def _outermost(self, module: Module) -> Module:
        """The largest row of modules that begins with this one."""
        for _ in self._openers:  # not for ever, since a damaged model may contain itself
            if module not in self._openers:
                break
            module = self._openers[module]
        return module

    def _feeder(self, module: Module) -> Any:
        """The module whose output only this one reads, or None if there is no telling."""
        feeder = self._feeders.get(self._outermost(module))
        for _ in self._openers:
            if type(feeder) is not Sequential or not feeder.modules:
                break
            feeder = feeder.modules[-1]
        return feeder

    def _upstream(self, module: Module) -> list[Any]:
        """The module's feeder, that one's feeder, and so on."""
        chain = [module]
        while (feeder := self._feeder(chain[-1])) is not None and feeder not in chain:
            chain.append(feeder)
        return chain[1:]

    def owns_input(self, module: Module) -> bool:
        """Whether the module may overwrite its input without any other noticing."""
        for feeder in self._upstream(module):
            if not (isinstance(feeder, ViewLayer) or getattr(feeder, "inplace", None)):
                return isinstance(feeder, (Layer, Concat))
            module = feeder
        return self._outermost(module) not in self._inside

    def takes_vectors(self, module: Module) -> bool:
        """Whether the input of a module that keeps its shape is a vector or a batch of them."""
        if isinstance(module.output, Tensor) and module.output.dim() in (1, 2):
            return True
        for feeder in self._upstream(module):
            if isinstance(feeder, (simple.View, simple.Reshape)):
                return len(feeder.size) == 1
            if not isinstance(feeder, (Activation, simple.Dropout)):
                return isinstance(feeder, simple.Linear) or getattr(feeder, "nDim", None) == 2
        return False
