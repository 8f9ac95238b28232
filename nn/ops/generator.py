"""Torch7's random stream: the 32-bit Mersenne Twister, and its recipes for each distribution."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from nn.errors import ArgumentError, ExportError
from nn.ops.dispatch import RECORDER

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Torch7's THGenerator, as a 64-bit machine lays it out.
_TH_STATE = np.dtype(
    [
        ("seed", "<u8"),
        ("left", "<i4"),
        ("seeded", "<i4"),
        ("next", "<u8"),
        ("key", "<u8", 624),
        ("turn", "<f8"),
        ("reach", "<f8"),
        ("radius", "<f8"),
        ("has_spare", "<i4"),
    ],
    align=True,
)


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

    def to_bytes(self) -> bytes:
        """The state as Torch7's getRNGState gives it."""
        twister, record = self._source().state["state"], np.zeros((), _TH_STATE)
        record["seed"], record["seeded"], record["key"] = self.initial_seed % 2**64, 1, twister["key"]
        record["next"], record["left"] = twister["pos"], 625 - twister["pos"]
        if self._spare is not None:  # the sine of a quarter turn is 1
            record["has_spare"], record["turn"], record["radius"] = 1, 0.25, self._spare
        return record.tobytes()

    def from_bytes(self, data: bytes) -> None:
        if len(data) != _TH_STATE.itemsize:
            raise ArgumentError(f"a random state has {_TH_STATE.itemsize} bytes, got {len(data)}")
        record = np.frombuffer(data, _TH_STATE)[0]
        if record["seeded"] != 1 or not 1 <= record["left"] <= 624:
            raise ArgumentError("these bytes are not a state that getRNGState gave")
        twister = {"key": record["key"].astype(np.uint32), "pos": 625 - int(record["left"])}
        spare = float(record["radius"] * np.sin(2 * np.pi * record["turn"])) if record["has_spare"] else None
        self.state = {"bit_generator": "MT19937", "state": twister}, spare, int(record["seed"])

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

    def permutation(self, count: int) -> NDArray[np.int64]:
        """0..count-1 after Torch7's shuffle, whose step i swaps place i with a random place from i on."""
        steps = np.arange(count, dtype=np.int64)
        places = steps.copy()
        places[:-1] += self.words(max(count - 1, 0)) % (count - steps[:-1])
        order = np.argsort(places, kind="stable")
        again = places[order[1:]] == places[order[:-1]]
        # A step carries away whatever the last step aimed at its own place left there: follow these chains back.
        carried, last = steps.copy(), np.delete(order, np.flatnonzero(again))
        carried[places[last]] = last
        while not np.array_equal(earlier := carried[carried], carried):
            carried = earlier
        # It receives what the previous step with the same aim carried there, or else the place's own number.
        places[order[1:][again]] = carried[order[:-1][again]]
        return places


GENERATOR = Generator()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draws from Torch7's stream at `seed`, and then puts the caller's stream back."""
    state = GENERATOR.state
    GENERATOR.seed(seed)
    try:
        yield
    finally:
        GENERATOR.state = state


def stream_position() -> Any:
    """A value that changes whenever a random number is drawn."""
    bits, spare, _ = GENERATOR.state
    return bits["state"]["pos"], int(bits["state"]["key"][1]), spare
