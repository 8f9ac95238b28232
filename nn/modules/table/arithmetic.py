"""Elementwise arithmetic across the entries of a table. Elements pair up by count, whatever their shapes."""

from __future__ import annotations

from functools import reduce
from operator import add, gt, lt, mul
from typing import Any, ClassVar

from nn import ops
from nn.core import TableLayer, register
from nn.core.buffers import aliased
from nn.core.nested import sequence
from nn.modules.arguments import flag, optional
from nn.ops import Array
from nn.torch import Tensor
from nn.torch.types import Kind


class Fold(TableLayer):
    """Combines the entries from left to right, in the shape of the first."""

    def combine(self, a: Array, b: Array) -> Array:
        raise NotImplementedError

    def partials(self, terms: list[Array], grad: Array) -> list[Array]:
        """The gradient for each term. All have the output's shape."""
        raise NotImplementedError

    def compute(self, x: list[Array]) -> Array:
        return reduce(self.combine, _alike(x))

    def output_shape(self, input: Any, x: list[Array]) -> Array:
        return x[0]

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        return [partial.reshape(term.shape) for partial, term in zip(self.partials(_alike(x), grad), x)]


def _alike(terms: list[Array]) -> list[Array]:
    return [ops.shaped_like(term, terms[0].shape) for term in terms]


@register
class CAddTable(Fold):
    """The sum of the entries; if `ip`, it overwrites the first."""

    def __init__(self, ip: bool | None = None) -> None:
        super().__init__()
        self.inplace = optional(flag, self, "inplace", ip)

    def combine(self, a: Array, b: Array) -> Array:
        return a + b

    def partials(self, terms: list[Array], grad: Array) -> list[Array]:
        return [grad.copy() for _ in terms]

    def updateOutput(self, input: Any) -> Any:
        if self.inplace and len(terms := sequence(input)) > 2:
            # One term at a time, since a later one may share the memory of the first.
            input = [self.updateOutput(terms[:-1]), terms[-1]]
        return super().updateOutput(input)

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        if not self.inplace:
            return super().updateGradInput(input, gradOutput)
        x, _ = self.backward_arrays(input, gradOutput)
        self.gradInput = aliased(self.gradInput, [gradOutput] * len(x))
        return self.gradInput


@register
class CSubTable(Fold):
    """The first entry minus the second."""

    arity = 2

    def combine(self, a: Array, b: Array) -> Array:
        return a - b

    def partials(self, terms: list[Array], grad: Array) -> list[Array]:
        return [grad, -grad]


@register
class CMulTable(Fold):
    """The product of the entries."""

    scratch_fields = ("tout",)

    def combine(self, a: Array, b: Array) -> Array:
        return a * b

    def partials(self, terms: list[Array], grad: Array) -> list[Array]:
        return [reduce(mul, terms[:place] + terms[place + 1 :], grad) for place in range(len(terms))]


@register
class CDivTable(Fold):
    """The first entry divided by the second."""

    arity = 2

    def combine(self, a: Array, b: Array) -> Array:
        return a / b

    def partials(self, terms: list[Array], grad: Array) -> list[Array]:
        share = grad / terms[1]
        return [share, -share / terms[1] * terms[0]]


class Contest(Fold):
    """Picks each element from one entry. A later entry must beat the best so far, so ties and NaN change nothing."""

    beats: ClassVar[Any]
    remembers_input = True

    def __init__(self) -> None:
        super().__init__()
        for name in self.scratch_fields:
            self[name] = Tensor()

    def combine(self, a: Array, b: Array) -> Array:
        return ops.where(self.beats(b, a), b, a)

    def partials(self, terms: list[Array], grad: Array) -> list[Array]:
        best, winner = terms[0], ops.full(grad.shape, 0, "int32", ops.device_of(grad))
        for place, term in enumerate(terms[1:], 1):
            best, winner = self.combine(best, term), ops.where(self.beats(term, best), place, winner)
        return [ops.where(winner == place, grad, 0) for place in range(len(terms))]

    def field_kind(self, name: Any, kind: Kind) -> Kind | None:
        return None if name == "maskByteTensor" else kind


@register
class CMaxTable(Contest):
    """The elementwise maximum of the entries."""

    beats = gt
    scratch_fields = ("maxIdx", "mask", "maxVals", "gradMaxVals")


@register
class CMinTable(Contest):
    """The elementwise minimum of the entries."""

    beats = lt
    scratch_fields = ("minIdx", "mask", "minVals", "gradMaxVals")


@register
class CAddTensorTable(TableLayer):
    """{v, {a, b, ...}} gives {v + a, v + b, ...}."""

    def read(self, input: Any) -> list[Array]:
        common, terms = sequence(input, 2)[:2]
        return _alike(super().read([common, *sequence(terms, 1)]))

    def compute(self, x: list[Array]) -> list[Array]:
        return [term + x[0] for term in x[1:]]

    def gradient(self, x: list[Array], grad: list[Array]) -> list[Any]:
        return [reduce(add, grad[1:], grad[0].copy()), grad]

    def updateOutput(self, input: Any) -> Any:
        self.output = []  # Lua makes new tensors on every call
        return super().updateOutput(input)
