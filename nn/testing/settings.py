"""What a user may choose about a comparison."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from nn.core import Module, named_modules
from nn.core.nested import summary
from nn.errors import ArgumentError
from nn.testing.compare import FLOOR, Tolerance, default_tolerance
from nn.testing.reference import MODES, Reference

_GPU_TOLERANCE = 1e-3
"""For captures made on a GPU in float, where cuDNN may convolve by FFT or Winograd's method."""


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the reference, or to the model."""

    tolerance: float | None = None
    floor: float = FLOOR
    mode: str | None = None
    single_sample_uses_running_stats: bool | None = None

    def __post_init__(self) -> None:
        if self.mode not in (None, *MODES):
            raise ArgumentError(f"mode is one of {', '.join(MODES)}, got {summary(self.mode)}")

    def tolerance_for(self, reference: Reference, *dtypes: Any) -> Tolerance:
        if self.tolerance is not None:
            return Tolerance(self.tolerance, self.floor)
        usual = default_tolerance(reference.kind.dtype)
        if reference.kind.device == "cuda" and reference.kind.dtype == "float32":
            usual = _GPU_TOLERANCE
        coarser = [default_tolerance(dtype) for dtype in dtypes if default_tolerance(dtype) > usual]
        return Tolerance(max([reference.tolerance or usual, *coarser]), self.floor)

    def applied(self, model: Any, mode: str) -> Any:
        """A copy of the model in the chosen mode, or else in `mode`."""
        copy, mode = model.clone(), self.mode or mode
        if mode != "saved" and isinstance(copy, Module):
            getattr(copy, mode)()
        for _, module in named_modules(copy) if self.single_sample_uses_running_stats is not None else ():
            if hasattr(module, "single_sample_uses_running_stats"):
                module.single_sample_uses_running_stats = self.single_sample_uses_running_stats
        return copy


def mode_in_words(mode: str) -> str:
    return "mode as saved" if mode == "saved" else f"{mode} mode"
