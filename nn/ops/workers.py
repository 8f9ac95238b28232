"""Threads that help the one that calls them."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Future


class Pool:
    def __init__(self, size: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._threads: list[int] = []
        self._executor = ThreadPoolExecutor(size, "nn", lambda: self._threads.append(threading.get_native_id()))
        self._current_core = _core_finder()
        self._placed = (0, -1)

    def start(self, work: Callable[[], None], count: int) -> list[Future[None]]:
        self._keep_off_this_core()
        return [self._executor.submit(work) for _ in range(count)]

    def _keep_off_this_core(self) -> None:
        """In a virtual machine, Linux may wake a helper on its caller's busy core and leave it there for good."""
        if sys.platform == "linux" and self._current_core:
            placed = len(self._threads), self._current_core()
            if placed != self._placed:
                self._placed = placed
                with suppress(OSError):  # such as when there is no other core
                    for thread in self._threads:
                        os.sched_setaffinity(thread, os.sched_getaffinity(0) - {placed[1]})


def _core_finder() -> Callable[[], int] | None:
    import ctypes

    return getattr(ctypes.PyDLL(None), "sched_getcpu", None) if sys.platform == "linux" else None
