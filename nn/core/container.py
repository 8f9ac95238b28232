"""Modules that run other modules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from nn.core.module import Module
from nn.core.objects import register
from nn.errors import ArgumentError, TypeMismatchError
from nn.torch import Tensor
from nn.torch.storage import position

C = TypeVar("C", bound="Container")


@register
class Container(Module):
    """Holds `modules`, and passes on to each what concerns it. Subclasses say how they are run.

    Shape: whatever the subclass takes -> whatever it gives.
    """

    modules: list[Module]

    def __init__(self) -> None:
        super().__init__()
        self.modules = []

    def add(self: C, module: Module) -> C:
        """Appends a module, and returns this container.

        Args:
            module: Any module.
        """
        self.modules.append(self.checked(module))
        return self

    def checked(self, module: Module) -> Module:
        if not isinstance(module, Module):
            raise TypeMismatchError(f"{self.label()} holds modules, got {module!r}")
        return module

    def get(self, index: int) -> Module:
        """The module at a position.

        Args:
            index: Counted from 1.
        """
        return self.modules[position(index, len(self.modules), "module")]

    def size(self) -> int:
        """How many modules it holds."""
        return len(self.modules)

    def __len__(self) -> int:
        return len(self.modules)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Module]:
        yield from self.modules

    def applyToModules(self, function: Callable[[Module], Any]) -> None:
        for module in self.modules:
            function(module)

    def parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        pairs: list[Any] = [module.parameters() or ([], []) for module in self.modules]
        return [w for weights, _ in pairs for w in weights], [g for _, gradients in pairs for g in gradients]

    def zeroGradParameters(self) -> None:
        self.applyToModules(lambda module: module.zeroGradParameters())

    def updateParameters(self, learningRate: float) -> None:
        self.applyToModules(lambda module: module.updateParameters(learningRate))

    def reset(self: C, stdv: float | None = None) -> C:
        self.applyToModules(lambda module: module.reset(stdv))
        return self

    def share(self: C, mlp: Module, *names: str) -> C:
        if len(mlp.modules) < len(self.modules):
            raise ArgumentError(
                f"cannot share {len(self.modules)} modules with the {len(mlp.modules)} of {mlp.label()}"
            )
        for mine, theirs in zip(self.modules, mlp.modules):
            mine.share(theirs, *names)
        return self

    def training(self: C) -> C:
        self.applyToModules(lambda module: module.training())
        return super().training()

    def evaluate(self: C) -> C:
        self.applyToModules(lambda module: module.evaluate())
        return super().evaluate()

    def clearState(self: C) -> C:
        self.applyToModules(lambda module: module.clearState())
        return super().clearState()


def indented(module: Module, margin: str) -> str:
    """A child's text with a margin before every line but the first."""
    return str(module).replace("\n", "\n" + margin)
