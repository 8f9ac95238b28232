"""One pool of threads for all kernels.

While the pool works, BLAS is held to a single thread: two pools that spin against each other halve the speed.
Without threadpoolctl BLAS cannot be held, so it keeps its threads and the pool is not used.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from nn.errors import ArgumentError

T = TypeVar("T")

_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_lock = threading.Lock()
_holders = 0
_limit: Any = None


def thread_count() -> int:
    return _count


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
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(workers: int) -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(workers, "nn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    global _holders, _limit
    with _lock:
        if _holders == 0:
            _limit = _blas().limit(limits=1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.restore_original_limits()


def for_each(task: Callable[[T], None], items: Sequence[T]) -> None:
    """Runs `task` on every item, on as many threads as are allowed."""
    pending = iter(items)

    def work() -> None:
        with np.errstate(all="ignore"):
            for item in pending:
                task(item)

    if len(items) < 2 or _blas() is None:
        work()
        return
    with single_threaded_blas():
        helpers = [_pool(_count - 1).submit(work) for _ in range(min(_count, len(items)) - 1)]
        try:
            work()
        finally:
            for helper in helpers:
                helper.result()
