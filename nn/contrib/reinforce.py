"""dpnn's REINFORCE (Williams, 1992): layers that draw an action, and criteria that reward it.

A layer here ignores `gradOutput`. Its gradient is -reward * d log p(action) / d input, for the reward of each sample
that `model.reinforce(reward)` has handed it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nn import ops, torch
from nn.contrib.base import concat_table, sequential
from nn.core import Criterion, Layer, Module, ViewLayer, register
from nn.core.buffers import stored
from nn.core.conventions import as_batch, default, expect_rank, expect_size
from nn.core.nested import exactly, expect_tensor, is_table, sequence, summary
from nn.criteria import MSECriterion
from nn.criteria.base import of_any_type
from nn.errors import ArgumentError, Error, ExportError, ShapeError, TypeMismatchError
from nn.modules import simple, table, transfer
from nn.modules.arguments import flag, number
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.torch import Tensor, as_tensor

_TINY = 1e-8  # what Lua adds to a divisor


class Reinforce(Layer):
    """Draws an action in training, or if it is `stochastic`, and otherwise gives the action's mean."""

    scratch_fields = (
        *("_reward", "__reward", "_uniform", "_div", "_input", "_index", "_stdev", "__stdev", "_stdev2"),
        *("_scale", "__scale", "_logOutput", "_logScale"),
    )
    reward: Tensor | None = None
    stochastic = False

    def __init__(self, stochastic: bool | None = False) -> None:
        super().__init__()
        self.stochastic = flag(self, "stochastic", stochastic)

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "reward")

    def reinforce(self, reward: Any) -> None:
        self.reward = expect_tensor(as_tensor(reward))

    def draws(self) -> bool:
        return bool(self.stochastic) or self.train is not False

    def expect_arrays(self) -> None:
        """For a draw that no op stands for."""
        if RECORDER.get() is not None:
            raise ExportError("draws its output, which cannot be recorded: unset `stochastic`")

    def output_shape(self, input: Any, x: Any) -> Any:
        return self.output  # computing it again would draw

    def rewarded(self, slope: Array) -> Array:
        """The gradient, from that of the action's log-probability."""
        if self.reward is None or not self.reward.shape:
            raise Error("has no reward: call model.reinforce(reward), or a reward criterion's backward, first")
        reward = self.typed(self.reward)
        if reward.shape not in ((1,), slope.shape[:1]):
            raise ShapeError(f"expected a reward for each of {len(slope)} samples, got {summary(reward)}")
        return -slope * reward.reshape(-1, *[1] * (slope.ndim - 1))


@register
class ReinforceBernoulli(Reinforce):
    """Draws y = 1 with probability x, and otherwise y = 0. Its gradient is -reward (y - x) / (x (1 - x)).

    Shape: any -> the same.

    Args:
        stochastic: Whether to draw in evaluate mode too, instead of giving x.
    """

    def compute(self, x: Array) -> Array:
        return ops.cast(ops.uniform(x.shape, 0, 1, x.dtype, ops.device_of(x)) < x, x.dtype) if self.draws() else x

    def gradient(self, x: Array, grad: Array) -> Array:
        return self.rewarded((self.recall("output", x.shape) - x) / ((1 - x) * x))


@register
class ReinforceCategorical(Reinforce):
    """Draws one category from each row of probabilities, as a row with a single one. Its gradient is -reward y / x.

    Shape: batch x categories -> the same.

    Args:
        stochastic: Whether to draw in evaluate mode too, instead of giving x.
    """

    def compute(self, x: Array) -> Array:
        if not self.draws():
            return x
        expect_rank(x, 2)
        self.expect_arrays()
        return ops.one_hot(torch.multinomial(x, 1).array[:, 0] - 1, x.shape[1], x.dtype)

    def gradient(self, x: Array, grad: Array) -> Array:
        return self.rewarded(self.recall("output", x.shape) / (x + _TINY))


class _TwoParameters(Reinforce):
    """A distribution whose second parameter is a field, or else the second entry of the input."""

    def parameters_of(self, input: Any, field: str) -> tuple[Array, Any, bool]:
        """Both parameters, and whether the input gave the second."""
        first, second = exactly(input, 2) if is_table(input) else (input, self[field])
        first = self.typed(first)
        if second is None:
            raise ShapeError(f"has no {field}, so expected a table with that as its second entry")
        if isinstance(second, Tensor):
            second = self.typed(second)
            if not (ops.same_shape(second.shape, first.shape) or ops.same_shape(second.shape, first.shape[1:])):
                raise ShapeError(f"expected a {field} of {summary(first)}, or of one sample, got {summary(second)}")
        return first, second, is_table(input)

    def both_rewarded(self, x: tuple[Array, Any, bool], by_first: Array, by_second: Array) -> Any:
        if not x[2]:
            return self.rewarded(by_first)
        by_second = self.rewarded(by_second)
        return [self.rewarded(by_first), by_second if by_second.ndim == x[1].ndim else by_second.sum(axis=0)]


@register
class ReinforceNormal(_TwoParameters):
    """Draws y from a normal distribution with the mean x. Its gradient is -reward (y - x) / stdev^2.

    Shape: any -> the same, or {means, deviations} -> the shape of the means.

    Args:
        stdev: The deviation: a number, or a tensor for the batch or for one sample. Without it the input gives one.
        stochastic: Whether to draw in evaluate mode too, instead of giving the mean.
    """

    stdev: Any = None

    def __init__(self, stdev: Any = None, stochastic: bool | None = False) -> None:
        super().__init__(stochastic)
        self.stdev = stdev
        if stdev is None:
            self.gradInput = [Tensor(), Tensor()]

    def read(self, input: Any) -> Any:
        return self.parameters_of(input, "stdev")

    def compute(self, x: Any) -> Array:
        mean, stdev, _ = x
        return ops.normal(mean.shape, 0, 1, mean.dtype, ops.device_of(mean)) * stdev + mean if self.draws() else mean

    def gradient(self, x: Any, grad: Array) -> Any:
        mean, stdev, _ = x
        error = self.recall("output", mean.shape) - mean
        return self.both_rewarded(x, error / stdev**2, (error * error - stdev**2) / (stdev**3 + _TINY))


def _digamma(x: Array) -> Array:
    """By its asymptotic series at x + 10, and the recurrence psi(x) = psi(x + 1) - 1 / x."""
    far, square = x + 10, 1 / (x + 10) ** 2
    series = square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square * (1 / 240 - square / 132))))
    return ops.log(far) - 0.5 / far - series - sum(1 / (x + step) for step in range(10))


@register
class ReinforceGamma(_TwoParameters):
    """Draws y from a gamma distribution of the shape x. Its gradient is -reward (log(y / scale) - digamma(x)).

    The draws follow `nn.torch.manualSeed`, but are not those of Lua's randomkit.

    Shape: any -> the same, or {shapes, scales} -> that of the shapes.

    Args:
        scale: A number, or a tensor for the batch or for one sample. Without it the input gives one.
        stochastic: Whether to draw in evaluate mode too, instead of giving the mean, which is x scale.
    """

    scale: Any = None

    def __init__(self, scale: Any = None, stochastic: bool | None = False) -> None:
        super().__init__(stochastic)
        self.scale = scale
        if scale is None:
            self.gradInput = [Tensor(), Tensor()]

    def read(self, input: Any) -> Any:
        return self.parameters_of(input, "scale")

    def compute(self, x: Any) -> Array:
        shape, scale, _ = x
        if self.draws():
            self.expect_arrays()
            drawn = np.random.default_rng(torch.random()).standard_gamma(ops.cast(shape, "float64", "cpu"))
            shape = ops.cast(drawn, shape.dtype, ops.device_of(shape))
        return shape * scale

    def gradient(self, x: Any, grad: Array) -> Any:
        shape, scale, _ = x
        standard = self.recall("output", shape.shape) / scale
        return self.both_rewarded(x, ops.log(standard) - _digamma(shape), (standard - shape) / scale)


@register
class CategoricalEntropy(ViewLayer):
    """Hands on probabilities, and adds a gradient that raises H = -sum of p log p, for their mean p over the batch.

    That keeps a ReinforceCategorical exploring. After a backward pass the field `entropy` holds H. The added gradient
    is divided by the batch size unless `sizeAverage` is unset.

    Shape: batch x categories -> the same.

    Args:
        scale: The weight of the entropy.
        minEntropy: If it is given, the gradient is added only while H is below it.
    """

    minEntropy: float | None = None

    def __init__(self, scale: float | None = 1, minEntropy: float | None = None) -> None:
        super().__init__()
        self.scale, self.minEntropy, self.sizeAverage = number(self, "scale", scale, 1), minEntropy, True
        # Only Lua uses the rest.
        self.minusOne, self._mul = Tensor([-self.scale]), transfer.MulConstant(1)
        terms = concat_table(simple.Identity(), sequential(transfer.AddConstant(1e-6), transfer.Log()))
        entropy = sequential(terms, table.CMulTable(), simple.Sum(), transfer.MulConstant(-1))
        self.module = sequential(simple.Sum(1), self._mul, entropy)
        self.modules = [self.module]

    def children(self) -> list[tuple[Any, Any]]:
        return []

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "entropy")

    def arrange(self, input: Tensor) -> Tensor:
        expect_rank(input.array, 2)
        return input

    def gradient(self, x: Array, grad: Array) -> Array:
        p = x.sum(axis=0) / x.sum()
        self.entropy = -(p * ops.log(p + 1e-6)).sum().item()
        if self.minEntropy is not None and self.entropy >= self.minEntropy:
            return grad
        slope = (ops.log(p + 1e-6) + p / (p + 1e-6)) / x.sum()
        return grad + slope * (self.scale / (len(x) if self.sizeAverage else 1))


class _ClassReward(Criterion):
    """The input is {prediction, baseline}. The baseline learns to predict the reward, which lowers the variance."""

    kept_fields = ("reward", "vrReward")
    scratch_fields = ("_maxVal", "_maxIdx", "__maxIdx", "_target", "_reward", "_binary")

    def __init__(self, module: Module, scale: float | None = 1, criterion: Criterion | None = None) -> None:
        if not isinstance(module, Module):
            raise TypeMismatchError(f"{self.label()}: expected the model to reward, got {summary(module)}")
        if not isinstance(criterion, Criterion | None):
            raise ArgumentError(f"{self.label()}: expected a criterion for the baseline, got {summary(criterion)}")
        super().__init__()
        self.module, self.scale, self.sizeAverage = module, number(self, "scale", scale, 1), True
        self.criterion: Criterion = default(criterion, MSECriterion())
        self.gradInput = [Tensor()]

    def field_kind(self, name: Any, kind: Any) -> Any:
        return None if name == "module" else super().field_kind(name, kind)

    def predicted(self, x: Array) -> Array:
        """The label that each sample's prediction stands for."""
        raise NotImplementedError

    def _rewards(self, input: Any, target: Any) -> Array:
        x = Layer.untyped(sequence(input, 1)[0])
        labels = self.predicted(x)
        wanted = of_any_type(target, x, x.dtype).reshape(-1)
        expect_size(wanted.size, labels.size, "targets")
        return ops.cast(labels == wanted, x.dtype) * self.scale

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        rewards = self._rewards(input, target)
        self.reward = stored(None, rewards)
        self.output = -rewards.sum().item() / (len(rewards) if self.sizeAverage else 1)
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        (prediction, baseline), rewards = sequence(input, 2)[:2], self._rewards(input, target)
        advantage = rewards - ops.shaped_like(Layer.untyped(baseline), rewards.shape)
        self.vrReward = stored(None, advantage / (len(rewards) if self.sizeAverage else 1))
        self.module.reinforce(self.vrReward)
        self.criterion.forward(baseline, rewards)
        self.gradInput = [stored(None, ops.full_like(prediction.array, 0)), self.criterion.backward(baseline, rewards)]
        return self.gradInput


@register
class VRClassReward(_ClassReward):
    """Minus the mean reward, which is `scale` for each sample whose highest score is its label's, and otherwise 0.

    `backward` calls module.reinforce((reward - baseline) / batch size). It gives the scores no gradient, and the
    baseline that of criterion(baseline, reward). Unset `sizeAverage` for sums in the place of means.

    Shape: {[batch x] classes, [batch x] 1}, batch labels -> a number.

    Args:
        module: The model whose Reinforce layers get the reward.
        scale: The reward for a right answer.
        criterion: The baseline's loss, by default an MSECriterion.
    """

    def predicted(self, x: Array) -> Array:
        return as_batch(x, 1)[0].argmax(axis=1) + 1


@register
class BinaryClassReward(_ClassReward):
    """A VRClassReward for two classes: the answer is 1 where the prediction exceeds 0.5, and otherwise 0.

    Shape: {batch predictions, batch baselines}, batch labels of 0 or 1 -> a number.

    Args:
        module: The model whose Reinforce layers get the reward.
        scale: The reward for a right answer.
        criterion: The baseline's loss, by default an MSECriterion.
    """

    def predicted(self, x: Array) -> Array:
        expect_rank(x, 1)
        return x > 0.5
