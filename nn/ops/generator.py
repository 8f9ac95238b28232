"""Torch7's random stream: the 32-bit Mersenne Twister, and its recipes for each distribution."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nn.errors import ArgumentError, ExportError
from nn.ops.dispatch import RECORDER


class Generator:
    """Draws, many at a time, the numbers that Torch7 draws one at a time."""

    def __init__(self) -> None:
        self._bits: Any = None  # made on first use, because importing numpy.random is slow
        self._spare: float | None = None  # normal numbers come in pairs
        self.initial_seed = int.from_bytes(os.urandom(4), "little")

    def seed(self, seed: int) -> None:
        self.initial_seed = int(seed)
        # RandomState seeds as the Twister's authors do, and so as Torch7 does; MT19937 itself does not.
        self._bits = np.random.MT19937()
        self._bits.state = np.random.RandomState(self.initial_seed & 0xFFFFFFFF).get_state(legacy=False)
        self._spare = None

    def _source(self) -> Any:
        if RECORDER.get() is not None:
            raise ExportError("draws random numbers outside nn.ops, which cannot be recorded")
        if self._bits is None:
            self.seed(self.initial_seed)
        return self._bits

    @property
    def state(self) -> tuple[Any, float | None, int]:
        return self._source().state, self._spare, self.initial_seed

    @state.setter
    def state(self, state: tuple[Any, float | None, int]) -> None:
        self._source().state, self._spare, self.initial_seed = state

    def words(self, count: int) -> NDArray[np.int64]:
        """Integers in [0, 2^32)."""
        words: NDArray[np.int64] = self._source().random_raw(count).view(np.int64)
        return words

    def uniform(self, count: int, low: float = 0, high: float = 1) -> NDArray[np.float64]:
        return self.words(count) * 2.0**-32 * (high - low) + low

    def bernoulli(self, count: int, p: Any) -> NDArray[np.bool_]:
        if not np.all((p >= 0) & (p <= 1)):
            raise ArgumentError(f"a probability must lie in [0, 1], got {p}")
        return np.asarray(self.uniform(count) <= p)

    def normal(self, count: int, mean: float = 0, stdv: float = 1) -> NDArray[np.float64]:
        if not stdv > 0:
            raise ArgumentError(f"the standard deviation must be positive, got {stdv}")
        kept = [] if self._spare is None else [self._spare]
        turn, reach = self.uniform((count - len(kept) + 1) // 2 * 2).reshape(-1, 2).T
        radius, angle = np.sqrt(-2 * np.log(1 - reach)), 2 * np.pi * turn
        values = np.concatenate([kept, np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).ravel()])
        self._spare = float(values[count]) if len(values) > count else None
        return np.asarray(values[:count] * stdv + mean)


GENERATOR = Generator()
