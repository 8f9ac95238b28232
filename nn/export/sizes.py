"""Symbolic sizes as an exported model computes them: from the shapes of the values at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import combinations
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

from nn.trace import Dimension, Placeholder, Size
from nn.trace.size import Terms, identical, size_of, terms_of


class Length(NamedTuple):
    """`value.shape[axis]`."""

    value: Placeholder
    axis: int


class Arithmetic(NamedTuple):
    operator: Literal["+", "-", "*", "//"]
    left: Formula
    right: Formula


Formula: TypeAlias = "int | Length | Arithmetic"


def is_static(*sizes: Any) -> bool:
    return not any(isinstance(size, Size) for size in sizes)


def evaluated(size: Any, length: Callable[[Dimension], int]) -> int:
    """A size's value for an input whose dimensions `length` gives."""

    def total(terms: Terms) -> int:
        return sum(factor * prod(map(value, atoms)) for atoms, factor in terms)

    def value(atom: Any) -> int:
        return length(atom) if isinstance(atom, Dimension) else total(atom.dividend) // total(atom.divisor)

    return total(terms_of(size))


def split_constant(size: Size) -> tuple[Terms, int]:
    """A size's symbolic terms, and the number that is added to them."""
    return tuple(term for term in size.terms if term[0]), dict(size.terms).get((), 0)


def _plus(formula: Formula, number: int) -> Formula:
    return Arithmetic("+" if number > 0 else "-", formula, abs(number)) if number else formula


def _product(factor: int, formulas: Iterable[Formula]) -> Formula:
    return reduce(lambda a, b: Arithmetic("*", a, b), [*[factor] * (factor != 1), *formulas])


class Shapes:
    """The dimensions of the values computed so far."""

    def __init__(self, inputs: Iterable[Placeholder]) -> None:
        self._latest: dict[Terms, Length] = {}
        for value in reversed(list(inputs)):
            self.add(value)

    def add(self, value: Placeholder) -> None:
        for axis, size in enumerate(value.shape):
            if isinstance(size, Size):
                self._latest[split_constant(size)[0]] = Length(value, axis)

    def formula(self, size: Any, near: Sequence[Placeholder]) -> Formula:
        """A short way to compute `size`, from the shapes of the `near` values if possible."""
        if not isinstance(size, Size):
            return int(size)
        lengths = [Length(x, axis) for x in near for axis, n in enumerate(x.shape) if not is_static(n)]
        lengths.sort(key=lambda length: not identical(length.value.shape[length.axis], size))
        terms = split_constant(size)[0]
        choices = [group for count in (1, 2, 3) for group in combinations(lengths[:8], count)]
        for group in choices + ([(self._latest[terms],)] if terms in self._latest else []):
            product: Any = prod(value.shape[axis] for value, axis in group)
            factor = terms[0][1] // product.terms[0][1]
            if factor > 0 and is_static(rest := size - product * factor):
                return _plus(_product(factor, group), rest)
        return self._term_by_term(size, near)

    def _term_by_term(self, size: Size, near: Sequence[Placeholder]) -> Formula:
        terms, constant = split_constant(size)
        atoms, factor = terms[0]
        if size.terms == ((atoms[:1], 1),):
            quotient: Any = atoms[0]  # a bare dimension is always at hand, in an input
            dividend, divisor = (size_of(dict(part)) for part in (quotient.dividend, quotient.divisor))
            return Arithmetic("//", self.formula(dividend, near), self.formula(divisor, near))
        total: Formula | None = None
        for atoms, factor in sorted(terms, key=lambda term: term[1] < 0):
            term = _product(abs(factor), [self.formula(size_of({(atom,): 1}), near) for atom in atoms])
            if total is None and factor < 0:
                total, constant = constant, 0
            total = term if total is None else Arithmetic("+" if factor > 0 else "-", total, term)
        assert total is not None
        return _plus(total, constant)
