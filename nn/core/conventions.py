"""Torch7's conventions for dimensions, batches, types and numbers, each in one place."""

from __future__ import annotations

from collections.abc import Callable
from math import sqrt
from typing import Any, TypeVar

from nn import ops
from nn.errors import RangeError, ShapeError, printable
from nn.ops import Array, Device
from nn.torch.storage import position
from nn.torch.types import Kind, kind_named, kind_of

T = TypeVar("T")
F = TypeVar("F")


def axis_of(dimension: int, rank: int, sample_rank: int | None = None) -> int:
    """A 1-based dimension, which may count from the end, as a 0-based axis.

    `sample_rank` is Lua's nInputDims: exactly one dimension more is a batch, and shifts a positive `dimension`.
    """
    if dimension < 0:
        if dimension < -rank:
            raise RangeError(f"dimension {dimension} is outside -{rank}..-1")
        return rank + dimension
    batched = sample_rank is not None and rank == sample_rank + 1 and dimension != 0
    return position(dimension + batched, rank, "dimension")


def as_batch(x: Array, sample_rank: int) -> tuple[Array, Callable[[Array], Array]]:
    """One sample or a batch of them as a batch, and the function that takes a result back to the input's form."""
    if x.ndim == sample_rank + 1:
        return x, lambda y: y
    if x.ndim != sample_rank:
        raise ShapeError(f"expected a {sample_rank}-D sample or a {sample_rank + 1}-D batch, got {x.ndim} dimensions")
    return ops.unsqueeze(x, 0), lambda y: ops.reshape(y, y.shape[1:])


def expect_rank(x: Array, *ranks: int) -> None:
    if x.ndim not in ranks:
        raise ShapeError(f"expected a {' or '.join(f'{rank}-D' for rank in ranks)} tensor, got {x.ndim} dimensions")


def expect_size(size: int, expected: int, what: str) -> None:
    if not ops.same_size(size, expected):
        raise ShapeError(f"expected {ops.example(expected)} {what}, got {ops.example(size)}")


def as_kind(x: Array, kind: Kind) -> Array:
    """`x` in a tensor type, on its device. An array that fits already adds nothing to a recording."""
    return x if (x.dtype, ops.device_of(x)) == (kind.dtype, kind.device) else ops.cast(x, kind.dtype, kind.device)


def converted(type_name: str | None, parts: list[Array]) -> list[Array]:
    """The parts in the type named, or else in that of the first. Lua fills an output with `copy`, from any type."""
    kind = kind_named(type_name) if type_name else kind_of(parts[0].dtype, ops.device_of(parts[0]))
    return [as_kind(part, kind) for part in parts]


def on_device(x: Array, device: Device) -> Array:
    """Indices or a mask, moved to the device of what they address."""
    return x if ops.device_of(x) == device else ops.cast(x, x.dtype, device)


def scaled(gradient: Array, scale: float | None) -> Array:
    """A gradient times the `scale` of a backward pass, for which nil is 1."""
    return gradient if scale is None or scale == 1 else gradient * float(scale)


def uniform_bound(stdv: float | None, fan_in: float) -> float:
    """How far from zero `reset` draws: 1/sqrt(fan_in), or so that the standard deviation is `stdv`."""
    return 1 / sqrt(fan_in) if stdv is None else float(stdv) * sqrt(3)


def default(value: T | None, fallback: F) -> T | F:
    """Lua's `value or fallback`, in which 0 is a value."""
    return fallback if value is None or value is False else value


def lua_text(value: Any) -> str:
    """A value as Lua's `..` and `tostring` write it."""
    if value is None or isinstance(value, bool):
        return "nil" if value is None else str(value).lower()
    return f"{value:.14g}" if isinstance(value, (int, float)) else printable(str(value))
