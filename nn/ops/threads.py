"""One pool of threads for all kernels.

While the pool works, BLAS is held to a single thread: two pools that spin against each other halve the speed.
Without threadpoolctl BLAS cannot be held, so it keeps its threads and the pool is not used.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np

from nn.errors import ArgumentError
from nn.ops.workers import Pool

T = TypeVar("T")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_ASKED = os.environ.get("OMP_NUM_THREADS", "")  # which Torch7 obeys too
_count = min(int(_ASKED), _CORES) if _ASKED.isdecimal() and int(_ASKED) else _CORES
_IN_POOL = ContextVar("in_pool", default=False)
_lock = threading.Lock()
_limits: list[int] = []
_originals: list[int] = []


def thread_count() -> int:
    return _count


def holds_blas() -> bool:
    return _blas() is not None


def pool_size() -> int:
    """How many threads `for_each` would use: just one from within a task, since the others are busy."""
    return 1 if _IN_POOL.get() or _blas() is None else _count


def set_thread_count(count: int) -> None:
    global _count
    if count < 1:
        raise ArgumentError(f"the number of threads must be at least 1, got {count}")
    _count = int(count)


@cache
def _blas() -> Any:
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:
        return None
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _pool(workers: int) -> Pool:
    return Pool(workers)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@contextmanager
def blas_limit(count: int) -> Iterator[None]:
    """Holds BLAS to `count` threads. Its own setting returns when the last holder, on any thread, lets go."""
    if _blas() is None:
        yield
        return
    with _lock:
        if not _limits:
            _originals[:] = [library.num_threads for library in _blas()]
        _change_limits(_limits.append, count)
    try:
        yield
    finally:
        with _lock:
            _change_limits(_limits.remove, count)


def _change_limits(change: Callable[[int], None], count: int) -> None:
    before = min(_limits, default=None)
    change(count)
    if before != min(_limits, default=None):
        for library, original in zip(_blas(), _originals):
            library.set_num_threads(min([*_limits, original]))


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


def for_each(task: Callable[[T], object], items: Sequence[T]) -> None:
    """Runs `task` on every item, on as many threads as are allowed."""
    pending = iter(items)

    def work() -> None:
        token = _IN_POOL.set(True)
        try:
            with numpy_settings():
                for item in pending:
                    task(item)
        finally:
            _IN_POOL.reset(token)

    if len(items) < 2 or pool_size() == 1:
        for item in items:
            task(item)
        return
    with blas_limit(1):
        helpers = _pool(_count - 1).start(work, min(_count, len(items)) - 1)
        try:
            work()
        finally:
            for helper in helpers:
                if not helper.cancel():  # one that has not started has nothing left to do
                    helper.result()


def shares(count: int, parts: int) -> list[slice]:
    """range(count) cut into at most `parts` nearly equal slices."""
    parts = max(min(parts, count), 1)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
