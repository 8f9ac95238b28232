"""Sums and products of the entries of a table."""

from __future__ import annotations

from functools import reduce
from operator import add, gt, lt, mul
from typing import Any, ClassVar

from nn import ops
from nn.core import TableLayer, register
from nn.core.buffers import aliased
from nn.core.conventions import default, expect_rank, expect_size
from nn.core.nested import exactly, is_table, sequence
from nn.modules.arguments import flag, integer, optional
from nn.ops import Array
from nn.torch import LongStorage, Tensor
from nn.torch.storage import position
from nn.torch.types import Kind

__all__ = [
    "MM",
    "MV",
    "CAddTable",
    "CAddTensorTable",
    "CDivTable",
    "CMaxTable",
    "CMinTable",
    "CMulTable",
    "CSubTable",
    "MixtureTable",
]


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
    """y = a + b + ..., element by element.

    Shape: {a, b, ...}, with as many elements each -> the shape of a.

    Args:
        ip: Whether the sum overwrites a.
    """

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
    """y = a - b, element by element.

    Shape: {a, b}, with as many elements each -> the shape of a.
    """

    arity = 2

    def combine(self, a: Array, b: Array) -> Array:
        return a - b

    def partials(self, terms: list[Array], grad: Array) -> list[Array]:
        return [grad, -grad]


@register
class CMulTable(Fold):
    """y = a b ..., element by element.

    Shape: {a, b, ...}, with as many elements each -> the shape of a.
    """

    scratch_fields = ("tout",)

    def combine(self, a: Array, b: Array) -> Array:
        return a * b

    def partials(self, terms: list[Array], grad: Array) -> list[Array]:
        return [reduce(mul, terms[:place] + terms[place + 1 :], grad) for place in range(len(terms))]


@register
class CDivTable(Fold):
    """y = a / b, element by element.

    Shape: {a, b}, with as many elements each -> the shape of a.
    """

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
    """y = max(a, b, ...), element by element. The gradient goes to the first of any ties.

    Shape: {a, b, ...}, with as many elements each -> the shape of a.
    """

    beats = gt
    scratch_fields = ("maxIdx", "mask", "maxVals", "gradMaxVals")


@register
class CMinTable(Contest):
    """y = min(a, b, ...), element by element. The gradient goes to the first of any ties.

    Shape: {a, b, ...}, with as many elements each -> the shape of a.
    """

    beats = lt
    scratch_fields = ("minIdx", "mask", "minVals", "gradMaxVals")


@register
class CAddTensorTable(TableLayer):
    """Adds one tensor to each of several: y = {v + a, v + b, ...}.

    Shape: {v, {a, b, ...}}, with as many elements each -> a table of tensors in the shape of v.
    """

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


def _flipped(matrices: Array, flip: bool = True) -> Array:
    return ops.swap_axes(matrices, -1, -2) if flip else matrices


def _product(a: Array, b: Array) -> Array:
    if a.ndim == 3:
        expect_size(b.shape[0], a.shape[0], "samples in the second entry")
    return ops.matmul(a, b)


class Product(TableLayer):
    """A product of exactly two entries."""

    shaped_gradOutput = True

    def __init__(self) -> None:
        super().__init__()
        self.gradInput = [Tensor(), Tensor()]

    def read(self, input: Any) -> Any:
        return super().read(exactly(input, 2))


@register
class MM(Product):
    """The matrix product y = a b.

    Shape: {[batch x] m x k, [batch x] k x n} -> [batch x] m x n.

    Args:
        transA, transB: Whether a, or b, comes transposed.
    """

    def __init__(self, transA: bool | None = False, transB: bool | None = False) -> None:
        super().__init__()
        self.transA, self.transB = flag(self, "transA", transA), flag(self, "transB", transB)

    def compute(self, x: list[Array]) -> Array:
        a, b = x
        expect_rank(a, 2, 3)
        expect_rank(b, a.ndim)
        return _product(_flipped(a, self.transA), _flipped(b, self.transB))

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        a, b = x
        return [
            _flipped(grad @ _flipped(b, not self.transB), self.transA),
            _flipped(_flipped(a, not self.transA) @ grad, self.transB),
        ]


@register
class MV(Product):
    """The product y = a v of a matrix and a vector.

    Shape: {[batch x] m x n, [batch x] n} -> [batch x] m.

    Args:
        trans: Whether the matrix comes transposed.
    """

    def __init__(self, trans: bool | None = False) -> None:
        super().__init__()
        self.trans = flag(self, "trans", trans)

    def compute(self, x: list[Array]) -> Array:
        matrix, vector = x
        expect_rank(matrix, 2, 3)
        expect_rank(vector, matrix.ndim - 1)
        column = _product(_flipped(matrix, self.trans), ops.unsqueeze(vector, -1))
        return ops.reshape(column, column.shape[:-1])

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        matrix, vector = x
        column = ops.unsqueeze(grad, -1)
        return [
            _flipped(column * ops.unsqueeze(vector, -2), self.trans),
            (_flipped(matrix, not self.trans) @ column).reshape(vector.shape),
        ]


@register
class MixtureTable(TableLayer):
    """A mixture of experts: y = the sum of gate[i] experts[i].

    Shape: {gate of [batch x] n, experts} -> the shape of one expert. The experts are a list of n tensors, or one
        tensor.

    Args:
        dim: Along which the experts lie in their tensor. Without it, the first call takes the gate's last dimension.
    """

    scratch_fields = ("_gaterView", "_expert", "_expertView", "_sum", "_expert2", "_expertView2")
    dim: int | None = None

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = optional(integer, self, "dim", dim)
        self.size, self.size2 = LongStorage(), LongStorage()
        self.batchSize, self.backwardSetup = 0, False

    def read(self, input: Any) -> list[Any]:
        gate, experts = sequence(input, 2)[:2]
        return [self.typed(gate), super().read(experts) if is_table(experts) else self.typed(experts)]

    def _aligned(self, gate: Array, experts: Any) -> tuple[Array, Array, int]:
        """The gate shaped to broadcast, the experts as one array, and the axis along which they lie."""
        expect_rank(gate, 1, 2)
        self.dim = dim = default(self.dim, gate.ndim)
        axis = position(dim, experts[0].ndim + 1 if is_table(experts) else experts.ndim, "dimension")
        if is_table(experts):
            experts = ops.stack(experts, axis)
        expect_size(gate.shape[-1], experts.shape[axis], "gate values, one for each expert")
        shape = [1] * experts.ndim
        if gate.ndim == 2:
            expect_size(gate.shape[0], experts.shape[0] if axis else 1, "samples in the gate")
            shape[0] = gate.shape[0]
        shape[axis] = gate.shape[-1]
        return ops.reshape(gate, tuple(shape)), experts, axis

    def compute(self, x: list[Any]) -> Array:
        gate, experts, axis = self._aligned(*x)
        return ops.reduce_sum(gate * experts, axis)

    def gradient(self, x: list[Any], grad: Array) -> list[Any]:
        gate, experts, axis = self._aligned(*x)
        grad = grad.reshape(ops.replaced(experts.shape, axis, 1))
        repeated = tuple(other for other, size in enumerate(gate.shape) if size == 1)
        for_gate, for_experts = (grad * experts).sum(axis=repeated), gate * grad
        if is_table(x[1]):
            for_experts = [ops.select(for_experts, axis, place).copy() for place in range(len(x[1]))]
        return [for_gate.reshape(x[0].shape), for_experts]
