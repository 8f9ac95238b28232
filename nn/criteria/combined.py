"""Criteria made of other criteria."""

from __future__ import annotations

import warnings
from typing import Any, TypeVar

from nn.core import Criterion, Module, register
from nn.core.conventions import default
from nn.core.nested import entry, sequence
from nn.errors import TypeMismatchError
from nn.modules.arguments import flag, number, optional
from nn.torch import DoubleStorage, Tensor
from nn.utils import recursiveAdd, recursiveFill, recursiveResizeAs

__all__ = ["ModuleCriterion", "MultiCriterion", "ParallelCriterion"]

W = TypeVar("W", bound="WeightedSum")


class WeightedSum(Criterion):
    """The sum of several criteria, each times its weight. Subclasses say which gets what."""

    def __init__(self) -> None:
        super().__init__()
        self.criterions: list[Criterion] = []
        self.weights: list[float] | DoubleStorage = []

    def add(self: W, criterion: Criterion, weight: float | None = 1) -> W:
        if not isinstance(criterion, Criterion):
            raise TypeMismatchError(f"{self.label()} holds criteria, got {criterion!r}")
        self.weights = type(self.weights)([*self.weights, float(number(self, "weight", weight, 1))])
        self.criterions.append(criterion)
        return self

    def children(self) -> list[tuple[Any, Any]]:
        return list(enumerate(self.criterions, 1))

    def inputs(self, input: Any) -> list[Any]:
        """Each criterion's part of the input, or of its gradient."""
        return [input] * len(self.criterions)

    def targets(self, target: Any) -> list[Any]:
        return [target] * len(self.criterions)

    def _terms(self, input: Any, target: Any) -> list[tuple[Criterion, float, Any, Any]]:
        return list(zip(self.criterions, self.weights, self.inputs(input), self.targets(target)))

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        self.output = sum((w * criterion.updateOutput(x, y) for criterion, w, x, y in self._terms(input, target)), 0.0)
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        terms = self._terms(input, target)
        self.gradInput = recursiveFill(recursiveResizeAs(self.gradInput, input)[0], 0)
        for total, (criterion, weight, x, y) in zip(self.inputs(self.gradInput), terms):
            recursiveAdd(total, weight, criterion.updateGradInput(x, y))
        return self.gradInput


@register
class MultiCriterion(WeightedSum):
    """The sum of weight * criterion(input, target) over the criteria that `add(criterion, weight)` has given it.

    Shape: the input and target that all the criteria take -> a number.
    """

    def __init__(self) -> None:
        super().__init__()
        self.weights = DoubleStorage()


@register
class ParallelCriterion(WeightedSum):
    """The sum of weight * criterion(input[i], target[i]) over the criteria that `add(criterion, weight)` has given it.

    Shape: input and target as tables with an entry for each criterion -> a number.

    Args:
        repeatTarget: Whether every criterion gets the whole target instead.
    """

    repeatTarget: bool | None = None

    def __init__(self, repeatTarget: bool | None = None) -> None:
        super().__init__()
        self.gradInput, self.repeatTarget = [], optional(flag, self, "repeatTarget", repeatTarget)

    def inputs(self, input: Any) -> list[Any]:
        return sequence(input, len(self.criterions))

    def targets(self, target: Any) -> list[Any]:
        if self.repeatTarget:
            return super().targets(target)
        if isinstance(target, Tensor):  # Lua's target[i] is then a row, or a number
            return [target.select(1, place) for place in range(1, len(self.criterions) + 1)]
        sequence(target)  # an entry may be nil, for a criterion that takes no target
        return [entry(target, place) for place in range(1, len(self.criterions) + 1)]


@register
class ModuleCriterion(Criterion):
    """criterion(inputModule(input), targetModule(target)).

    Shape: the input and target that the two modules take -> a number.

    Args:
        criterion: What computes the loss.
        inputModule, targetModule: What the input and the target first pass through, if anything. Their parameters are
            not trained.
        castTarget: Stored, and without effect in Lua too: a cast reaches every field.
    """

    kept_fields = ("input", "target")
    inputModule: Module | None = None
    targetModule: Module | None = None
    input: Any = None
    target: Any = None

    def __init__(
        self,
        criterion: Criterion,
        inputModule: Module | None = None,
        targetModule: Module | None = None,
        castTarget: bool | None = True,
    ) -> None:
        super().__init__()
        self.criterion, self.inputModule, self.targetModule = criterion, inputModule, targetModule
        self.castTarget = castTarget is None or castTarget  # without effect in Lua too: a cast reaches every field
        if inputModule is not None and inputModule.parameters()[0]:
            warnings.warn("nn.ModuleCriterion does not update the parameters of its inputModule", stacklevel=2)

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        if self.inputModule is not None:
            input = self.input = self.inputModule.forward(input)
        if self.targetModule is not None:
            target = self.target = self.targetModule.forward(target)
        self.output = self.criterion.forward(input, target)
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        gradient = self.criterion.backward(default(self.input, input), default(self.target, target))
        self.gradInput = gradient if self.inputModule is None else self.inputModule.backward(input, gradient)
        return self.gradInput
