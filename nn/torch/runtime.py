"""Torch7's process-wide settings."""

from __future__ import annotations

from nn.ops.threads import set_thread_count, thread_count


def setnumthreads(count: int) -> None:
    """Limits the threads that kernels use. The host program's own BLAS settings are left as they were."""
    set_thread_count(count)


def getnumthreads() -> int:
    return thread_count()
