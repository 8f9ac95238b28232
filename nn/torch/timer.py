"""Torch7's stopwatch."""

from __future__ import annotations

import os
import time

import numpy as np

__all__ = ["Timer", "tic", "toc"]


def _now() -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    used = os.times()
    return np.array([time.perf_counter(), used.user, used.system])


class Timer:
    """A stopwatch, which runs from the moment it is made."""

    def __init__(self) -> None:
        self._is_running = True
        self.reset()

    def reset(self) -> Timer:
        """Counts from zero again."""
        self._earlier, self._since = np.zeros(3), _now()
        return self

    def stop(self) -> Timer:
        """Stops counting, and keeps the time so far."""
        self._earlier, self._is_running = np.array(list(self.time().values())), False
        return self

    def resume(self) -> Timer:
        """Goes on counting."""
        self.stop()
        self._since, self._is_running = _now(), True
        return self

    def time(self) -> dict[str, float]:
        """The seconds counted: "real" on the clock, and "user" and "sys" on the CPU."""
        seconds = self._earlier + (_now() - self._since if self._is_running else 0)
        return dict(zip(("real", "user", "sys"), seconds.tolist()))


def tic() -> float:
    """The time in seconds, for `toc`."""
    return time.time()


def toc(start: float) -> float:
    """The seconds that have passed.

    Args:
        start: What `tic` gave.
    """
    return time.time() - start
