"""One pool of threads for all kernels.

While the pool works, BLAS is held to a single thread: two pools that spin against each other halve the speed.
Where BLAS cannot be held (without threadpoolctl, or on Apple's Accelerate) it keeps its threads, and NumPy's work is
not shared out.
"""

from __future__ import annotations

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from nn.errors import ArgumentError

T = TypeVar("T")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_IN_POOL = ContextVar("in_pool", default=False)


def default_thread_count(cores: int = _CORES, cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """What OMP_NUM_THREADS asks for, which Torch7 obeys too, or else the cores that a container's quota pays for."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return min(int(asked), cores)
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroups 2 and 1
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in files for word in (cgroup / name).read_text().split())
            if quota > 0:
                return min(math.ceil(quota / period), cores)
    return cores


_count = default_thread_count()


def thread_count() -> int:
    return _count


def set_thread_count(count: int) -> None:
    global _count
    if count < 1:
        raise ArgumentError(f"the number of threads must be at least 1, got {count}")
    _count = int(count)


def holds_blas() -> bool:
    return bool(_blas_libraries())


def pool_size() -> int:
    """How many threads `for_each` would use: just one from within a task, since the others are busy."""
    return _count if holds_blas() and not _IN_POOL.get() else 1


@cache
def _blas_libraries() -> list[Any]:
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:
        return []
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _BlasLimits:
    """The limits in force. Each step may be repeated, so one that Ctrl-C cut short can be made good."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits: dict[object, int] = {}
        self._originals: list[int] = []  # kept until they are restored

    def add(self, holder: object, count: int) -> None:
        with self._lock:
            self._originals = self._originals or [library.num_threads for library in _blas_libraries()]
            self._limits[holder] = count
            self._apply()

    def remove(self, holder: object) -> None:
        with self._lock:
            self._limits.pop(holder, None)
            self._apply()

    def reset(self) -> None:
        """For a forked child, which lacks the threads that held the limits and perhaps the lock."""
        self._lock, self._limits = threading.Lock(), {}
        self._apply()

    def _apply(self) -> None:
        for library, original in zip(_blas_libraries() if self._originals else [], self._originals):
            count = min([*self._limits.values(), original])
            if library.num_threads != count:
                library.set_num_threads(count)
        if not self._limits:
            self._originals = []


_blas_limits = _BlasLimits()


@contextmanager
def blas_limit(count: int) -> Iterator[None]:
    """Holds BLAS to `count` threads. Its own setting returns when the last holder, on any thread, lets go."""
    holder = object()
    try:
        _blas_limits.add(holder, count)
        yield
        _blas_limits.remove(holder)
    except BaseException:  # unlike `finally`, this covers an interrupt during the removal
        _blas_limits.remove(holder)
        raise


def within_thread_count() -> AbstractContextManager[None]:
    """Keeps BLAS to the number of threads that was set, if that is fewer than the processor has."""
    return blas_limit(_count) if _count < _CORES else nullcontext()


@contextmanager
def numpy_settings() -> Iterator[None]:
    """No floating-point warnings, as in C. And a buffer so short that NumPy broadcasts along a map without it."""
    with np.errstate(all="ignore"):
        size = np.setbufsize(1024)
        try:
            yield
        finally:
            np.setbufsize(size)


class _Job:
    """Work for a helper. Whoever takes the lock first decides: the helper does it, or the caller withdraws it."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work: Callable[[], object] | None = work
        self._lock = threading.Lock()
        self.error: BaseException | None = None

    def run(self) -> None:
        with self._lock:
            try:
                if self._work:
                    self._work()
            except BaseException as error:
                self.error = error

    def close(self) -> None:
        """Waits for the work if it has begun, and otherwise withdraws it."""
        with self._lock:
            self._work = None


class _Pool:
    """Daemon threads, which unlike those of `concurrent.futures` still serve an `atexit` handler."""

    def __init__(self) -> None:
        import ctypes

        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._current_core = getattr(ctypes.PyDLL(None), "sched_getcpu", None) if sys.platform == "linux" else None
        self._placed = (0, -1)

    def start(self, jobs: list[_Job]) -> None:
        with suppress(RuntimeError):  # no thread can start while Python shuts down
            while len(self._threads) < len(jobs):
                thread = threading.Thread(target=self._serve, name="nn", daemon=True)
                thread.start()
                self._threads.append(thread)
        self._keep_off_this_core()
        for job in jobs[: len(self._threads)]:
            self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get().run()

    def _keep_off_this_core(self) -> None:
        """In a virtual machine, Linux may wake a helper on its caller's busy core and leave it there for good."""
        if sys.platform == "linux" and self._current_core:
            placed = len(self._threads), self._current_core()
            if placed != self._placed:
                self._placed = placed
                with suppress(OSError):  # such as when there is no other core
                    for thread in self._threads:
                        os.sched_setaffinity(thread.native_id or 0, os.sched_getaffinity(0) - {placed[1]})


_pool = cache(_Pool)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_blas_limits.reset)


def with_helpers(work: Callable[[], object], helpers: int, stop: Callable[[], object]) -> None:
    """Calls `work` on this thread and on up to `helpers` others, which join in as they come free.

    Args:
        work: Takes tasks from a common stock until none is left, so that it can also do them all alone.
        helpers: How many other threads may call it.
        stop: Empties that stock. It is called when any thread fails or is interrupted.
    """

    def attempt() -> None:
        try:
            work()
        except BaseException:
            stop()
            raise

    jobs = [_Job(attempt) for _ in range(helpers)]
    try:
        _pool().start(jobs)
        work()
    except BaseException:
        stop()
        raise
    finally:
        for job in jobs:
            job.close()
    for job in jobs:
        if job.error:
            raise job.error


def for_each(task: Callable[[T], object], items: Sequence[T]) -> None:
    """Runs `task` on every item, on as many threads as are allowed. After an error, no further item is begun."""
    if len(items) < 2 or pool_size() == 1:
        for item in items:
            task(item)
        return
    pending = deque(items)  # its `popleft` is atomic, with or without the GIL

    def work() -> None:
        token = _IN_POOL.set(True)
        try:
            with numpy_settings():
                while True:
                    try:
                        item = pending.popleft()
                    except IndexError:
                        return
                    task(item)
        finally:
            _IN_POOL.reset(token)

    with blas_limit(1):
        with_helpers(work, min(_count, len(items)) - 1, stop=pending.clear)


def shares(count: int, parts: int) -> list[slice]:
    """range(count) cut into at most `parts` nearly equal slices."""
    parts = max(min(parts, count), 1)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
