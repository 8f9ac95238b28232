"""The constants of the format, its limits, and the ways in which one value can be encoded."""

from __future__ import annotations

from dataclasses import dataclass
from math import copysign
from typing import Any, Literal

import numpy as np

from nn.errors import ArgumentError

# Every value begins with one of these tags.
NIL, NUMBER, STRING, TABLE, OBJECT, BOOLEAN = range(6)
FUNCTIONS = (6, 7, 8)
UNINDEXED_FUNCTION = 6

MAX_DEPTH = 250_000
"""A graph of 400 nodes nests about 2,000 deep."""
MAX_DIMENSIONS = 32
"""The most that NumPy 1 allows."""
MAX_EXPANDED = 2**32
"""The most elements of a view that repeats those of a smaller storage."""
MAX_EXACT = 2.0**53
"""Up to here, a double holds every whole number."""

Mode = Literal["binary", "ascii"]
ByteOrder = Literal["little", "big"]
LONG = np.dtype(np.int64)


def lua_number(number: float) -> int | float:
    """An int where that loses nothing: not for -0, nor past `MAX_EXACT`."""
    is_whole = number.is_integer() and abs(number) <= MAX_EXACT
    return int(number) if is_whole and (number or copysign(1, number) > 0) else number


@dataclass(frozen=True)
class Encoding:
    """How a file spells its numbers. `long_size` and `byte_order` matter only in binary mode."""

    mode: Mode = "binary"
    long_size: int = 8
    byte_order: ByteOrder = "little"

    def __post_init__(self) -> None:
        for name, allowed in ("mode", ("binary", "ascii")), ("long_size", (8, 4)), ("byte_order", ("little", "big")):
            if getattr(self, name) not in allowed:
                raise ArgumentError(f"{name} must be {allowed[0]!r} or {allowed[1]!r}, got {getattr(self, name)!r}")

    @property
    def prefix(self) -> Literal["<", ">"]:
        """The byte order as `struct` and NumPy write it."""
        return "<" if self.byte_order == "little" else ">"

    def stored(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The type in which a binary file holds elements of `dtype`."""
        return np.dtype(f"i{self.long_size}" if dtype == LONG else dtype).newbyteorder(self.prefix)
