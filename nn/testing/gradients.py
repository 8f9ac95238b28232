"""A backward pass against the slopes of the forward pass."""

from __future__ import annotations

from functools import reduce
from math import isfinite
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nn.core import Criterion, Module
from nn.core.copies import borrowed_copy
from nn.core.nested import as_tensors, entry, is_table, keyed_leaves, map_tensors, mapped, summary, tensors
from nn.errors import ArgumentError
from nn.ops.generator import seeded
from nn.testing.compare import Difference, Tolerance, compare, converted, host_array, shape_of
from nn.testing.hooks import dotted, parameter_owners
from nn.testing.report import Report, Row, assign_status
from nn.testing.verifying import raise_if_different, require_comparison
from nn.torch import Tensor

Among = Literal["input", "parameters"]


def gradcheck(
    model: Any,
    input: Any,
    target: Any = None,
    *,
    step: float = 1e-6,
    tolerance: float = 1e-5,
    directions: int = 8,
    seed: int = 0,
) -> Report:
    """Checks a module's or a criterion's gradients by central differences, on a copy in double precision.

    Each input and parameter moves along a few random directions, so the cost does not grow with its size.
    A difference raises AssertionError, with the report as its message.

    Args:
        model: A module or a criterion.
        input: A tensor, an array, or a table of them.
        target: A criterion's target.
        step: How far to move.
        tolerance: The error allowed, as a share of the largest slope.
        directions: How many to try for each tensor.
        seed: For the directions, and for layers that draw random numbers.
    """
    __tracebackhide__ = True
    if not isinstance(model, (Module, Criterion)):
        raise ArgumentError(f"gradcheck takes a module or a criterion, got {summary(model)}")
    if not (step > 0 and isfinite(step) and directions >= 1):
        raise ArgumentError(f"step and directions must be positive, got {step} and {directions}")
    allowed = Tolerance(tolerance)
    check = _Check(model.clone().double(), _doubled(input), _doubled(target), step, directions, seed)
    conditions = ["float64", f"input {summary(check.input)}", f"step {step:g}"]
    rows = assign_status(check.rows(), allowed)
    report = Report(model.typename(), "finite differences", allowed, conditions, rows, authority="finite differences")
    require_comparison(report, "It needs a parameter, or an input of real numbers")
    return raise_if_different(report)


def _doubled(value: Any) -> Any:
    return converted(as_tensors(value), "cpu", "float64")


class _Check:
    def __init__(self, model: Any, input: Any, target: Any, step: float, directions: int, seed: int) -> None:
        self.model, self.input, self.target = model, input, target
        self.step, self.directions, self.seed = step, directions, seed
        self.random = np.random.default_rng(seed)
        self.weights: Any = 1.0  # of the output's elements, in the sum whose gradient is taken

    def rows(self) -> list[Row]:
        model, input = self._copies()
        output = self._forward(model, input)
        if isinstance(model, Criterion):
            return self._input_rows(model.backward(input, _doubled(self.target)))
        self.weights = mapped(lambda leaf: self.random.normal(size=np.shape(leaf)), output)
        model.zeroGradParameters()
        gradInput = model.backward(input, _doubled(self.weights))
        return self._parameter_rows(model) + self._input_rows(gradInput)

    def _copies(self) -> tuple[Any, Any]:
        """Each run gets its own, because layers work in place and keep state."""
        return borrowed_copy(self.model), map_tensors(Tensor.clone, self.input)

    def _forward(self, model: Any, input: Any) -> Any:
        with seeded(self.seed):
            return model.forward(input, _doubled(self.target)) if isinstance(model, Criterion) else model.forward(input)

    def _parameter_rows(self, model: Module) -> list[Row]:
        """Shared weights are one parameter, whose gradient is the sum of those that its holders keep apart."""
        weights, gradients = model.parameters()
        holders: dict[Any, list[int]] = {}
        for index, weight in enumerate(weights):
            holders.setdefault(weight.layout(), []).append(index)
        owners, rows = parameter_owners(model), []
        for indices in reversed(holders.values()):
            weight, parts = weights[indices[0]], [gradients[index] for index in indices]
            keys, owner = owners.get(id(weight), ((), model))
            name = next((name for name, own in owner.own_parameters().items() if own is weight), None)
            rows.append(Row("gradient", dotted(keys), owner.label(), shape_of(weight), name=name))
            if not all(isinstance(part, Tensor) for part in parts):
                rows[-1].note = "its gradient is not a tensor"
            elif indices[0] >= len(self.model.parameters()[0]):
                rows[-1].note = "the forward pass makes it: run the model once first"
            else:
                distinct = {part.layout(): host_array(part).ravel() for part in parts}
                rows[-1].error = self._difference(sum(distinct.values()), "parameters", indices[0])
        return rows

    def _input_rows(self, gradInput: Any) -> list[Row]:
        rows = []
        pairs = [pair for pair in _paired(self.input, gradInput) if isinstance(pair[0], Tensor)]
        for index, (tensor, gradient) in enumerate(pairs):
            x, name = host_array(tensor), f"input {index + 1}" if is_table(self.input) else None
            # An entry that the model ignores may have no gradient.
            given = host_array(gradient) if isinstance(gradient, Tensor) and gradient.shape else np.zeros(x.shape)
            rows.append(Row("gradient", "", "gradInput", shape_of(tensor), name=name))
            if gradInput is None:
                rows[-1].note = "the model gives no gradInput"
            elif x.dtype.kind != "f" or (not given.any() and (x == x.round()).all()):
                rows[-1].note = "the input holds indices"
            else:
                rows[-1].error = self._difference(given.ravel(), "input", index)
        return rows

    def _difference(self, gradient: Any, among: Among, index: int) -> Difference:
        size = _picked(self.model, self.input, among, index).nElement()
        if gradient.size != size:
            return Difference(problem=f"the gradient has {gradient.size} elements, not {size}")

        def loss(move: NDArray[Any]) -> float:
            model, input = self._copies()
            moved = _picked(model, input, among, index).writable()
            moved += move.reshape(moved.shape)
            pairs = _paired(self._forward(model, input), self.weights)
            return sum(float((host_array(output) * weights).sum()) for output, weights in pairs)

        expected, measured = [], []
        with np.errstate(all="ignore"):
            for _ in range(self.directions):
                direction = self.random.normal(size=size)
                direction /= np.linalg.norm(direction)
                expected.append(direction @ gradient)
                measured.append((loss(self.step * direction) - loss(-self.step * direction)) / (2 * self.step))
        if not np.isfinite([expected, measured]).all():
            return Difference(problem="the output or the gradient is not finite at this input")
        return compare(np.array(expected), np.array(measured))


def _picked(model: Any, input: Any, among: Among, index: int) -> Tensor:
    found: list[Tensor] = tensors(input) if among == "input" else model.parameters()[0]
    return found[index]


def _paired(first: Any, second: Any) -> list[tuple[Any, Any]]:
    """Each leaf of the first table with what the second has in its place, which may be nil."""
    return [(leaf, reduce(entry, keys, second)) for keys, leaf in keyed_leaves(first)]
