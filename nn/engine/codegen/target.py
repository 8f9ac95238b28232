"""The processor that kernels are compiled for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

from llvmlite import binding


@dataclass(frozen=True)
class Target:
    """A processor, with the floats in one of its vectors and the number of its vector registers."""

    name: str
    features: str
    lanes: int
    registers: int
    outruns_numpy: bool
    checks_bounds: bool

    @property
    def is_x86(self) -> bool:
        return bool(binding.get_process_triple().startswith("x86"))


def current_target() -> Target:
    """This processor, unless Numba's settings name another."""
    setting = os.environ.get
    return _target(setting("NUMBA_CPU_NAME"), setting("NUMBA_CPU_FEATURES"), setting("NUMBA_BOUNDSCHECK") == "1")


@cache
def _target(name: str | None, features: str | None, checks_bounds: bool) -> Target:
    if features is None:
        features = "" if name == "generic" else _host_features()
    present = set(features.split(","))
    if "+avx512f" in present:
        lanes, registers, outruns_numpy = 16, 32, True
    elif {"+avx2", "+fma"} <= present:
        lanes, registers, outruns_numpy = 8, 16, True
    elif binding.get_process_triple().startswith(("aarch64", "arm64")):
        lanes, registers, outruns_numpy = 4, 32, True
    else:  # BLAS finds the processor's features for itself, and is then several times faster
        lanes, registers, outruns_numpy = 4, 16, False
    return Target(name or binding.get_host_cpu_name(), features, lanes, registers, outruns_numpy, checks_bounds)


def _host_features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system
        return ""
