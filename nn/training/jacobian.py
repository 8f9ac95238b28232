"""Checks of a module's backward pass against finite differences. They need double precision."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nn import torch
from nn.core import Module
from nn.core.calls import running
from nn.core.conventions import default
from nn.core.nested import is_table
from nn.ops import Array, to_device
from nn.torch import Tensor, as_tensor


def _unit_gradients(module: Module, input: Any) -> Iterator[Tensor]:
    """For each element of the output, a gradOutput that is 1 there and 0 elsewhere."""
    output = module.forward(input)
    unit = output.new(output.shape)
    for place in range(unit.nElement()):
        unit.zero().writable().reshape(-1)[place] = 1
        yield unit


def _flat(tensor: Tensor) -> Array:
    """A copy of the elements, as a vector of doubles on the host."""
    return to_device(tensor.array, "cpu").astype(np.float64).reshape(-1)


def _matrix(rows: Array) -> Tensor:
    return Tensor(*rows.shape).copy(rows)


def _randomise(tensor: Tensor, minval: float | None, maxval: float | None) -> Tensor:
    low, high = default(minval, -2), default(maxval, 2)
    return tensor.copy(torch.rand(tensor.nElement()).mul(high - low).add(low))


def _largest_difference(a: Tensor, b: Tensor) -> float:
    return float((a - b).abs().max()) if a.nElement() else 0.0


def _backward(module: Module, input: Any, gradOutput: Tensor) -> Any:
    module.zeroGradParameters()
    gradInput = module.updateGradInput(input, gradOutput)
    module.accGradParameters(input, gradOutput)
    return gradInput


class JacobianChecks:
    """`nn.Jacobian`. A matrix has a row for each element of the input or of `param`, and a column for each output.

    The `test` methods overwrite the input and `param` with random numbers, and give the largest error.
    """

    def _values(self, input: Any) -> Tensor:
        """A view of the elements of an input, or of its gradient, that count as variables."""
        return as_tensor(input)

    @running()
    def forward(self, module: Module, input: Any, param: Any = None, perturbation: float | None = 1e-6) -> Tensor:
        """The Jacobian by central differences."""
        input, step = as_tensor(input), default(perturbation, 1e-6)
        variables = self._values(input) if param is None else as_tensor(param)
        original, rows = variables.array.copy(), []
        for place in np.ndindex(variables.shape):
            outputs = []
            for shift in -step, step:
                variables.writable()[place] += shift
                try:
                    outputs.append(_flat(module.forward(input)))
                finally:
                    variables.writable()[...] = original  # an in-place module may have changed them all
            rows.append((outputs[1] - outputs[0]) / (2 * step))
        return _matrix(np.array(rows))

    @running()
    def backward(self, module: Module, input: Any, param: Any = None, dparam: Any = None) -> Tensor:
        """The Jacobian by the module's backward pass."""
        columns = []
        for unit in _unit_gradients(module, input):
            gradInput = _backward(module, input, unit)
            columns.append(_flat(self._values(gradInput) if param is None else dparam))
        return _matrix(np.array(columns).T)

    def forwardUpdate(self, module: Module, input: Any, param: Any, perturbation: float | None = 1e-6) -> Tensor:
        """`param` after a step of size 1 against each output's gradient, by central differences."""
        jacobian = self.forward(module, input, param, perturbation)
        return _matrix(_flat(param)[:, None] - to_device(jacobian.array, "cpu"))

    @running()
    def backwardUpdate(self, module: Module, input: Any, param: Any) -> Tensor:
        """The same by `accUpdateGradParameters`."""
        originals, columns = [(weight, weight.clone()) for weight in module.parameters()[0]], []
        for unit in _unit_gradients(module, input):
            module.updateGradInput(input, unit)
            module.accUpdateGradParameters(input, unit, 1)
            columns.append(_flat(param))
            for weight, original in originals:
                weight.copy(original)
        return _matrix(np.array(columns).T)

    def testJacobian(
        self, module: Module, input: Any, minval: float = -2, maxval: float = 2, perturbation: float = 1e-6
    ) -> float:
        _randomise(self._values(input), minval, maxval)
        return _largest_difference(self.forward(module, input, None, perturbation), self.backward(module, input))

    def testJacobianParameters(
        self,
        module: Module,
        input: Any,
        param: Tensor,
        dparam: Tensor,
        minval: float = -2,
        maxval: float = 2,
        perturbation: float = 1e-6,
    ) -> float:
        for tensor in self._values(input), param:
            _randomise(tensor, minval, maxval)
        stated = self.backward(module, input, param, dparam)
        return _largest_difference(stated, self.forward(module, input, param, perturbation))

    def testJacobianUpdateParameters(
        self,
        module: Module,
        input: Any,
        param: Tensor,
        minval: float = -2,
        maxval: float = 2,
        perturbation: float = 1e-6,
    ) -> float:
        for tensor in self._values(input), param:
            _randomise(tensor, minval, maxval)
        stated = self.backwardUpdate(module, input, param)
        return _largest_difference(stated, self.forwardUpdate(module, input, param, perturbation))

    def testIO(self, module: Module, input: Any, minval: float = -2, maxval: float = 2) -> tuple[float, float]:
        """How far the output and gradInput move when the module is cleared, saved and loaded."""
        twin_input, output = as_tensor(input).clone(), module.forward(input).clone()
        gradOutput = _randomise(output.clone(), minval, maxval)
        gradInput = self._values(_backward(module, input, gradOutput.clone())).clone()
        twin = torch.deserialize(torch.serialize(module.clearState()))
        forward_error = _largest_difference(output, twin.forward(twin_input))
        return forward_error, _largest_difference(gradInput, self._values(_backward(twin, twin_input, gradOutput)))

    def testAllUpdate(self, module: Module, input: Any, weight: str, gradWeight: str) -> dict[str, float]:
        """The error of each way to take a step, alone and for two copies that share the field named `weight`."""
        rate, reference = torch.uniform(0.1, 1), module.clone()
        gradOutput = torch.rand(reference.forward(input).size())
        _backward(reference, input, gradOutput)
        errors = {}
        for method in "accGradParameters", "accUpdateGradParameters":
            for name, count in (method, 1), (f"{method} [shared]", 2):
                first = module.clone()
                copies = [first, module.clone().share(first, weight)] if count == 2 else [first]
                _step(copies, input, gradOutput, rate, at_once=method == "accUpdateGradParameters")
                expected = module[weight] - reference[gradWeight] * (rate * count)
                errors[name] = sum(expected.dist(copy[weight]) for copy in copies)
        return errors


def _step(copies: list[Module], input: Any, gradOutput: Tensor, rate: float, *, at_once: bool) -> None:
    for copy in copies:
        copy.forward(input)
        if at_once:
            copy.updateGradInput(input, gradOutput)
        else:
            _backward(copy, input, gradOutput)
    for copy in copies:
        if at_once:
            copy.accUpdateGradParameters(input, gradOutput, rate)
        else:
            copy.updateParameters(rate)


class SparseJacobianChecks(JacobianChecks):
    """`nn.SparseJacobian`, for an input of (index, value) rows. Its gradient has a row for every index."""

    def _values(self, input: Any) -> Tensor:
        rows = as_tensor(input[0] if is_table(input) and input else input)
        return rows.select(2, 2) if rows.dim() else rows
