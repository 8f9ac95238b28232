"""Sizes that may be symbolic, and the checks on them.

While a model is recorded for export, a size is a symbol that carries the example's value. Comparing it with
`==` or `<` decides a path, and ties the export to that decision. A check that only rejects bad input goes
through the functions here instead, and leaves the size free.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NoReturn, TypeAlias

from nn.errors import ExportError, RangeError, ShapeError

Shape: TypeAlias = tuple[int, ...]


class Symbolic:
    """An integer that depends on the sizes of a recorded model's input."""

    example: int

    def require_equal(self, other: int) -> None:
        """Notes that the model accepts only inputs for which this equals `other`."""
        raise NotImplementedError

    def assume_equal(self, other: int) -> None:
        """As `require_equal`, where no op would refuse other input, so that an export has to check for itself."""
        self.require_equal(other)


class DataSize(Symbolic):
    """A size that depends on the values in the input, and is at most `example`. Nothing can be computed from it."""

    def __init__(self, most: int) -> None:
        self.example = most

    def require_equal(self, other: Any) -> None:
        if other is not self:
            self._refuse()

    def _refuse(self, *_: Any) -> NoReturn:
        raise ExportError("uses a size that depends on the values in the input, which cannot be recorded")

    __index__ = __bool__ = __eq__ = __add__ = __radd__ = __mul__ = __rmul__ = __sub__ = _refuse
    __hash__ = object.__hash__


def example(size: int) -> int:
    """The size's value for the input in hand: for range checks and messages, never to choose a path.

    Args:
        size: A number or a symbol.
    """
    return size.example if isinstance(size, Symbolic) else size


def same_size(a: int, b: int) -> bool:
    """Whether two sizes agree, where the caller raises an error if they do not."""
    if not isinstance(a, Symbolic):
        return same_size(b, a) if isinstance(b, Symbolic) else a == b
    if a.example != example(b):
        return False
    a.require_equal(b)
    return True


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether two shapes agree, where they must if they do for the example."""
    return list(map(example, a)) == list(map(example, b)) and all(map(same_size, a, b))


def assume_same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    """As `same_shape`, where the caller goes on in a way that would be wrong, and raise nothing, if they differed."""
    if not same_shape(a, b):
        return False
    for left, right in zip(a, b):
        if isinstance(left, Symbolic):
            left.assume_equal(right)
        elif isinstance(right, Symbolic):
            right.assume_equal(left)
    return True


def is_rearranged(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether two symbolic shapes hold as many elements for every input, in sizes that are equal by chance at most.

    Height x width and width x height are such a pair, even if the example is square.
    """
    symbols = [size for size in (*a, *b) if isinstance(size, Symbolic)]
    if not symbols or any(isinstance(size, DataSize) for size in symbols):
        return False
    return _always_equal(prod(a), prod(b)) and not (len(a) == len(b) and all(map(_always_equal, a, b)))


def _always_equal(a: int, b: int) -> bool:
    difference = a - b
    return not isinstance(difference, Symbolic) and difference == 0


def describe(shape: Sequence[int]) -> str:
    """A shape as Torch7 writes it, such as 8x3x32x32.

    Args:
        shape: The sizes.
    """
    return "x".join(str(example(size)) for size in shape) or "empty"


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes]):
        proper = [size for size in sizes if isinstance(size, Symbolic) or size != 1] or [1]
        largest = max(proper, key=example)
        if not all(assume_same_shape([size], [largest]) or size == 1 for size in proper):
            raise ShapeError(f"sizes {' and '.join(map(describe, shapes))} do not match")
        result.append(largest)
    return tuple(result)


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with any number of sizes in place of the one at `axis`.

    Args:
        shape: The sizes.
        axis: Which one gives way.
        *sizes: Those that take its place.
    """
    axis = checked_axis(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def checked_axis(axis: int, rank: int) -> int:
    """A 0-based axis, which may count from the end, as a position from the start."""
    if not -rank <= axis < rank:
        raise RangeError(f"axis {axis} is outside the range [{-rank}, {rank - 1}] of a {rank}-D array")
    return axis % rank
