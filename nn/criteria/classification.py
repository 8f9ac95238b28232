"""Criteria whose targets are class labels, from 1, in a tensor of any type or as one number."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nn import ops
from nn.core import Criterion, Layer, register
from nn.core.buffers import aliased, stored
from nn.core.conventions import as_batch, default, expect_rank
from nn.criteria.base import Averaged, floating, of_any_type, of_same_type
from nn.criteria.pointwise import MSECriterion
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import integer, number
from nn.modules.transfer import LogSoftMax
from nn.ops import Array
from nn.torch import LongTensor, Tensor, as_tensor

__all__ = [
    "ClassNLLCriterion",
    "ClassSimplexCriterion",
    "CrossEntropyCriterion",
    "MultiLabelMarginCriterion",
    "MultiMarginCriterion",
    "SpatialClassNLLCriterion",
]


def _labels(target: Any, x: Array, shape: ops.Shape) -> Array:
    labels = of_any_type(target, x, "int64")
    if not ops.same_shape(labels.shape, shape):
        raise ShapeError(f"expected a target of {ops.describe(shape)} labels, got {ops.describe(labels.shape)}")
    return labels


def _scores_and_labels(input: Any, target: Any) -> tuple[Array, Array]:
    """A batch of N x K scores, and its labels as N x 1."""
    x, _ = as_batch(floating(input), 1)
    return x, ops.unsqueeze(_labels(target, x, x.shape[:1]), 1)


class NegativeLogLikelihood(Averaged):
    """The sum of -w[label] x[label] over axis 1 of log-probabilities. The mean divides by the sum of those w."""

    kept_fields = ("total_weight_tensor",)
    scratch_fields = ("target",)

    total_weight_tensor: Tensor
    averages_over_samples: bool | None = None
    """Whether, as until August 2015, the mean divides by the number of samples whatever their weights."""

    def __init__(self, weights: Any = None, sizeAverage: bool | None = True) -> None:
        super().__init__(sizeAverage)
        self.set_weights(weights)
        self.output_tensor, self.total_weight_tensor, self.target = Tensor([0]), Tensor([1]), LongTensor([0])

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        if self.weights is not None and "total_weight_tensor" not in self:
            self.averages_over_samples = True
            yield "total_weight_tensor is missing, so the mean is over samples and not their weights"
        like = self.gradInput if isinstance(self.gradInput, Tensor) else Tensor()
        for name, fresh in (
            ("output_tensor", like.new([0])),
            ("total_weight_tensor", like.new([1])),
            ("target", LongTensor([0])),
        ):
            if name not in self or not self[name].shape:
                self[name] = fresh

    def counted(self, labels: Array) -> Array:
        """Which labels take part."""
        return ops.equal(labels, labels)

    def _lookup(self, x: Array, labels: Array) -> tuple[Array, Array]:
        """Each label's 0-based index, and its weight."""
        counted = self.counted(labels)
        indices = ops.zero_based(ops.where(counted, labels, 1), x.shape[1], "label")
        return indices, ops.where(counted, ops.take(self.weights_for(x, x.shape[1]), indices, 0), 0)

    def compute(self, x: Array, y: Array) -> Array:
        indices, weights = self._lookup(x, y)
        loss = ops.reduce_sum(ops.where(self.counted(y), -ops.gather(x, indices, 1) * weights, 0), None, True)
        total = ops.reduce_sum(ops.full_like(weights, 1) if self.averages_over_samples else weights, None, True)
        self.total_weight_tensor = stored(self.total_weight_tensor, ops.reshape(total, (1,)))
        return loss / ops.where(ops.equal(total, 0), 1, total) if self.sizeAverage else loss

    def gradient(self, x: Array, y: Array) -> Array:
        indices, weights = self._lookup(x, y)
        total = self.total_weight_tensor.array  # as in Lua, that of the last forward pass
        slopes = ops.where(total > 0, -weights / total if self.sizeAverage else -weights, 0)
        return ops.scatter(slopes, indices, 1, x.shape[1])

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        floating(input)
        self.expect_own_type(input)
        return super().updateOutput(input, target)


@register
class ClassNLLCriterion(NegativeLogLikelihood):
    """The negative log-likelihood: the sum of -w[label] x[label] over the samples, for log-probabilities x.

    Shape: input of [batch x] classes, and a label from 1 for each sample -> a number.

    Args:
        weights: A vector with a weight w for each class. By default all are 1.
        sizeAverage: Whether the sum is divided by that of the samples' w.
        ignoreIndex: Samples with this label are left out.
    """

    defaults = {**Averaged.defaults, "ignoreIndex": -100}

    def __init__(self, weights: Any = None, sizeAverage: bool | None = True, ignoreIndex: int | None = -100) -> None:
        super().__init__(weights, sizeAverage)
        self.ignoreIndex = integer(self, "ignoreIndex", ignoreIndex, -100)

    def read(self, input: Any, target: Any) -> tuple[Array, Array]:
        return _scores_and_labels(input, target)

    def counted(self, labels: Array) -> Array:
        return ~ops.equal(labels, self.ignoreIndex)

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        if isinstance(input, Tensor) and input.dim() == 1:  # Lua divides a lone sample by its own weight
            self.as_array(input, target)
        return super().updateGradInput(input, target)


@register
class SpatialClassNLLCriterion(NegativeLogLikelihood):
    """The negative log-likelihood: the sum of -w[label] x[label] over all pixels, for log-probabilities x.

    Shape: input of batch x classes x H x W, and batch x H x W labels from 1 -> a number.

    Args:
        weights: A vector with a weight w for each class. By default all are 1.
        sizeAverage: Whether the sum is divided by that of the pixels' w.
    """

    def read(self, input: Any, target: Any) -> tuple[Array, Array]:
        x = floating(input)
        expect_rank(x, 4)
        return x, ops.unsqueeze(_labels(target, x, ops.replaced(x.shape, 1)), 1)


def _squeezed(value: Any) -> Any:
    if not isinstance(value, Tensor) or not value.shape:
        return value
    return value.contiguous().view([size for size in value.shape if size != 1] or [1])


@register
class CrossEntropyCriterion(Criterion):
    """LogSoftMax, then ClassNLLCriterion: the sum of w[label] (log(sum(exp(x))) - x[label]) over the samples.

    Shape: input of [batch x] classes, and a label from 1 for each sample -> a number. Dimensions of size 1 are dropped
        from both.

    Args:
        weights: A vector with a weight w for each class. By default all are 1.
        sizeAverage: Whether the sum is divided by that of the samples' w.
    """

    sizeAverage: bool | None = None
    oldSizeAverage: bool | None = None

    def __init__(self, weights: Any = None, sizeAverage: bool | None = True) -> None:
        super().__init__()
        self.lsm, self.nll = LogSoftMax(), ClassNLLCriterion(weights, sizeAverage)
        self.sizeAverage = self.oldSizeAverage = self.nll.sizeAverage

    def _inner(self) -> ClassNLLCriterion:
        """`nll`, after any change of this criterion's own `sizeAverage`. Scripts set either of the two."""
        if self.sizeAverage != self.oldSizeAverage:
            self.oldSizeAverage = self.sizeAverage
            self.nll.sizeAverage = bool(self.sizeAverage)
        return self.nll

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        self.output = self._inner().updateOutput(self.lsm.updateOutput(_squeezed(input)), _squeezed(target))
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        grad = self._inner().updateGradInput(self.lsm.output, _squeezed(target))
        self.gradInput = aliased(self.gradInput, self.lsm.updateGradInput(_squeezed(input), grad).viewAs(input))
        return self.gradInput


def _simplex(count: int) -> Array:
    """The corners of a regular simplex as `count` unit vectors, in a lower triangle with a last column of zeros."""
    later = np.arange(count - 1, 0, -1)  # how many corners follow each diagonal element
    diagonal = np.sqrt(count * later / ((count - 1) * (later + 1)))
    corners = np.tril(np.tile(np.append(-diagonal / later, 0), (count, 1)), -1)
    return corners + np.diag(np.append(diagonal, 0))


@register
class ClassSimplexCriterion(MSECriterion):
    """The mean of (x - y)^2, where y is the label's corner of a regular simplex (Tygert et al., 2015).

    Shape: input of [batch x] nClasses, and a label from 1 for each sample -> a number.

    Args:
        nClasses: How many classes, and so corners, there are.
    """

    nClasses: int
    simplex: Tensor

    def __init__(self, nClasses: int) -> None:
        super().__init__()
        self.nClasses = integer(self, "nClasses", nClasses)
        if self.nClasses < 2:
            raise ArgumentError(f"ClassSimplexCriterion needs at least 2 classes, got {nClasses}")
        self.simplex, self._target = Tensor(_simplex(self.nClasses)).clone(), Tensor(self.nClasses)

    def targets(self, x: Array, target: Any) -> Array:
        labels = _labels(target, x, (max(x.size // self.nClasses, 1),))
        corners = of_same_type(self.simplex, x, "the simplex")
        return ops.take(corners, ops.zero_based(labels, self.nClasses, "label"), 0)

    def getPredictions(self, input: Any) -> Tensor:
        """The product of each sample with each corner, N x K."""
        x, _ = as_batch(Layer.untyped(as_tensor(input)), 1)
        return Tensor.holding(ops.matmul(x, of_same_type(self.simplex, x, "the simplex").T))

    def getTopPrediction(self, input: Any) -> Tensor:
        """The label of each sample's nearest corner."""
        return Tensor.holding(ops.extreme(self.getPredictions(input).array, 1)[1].reshape(-1) + 1)


@register
class MultiMarginCriterion(Averaged):
    """The mean over classes k of w[label] max(0, margin - x[label] + x[k])^p, with 0 for the label itself.

    The loss is the mean, or the sum if the field `sizeAverage` is set to False.

    Shape: input of [batch x] classes, and a label from 1 for each sample -> a number.

    Args:
        p: The exponent, 1 or 2.
        weights: A vector with a weight w for each class. By default all are 1.
        margin: By how much the label's score must lead for a class to cost nothing.
    """

    defaults = {**Averaged.defaults, "p": 1, "margin": 1}

    def __init__(self, p: int | None = 1, weights: Any = None, margin: float | None = 1) -> None:
        super().__init__()
        if p not in (None, 1, 2):
            raise ArgumentError(f"MultiMarginCriterion: p must be 1 or 2, got {p!r}")
        self.p, self.margin = default(p, 1), number(self, "margin", margin, 1)
        self.set_weights(weights)

    def read(self, input: Any, target: Any) -> tuple[Array, Array]:
        x, labels = _scores_and_labels(input, target)
        return x, ops.zero_based(labels, x.shape[1], "label")

    def _terms(self, x: Array, y: Array) -> tuple[Array, Array]:
        """How far each other class is inside the margin, and each sample's factor."""
        classes = x.shape[1]
        excess = ops.relu(ops.subtract(self.margin, ops.gather(x, y, 1)) + x, keep_nan=False)
        is_label = ops.equal(y, ops.arange(classes, "int64", ops.device_of(x)))
        factor = ops.take(self.weights_for(x, classes), y, 0) / classes
        return ops.where(is_label, 0, excess), self.averaged(factor, x.shape[0])

    def compute(self, x: Array, y: Array) -> Array:
        excess, factor = self._terms(x, y)
        return ops.reduce_sum((excess if self.p == 1 else excess * excess) * factor, None, True)

    def gradient(self, x: Array, y: Array) -> Array:
        excess, factor = self._terms(x, y)
        pushes = (ops.sign(excess) if self.p == 1 else 2 * excess) * factor
        return pushes - ops.scatter(pushes.sum(axis=1, keepdims=True), y, 1, x.shape[1])


@register
class MultiLabelMarginCriterion(Averaged):
    """The sum of max(0, 1 - x[j] + x[k]) over a sample's labels j and other classes k, over the number of classes.

    The loss is the mean, or the sum if the field `sizeAverage` is set to False.

    Shape: input and target of [batch x] classes -> a number. Each row of the target lists labels from 1, and ends at
        the first 0.
    """

    scratch_fields = ("isTarget",)

    def __init__(self) -> None:
        super().__init__()
        self.isTarget = Tensor()

    def read(self, input: Any, target: Any) -> tuple[Array, tuple[Array, Array]]:
        """The scores, and the sample and the class of each listed label, 0-based."""
        x, _ = as_batch(floating(input), 1)
        labels, xp = _labels(target, x, input.shape).reshape(x.shape), ops.namespace(x)
        indices = ops.zero_based(ops.where(labels == 0, 1, labels), x.shape[1], "label")
        listed = xp.cumsum(labels == 0, axis=1) == 0
        return x, (xp.nonzero(listed)[0], indices[listed])

    @staticmethod
    def _excess(x: Array, samples: Array, classes: Array) -> Array:
        """A row for each listed label: how far each of its sample's other classes is inside the margin."""
        is_label = ops.full(x.shape, 0, "bool", ops.device_of(x))
        is_label[samples, classes] = True
        excess = ops.relu(1 - x[samples, classes].reshape(-1, 1) + x[samples], keep_nan=False)
        return ops.where(is_label[samples], 0, excess)

    def compute(self, x: Array, y: tuple[Array, Array]) -> Array:
        return self.averaged(ops.reduce_sum(self._excess(x, *y), None, True) / x.shape[1], x.shape[0])

    def gradient(self, x: Array, y: tuple[Array, Array]) -> Array:
        xp, pushes = ops.namespace(x), ops.sign(self._excess(x, *y))
        total = xp.zeros(x.shape, x.dtype)
        xp.add.at(total, y[0], pushes)
        xp.add.at(total, y, -pushes.sum(axis=1))
        return self.averaged(total / x.shape[1], x.shape[0])
