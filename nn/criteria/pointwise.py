"""Criteria that add up a loss for each element x of the input and y of the target."""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.core import register
from nn.core.buffers import emptied
from nn.core.conventions import expect_rank
from nn.criteria.base import Averaged, Loss, floating, of_any_type, of_same_type, paired, softplus
from nn.errors import RangeError, ShapeError
from nn.modules.arguments import number
from nn.modules.transfer import Sigmoid
from nn.ops import Array
from nn.torch import as_tensor

__all__ = [
    "AbsCriterion",
    "BCECriterion",
    "DistKLDivCriterion",
    "HingeEmbeddingCriterion",
    "L1Cost",
    "MSECriterion",
    "MarginCriterion",
    "MultiLabelSoftMarginCriterion",
    "SmoothL1Criterion",
    "SoftMarginCriterion",
    "SpatialAutoCropMSECriterion",
    "WeightedMSECriterion",
]


class Pointwise(Averaged):
    """A subclass writes `loss` and its `slope` in x. Input and target need only have as many elements."""

    def loss(self, x: Array, y: Array) -> Array:
        raise NotImplementedError

    def slope(self, x: Array, y: Array) -> Array:
        raise NotImplementedError

    def targets(self, x: Array, target: Any) -> Array:
        return of_same_type(target, x, "the target")

    def read(self, input: Any, target: Any) -> tuple[Array, Array]:
        x = floating(input)
        y = self.targets(x, target)
        paired(x, y)
        return ops.shaped_like(x, y.shape), y  # weights follow the target's shape

    def _weighted(self, terms: Array) -> Array:
        if self.weights is None:
            return terms
        expect_rank(terms, 1, 2)
        return terms * self.weights_for(terms, terms.shape[-1])

    def compute(self, x: Array, y: Array) -> Array:
        terms = self._weighted(self.loss(x, y))
        return (ops.reduce_mean if self.sizeAverage else ops.reduce_sum)(terms, None, True)

    def gradient(self, x: Array, y: Array) -> Array:
        return self.averaged(self._weighted(self.slope(x, y)), x.size)


def _expect_same_shape(x: Array, y: Array) -> None:
    if not ops.same_shape(x.shape, y.shape):
        raise ShapeError(f"expected a target of {ops.describe(x.shape)}, got {ops.describe(y.shape)}")


# Regression


@register
class MSECriterion(Pointwise):
    """The mean of (x - y)^2.

    Shape: input x and target y, with as many elements -> a number.

    Args:
        sizeAverage: Whether the loss is the mean of its terms, and not their sum.
    """

    def loss(self, x: Array, y: Array) -> Array:
        error = x - y
        return error * error

    def slope(self, x: Array, y: Array) -> Array:
        return 2 * (x - y)


@register
class WeightedMSECriterion(MSECriterion):
    """The mean of (x - w y)^2: the weights multiply the target, and not the error.

    Shape: input x and target y, with as many elements -> a number.

    Args:
        w: The weights, with as many elements as one sample or as the whole input. Its field is `weight`.
    """

    def __init__(self, w: Any) -> None:
        super().__init__()
        self.weight = as_tensor(w).clone()

    def targets(self, x: Array, target: Any) -> Array:
        y, weight = paired(x, of_any_type(target, x)), of_same_type(self.weight, x, "the weights")
        sample = ops.select(x, 0, 0) if x.ndim == weight.ndim + 1 else x
        return y * paired(sample, weight, "weights")


@register
class SpatialAutoCropMSECriterion(MSECriterion):
    """The mean of (x - y)^2, where y is the centre of a target that may be higher and wider.

    The backward pass needs equal sizes.

    Shape: input of [batch x] planes x H x W, and a target at least as high and wide -> a number.

    Args:
        sizeAverage: Whether the loss is the mean of its terms, and not their sum.
    """

    def targets(self, x: Array, target: Any) -> Array:
        y = super().targets(x, target)
        expect_rank(x, 3, 4)
        expect_rank(y, x.ndim)
        for axis in -2, -1:
            spare = y.shape[axis] - x.shape[axis]
            if ops.example(spare) < 0:
                raise ShapeError(f"expected a target at least as high and wide, got {ops.describe(y.shape)}")
            y = ops.narrow(y, axis, spare // 2, x.shape[axis])
        return y

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        x = floating(input)
        _expect_same_shape(x, super().targets(x, target))
        return super().updateGradInput(input, target)


@register
class AbsCriterion(Pointwise):
    """The mean of |x - y|, with slope 1 where they are equal.

    Shape: input x and target y, with as many elements -> a number.

    Args:
        sizeAverage: Whether the loss is the mean of its terms, and not their sum.
    """

    def loss(self, x: Array, y: Array) -> Array:
        return abs(x - y)

    def slope(self, x: Array, y: Array) -> Array:
        return ops.cast(x - y >= 0, x.dtype) * 2 - 1


@register
class SmoothL1Criterion(Pointwise):
    """The mean of d^2 / 2 where d = |x - y| is below 1, and of d - 1/2 elsewhere.

    Shape: input x and target y, with as many elements -> a number.

    Args:
        sizeAverage: Whether the loss is the mean of its terms, and not their sum.
    """

    def loss(self, x: Array, y: Array) -> Array:
        distance = abs(x - y)
        return ops.where(distance < 1, 0.5 * distance * distance, distance - 0.5)

    def slope(self, x: Array, y: Array) -> Array:
        return ops.clip(x - y, -1, 1)


@register
class L1Cost(Loss):
    """The sum of |x|, with slope 0 at 0.

    Shape: any input, and no target -> a number.
    """

    def read(self, input: Any, target: Any) -> tuple[Array, None]:
        return floating(input), None

    def compute(self, x: Array, y: None) -> Array:
        return ops.reduce_sum(abs(x), None, True)

    def gradient(self, x: Array, y: None) -> Array:
        return ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)

    def clearState(self) -> L1Cost:
        self.gradInput = emptied(self.gradInput)
        return self


# Probabilities


@register
class BCECriterion(Pointwise):
    """Binary cross-entropy: the mean of -w (y log(x + 1e-12) + (1 - y) log(1 - x + 1e-12)), for x in [0, 1].

    Shape: input x and target y, with as many elements -> a number. With weights, the target is [batch x] classes.

    Args:
        weights: A vector with a weight w for each class. By default all are 1.
        sizeAverage: Whether the loss is the mean of its terms, and not their sum.
    """

    def __init__(self, weights: Any = None, sizeAverage: bool | None = True) -> None:
        super().__init__(sizeAverage)
        self.set_weights(weights)

    def loss(self, x: Array, y: Array) -> Array:
        outside = ~((x >= 0) & (x <= 1))
        if outside.any():
            raise RangeError(f"expected probabilities in [0, 1], got {float(x[outside][0]):.9g}")
        return -(ops.log(x + 1e-12) * y + ops.log(1 - x + 1e-12) * (1 - y))

    def slope(self, x: Array, y: Array) -> Array:
        return (x - y) / ((1 - x + 1e-12) * (x + 1e-12))


@register
class MultiLabelSoftMarginCriterion(Pointwise):
    """The mean of -w (y log(sigmoid(x)) + (1 - y) log(1 - sigmoid(x))), computed without overflow.

    Shape: input x and target y, with as many elements -> a number. With weights, the target is [batch x] classes.

    Args:
        weights: A vector with a weight w for each class. By default all are 1.
        sizeAverage: Whether the loss is the mean of its terms, and not their sum.
    """

    def __init__(self, weights: Any = None, sizeAverage: bool | None = True) -> None:
        super().__init__(sizeAverage)
        self.set_weights(weights)
        self.sigmoid = Sigmoid()  # only Lua runs it

    def loss(self, x: Array, y: Array) -> Array:
        return softplus(-abs(x)) + x * (ops.cast(x >= 0, x.dtype) - y)

    def slope(self, x: Array, y: Array) -> Array:
        return ops.sigmoid(x) - y


@register
class DistKLDivCriterion(Pointwise):
    """The Kullback-Leibler terms y (log y - x) where y > 0, for log-probabilities x and probabilities y.

    The loss is the mean, or the sum if the field `sizeAverage` is set to False.

    Shape: input x and target y of the same shape -> a number.
    """

    def __init__(self) -> None:
        super().__init__()

    def targets(self, x: Array, target: Any) -> Array:
        y = super().targets(x, target)
        _expect_same_shape(x, y)
        return y

    def loss(self, x: Array, y: Array) -> Array:
        return ops.where(y > 0, y * (ops.log(y) - x), 0)

    def slope(self, x: Array, y: Array) -> Array:
        return ops.where(y > 0, -y, 0)


# Labels of 1 and -1


@register
class MarginCriterion(Pointwise):
    """The hinge loss max(0, margin - x y), for labels y of 1 or -1.

    The loss is the mean, or the sum if the field `sizeAverage` is set to False.

    Shape: input x and target y, with as many elements -> a number.

    Args:
        margin: The score x y from which an element costs nothing.
    """

    defaults = {**Pointwise.defaults, "margin": 1}

    def __init__(self, margin: float | None = 1) -> None:
        super().__init__()
        self.margin = number(self, "margin", margin, 1)

    def loss(self, x: Array, y: Array) -> Array:
        return ops.relu(ops.subtract(self.margin, x * y), keep_nan=False)

    def slope(self, x: Array, y: Array) -> Array:
        return ops.where(ops.greater(self.margin, x * y), -y, 0)


@register
class SoftMarginCriterion(Pointwise):
    """The logistic loss log(1 + exp(-x y)), for labels y of 1 or -1.

    The loss is the mean, or the sum if the field `sizeAverage` is set to False.

    Shape: input x and target y, with as many elements -> a number.
    """

    def __init__(self) -> None:
        super().__init__()

    def loss(self, x: Array, y: Array) -> Array:
        return softplus(-x * y)

    def slope(self, x: Array, y: Array) -> Array:
        return -y * ops.sigmoid(-x * y)


@register
class HingeEmbeddingCriterion(Pointwise):
    """For distances x: x itself where y is 1, and max(0, margin - x) where y is -1.

    The loss is the mean, or the sum if the field `sizeAverage` is set to False.

    Shape: input x and target y, with as many elements -> a number.

    Args:
        margin: The distance from which an unlike pair costs nothing.
    """

    def __init__(self, margin: float | None = 1) -> None:
        super().__init__()
        self.margin = number(self, "margin", margin, 1)

    def targets(self, x: Array, target: Any) -> Array:
        return of_any_type(target, x)

    def loss(self, x: Array, y: Array) -> Array:
        hinge = ops.relu(ops.subtract(self.margin, x))
        return ops.where(ops.equal(y, -1), 0, x) + ops.where(ops.equal(y, 1), 0, hinge)

    def slope(self, x: Array, y: Array) -> Array:
        return ops.where((y == -1) & ops.greater(x, self.margin), 0, y)
