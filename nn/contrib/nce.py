"""dpnn's noise-contrastive estimation (Mnih and Teh, 2012), which trains a large softmax on a few of its classes."""

from __future__ import annotations

from math import log, prod, sqrt
from typing import Any

import numpy as np

from nn import ops
from nn.core import Layer, TorchObject, register
from nn.core.conventions import default, expect_rank, expect_size, on_device
from nn.core.nested import InputShape, exactly, sequence, summary
from nn.criteria.base import Loss, floating
from nn.errors import ExportError, ShapeError
from nn.modules.arguments import integer
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.ops.generator import GENERATOR
from nn.ops.indexing import add_at
from nn.torch import Tensor, as_tensor

_EPS = 1e-7


@register("torch.AliasMultinomial")
class AliasMultinomial(TorchObject):
    """torchx's table for Walker's alias method: a uniform draw k stands with probability q[k], and else becomes J[k].

    Args:
        probs: The probability of each outcome.
    """

    def __init__(self, probs: Tensor) -> None:
        q, aliases = probs.array * probs.nElement(), np.zeros(probs.nElement(), np.int64)
        smaller, larger = np.flatnonzero(q < 1).tolist(), np.flatnonzero(q >= 1).tolist()
        while smaller and larger:
            small, large = smaller.pop(), larger.pop()
            aliases[small], q[large] = large + 1, q[large] - (1 - q[small])
            (smaller if q[large] < 1 else larger).append(large)
        self.J, self.q = as_tensor(aliases), as_tensor(np.where(aliases == 0, 1, q / max(q.max(), 1)))

    def draw_indices(self, count: int) -> Array:
        """0-based outcomes, on the host."""
        aliases, q = (ops.to_device(tensor.array, "cpu") for tensor in (self.J, self.q))
        drawn = GENERATOR.words(count) % len(q)
        return np.where(GENERATOR.bernoulli(count, q[drawn]), drawn, aliases[drawn].astype(np.int64) - 1)


@register
class NCEModule(Layer):
    """An output layer that scores only each sample's target and k classes of noise: P = exp(weight x + bias) / Z.

    The input is {x, targets}. The output, for an NCECriterion, is P of the targets and of the noise, and then the
    noise distribution's probabilities of both. In evaluate mode with the field `normalized` set, it is instead
    softmax(weight x + bias), or its logarithm if `logsoftmax` is set too. Unset `batchnoise` to give each sample noise
    of its own.

    Shape: {batch x inputSize, batch} -> {batch, batch x k, batch, batch x k}, or batch x outputSize if normalized.

    Args:
        inputSize, outputSize: The numbers of features and of classes.
        k: How many classes of noise to draw.
        unigrams: How often each class occurs, which is the noise's distribution.
        Z: The normalising constant. By default it is estimated from the first batch.
    """

    kept_fields = index_fields = ("sampleidx",)
    scratch_fields = (
        *("sampleprob", "_noiseidx", "_noiseprob", "_sampleidx", "_metaidx", "_weight", "_bias", "_pm"),
        *("_gradWeight", "_gradOutput", "_tgradOutput", "linout", "addBuffer"),
    )
    normalized = logsoftmax = batchnoise = False

    def __init__(self, inputSize: int, outputSize: int, k: int, unigrams: Any, Z: float | None = None) -> None:
        super().__init__()
        self.make_parameter("weight", outputSize, inputSize)
        self.make_parameter("bias", outputSize)
        counts = ops.to_device(as_tensor(unigrams).array, "cpu")
        if counts.shape != self.bias.shape or not (counts.min() >= 0 and counts.sum() > 0):
            raise ShapeError(
                f"{self.label()}: expected a count for each of {outputSize} classes, got {summary(counts)}"
            )
        self.k, self.unigrams = integer(self, "k", k), as_tensor(counts / counts.sum())
        self.aliasmultinomial, self.Z, self.batchnoise = AliasMultinomial(self.unigrams), Tensor([default(Z, -1)]), True
        self.output, self.gradInput = [Tensor() for _ in range(4)], [Tensor(), Tensor()]
        self.reset()

    def reset(self, stdv: float | None = None) -> NCEModule:
        bound = default(stdv, 1 / sqrt(self.weight.shape[1]))
        self.weight.uniform(-bound, bound)
        if stdv is None:
            self.bias.fill(-log(self.bias.shape[0]))
        else:
            self.bias.uniform(-bound, bound)
        return self

    def field_kind(self, name: Any, kind: Any) -> Any:
        return None if name in ("unigrams", "aliasmultinomial") else super().field_kind(name, kind)

    def _is_softmax(self) -> bool:
        return self.train is False and bool(self.normalized)

    def expected_input(self, following: InputShape = None) -> InputShape:
        return [("batch", self.weight.shape[1]), ("batch",)]

    def read(self, input: Any) -> tuple[Array, Array]:
        x, targets = sequence(input, 2)[:2]
        x, targets = self.typed(x), self.untyped(targets)
        expect_rank(x, 2)
        expect_rank(targets, 1)
        expect_size(x.shape[1], self.weight.shape[1], "input features")
        return x, targets

    def _classes(self, x: tuple[Array, Array]) -> tuple[Array, Array]:
        """The 0-based targets, and the noise of the last forward pass: k classes, or batch x k."""
        features, targets = x
        expect_size(len(targets), len(features), "targets")
        targets = ops.zero_based(on_device(targets, ops.device_of(features)), self.weight.shape[0], "target")
        return targets, self.recall("sampleidx", self._noise_shape(features)) - 1

    def _noise_shape(self, features: Array) -> ops.Shape:
        return (self.k,) if self.batchnoise else (len(features), self.k)

    def compute(self, x: tuple[Array, Array]) -> Any:
        features, weight, bias = x[0], self.weight.array, self.bias.array
        if self._is_softmax():
            return (ops.log_softmax if self.logsoftmax else ops.softmax)(ops.linear(features, weight, bias), 1)
        if RECORDER.get() is not None:
            raise ExportError("draws noise, which cannot be recorded: set `normalized` to get the softmax")
        shape, device = self._noise_shape(features), ops.device_of(features)
        self.keep("sampleidx", ops.to_device(self.aliasmultinomial.draw_indices(prod(shape)) + 1, device))
        targets, noise = self._classes(x)
        of_targets = ops.exp((features * weight[targets]).sum(axis=1) + bias[targets])
        of_noise = ops.exp((weight[noise] @ features[:, :, None])[:, :, 0] + bias[noise])
        if self.Z.array.item() <= 0:
            seen = of_noise if self.batchnoise else ops.concat([of_targets[:, None], of_noise], 1)
            self.Z.fill(seen.mean().item() * len(weight))
        unigrams = ops.cast(self.unigrams.array, features.dtype, device)
        of_unigrams = [unigrams[targets], ops.expand(unigrams[noise], of_noise.shape).copy()]
        return [of_targets / self.Z.array, of_noise / self.Z.array, *of_unigrams]

    def _score_gradients(self, grad: Any) -> tuple[Array, Array]:
        if self._is_softmax():
            raise ShapeError("has no backward pass while it is normalized, as in Torch7: call training()")
        return grad[0] * self.output[0].array, grad[1] * self.output[1].array

    def gradient(self, x: tuple[Array, Array], grad: Any) -> list[Array]:
        (by_target, by_noise), (targets, noise), weight = (
            self._score_gradients(grad),
            self._classes(x),
            self.weight.array,
        )
        by_features = by_target[:, None] * weight[targets] + (by_noise[:, None] @ weight[noise])[:, 0]
        return [by_features, ops.full_like(by_target, 0)]

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        """Touches only the rows of the classes that were scored."""
        x, grad = self.backward_arrays(input, gradOutput)
        (by_target, by_noise), (targets, noise), features = self._score_gradients(grad), self._classes(x), x[0] * scale
        weight, bias = self.gradient_of("weight").writable(), self.gradient_of("bias").writable()
        add_at(weight, targets, by_target[:, None] * features)
        add_at(bias, targets, by_target * scale)
        add_at(weight, noise, by_noise.T @ features if self.batchnoise else by_noise[:, :, None] * features[:, None])
        add_at(bias, noise, (by_noise.sum(axis=0) if self.batchnoise else by_noise) * scale)

    def __str__(self) -> str:
        return f"{self.typename()}({self.weight.shape[1]} -> {self.weight.shape[0]})"


@register
class NCECriterion(Loss):
    """-log(P / (P + k Q)) for the target, plus the sum over the noise of -log(k Q / (P + k Q)), as a batch's mean.

    P is the model's probability and Q the noise distribution's, as an NCEModule gives them. The target is not read,
    and Q gets no gradient. Unset `sizeAverage` for the sum.

    Shape: {batch, batch x k, batch, batch x k}, anything -> a number.
    """

    scratch_fields = ("_Pom", "_Pomdiv", "_Pon", "_Pondiv", "_lnPom", "_lnPon")

    def __init__(self) -> None:
        super().__init__()
        self.sizeAverage, self.gradInput = True, [Tensor() for _ in range(4)]

    def read(self, input: Any, target: Any) -> tuple[list[Array], list[Array]]:
        """P, and k Q, each of the targets and of the noise."""
        parts = list(map(floating, exactly(input, 4)))
        expect_rank(parts[1], 2)
        for part, shape in zip(parts, [parts[1].shape[:1], parts[1].shape] * 2):
            if not ops.same_shape(part.shape, shape):
                raise ShapeError(f"expected {{batch, batch x k, batch, batch x k}}, got {summary(input)}")
        return parts[:2], [part * parts[1].shape[1] for part in parts[2:]]

    def _divisor(self, x: list[Array]) -> Any:
        return x[0].shape[0] if self.sizeAverage else 1

    def compute(self, x: list[Array], y: list[Array]) -> Array:
        of_targets, of_noise = ops.log(x[0] / (x[0] + y[0] + _EPS)), ops.log(y[1] / (x[1] + y[1] + _EPS))
        return -(ops.reduce_sum(of_targets) + ops.reduce_sum(of_noise)) / self._divisor(x)

    def gradient(self, x: list[Array], y: list[Array]) -> list[Array]:
        slopes = [top / (p + q + _EPS) / (p + _EPS) for top, p, q in zip((-y[0], x[1]), x, y)]
        return [*[slope / self._divisor(x) for slope in slopes], *[ops.full_like(part, 0) for part in y]]
