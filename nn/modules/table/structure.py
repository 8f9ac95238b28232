"""Modules that join, split and rearrange tables."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from math import prod
from typing import Any

from nn import ops
from nn.core import Layer, Module, TableLayer, ViewLayer, register
from nn.core.buffers import refilled, stored
from nn.core.conventions import axis_of, converted, lua_text
from nn.core.nested import InputShape, entries, entry, exactly, is_table, mapped, sequence, summary, table_like
from nn.errors import RangeError, ShapeError
from nn.modules.arguments import expect_whole, integer, optional
from nn.ops import Array
from nn.torch import LongStorage, Tensor

__all__ = ["FlattenTable", "JoinTable", "NarrowTable", "SelectTable", "SplitTable", "ZipTable", "ZipTableOneToMany"]

_MOST_DECLARED = 64


def zeros_but_for(input: Any, grad: Any = None) -> Any:
    """The gradient for a tensor or a table: `grad` wherever it has an entry, and zeros elsewhere.

    Entries that are not tensors get none.
    """
    if is_table(input):
        if grad is not None and not is_table(grad):
            raise ShapeError(f"expected a gradOutput like {summary(input)}, got {summary(grad)}")
        pairs = [(key, zeros_but_for(item, entry(grad, key))) for key, item in entries(input)]
        return table_like(input, [(key, item) for key, item in pairs if item is not None])
    if not isinstance(input, Tensor):
        return None
    if grad is None:
        return ops.full_like(input.array, 0)
    if not isinstance(grad, Tensor) or grad.nElement() != input.nElement():
        raise ShapeError(f"expected a gradOutput of {summary(input)}, got {summary(grad)}")
    return ops.cast(grad.array, input.dtype, input.device)


class Rearrangement(Module):
    """Its buffers hold other modules' tensors and tables, so a cast lets go of them instead of reaching in."""

    def __init__(self) -> None:
        super().__init__()
        self.output, self.gradInput = [], []

    def type(self, type: Any = None, tensorCache: Any = None) -> Any:
        if type is not None:
            self.output, self.gradInput = [], []
        return super().type(type, tensorCache)


@register
class SelectTable(Rearrangement):
    """y = x[index], which may be a table itself. The other entries get a gradient of zeros.

    Shape: a table -> one of its entries.

    Args:
        index: A string key, or a position from 1. A negative one counts from the end.
    """

    def __init__(self, index: int | str) -> None:
        super().__init__()
        self.index = index
        self.output = Tensor()

    def _key(self, input: Any) -> Any:
        length, index = len(sequence(input)), self.index
        key = index if isinstance(index, str) or index >= 0 else length + index + 1
        key = key if isinstance(key, str) or key != int(key) else int(key)
        if entry(input, key) is None:
            hint = " (Torch7 counts from 1)" if index == 0 else ""
            raise RangeError(f"index does not exist in the input table: {lua_text(index)}{hint}")
        return key

    def expected_input(self, following: InputShape = None) -> InputShape:
        is_position = isinstance(self.index, int) and 0 < self.index <= _MOST_DECLARED
        return [*[None] * (int(self.index) - 1), following] if is_position and following else following

    def updateOutput(self, input: Any) -> Any:
        self.output = entry(input, self._key(input))
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        gradient = zeros_but_for(input, {self._key(input): gradOutput})
        self.gradInput = stored(self.gradInput, gradient, [input, gradOutput])
        return self.gradInput

    def __str__(self) -> str:
        return f"{self.typename()}({lua_text(self.index)})"


@register
class NarrowTable(Rearrangement):
    """y = {x[offset], ..., x[offset + length - 1]}, or as many of those as there are.

    Shape: a table -> a table of at most `length` entries.

    Args:
        offset: The position of the first entry, from 1.
        length: How many entries are taken.
    """

    def __init__(self, offset: int, length: int | None = 1) -> None:
        super().__init__()
        self.offset, self.length = integer(self, "offset", offset), integer(self, "length", length, 1)

    def _span(self) -> slice:
        expect_whole(self, "offset")
        if self.offset < 1 or self.length < 0:
            raise RangeError(f"cannot take {self.length} entries from offset {self.offset}: Torch7 counts from 1")
        return slice(self.offset - 1, self.offset - 1 + int(self.length))

    def updateOutput(self, input: Any) -> Any:
        self.output = refilled(self.output, sequence(input)[self._span()])
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        items, span = sequence(input), self._span()
        before, after = (stored(None, zeros_but_for(part)) for part in (items[: span.start], items[span.stop :]))
        self.gradInput = refilled(self.gradInput, [*before, *exactly(gradOutput, len(items[span])), *after])
        return self.gradInput


def _listed(function: Callable[[Any], Any], value: Any) -> Any:
    """Nested lists with `function` applied to the leaves, depth first. Entries under other keys are left out."""
    return [_listed(function, item) for item in sequence(value)] if is_table(value) else function(value)


@register
class FlattenTable(Rearrangement):
    """Lists the leaves of nested lists, depth first.

    Shape: such as {a, {b, {c}}, d} -> {a, b, c, d}.
    """

    kept_fields = ("input_map",)

    def __init__(self) -> None:
        super().__init__()
        self.input_map: Any = []

    @staticmethod
    def _flattened(input: Any) -> tuple[list[Any], Any]:
        """The leaves, and the input's structure with each leaf's 1-based place among them."""
        found: list[Any] = []

        def place(leaf: Any) -> int:
            found.append(leaf)
            return len(found)

        return found, _listed(place, sequence(input))

    def updateOutput(self, input: Any) -> Any:
        flattened = self._flattened(input)
        if flattened != (self.output, self.input_map):  # as in Lua, whoever holds the output keeps a live table
            self.output, self.input_map = flattened
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        found, places = self._flattened(input)
        gradients = sequence(gradOutput, len(found))
        self.gradInput = mapped(lambda place: gradients[place - 1], places)
        return self.gradInput


def _transposed(table: Any) -> list[Any]:
    rows = [sequence(row) for row in sequence(table)]
    return [
        table_like([], [(place, row[column]) for place, row in enumerate(rows, 1) if column < len(row)])
        for column in range(max(map(len, rows), default=0))
    ]


@register
class ZipTable(Rearrangement):
    """Transposes a table of tables: y[i][j] = x[j][i].

    Shape: such as {{a1, a2}, {b1, b2}, {c1, c2}} -> {{a1, b1, c1}, {a2, b2, c2}}.
    """

    def updateOutput(self, input: Any) -> Any:
        self.output = _transposed(input)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = _transposed(gradOutput)
        return self.gradInput


@register
class ZipTableOneToMany(Rearrangement):
    """Pairs one tensor with each entry of a table.

    Shape: {v, {a, b, ...}} -> {{v, a}, {v, b}, ...}.
    """

    kept_fields = ("gradInputEl",)

    def __init__(self) -> None:
        super().__init__()
        self.gradInputEl: Tensor = Tensor()

    def updateOutput(self, input: Any) -> Any:
        one, many = exactly(input, 2)
        self.output = [[one, item] for item in sequence(many)]
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        one, many = exactly(input, 2)
        pairs = [exactly(pair, 2) for pair in exactly(gradOutput, len(sequence(many)))]
        zeros = ops.full_like(Layer.untyped(one), 0)
        total = sum((ops.shaped_like(Layer.untyped(grad), zeros.shape) for grad, _ in pairs), zeros)
        self.gradInputEl = stored(self.gradInputEl, total, [input, gradOutput])
        self.gradInput = [self.gradInputEl, [grad for _, grad in pairs]]
        return self.gradInput


def joined(parts: list[Array], axis: int) -> Array:
    """The parts side by side. As with Lua's `copy`, each needs only the right number of elements for its slot."""

    def fitted(part: Array) -> Array:
        slot = ops.replaced(parts[0].shape, axis, part.shape[axis]) if axis < part.ndim else ()
        return ops.shaped_like(part, slot) if slot and ops.example(prod(slot)) == ops.example(part.size) else part

    return ops.concat([fitted(part) for part in parts], axis)


@register
class JoinTable(TableLayer):
    """Joins a list of tensors into one.

    Shape: {a, b, ...} -> their shape, with the sizes along `dimension` added up.

    Args:
        dimension: Along which they are joined. A negative one counts from the end.
        nInputDims: How many dimensions one sample has. An input with one more is a batch, and `dimension` then counts
            within a sample.
    """

    nInputDims: int | None = None

    def __init__(self, dimension: int, nInputDims: int | None = None) -> None:
        super().__init__()
        self.dimension = integer(self, "dimension", dimension)
        self.nInputDims = optional(integer, self, "nInputDims", nInputDims)
        self.size = LongStorage()

    def typed(self, tensor: Any) -> Array:
        return self.untyped(tensor)

    def compute(self, x: list[Array]) -> Array:
        return joined(converted(self._type, x), axis_of(self.dimension, x[0].ndim, self.nInputDims))

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        axis = axis_of(self.dimension, grad.ndim, self.nInputDims)
        lengths = [part.shape[axis] for part in x]
        pieces = [ops.narrow(grad, axis, end - length, length) for end, length in zip(accumulate(lengths), lengths)]
        return [ops.cast(g.reshape(part.shape), part.dtype, ops.device_of(part)) for g, part in zip(pieces, x)]


@register
class SplitTable(ViewLayer):
    """Lists the slices of a tensor, as views. Those of a vector are plain numbers.

    Shape: any -> a table of tensors without `dimension`, as many as its size.

    Args:
        dimension: Along which it is sliced. A negative one counts from the end.
        nInputDims: How many dimensions one sample has. An input with one more is a batch, and `dimension` then counts
            within a sample.
    """

    optional_gradInput = True
    nInputDims: int | None = None

    def __init__(self, dimension: int, nInputDims: int | None = None) -> None:
        super().__init__()
        self.dimension = integer(self, "dimension", dimension)
        self.nInputDims = optional(integer, self, "nInputDims", nInputDims)

    def expected_input(self, following: InputShape = None) -> InputShape:
        parts = following if isinstance(following, list) else []
        part = next(filter(None, parts), following)
        if not isinstance(part, tuple):
            return None
        sizes = [size for size in part if size != "time"]
        axis = self.dimension - 1 + (self.nInputDims == len(sizes)) if self.dimension > 0 else len(sizes)
        return (*sizes[:axis], len(parts) or "time", *sizes[axis:])

    def arrange(self, input: Tensor) -> list[Tensor]:
        axis = axis_of(self.dimension, input.dim(), self.nInputDims)
        return [input._slice(axis + 1, index + 1) for index in range(input.shape[axis])]

    def gradient(self, x: Array, grad: list[Array]) -> Array:
        return ops.stack(grad, axis_of(self.dimension, x.ndim, self.nInputDims))

    def updateOutput(self, input: Any) -> Any:
        super().updateOutput(input)
        if input.dim() == 1:
            self.output = input.array.tolist()
        return self.output
