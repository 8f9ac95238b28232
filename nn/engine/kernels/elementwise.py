"""Chains of elementwise ops: as a kernel of their own, which also copies, and as the last step of any other."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nn.engine.codegen.compiler import kernel
from nn.engine.codegen.language import Integer, Mask, Value, filled, lanes, loop, shuffled, smaller, vectors, when
from nn.engine.codegen.memory import Strided
from nn.engine.kernels.maths import FUNCTIONS
from nn.engine.kernels.tasks import LINE, Launch, Rows, Split, as_rows, unravelled, views_of
from nn.engine.views import View

HEAD = "head"
"""The operand that stands for the result of the kernel which evaluates the expression."""

_SHORTEST_VECTOR = 5


@dataclass(frozen=True)
class Step:
    """An elementwise op. Its arguments are places in a list of the operands and then of the steps' results."""

    op: str
    arguments: tuple[int, ...]


class Expression(NamedTuple):
    """The last of some steps, or else the one operand. An operand is a view, a float, a setting or HEAD."""

    operands: tuple[Any, ...]
    steps: tuple[Step, ...] = ()

    def map(self, change: Callable[[Any], Any]) -> Expression:
        return self._replace(operands=tuple(change(x) if isinstance(x, (View, Strided)) else x for x in self.operands))

    def load(self, position: Integer, mask: Mask, head: Value | None = None) -> Value:
        def value(operand: Any) -> Any:
            if isinstance(operand, Strided):
                return operand.load(position, mask)
            return filled(operand) if isinstance(operand, Value) else head if operand == HEAD else operand

        values = list(map(value, self.operands))
        for step in self.steps:
            values.append(FUNCTIONS[step.op](*[values[place] for place in step.arguments]))
        result: Value = values[-1]
        return result


class Output(NamedTuple):
    """Where a kernel's results go, after passing through an expression whose views have the same shape."""

    y: Any
    expression: Expression = Expression((HEAD,))

    def map(self, change: Callable[[Any], Any]) -> Output:
        return Output(change(self.y), self.expression.map(change))

    def at(self, *index: Integer) -> Output:
        return self.map(lambda view: view.at(*index))

    def prefetch(self, position: Integer, count: int) -> None:
        """Starts to fetch some places of the result, and of the operands that differ from row to row."""
        for view in views_of(self):
            if not view.pointer.unchanging:
                for line in range(0, count, LINE):
                    (view.pointer + position + line).prefetch()

    def store(self, position: Integer, head: Value | None, mask: Mask) -> None:
        self.y.store(position, self.expression.load(position, mask, head), mask)


@kernel
def _elementwise(task: Value, out: Output, split: Split) -> None:
    first, count, start, stop = split.part(task)
    rows = Rows(first, count, out.y.shape[:-1], out)
    for row in loop(count):
        (here,) = rows[row]
        for position, mask in vectors(start, stop):
            here.store(position, None, mask)


@kernel
def _transpose(task: Value, x: Strided, y: Strided, split: Split, *, goes_down: bool) -> None:
    """Elements are adjacent along the last axis of `y`, and the one before in `x`, which comes with those swapped."""
    index = unravelled(task // split.tasks, y.shape[:-2])
    source, target = x.at(*index), y.at(*index)
    first, count, start, stop = split.part(task % split.tasks)

    def turn(row: Value, row_mask: Mask, column: Value, column_mask: Mask) -> None:
        columns = [column + i if column_mask is None else smaller(column + i, stop - 1) for i in range(lanes())]
        block, half = [source.at(place).load(row, row_mask) for place in columns], lanes() // 2
        orders = [[first + i // 2 + i % 2 * lanes() for i in range(lanes())] for first in (0, half)]
        for _ in range(half.bit_length()):
            block = [shuffled(a, b, order) for a, b in zip(block, block[half:]) for order in orders]
        for i, line in enumerate(block):
            with nullcontext() if row_mask is None else when(row + i < first + count):
                target.at(row + i).store(column, line, column_mask)

    for outer in vectors(start, stop) if goes_down else vectors(first, first + count):
        for inner in vectors(first, first + count) if goes_down else vectors(start, stop):
            turn(*inner, *outer) if goes_down else turn(*outer, *inner)


def _transposed(x: View, y: View) -> Launch:
    """Goes along the longer axis, for a stretch whose other side stays in the cache."""
    last = len(y.shape) - 1
    order = sorted(range(last + 1), key=lambda axis: (axis == last, axis == x.inner))
    x, y = as_rows(last - 1, x.transposed(order), y.transposed(order), rank=2)
    rows, columns = y.shape[-2:]
    split = Split.of(rows, columns, *((512, 64) if rows > columns else (64, 512)))
    call = _transpose(x.with_last(-2), y, split, goes_down=rows > columns)
    return Launch(call, prod(y.shape[:-2]) * split.tasks, y.size)


def evaluate(out: Output) -> Launch:
    """Writes an expression that has no head."""
    y = out.y
    outermost_first = sorted(range(len(y.shape)), key=lambda axis: -abs(y.strides[axis]) if y.shape[axis] > 1 else 1)
    (out,) = as_rows(len(y.shape), out.map(lambda view: view.transposed(outermost_first)), rank=3)
    sizes, source = out.y.shape, out.expression.operands[0]
    is_copy = not out.expression.steps and isinstance(source, View) and source.dtype == y.dtype == np.float32
    turns = is_copy and out.y.inner == len(sizes) - 1 and source.inner not in (None, out.y.inner)
    if turns and sizes[-1] >= _SHORTEST_VECTOR:
        return _transposed(source, out.y)
    if sizes[-1] < _SHORTEST_VECTOR < sizes[-2] and all(view.strides[-2] in (0, 1) for view in views_of(out)[1:]):
        out = out.map(lambda view: view.with_last(-2))  # such as an image's colours, on their way to the last axis
    (out,) = as_rows(len(sizes) - 1, out)
    cycles = y.size * (len(views_of(out)) + len(out.expression.steps) / 4) / 8
    split = Split.even(prod(out.y.shape[:-1]), out.y.shape[-1], cycles)
    return Launch(_elementwise(out, split), split.tasks, cycles)


def copy(source: View | float, target: View) -> Launch:
    return evaluate(Output(target, Expression((source,))))
