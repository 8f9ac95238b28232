"""Symbolic sizes: polynomials over the dimensions of a model's input, each carrying the example's value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, TypeAlias

from nn.ops.sizes import Symbolic, example


@dataclass
class Assumptions:
    """What one recording has learned about the input's dimensions."""

    fixed: set[Dimension] = field(default_factory=set)
    """Only the example's value is valid input."""
    pinned: set[Dimension] = field(default_factory=set)
    """Other values may be valid, but the example's decided the path that was recorded."""
    equal: list[tuple[Dimension, Dimension]] = field(default_factory=list)
    nonzero: dict[Terms, Size] = field(default_factory=dict)
    """The recorded path holds as long as none of these is zero."""
    unchecked: dict[tuple[Terms, Terms], tuple[Size, int]] = field(default_factory=dict)
    """Pairs of sizes that must be equal, where an op would broadcast rather than refuse."""


@dataclass(frozen=True)
class Dimension:
    """One axis of one of the graph's inputs."""

    input: int
    axis: int
    example: int = field(compare=False)
    assumptions: Assumptions = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"input{self.input}.shape[{self.axis}]"


@dataclass(frozen=True)
class Quotient:
    """A division that rounds down, and does not come out even."""

    dividend: Terms
    divisor: Terms

    # Quotients nest once for each stride in a model, and without the caches the work would double each time.

    @cached_property
    def example(self) -> int:
        return example(size_of(dict(self.dividend))) // example(size_of(dict(self.divisor)))

    @cached_property
    def _text(self) -> str:
        return f"(({size_of(dict(self.dividend))}) // ({size_of(dict(self.divisor))}))"

    def __str__(self) -> str:
        return self._text


Monomial: TypeAlias = "tuple[Dimension | Quotient, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"


def terms_of(size: int | Size) -> Terms:
    """A size's canonical form, which compares and hashes without deciding anything."""
    return size.terms if isinstance(size, Size) else (((), int(size)),)


def identical(a: Any, b: Any) -> bool:
    """Whether two sizes, or shapes, are the same for every input. Unlike `==`, this assumes nothing."""
    if isinstance(a, (tuple, list)):
        return len(a) == len(b) and all(map(identical, a, b))
    return terms_of(a) == terms_of(b)


def unit_axes(short: Sequence[Any], long: Sequence[Any]) -> list[int] | None:
    """Where `long` has axes of size 1 that `short` lacks, if that is all the difference."""
    axes, rest = [], list(short)
    for axis, size in enumerate(long):
        if rest and identical(size, rest[0]):
            del rest[0]
        elif identical(size, 1):
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def size_of(coefficients: Mapping[Monomial, int]) -> Any:
    """A Size, or a plain int if no symbol is left."""
    terms = [(monomial, factor) for monomial, factor in coefficients.items() if factor]
    if not any(monomial for monomial, _ in terms):
        return sum(factor for _, factor in terms)
    return Size(tuple(sorted(terms, key=lambda term: (-len(term[0]), list(map(str, term[0]))))))


class Size(Symbolic):
    """A sum of `terms`, each a product of dimensions and quotients times an integer."""

    __array_ufunc__ = None

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.example = sum(factor * prod(atom.example for atom in monomial) for monomial, factor in terms)

    def dimensions(self) -> set[Dimension]:
        found, pending = set(), list(self.terms)
        for monomial, _ in pending:
            for atom in monomial:
                if isinstance(atom, Dimension):
                    found.add(atom)
                else:
                    pending += atom.dividend + atom.divisor
        return found

    @property
    def _assumptions(self) -> Assumptions:
        return next(iter(self.dimensions())).assumptions

    def __str__(self) -> str:
        products = [[str(factor)] * (factor != 1 or not atoms) + list(map(str, atoms)) for atoms, factor in self.terms]
        return " + ".join(map(" * ".join, products)).replace("+ -", "- ")

    __repr__ = __str__

    # Arithmetic is recorded.

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, (int, Size)):
            return int(self) + other if isinstance(other, float) else NotImplemented
        total = Counter(dict(self.terms))
        total.update(dict(terms_of(other)))
        return size_of(total)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, (int, Size)):
            return int(self) * other if isinstance(other, float) else NotImplemented
        total: Counter[Monomial] = Counter()
        for left, a in self.terms:
            for right, b in terms_of(other):
                total[tuple(sorted(left + right, key=str))] += a * b
        return size_of(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _floor_divided(self, other) if isinstance(other, (int, Size)) else NotImplemented

    def __rfloordiv__(self, other: int) -> Any:
        return _floor_divided(other, self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: int) -> Any:
        return other - other // self * self

    # Anything else depends on the value, and so ties the graph to it.

    def require_equal(self, other: int) -> None:
        difference = self - other
        if not isinstance(difference, Size):
            return
        unknowns = [(monomial, factor) for monomial, factor in difference.terms if monomial]
        dimensions = [atom for atoms, _ in unknowns for atom in atoms if isinstance(atom, Dimension)]
        if any(len(atoms) != 1 for atoms, _ in unknowns) or len(dimensions) != len(unknowns):
            return
        if len(dimensions) == 1:
            self._assumptions.fixed.add(dimensions[0])
        elif len(difference.terms) == 2 and unknowns[0][1] == -unknowns[1][1]:
            self._assumptions.equal.append((dimensions[0], dimensions[1]))

    def assume_equal(self, other: int) -> None:
        self.require_equal(other)
        # Two roundings of the same dimensions, as in a residual block, are no coincidence of the example.
        if not isinstance(other, Size) or self.dimensions() != other.dimensions():
            self._assumptions.unchecked[self.terms, terms_of(other)] = self, other

    def __index__(self) -> int:
        self._assumptions.pinned |= self.dimensions()
        return self.example

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, (int, Size)):
            return isinstance(other, float) and int(self) == other
        difference = self - other
        if isinstance(difference, Size) and difference.example != 0:
            self._assumptions.nonzero[difference.terms] = difference
            return False
        return int(difference) == 0

    def __hash__(self) -> int:
        return hash(int(self))

    def __bool__(self) -> bool:
        return self != 0

    def __lt__(self, other: Any) -> bool:
        return float(self - other) < 0

    def __le__(self, other: Any) -> bool:
        return float(self - other) <= 0

    def __gt__(self, other: Any) -> bool:
        return float(self - other) > 0

    def __ge__(self, other: Any) -> bool:
        return float(self - other) >= 0

    def __truediv__(self, other: Any) -> Any:
        return NotImplemented if hasattr(other, "shape") else int(self) / other

    def __rtruediv__(self, other: float) -> float:
        return other / int(self)


def _floor_divided(dividend: Any, divisor: Any) -> Any:
    """Divides the terms that the divisor goes into evenly, and leaves a quotient of the others."""
    ratio = example(dividend) // example(divisor)
    if terms_of(dividend - divisor * ratio) == terms_of(0):
        return ratio
    even: dict[Monomial, int] = {}
    rest = dict(terms_of(dividend))
    if len(terms_of(divisor)) == 1:
        ((atoms, factor),) = terms_of(divisor)
        for monomial, coefficient in terms_of(dividend):
            if coefficient % factor == 0 and not Counter(atoms) - Counter(monomial):
                even[tuple((Counter(monomial) - Counter(atoms)).elements())] = rest.pop(monomial) // factor
    remainder = size_of(rest)
    if isinstance(remainder, int) and (remainder == 0 or isinstance(divisor, int)):
        return size_of(even) + remainder // example(divisor)
    return size_of(even) + size_of({(Quotient(terms_of(remainder), terms_of(divisor)),): 1})
