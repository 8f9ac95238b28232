"""Symbolic sizes as an export computes them, and the guards on them that it checks because no operator would."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, product
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from nn.core import Module
from nn.core.nested import as_tensors, map_tensors
from nn.core.recording import Recording
from nn.errors import Error
from nn.export.original import SEED, Arrays, forward, host_arrays, unwarned
from nn.ops.generator import seeded
from nn.testing.compare import Tolerance, compare, default_tolerance
from nn.trace import Constant, Dimension, Graph, Placeholder, Size
from nn.trace.graph import flattened, substituted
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


Lengths = dict[Dimension, int]


class Guard(NamedTuple):
    """Two sizes, computed from the shapes of `inputs`, that have to be `equal` or else have to differ."""

    inputs: Sequence[Placeholder]
    left: Formula
    right: Formula
    equal: bool = True

    @property
    def is_declared(self) -> bool:
        """Whether an input's static shape says the same."""
        return isinstance(self.left, Length) and isinstance(self.left.value.shape[self.left.axis], int)

    def text(self, names: Sequence[str]) -> str:
        """The condition in Python, for inputs of these names."""

        def spelled(formula: Formula) -> str:
            if isinstance(formula, Length):
                return f"{names[self.inputs.index(formula.value)]}.shape[{formula.axis}]"
            if isinstance(formula, int):
                return str(formula)
            left, right = (f"({spelled(x)})" if isinstance(x, Arithmetic) else spelled(x) for x in formula[1:])
            return f"{left} {formula.operator} {right}"

        return f"{spelled(self.left)} {'==' if self.equal else '!='} {spelled(self.right)}"


def guards_for(
    model: Module, example: Any, recording: Recording, keep_training: Collection[str], ids: Collection[Placeholder]
) -> list[Guard]:
    """The guards of a recording. `ids` are the inputs whose elements are indices."""
    inputs, guards = recording.graph.inputs, []
    shapes = Shapes(inputs)
    for number, axis in sorted(recording.unchecked - recording.pinned):
        length = inputs[number].shape[axis]
        if not isinstance(length, Size):
            guards.append(Guard(inputs, Length(inputs[number], axis), length))
        elif (first := length.dimensions().pop()) and (first.input, first.axis) != (number, axis):
            guards.append(Guard(inputs, Length(inputs[number], axis), Length(inputs[first.input], first.axis)))
    for left, right in recording.assumptions.unchecked.values():
        guards.append(Guard(inputs, shapes.formula(left, ()), shapes.formula(right, ())))

    # Torch7 drops a batch of one, and most models then compute the same. Only the others may refuse it.
    verdicts: dict[tuple[int, ...], bool] = {}
    for size in recording.assumptions.nonzero.values():
        for lengths in _roots(size, inputs):
            if (key := tuple(lengths.values())) not in verdicts:
                input = random_like(resized(example, inputs, lengths), inputs, ids)
                verdicts[key] = _goes_wrong(model, recording.graph, input, lengths, keep_training)
            if verdicts[key]:
                terms, constant = split_constant(size if size.terms[0][1] > 0 else -size)
                guards.append(Guard(inputs, shapes.formula(size_of(dict(terms)), ()), -constant, equal=False))
                break
    return list({guard[1:]: guard for guard in guards}.values())


def resized(example: Any, inputs: Sequence[Placeholder], lengths: Lengths) -> Any:
    """The example at other lengths of its dimensions."""
    return in_shapes(example, [[evaluated(size, lengths.__getitem__) for size in x.shape] for x in inputs])


def in_shapes(example: Any, shapes: Sequence[Sequence[int]]) -> Any:
    """The example's own elements, which are valid where others might not be, repeated or cut to new sizes."""
    remaining = iter(shapes)

    def fitted(tensor: Any) -> Any:
        return tensor.array[np.ix_(*[np.arange(new) % old for new, old in zip(next(remaining), tensor.shape)])]

    return map_tensors(fitted, example)


def _roots(size: Size, inputs: Sequence[Placeholder]) -> Iterator[Lengths]:
    """For each dimension, the nearest length that makes `size` zero, with the others as they are or else at 1."""
    if len({factor > 0 for _, factor in size.terms}) == 1:
        return
    example = {at: at.example for x in inputs for n in x.shape if isinstance(n, Size) for at in n.dimensions()}
    involved = [at for at in example if at in size.dimensions()]
    reach = 2 * max(example.values()) + abs(split_constant(size)[1])
    found = False
    for others, at in product([{}, dict.fromkeys(involved, 1)], involved):
        if others and found:
            return
        for length in sorted(range(1, reach + 1), key=lambda length: abs(length - at.example)):
            lengths = example | others | {at: length}
            if _is_zero(size, lengths):
                found = True
                yield lengths
                break


def _is_zero(size: Size, lengths: Lengths) -> bool:
    try:
        return evaluated(size, lengths.__getitem__) == 0
    except ZeroDivisionError:
        return False


def random_like(example: Any, inputs: Sequence[Placeholder], ids: Collection[Placeholder]) -> Any:
    """The example may be all zeros, on which any two paths agree."""
    random, values = np.random.default_rng(0), iter(inputs)

    def drawn(tensor: Any) -> Any:
        if next(values) in ids or not tensor.kind.is_floating:
            return tensor
        return random.uniform(0.05, 1, tensor.shape).astype(tensor.dtype)

    return as_tensors(map_tensors(drawn, as_tensors(example)))


def _goes_wrong(model: Module, graph: Graph, input: Any, lengths: Lengths, keep_training: Collection[str]) -> bool:
    """Whether the model and its graph both take this input, and differ in more than axes of size 1."""
    try:
        with unwarned():
            want = forward(model, input, keep_training)
        got = _computed(graph, host_arrays(input), lengths)
    except (Error, ValueError, IndexError):  # the last two are NumPy's, from the graph's kernels
        return False
    difference = compare([x.squeeze() for x in got], [x.squeeze() for x in want], same_type=False)
    return not Tolerance(default_tolerance(*[x.dtype for x in want])).allows(difference)


def _computed(graph: Graph, arrays: Arrays, lengths: Lengths) -> Arrays:
    values = dict(zip(graph.inputs, arrays))
    last_use = {value: node for node in graph.nodes for value in node.inputs if value not in graph.outputs}

    def concrete(value: Any) -> Any:
        if isinstance(value, Size):
            return evaluated(value, lengths.__getitem__)
        if isinstance(value, Constant):
            return value.value
        return values[value] if isinstance(value, Placeholder) else value

    with seeded(SEED), np.errstate(all="ignore"):
        for node in graph.nodes:
            values.update(zip(node.outputs, flattened(node.op.kernel(**substituted(node.arguments, concrete)))))
            values = {value: array for value, array in values.items() if last_use.get(value) is not node}
    return [concrete(value) for value in graph.outputs]
