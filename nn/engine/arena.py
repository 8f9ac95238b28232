"""Places the buffers of a program in one block of memory, by their lifetimes, and keeps that block between runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nn.engine.views import CACHE_LINE, Buffer, aligned

_KEPT_BYTES = 1 << 28  # fresh memory costs a page fault for every 4 KB
_idle: list[Any] = []


def in_lines(size: int) -> int:
    return size + -size % CACHE_LINE


def place_side_by_side(buffers: Iterable[Buffer]) -> int:
    """Sets the buffers' starts, and returns the bytes that they take."""
    end = 0
    for buffer in buffers:
        buffer.start, end = end, end + in_lines(buffer.size)
    return end


def place_by_lifetime(uses: Sequence[Iterable[Buffer]]) -> int:
    """As `place_side_by_side`, given the buffers of each step. The largest go first, each into the lowest gap."""
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            lifetimes[buffer] = lifetimes.get(buffer, (step,))[0], step
    placed = np.zeros((len(lifetimes), 4), np.int64)  # first step, last step, start, end
    for count, buffer in enumerate(sorted(lifetimes, key=lambda buffer: -buffer.size)):
        (first, last), others = lifetimes[buffer], placed[:count]
        buffer.start = 0
        for start, end in sorted(others[(others[:, 0] <= last) & (others[:, 1] >= first), 2:].tolist()):
            if buffer.end <= start:
                break
            buffer.start = max(buffer.start, end)
        placed[count] = first, last, buffer.start, in_lines(buffer.end)
    return int(placed[:, 3].max(initial=0))


def borrow(size: int) -> Any:
    """At least so many bytes, which no other run is using."""
    try:
        memory = _idle.pop()
    except IndexError:
        return aligned((size,), np.uint8)
    if len(memory) >= size:
        return memory
    del memory
    return aligned((size,), np.uint8)


def give_back(memory: Any) -> None:
    _idle[:] = [memory] if len(memory) <= _KEPT_BYTES else []
