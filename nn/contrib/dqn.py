"""The class in the networks of DeepMind's Atari Deep Q-learner."""

from __future__ import annotations

from nn import ops
from nn.core import register
from nn.modules.transfer.elementwise import Elementwise
from nn.ops import Array


@register
class Rectifier(Elementwise):
    """max(x, 0). NaN stays NaN."""

    def compute(self, x: Array) -> Array:
        return ops.relu(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y > 0
