"""A queue of kernel calls and the memory between them.

Calls are queued as on a GPU, and then all threads go through the queue together. Waking a thread for each layer
would cost a tenth of ResNet's time.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nn.ops.fast.simd import LANES
from nn.ops.fast.tiles import NOT_FINITE, Maps
from nn.ops.threads import blas_limit, for_each, thread_count

_PAUSE = 2e-5  # seconds
_KEPT_BYTES = 1 << 28  # between runs; fresh memory costs a page fault for every 4 KB


class NotFinite(Exception):
    """A kernel met NaN or infinity, which it may have spread further than the plain one would."""


def aligned(count: int) -> Any:
    """Uninitialised floats that start on a cache line."""
    memory = np.empty(count + LANES, np.float32)
    start = -memory.ctypes.data // 4 % LANES
    return memory[start : start + count]


class Batch:
    """Maps with channels last, whose elements exist once the stream is flushed. Their memory returns to the stream."""

    def __init__(self, stream: Stream, maps: Maps, memory: Any = None) -> None:
        self.maps, self._stream, self._leased = maps, stream, memory is None
        self.memory = stream.lease(maps.samples * maps.height * maps.width * maps.pitch) if self._leased else memory

    def __del__(self) -> None:
        if self._leased and hasattr(self, "memory"):
            self._stream.free.append(self.memory)

    def array(self) -> Any:
        """The maps as samples x channels x height x width, though the channels may still lie last in memory."""
        self._stream.flush()
        samples, height, width, channels, pitch = self.maps
        pixels = self.memory[: samples * height * width * pitch].reshape(samples, height, width, pitch)
        view = pixels[..., :channels].transpose(0, 3, 1, 2)
        if channels < pitch or 2 * pixels.size < len(self.memory):
            return view.copy("C" if channels < pitch else "K")  # NumPy is slow on short runs
        self._leased = False
        return view


class Stream:
    def __init__(self) -> None:
        self.free: list[Any] = []
        self._calls: list[tuple[Any, tuple[Any, ...]]] = []
        self._scratch_size = 0
        self._scratches: list[Any] = []

    def lease(self, count: int) -> Any:
        """Memory that no queued call needs after the ones queued so far."""
        fitting = [place for place, memory in enumerate(self.free) if len(memory) >= count]
        if fitting:
            return self.free.pop(min(fitting, key=lambda place: len(self.free[place])))
        if self.free:  # too small; the queue lets go of it before more is taken
            self.flush()
            self.free.clear()
        return aligned(count)

    def queue(self, kernel: Any, *arguments: Any, scratch: int = 0) -> None:
        """`kernel` will get the arguments, then `scratch` floats of its thread's own, then the shared counters."""
        self._calls.append((kernel, arguments))
        self._scratch_size = max(self._scratch_size, scratch + scratch % 2)

    def flush(self) -> None:
        calls, self._calls = self._calls, []
        if not calls:
            return
        if len(self._scratches) != thread_count() or len(self._scratches[0]) < self._scratch_size:
            self._scratches = [aligned(self._scratch_size) for _ in range(thread_count())]
            for scratch in self._scratches:
                scratch[...] = 0  # a tile's spare rows are computed too, and denormal garbage would be slow
        progress = np.zeros((len(calls), 8), np.int64)

        def run(scratch: Any) -> None:
            for (kernel, arguments), counters in zip(calls, progress):
                while not kernel(*arguments, scratch, counters):
                    time.sleep(_PAUSE)

        for_each(run, self._scratches)
        if progress[:, NOT_FINITE].any():
            raise NotFinite


_idle: list[Stream] = []


@contextmanager
def streaming() -> Iterator[Stream]:
    """A stream for one run. Its memory serves the next."""
    try:
        stream = _idle.pop()
    except IndexError:
        stream = Stream()
    with blas_limit(1):
        yield stream
    if sum(memory.nbytes for memory in stream.free) > _KEPT_BYTES:
        stream.free.clear()
    _idle[:] = [stream]
