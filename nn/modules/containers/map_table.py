"""One module, applied to every entry of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from nn.core import Module, register
from nn.core.container import indented
from nn.core.nested import sequence
from nn.errors import ArgumentError, Error
from nn.modules.arguments import flag, integer
from nn.modules.containers.branches import Branches
from nn.ops.dispatch import RECORDER
from nn.t7.traverse import copy_graph
from nn.torch import Tensor

M = TypeVar("M", bound="MapTable")

_SHARED_FIELDS = ("weight", "bias", "gradWeight", "gradBias")


@register
class MapTable(Branches):
    """Runs a copy of `module` on each entry. The copies are made on demand, and share parameters if `shared`."""

    defaults = {"shared": True}
    module: Any = None

    def __init__(self, module: Module | None = None, shared: bool | None = True) -> None:
        super().__init__()
        self.shared = flag(self, "shared", shared, True)
        self.sharedparams = list(_SHARED_FIELDS)
        self.output, self.gradInput = [], []
        if module is not None:
            self.add(module)

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        if "sharedparams" not in self:
            self.sharedparams = list(_SHARED_FIELDS)

    def add(self: M, module: Module) -> M:
        if self.module is not None:
            raise ArgumentError("MapTable holds a single module, and has one already")
        self.module = self.checked(module)
        self.modules[:1] = [module]
        return self

    def resize(self: M, n: int) -> M:
        """Makes or drops copies, so that there are `n` modules."""
        n = integer(self, "n", n)
        self._extend(n)
        del self.modules[n:]
        return self

    def _extend(self, count: int) -> None:
        if self.module is None:
            raise Error("has no module to apply: call add first")
        self.modules[:1] = [self.module]
        self.modules += [self._copy() for _ in range(count - len(self.modules))]

    def _copy(self) -> Any:
        if RECORDER.get() is not None:  # cells have no storage to share, and their clones read the same constants
            return copy_graph(self.module, lambda value: value.clone() if isinstance(value, Tensor) else value)
        return self.module.clone(*self.sharedparams) if self.shared else self.module.clone()

    def inputs(self, input: Any) -> list[Any]:
        items = sequence(input)
        self._extend(len(items))
        return items

    def join_outputs(self, outputs: list[Any]) -> Any:
        return outputs

    def join_gradients(self, input: Any, gradients: Iterable[Any]) -> Any:
        return list(gradients)

    def _owners(self) -> list[Module]:
        """The modules whose parameters are their own."""
        owners: list[Module] = self.modules[:1] if self.shared else self.modules
        return owners

    def zeroGradParameters(self) -> None:
        for module in self._owners():
            module.zeroGradParameters()

    def updateParameters(self, learningRate: float) -> None:
        for module in self._owners():
            module.updateParameters(learningRate)

    def clearState(self: M) -> M:
        del self.modules[1:]
        return super().clearState()

    def replace_children(self, callback: Callable[[Module], Module]) -> None:
        if self.shared:  # copies that were replaced one by one would no longer share
            del self.modules[1:]
        super().replace_children(callback)
        self.module = self.modules[0] if self.modules else self.module

    def __str__(self) -> str:
        body = " " if self.module is None else f"\n  {indented(self.module, ' ' * 8)}\n"
        return f"{self.typename()} {{{body}}}"
