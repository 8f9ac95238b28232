"""Repeatable use of Torch7's random stream."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nn.ops.generator import GENERATOR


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
