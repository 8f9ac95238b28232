"""Random tensors, from Torch7's own stream."""

from __future__ import annotations

from typing import TypeVar

from nn import ops
from nn.ops.generator import GENERATOR
from nn.torch.maths import Maths

T = TypeVar("T", bound="RandomFills")


def manualSeed(seed: int) -> None:
    """From here on, every draw equals Lua's after the same call."""
    GENERATOR.seed(seed)


class RandomFills(Maths):
    def uniform(self: T, a: float = 0, b: float = 1) -> T:
        return self.assign(ops.uniform(self.array.shape, a, b, self.dtype, self.device))

    def normal(self: T, mean: float = 0, stdv: float = 1) -> T:
        return self.assign(ops.normal(self.array.shape, mean, stdv, self.dtype, self.device))
