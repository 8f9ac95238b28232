"""Small models and inputs for tests that are not about one class."""

import numpy as np

import nn


def chain(*modules, into=nn.Sequential):
    container = into()
    for module in modules:
        container.add(module)
    return container


def branches(*modules):
    return chain(*modules, into=nn.ConcatTable)


def mlp():
    return chain(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


def siamese():
    """Two towers that share their parameters and gradients."""
    tower = mlp()
    return chain(tower, tower.clone("weight", "bias", "gradWeight", "gradBias"), into=nn.ParallelTable)


def randn(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def values(value):
    """A tensor, an array or a table of them as plain lists and dicts."""
    if isinstance(value, dict):
        return {key: values(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [values(item) for item in value]
    return value.array.tolist() if isinstance(value, nn.torch.Tensor) else np.asarray(value).tolist()


class Scale(nn.Module):
    """y = weight x, written as one would in Lua."""

    def __init__(self, factor):
        super().__init__()
        self.weight, self.gradWeight = nn.torch.Tensor([factor]), nn.torch.Tensor(1)
        self.calls = 0

    def updateOutput(self, input):
        assert input.dim() == 2, "expects a matrix"
        self.calls += 1
        return self.output.resizeAs(input).copy(input).mul(self.weight[1])

    def updateGradInput(self, input, gradOutput):
        return self.gradInput.resizeAs(input).copy(gradOutput).mul(self.weight[1])

    def accGradParameters(self, input, gradOutput, scale=1):
        self.gradWeight.add(scale * input.dot(gradOutput))
