"""Stochastic gradient descent, one example at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from nn import torch
from nn.core import Criterion, Module, TorchObject, register
from nn.core.conventions import lua_text
from nn.core.nested import as_tensors
from nn.errors import ArgumentError


@register
class StochasticGradient(TorchObject):
    """Trains `module` for `maxIteration` passes over a dataset, or without end if that is 0.

    `hookExample(trainer, example)` is called after each step, and `hookIteration(trainer, iteration, error)` after
    each pass. The examples are shuffled once, not for each pass.

    Args:
        module: The network.
        criterion: The loss.
    """

    hookExample: Callable[[StochasticGradient, Any], Any] | None = None
    hookIteration: Callable[[StochasticGradient, int, float], Any] | None = None

    def __init__(self, module: Module, criterion: Criterion) -> None:
        self.module, self.criterion = module, criterion
        self.learningRate, self.learningRateDecay, self.maxIteration = 0.01, 0.0, 25
        self.shuffleIndices = self.verbose = True

    def train(self, dataset: Sequence[Sequence[Any]]) -> None:
        """`dataset` is any Python sequence of (input, target) pairs."""
        if len(dataset) == 0:
            raise ArgumentError("StochasticGradient: the dataset is empty")
        shuffled = [int(place) - 1 for place in torch.randperm(len(dataset))]  # Lua draws it even if it goes unused
        order = shuffled if self.shuffleIndices else range(len(dataset))
        print("# StochasticGradient: training")
        for iteration in count(1):
            decay = 0 if iteration == 1 else iteration * self.learningRateDecay
            error = sum(self._step(dataset[place], self.learningRate / (1 + decay)) for place in order) / len(order)
            if self.hookIteration:
                self.hookIteration(self, iteration, error)
            if self.verbose:
                print(f"# current error = {lua_text(error)}")
            if 0 < self.maxIteration <= iteration:
                break
        print("# StochasticGradient: you have reached the maximum number of iterations")
        print(f"# training error = {lua_text(error)}")

    def _step(self, example: Sequence[Any], rate: float) -> float:
        input, target = as_tensors(example[0]), as_tensors(example[1])
        output = self.module.forward(input)
        loss: float = self.criterion.forward(output, target)
        gradient = self.criterion.updateGradInput(output, target)
        self.module.updateGradInput(input, gradient)
        self.module.accUpdateGradParameters(input, gradient, rate)
        if self.hookExample:
            self.hookExample(self, example)
        return loss
