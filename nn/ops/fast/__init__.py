"""Numba kernels that stand in for plain ones. Nothing is imported or compiled until the work repays it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec

from nn.errors import ArgumentError

SWITCH = "TORCH7_NN_FAST"
"""An environment variable: 0 never uses the kernels, and 1 uses them however small the work is."""

_USUAL_RUNS = 100
_RUNS = ContextVar("runs", default=_USUAL_RUNS)


@contextmanager
def expecting(runs: int) -> Iterator[None]:
    """For a program that knows how often its model will run. Loading the kernels takes about a second."""
    token = _RUNS.set(runs)
    try:
        yield
    finally:
        _RUNS.reset(token)


@cache
def _installed() -> bool:
    if find_spec("numba") is None or find_spec("threadpoolctl") is None:
        return False
    try:
        import numba
    except ImportError:  # it refuses a NumPy that is newer than itself
        return False
    return not numba.config.DISABLE_JIT


def is_forced() -> bool:
    return os.environ.get(SWITCH) == "1"


def obstacle(work: float, threshold: float) -> str | None:
    """Why not to use the kernels. It does not depend on earlier calls, so that a call always rounds the same way."""
    setting = os.environ.get(SWITCH, "")
    if setting not in ("", "0", "1"):
        raise ArgumentError(f"{SWITCH} may be 0 or 1, got {setting!r}")
    if setting == "0":
        return f"{SWITCH} is 0"
    if not setting and work * _RUNS.get() < threshold * _USUAL_RUNS:
        return f"the work is too small to repay loading them; {SWITCH}=1 forces them"
    return None if _installed() else "they need the extra [fast]"
