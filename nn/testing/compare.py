"""How far a value is from the one that was expected."""

from __future__ import annotations

from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nn.core.nested import entries, is_table, leaves, map_tensors, summary
from nn.errors import ArgumentError, printable
from nn.ops import describe, to_device
from nn.torch import Tensor

TOLERANCES = {"float64": 1e-8, "float32": 1e-4, "float16": 1e-2}
FLOOR = 1e-2


@dataclass(frozen=True)
class Difference:
    """How far a value is from the expected one.

    Args:
        absolute: The largest error in any element.
        relative: That error, as a share of the largest expected element.
        problem: What is wrong instead, where it has no size: another shape or type, or NaN in other places.
    """

    absolute: float | None = None
    relative: float | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Tolerance:
    """A tensor matches if max |got - want| <= relative * max(max |want|, floor).

    Errors are measured against the whole tensor, because rounding in a sum does not shrink with an element that
    happens to be small. The floor does the same for a tensor that is all but zero.

    Args:
        relative: The error allowed, as a share of the largest expected element.
        floor: A smaller tensor counts as this large.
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


def is_informative(want: Any, tolerance: Tolerance) -> bool:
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
        return _mismatch(got, want)
    parts = {key: compare(ours[key], item, floor, same_type=same_type) for key, item in theirs.items()}
    for key, part in parts.items():
        if part.problem:
            return Difference(problem=f"entry {printable(str(key))}: {part.problem}")
    return Difference(
        max((part.absolute or 0 for part in parts.values()), default=0.0),
        max((part.relative or 0 for part in parts.values()), default=0.0),
    )


def _mismatch(got: Any, want: Any) -> Difference:
    return Difference(problem=f"got {summary(got)}, Torch7 has {summary(want)}")


def _compare_leaves(got: Any, want: Any, floor: float, same_type: bool) -> Difference:
    if not (is_numeric(got) and is_numeric(want)):
        return Difference(0.0, 0.0) if type(got) is type(want) and got == want else _mismatch(got, want)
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


# Tensors, and tables of them, in the forms that a comparison needs


def host_array(value: Any) -> NDArray[Any]:
    return np.asarray(to_device(value.array, "cpu") if isinstance(value, Tensor) else value)


def is_numeric(value: Any) -> bool:
    return isinstance(value, (Tensor, np.ndarray, np.number, Real)) and not isinstance(value, bool)


def magnitude(value: Any) -> float:
    """The largest finite size of any element."""
    arrays = [host_array(leaf) for leaf in leaves(value) if is_numeric(leaf)]
    return max((float(np.abs(x[np.isfinite(x)].astype(float)).max(initial=0)) for x in arrays), default=0.0)


def reshaped_like(value: Any, other: Any) -> Any:
    """A tensor in the shape of another that has as many elements. Anything else is left as it is."""
    fits = isinstance(value, Tensor) and isinstance(other, Tensor) and value.nElement() == other.nElement() > 0
    return value.contiguous().view(other.shape) if fits else value


def converted(value: Any, device: Any, dtype: Any = None) -> Any:
    """Copies of the tensors on a device, the floating-point ones in `dtype` if that is given."""

    def convert(tensor: Tensor) -> Tensor:
        array = host_array(tensor)
        wanted = dtype if dtype is not None and tensor.kind.is_floating else array.dtype
        return Tensor.holding(to_device(array.astype(wanted), device))

    return map_tensors(convert, value)


def shape_of(value: Any) -> str:
    return "number" if isinstance(value, (int, float)) else summary(value)
