"""How far a value is from the one that was expected."""

from __future__ import annotations

from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from nn.core.nested import entries, is_table, summary
from nn.errors import ArgumentError, printable
from nn.ops import describe
from nn.testing.values import host_array, is_numeric, magnitude

TOLERANCES = {"float64": 1e-8, "float32": 1e-4, "float16": 1e-2}
FLOOR = 1e-2


@dataclass(frozen=True)
class Difference:
    """The largest error, as it is and relative to the expected tensor's size, or else a `problem` that has none."""

    absolute: float | None = None
    relative: float | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Tolerance:
    """A tensor matches if max |got - want| <= relative * max(max |want|, floor).

    Errors are measured against the whole tensor, because rounding in a sum does not shrink with an element that
    happens to be small. The floor does the same for a tensor that is all but zero.
    """

    relative: float
    floor: float = FLOOR

    def __post_init__(self) -> None:
        if not (isinstance(self.relative, Real) and isfinite(self.relative) and self.relative >= 0):
            raise ArgumentError(f"a tolerance is a finite number, 0 or more, got {summary(self.relative)}")
        if not (isinstance(self.floor, Real) and isfinite(self.floor) and self.floor > 0):
            raise ArgumentError(f"a floor is a finite number above 0, got {summary(self.floor)}")

    def allows(self, difference: Difference) -> bool:
        return difference.problem is None and (difference.relative or 0) <= self.relative


def tells_anything(want: Any, tolerance: Tolerance) -> bool:
    """Whether a match with this value shows more than that zeros, NaN or infinity came out."""
    return magnitude(want) > tolerance.relative * tolerance.floor


def default_tolerance(*dtypes: Any) -> float:
    """That of the coarsest floating-point type among `dtypes`."""
    return max(TOLERANCES.get(np.dtype(dtype).name, TOLERANCES["float64"]) for dtype in dtypes)


def compare(got: Any, want: Any, floor: float = FLOOR, *, same_type: bool = True) -> Difference:
    """The largest error in a tensor, a number or nested tables of them.

    Structure, shapes, whole numbers and the places of NaN and infinity must be the same. So must element types,
    unless `same_type` is off.
    """
    if not (is_table(want) and is_table(got)):
        return _compare_leaves(got, want, floor, same_type)
    ours, theirs = dict(entries(got)), dict(entries(want))
    if ours.keys() != theirs.keys():
        return _unlike(got, want)
    parts = {key: compare(ours[key], item, floor, same_type=same_type) for key, item in theirs.items()}
    for key, part in parts.items():
        if part.problem:
            return Difference(problem=f"entry {printable(str(key))}: {part.problem}")
    return Difference(
        max((part.absolute or 0 for part in parts.values()), default=0.0),
        max((part.relative or 0 for part in parts.values()), default=0.0),
    )


def _unlike(got: Any, want: Any) -> Difference:
    return Difference(problem=f"got {summary(got)}, Torch7 has {summary(want)}")


def _compare_leaves(got: Any, want: Any, floor: float, same_type: bool) -> Difference:
    if not (is_numeric(got) and is_numeric(want)):
        return Difference(0.0, 0.0) if type(got) is type(want) and got == want else _unlike(got, want)
    ours, theirs = host_array(got), host_array(want)
    if ours.size == theirs.size == 0:
        return Difference(0.0, 0.0)
    if ours.shape != theirs.shape:
        shapes = [describe(x.shape) if x.ndim else "a number" for x in (ours, theirs)]
        return Difference(problem=f"shape {shapes[0]}, Torch7 has {shapes[1]}")
    if theirs.ndim and same_type and ours.dtype != theirs.dtype:
        return Difference(problem=f"type {ours.dtype}, Torch7 has {theirs.dtype}")
    if theirs.ndim and theirs.dtype.kind != "f":
        wrong = np.count_nonzero(ours != theirs)
        return Difference(problem=f"{wrong} of {theirs.size} whole numbers differ") if wrong else Difference(0.0, 0.0)
    ours, theirs = ours.astype(float), theirs.astype(float)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    wrong = np.count_nonzero(~(finite | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))))
    if wrong:
        return Difference(problem=f"NaN or infinity differs in {wrong} of {theirs.size} elements")
    with np.errstate(over="ignore"):
        error = float(np.abs(ours[finite] - theirs[finite]).max(initial=0))
    relative = error / max(magnitude(theirs), floor)
    return Difference(error, relative) if isfinite(relative) else Difference(problem="the error overflows")
