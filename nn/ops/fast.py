"""Whether to use the compiled kernels of `nn.engine`. Nothing is imported or compiled until the work repays it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec

from nn.errors import ArgumentError

SWITCH = "TORCH7_NN_FAST"
"""An environment variable: 0 never uses the kernels, and 1 uses them however small the work is."""

_OLDEST_LLVMLITE = (0, 45)
_USUAL_RUNS = 100
_RUNS = ContextVar("runs", default=_USUAL_RUNS)
_ALLOWED = ContextVar("allowed", default=True)


@contextmanager
def expecting(runs: int) -> Iterator[None]:
    """For a program that knows how often its model will run, and so whether loading the kernels pays."""
    token = _RUNS.set(runs)
    try:
        yield
    finally:
        _RUNS.reset(token)


@contextmanager
def disabled() -> Iterator[None]:
    """Keeps this thread on NumPy, whatever the switch says: for results that others are checked against."""
    token = _ALLOWED.set(False)
    try:
        yield
    finally:
        _ALLOWED.reset(token)


@cache
def _installed() -> bool:
    """An older llvmlite may have come with Numba, for another program."""
    if not (find_spec("llvmlite") and find_spec("threadpoolctl")):
        return False
    import llvmlite

    return tuple(map(int, re.findall(r"\d+", llvmlite.__version__)[:2])) >= _OLDEST_LLVMLITE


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
        return f"the work is too small to repay loading the kernels; {SWITCH}=1 forces them"
    if not _ALLOWED.get() or os.environ.get("NUMBA_DISABLE_JIT") == "1":
        return "the kernels are disabled"
    return None if _installed() else "the kernels need the extra [fast]"
