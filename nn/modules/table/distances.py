"""Measures of a pair: products, distances and losses."""

from __future__ import annotations

from math import prod
from typing import Any

from nn import ops
from nn.core import Criterion, Module, TableLayer, register
from nn.core.buffers import refilled
from nn.core.nested import sequence
from nn.errors import ShapeError
from nn.modules.arguments import number
from nn.modules.buffered import Buffered, last_output
from nn.ops import Array, Shape
from nn.ops.generator import GENERATOR
from nn.torch import Tensor

__all__ = ["CosineDistance", "CriterionTable", "DotProduct", "PairwiseDistance"]


def as_rows(a: Array, b: Array) -> tuple[Array, Array]:
    """Two vectors or batches of them as matrices of one shape. Trailing dimensions of size 1 are dropped."""
    if not ops.same_size(prod(a.shape[2:]), 1):
        raise ShapeError(f"expected vectors or batches of vectors, got {ops.describe(a.shape)}")
    shape = (1, *a.shape) if a.ndim == 1 else a.shape[:2]
    return ops.shaped_like(a, shape), ops.shaped_like(b, shape)


def expect_same_rows(a: Shape, b: Shape) -> None:
    """For a cosine, Lua takes the lengths of a second batch along its own rows, so those must be the first's."""
    if len(a) > 1 and not ops.same_shape(b[:2], a[:2]):
        raise ShapeError(f"expected a second entry of {ops.describe(a)}, got {ops.describe(b)}")


def _dot(a: Array, b: Array) -> Array:
    return ops.reduce_sum(a * b, 1, True)


def _inverse_square(a: Array) -> Array:
    return 1 / (_dot(a, a) + 1e-12)


def cosines(a: Array, b: Array) -> Array:
    """The cosine of the angle between each pair of rows, as a column."""
    return _dot(a, b) * ops.sqrt(_inverse_square(a) * _inverse_square(b))


def cosine_gradients(a: Array, b: Array, grad: Array, seen: tuple[Array, Array] | None = None) -> list[Array]:
    """The gradients of `cosines`. The products and lengths are those of the rows `seen`, by default the same."""
    first, second = seen or (a, b)
    dot, inverse_a, inverse_b = _dot(first, second), _inverse_square(first), _inverse_square(second)
    factor = ops.sqrt(inverse_a * inverse_b) * grad
    return [(b - dot * inverse_a * a) * factor, (a - dot * inverse_b * b) * factor]


def signs_with_random_ties(x: Array) -> Array:
    """1 or -1 for each element. Each zero draws its sign from Torch7's random stream."""
    signs, ties = ops.cast(x > 0, x.dtype) * 2 - 1, x == 0
    drawn = GENERATOR.words(int(ties.sum())) % 2 * 2 - 1
    signs[ties] = ops.cast(drawn, x.dtype, ops.device_of(x))
    return signs


class RowMeasure(TableLayer):
    """A subclass sees two matrices, and gives and takes a column."""

    arity = 2

    def __init__(self) -> None:
        super().__init__()
        self.gradInput = [Tensor(), Tensor()]

    def measure(self, a: Array, b: Array) -> Array:
        raise NotImplementedError

    def partials(self, a: Array, b: Array, grad: Array) -> list[Array]:
        raise NotImplementedError

    def compute(self, x: list[Array]) -> Array:
        return self.measure(*as_rows(*x)).reshape(-1)

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        a, b = as_rows(*x)
        return [partial.reshape(given.shape) for partial, given in zip(self.partials(a, b, grad.reshape(-1, 1)), x)]


@register
class DotProduct(RowMeasure):
    """y = a . b, for two vectors or each pair of rows.

    Shape: {[batch x] n, [batch x] n} -> batch, or 1 for two vectors.
    """

    scratch_fields = ("buffer",)

    def measure(self, a: Array, b: Array) -> Array:
        return _dot(a, b)

    def partials(self, a: Array, b: Array, grad: Array) -> list[Array]:
        return [b * grad, a * grad]


@register
class CosineDistance(RowMeasure, Buffered):
    """y = a . b / sqrt((a . a + 1e-12) (b . b + 1e-12)), for each pair of rows: a similarity, despite the name.

    Shape: {[batch x] n, [batch x] n} -> batch, or 1 for two vectors.
    """

    scratch_fields = ("buffer", "w1", "w22", "w", "w32", "ones", "_input1", "_input2")

    def read(self, input: Any) -> Any:
        a, b = super().read(input)
        expect_same_rows(a.shape, b.shape)
        return [a, b]

    def measure(self, a: Array, b: Array) -> Array:
        return cosines(a, b)

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        partials = cosine_gradients(*as_rows(*x), grad.reshape(-1, 1), as_rows(*self.seen(x)))
        return [partial.reshape(given.shape) for partial, given in zip(partials, x)]


@register
class PairwiseDistance(RowMeasure):
    """y = (sum of |a - b|^p)^(1/p), for two vectors or each pair of rows.

    Shape: {[batch x] n, [batch x] n} -> batch, or 1 for two vectors.

    Args:
        p: The norm's order. Its field is `norm`.
    """

    scratch_fields = ("diff", "outExpand", "grad", "ones")

    def __init__(self, p: float | None = 2) -> None:
        super().__init__()
        self.gradInput, self.diff = [], Tensor()
        self.norm = number(self, "p", p, 2)

    def measure(self, a: Array, b: Array) -> Array:
        return ops.reduce_sum(abs(a - b) ** self.norm, 1, True) ** (1 / self.norm)

    def partials(self, a: Array, b: Array, grad: Array) -> list[Array]:
        slope = a - b
        if self.norm == 1:
            slope = signs_with_random_ties(slope)
        else:
            if self.norm > 2:  # PairwiseDistance.lua leaves this factor out below 2, where it is needed too
                slope = slope * abs(slope) ** (self.norm - 2)
            slope = slope * (last_output(self, [a, b], grad) + 1e-6) ** (1 - self.norm)
        return [slope * grad, -slope * grad]


@register
class CriterionTable(Module):
    """A criterion in the place of a module. Backward ignores gradOutput, and the target gets no gradient.

    Shape: {input, target} -> the loss, a number.

    Args:
        criterion: What computes the loss.
    """

    def __init__(self, criterion: Criterion) -> None:
        super().__init__()
        self.criterion = criterion
        self.gradInput = [criterion.gradInput]

    def updateOutput(self, input: Any) -> Any:
        self.output = self.criterion.updateOutput(*sequence(input, 1)[:2])
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any = None) -> Any:
        self.gradInput = refilled(self.gradInput, [self.criterion.updateGradInput(*sequence(input, 1)[:2])])
        return self.gradInput
