"""Distance layers, which compare a vector, or each row of a matrix, with learned ones."""

from __future__ import annotations

from math import ceil
from typing import Any, TypeVar

from nn import ops
from nn.core import Layer, register
from nn.core.conventions import default, expect_rank, expect_size, uniform_bound
from nn.core.nested import InputShape, as_tensors
from nn.errors import ArgumentError, ShapeError
from nn.modules.arguments import number, optional
from nn.modules.buffered import Buffered
from nn.modules.simple.identity import Stopping
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.ops.generator import GENERATOR
from nn.torch import Tensor

__all__ = ["Cosine", "Euclidean", "Kmeans", "WeightedEuclidean"]

D = TypeVar("D", bound="Distances")


def _rows(x: Array, features: int) -> Array:
    """A vector or a matrix as a matrix."""
    expect_rank(x, 1, 2)
    expect_size(x.shape[-1], features, "input features")
    return x if x.ndim == 2 else ops.unsqueeze(x, 0)


class Distances(Buffered):
    """y[j] = |c[j] (x - weight[j])|, where j counts columns and c is `diagCov`, or 1 without one."""

    scratch_fields = (
        *("_input", "_output", "_gradOutput", "_weight", "_diagCov", "_div", "_sum"),
        *("_expand", "_expand2", "_expand3", "_expand4", "_repeat", "_repeat2", "_repeat3"),
    )
    optional_gradInput = True

    diagCov: Any = None
    fastBackward: bool | None = None
    """Whether the backward pass trusts what the forward pass left, and does not run it again."""

    def reset(self: D, stdv: float | None = None) -> D:
        bound = uniform_bound(stdv, self.weight.shape[0])
        self.weight.uniform(-bound, bound)
        if self.diagCov is not None:
            self.diagCov.fill(1)
        return self

    def _offsets(self, x: Array) -> Array:
        """x - weight, as rows x inputs x outputs."""
        return ops.unsqueeze(_rows(x, self.weight.shape[0]), 2) - self.weight.array

    def _stretched(self, offsets: Array) -> Array:
        return offsets if self.diagCov is None else offsets * self.array("diagCov", self.weight.shape)

    def expected_input(self, following: InputShape = None) -> InputShape:
        return "batch", self.weight.shape[0]

    def compute(self, x: Array) -> Array:
        distances = ops.vector_norm(self._stretched(self._offsets(x)), 1)
        return ops.reshape(distances, (*x.shape[:-1], self.weight.shape[1]))

    def _pulls(self, x: Array, grad: Array) -> Array:
        """The gradient for the stretched offsets."""
        y = self.recall("output", grad.shape) if self.fastBackward else self.compute(x)
        return self._stretched(self._offsets(x)) * (grad / (y + 1e-7))[..., None, :]

    def backward_arrays(self, input: Any, gradOutput: Any) -> tuple[Array, Array]:
        x, grad = super().backward_arrays(input, gradOutput)
        return self.seen(x) if self.fastBackward else x, grad

    def gradient(self, x: Array, grad: Array) -> Array:
        return ops.reduce_sum(self._stretched(self._pulls(x, grad)), 2)

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        x, grad = self.backward_arrays(input, gradOutput)
        pulls = self._pulls(x, grad)
        for_weight = -ops.reduce_sum(self._stretched(pulls), 0)
        if self.diagCov is not None:  # for a vector, Lua leaves `scale` out
            self.add_gradient("diagCov", ops.reduce_sum(pulls * self._offsets(x), 0), scale if x.ndim == 2 else 1)
        self.add_gradient("weight", for_weight, scale)


@register
class Euclidean(Distances):
    """y[j] = |x - weight[:, j]|, the distance to each column of a weight of inputSize x outputSize.

    Shape: [batch x] inputSize -> [batch x] outputSize.

    Args:
        inputSize: How many features go in.
        outputSize: How many centres there are.
    """

    def __init__(self, inputSize: int, outputSize: int) -> None:
        super().__init__()
        self.make_parameter("weight", inputSize, outputSize)
        self.fastBackward = True
        self.reset()


@register
class WeightedEuclidean(Distances):
    """y[j] = |diagCov[:, j] (x - weight[:, j])|: distances in which each centre learns a stretch for each feature.

    Shape: [batch x] inputSize -> [batch x] outputSize.

    Args:
        inputSize: How many features go in.
        outputSize: How many centres there are.
    """

    parameter_names = ("weight", "diagCov")
    diagCov: Tensor
    gradDiagCov: Tensor

    def __init__(self, inputSize: int, outputSize: int) -> None:
        super().__init__()
        for name in self.parameter_names:
            self.make_parameter(name, inputSize, outputSize)
        self.reset()

    accUpdateGradParameters = Layer.defaultAccUpdateGradParameters


@register
class Cosine(Buffered):
    """y[j] = x . weight[j] / (|x| |weight[j]|), the cosine of the angle to each row of the weight.

    Shape: [batch x] inputSize -> [batch x] outputSize.

    Args:
        inputSize: How many features go in.
        outputSize: How many rows the weight has.
    """

    shaped_gradOutput = True
    scratch_fields = ("_input", "_weight", "_gradOutput", "_sum", "_inputNorm", "_weightNorm")
    optional_gradInput = True

    def __init__(self, inputSize: int, outputSize: int) -> None:
        super().__init__()
        self.make_parameter("weight", outputSize, inputSize)
        self.reset()

    def reset(self, stdv: float | None = None) -> Cosine:
        return self.draw_parameters(stdv, self.weight.shape[0])

    def _directions(self, x: Array, measured: Array) -> list[tuple[Array, Array]]:
        """The input's rows over the lengths of those of `measured`, and the lengths; then the same of the weight."""
        weight = self.weight.array
        lengths, norms = (ops.vector_norm(_rows(rows, weight.shape[1]), 1) + 1e-12 for rows in (measured, weight))
        return [(_rows(x, weight.shape[1]) / lengths, lengths), (weight / norms, norms)]

    def compute(self, x: Array) -> Array:
        (rows, _), (templates, _) = self._directions(x, x)
        return ops.shaped_like(ops.linear(rows, templates), (*x.shape[:-1], self.weight.shape[0]))

    def gradient(self, x: Array, grad: Array) -> Array:
        (rows, lengths), (templates, _) = self._directions(x, self.seen(x))
        along = ops.reduce_sum(grad * self.recall("output", grad.shape), -1, keepdims=True)
        return (grad @ templates - rows * along) / lengths

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        """In Lua `scale` reaches one of the two terms for a vector, and neither for a batch."""
        x, grad = self.backward_arrays(input, gradOutput)
        (rows, _), (_, lengths) = self._directions(x, self.seen(x))
        grad = grad.reshape(len(rows), -1)
        along = ops.reduce_sum(grad * self.recall("output", grad.shape), 0)[:, None]
        across = grad.T @ rows / lengths
        if x.ndim == 1:  # in a step of its own, so that `backwardUpdate` goes on from the moved weight
            self.add_gradient("weight", across, scale)
            across = 0
        self.add_gradient("weight", across - self.weight.array * along / (lengths * lengths))


@register
class Kmeans(Stopping):
    """Online k-means: y = the number, from 1, of the row of `weight` that is nearest to x.

    `loss` is the sum of the squared distances. The gradient points each centre away from the mean of its samples.

    Shape: batch x dim -> batch.

    Args:
        k: How many centres there are.
        dim: How many features a sample has.
        scale: If given, the gradient's factor, in place of the one that `backward` gets.
    """

    kept_fields = index_fields = ("_minIndx",)
    scratch_fields = (
        *("_expandedSamples", "_expandedWeight", "_clusterDistances", "_minScore", "_cscAdder", "_ccounts"),
        *("_temp", "_tempExpanded", "_tempWeight", "_tempWeightExp", "_gradWeight", "_gradWeight2"),
    )

    scale: float | None = None
    p: float = 0.95

    def __init__(self, k: int, dim: int, scale: float | None = None) -> None:
        super().__init__()
        self.make_parameter("weight", k, dim)
        self.k, self.dim = self.weight.shape
        self.scale = optional(number, self, "scale", scale)
        self.loss, self.clusterSampleCount = 0.0, Tensor(self.k)
        self.reset()

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "loss", "clusterSampleCount")

    def reset(self, stdv: float | None = None) -> Kmeans:
        self.weight.uniform(-default(stdv, 1), default(stdv, 1))
        return self

    def read(self, input: Any) -> Array:
        x = self.typed(input)
        expect_rank(x, 2)
        return _rows(x, int(self.dim))

    def initRandom(self, input: Any) -> None:
        """Takes rows of the input at random for the centres."""
        x = self.read(as_tensors(input))
        if len(x) < self.k:
            raise self.locate(ShapeError(f"expected at least {self.k} rows, got {len(x)}"))
        self.weight.assign(x[ops.to_device(GENERATOR.words(self.k) % len(x), ops.device_of(x))])

    def initKmeansPlus(self, input: Any, p: float | None = None) -> None:
        """Draws each further centre from the share 1 - p of the rows that lie farthest from the centres so far."""
        p = number(self, "p", p, self.p)
        if not 0 <= p <= 1:
            raise ArgumentError(f"Kmeans needs 0 <= p <= 1, got {p}")
        x, centres, self.p = self.read(as_tensors(input)), self.weight.writable(), p
        draws, candidates = GENERATOR.words(self.k).tolist(), max(ceil((1 - p) * len(x)), 1)
        centres[0] = x[draws[0] % len(x)]
        nearest = ops.full_like(x, float("inf"), (len(x),))
        for place in range(1, self.k):
            nearest = ops.minimum(nearest, ops.vector_norm(x - centres[place - 1], 1)[:, 0])
            centres[place] = x[ops.top_indices(nearest, 0, candidates)[draws[place] % candidates]]

    def compute(self, x: Array) -> Array:
        offsets = ops.unsqueeze(x, 1) - self.array("weight", (int(self.k), int(self.dim)))
        scores, nearest = ops.extreme(ops.reduce_sum(offsets * offsets, 2), 1, largest=False)
        labels = ops.reshape(nearest, (x.shape[0],)) + 1
        if RECORDER.get() is None:
            self.loss = float(scores.sum(dtype="float64"))
            self.keep("_minIndx", labels)
        return ops.cast(labels, x.dtype)

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        x, scale = self.read(input), float(default(self.scale, default(scale, 1)))
        if scale <= 0:
            raise ArgumentError(f"expected a positive scale, got {scale}")
        k = int(self.k)
        members = ops.one_hot(ops.zero_based(self.recall("_minIndx", (len(x),)), k), k, x.dtype)
        counts = members.sum(axis=0)
        self.keep("clusterSampleCount", counts)
        self.add_gradient("weight", members.T @ (members @ self.weight.array - x) * scale / (counts[:, None] + 1e-7))
