"""Criteria on a table {a, b} of two embeddings, scores or distances. A label y is 1 or -1."""

from __future__ import annotations

from numbers import Real
from typing import Any

from nn import ops
from nn.core import register
from nn.core.nested import exactly, sequence, summary
from nn.criteria.base import Averaged, Loss, of_any_type, of_same_type, pair, paired, softplus
from nn.errors import TypeMismatchError
from nn.modules.arguments import number
from nn.modules.table.distances import as_rows, cosine_gradients, cosines, expect_same_rows, signs_with_random_ties
from nn.ops import Array
from nn.torch import Tensor
from nn.torch.types import Kind

__all__ = ["CosineEmbeddingCriterion", "DistanceRatioCriterion", "L1HingeEmbeddingCriterion", "MarginRankingCriterion"]


@register
class L1HingeEmbeddingCriterion(Loss):
    """With d the sum of |a - b|: max(0, margin - d) if y is -1, and otherwise d.

    Shape: input {a, b} with as many elements each, and the number y as the target -> a number.

    Args:
        margin: The distance from which an unlike pair costs nothing.
    """

    def __init__(self, margin: float | None = 1) -> None:
        super().__init__()
        self.margin, self.gradInput = number(self, "margin", margin, 1), [Tensor(), Tensor()]

    def read(self, input: Any, target: Any) -> tuple[Array, Any]:
        a, b = pair(input)
        if not isinstance(target, Real):  # Lua would take any tensor for a 1
            raise TypeMismatchError(f"expected the number 1 or -1 as the target, got {summary(target)}")
        return a - b, target

    def compute(self, x: Array, y: float) -> Array:
        distance = ops.reduce_sum(abs(x), None, True)
        return ops.relu(ops.subtract(self.margin, distance)) if y == -1 else distance

    def gradient(self, x: Array, y: float) -> list[Array]:
        slope = signs_with_random_ties(x)
        if y == -1:
            slope = ops.where(self.compute(x, 1) > self.margin, 0, -slope)
        return [slope, -slope]


@register
class CosineEmbeddingCriterion(Averaged):
    """For each pair of rows: 1 - cos(a, b) if y is 1, and max(0, cos(a, b) - margin) if it is -1.

    The loss is the mean, or the sum if the field `sizeAverage` is set to False.

    Shape: input {a, b} of [batch x] n each, and a label y for each row -> a number.

    Args:
        margin: The cosine up to which an unlike pair costs nothing.
    """

    def __init__(self, margin: float | None = 0) -> None:
        super().__init__()
        self.margin, self.gradInput = number(self, "margin", margin, 0), [Tensor(), Tensor()]

    def field_kind(self, name: Any, kind: Kind) -> Kind | None:
        return None if name == "_idx" else kind  # Lua's mask, which must stay Byte

    def read(self, input: Any, target: Any) -> tuple[tuple[Array, Array], Array]:
        a, b = as_rows(*pair(input))
        expect_same_rows(*[entry.shape for entry in sequence(input)[:2]])
        return (a, b), paired(ops.narrow(a, 1, 0, 1), of_any_type(target, a))

    def _terms(self, x: tuple[Array, Array], y: Array) -> Array:
        cosine = cosines(*x)
        apart = ops.relu(ops.subtract(cosine, self.margin))
        return ops.where(ops.equal(y, -1), apart, ops.where(ops.equal(y, 1), 1 - cosine, cosine))

    def compute(self, x: tuple[Array, Array], y: Array) -> Array:
        return self.averaged(ops.reduce_sum(self._terms(x, y), None, True), y.shape[0])

    def gradient(self, x: tuple[Array, Array], y: Array) -> list[Array]:
        slope = ops.where(self._terms(x, y) <= 0, 0, 1 - 2 * ops.cast(y == 1, y.dtype))
        return cosine_gradients(*x, self.averaged(slope, y.shape[0]))


@register
class MarginRankingCriterion(Averaged):
    """The sum of max(0, margin - y (a - b)), where y is 1 if a should be the higher score, and -1 if b should.

    It is divided by the number of the target's rows, unless the field `sizeAverage` is set to False.

    Shape: input {a, b} and target y, with as many elements each -> a number.

    Args:
        margin: By how much the higher score must lead for a pair to cost nothing.
    """

    def __init__(self, margin: float | None = 1) -> None:
        super().__init__()
        self.margin, self.gradInput = number(self, "margin", margin, 1), [Tensor(1), Tensor(1)]

    def read(self, input: Any, target: Any) -> tuple[Array, Array]:
        """How far each pair is inside the margin, and the labels, in the target's shape."""
        a, b = pair(input)
        y = of_any_type(target, a) if isinstance(target, Real) else of_same_type(target, a, "the target")
        return ops.shaped_like(ops.subtract(self.margin, paired(a, y) * (a - b)), y.shape), y

    def compute(self, x: Array, y: Array) -> Array:
        return self.averaged(ops.reduce_sum(ops.relu(x), None, True), y.shape[0])

    def gradient(self, x: Array, y: Array) -> list[Array]:
        slope = self.averaged(ops.where(x >= 0, y, 0), y.shape[0])
        return [-slope, slope]


@register
class DistanceRatioCriterion(Averaged):
    """The sum of -log(exp(-a) / (exp(-a) + exp(-b))), for distances a that should be smaller than distances b.

    Shape: input {a, b} with as many elements each, and no target -> a number.

    Args:
        sizeAverage: Whether the sum is divided by the number of rows.
    """

    scratch_fields = ("_expMinusX", "_expMinusY", "_sumExpMinusXY", "_logSumExpMinusXY", "loss", "dX", "dY")

    def expect_own_type(self, input: Any) -> None:
        """Lua makes this criterion's buffers in the type of its input."""

    def read(self, input: Any, target: Any) -> tuple[Array, None]:
        a, b = pair(exactly(input, 2))
        return a - b, None

    def compute(self, x: Array, y: None) -> Array:
        return self.averaged(ops.reduce_sum(softplus(x), None, True), x.shape[0])

    def gradient(self, x: Array, y: None) -> list[Array]:
        slope = self.averaged(ops.sigmoid(x), x.shape[0])
        return [slope, -slope]
