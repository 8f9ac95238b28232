"""Modules that build tables or take them apart."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from nn import ops
from nn.core import Module, TableLayer, ViewLayer, register
from nn.core.buffers import stored
from nn.core.conventions import axis_of, lua_text
from nn.core.nested import entries, entry, is_table, sequence, summary, table_like
from nn.errors import RangeError, ShapeError
from nn.ops import Array
from nn.torch import LongStorage, Tensor
from nn.torch.types import Kind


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


@register
class SelectTable(Module):
    """One entry of a table, which may be a table itself. `index` is a string, or a number; -1 is the last."""

    def __init__(self, index: int | str) -> None:
        super().__init__()
        self.index = index
        self.gradInput = []

    def _key(self, input: Any) -> Any:
        length, index = len(sequence(input)), self.index
        key = index if isinstance(index, str) or index >= 0 else length + index + 1
        key = key if isinstance(key, str) or key != int(key) else int(key)
        if entry(input, key) is None:
            hint = " (Torch7 counts from 1)" if index == 0 else ""
            raise RangeError(f"index does not exist in the input table: {lua_text(index)}{hint}")
        return key

    def updateOutput(self, input: Any) -> Any:
        self.output = entry(input, self._key(input))
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        gradient = zeros_but_for(input, {self._key(input): gradOutput})
        self.gradInput = stored(self.gradInput, gradient, [input, gradOutput])
        return self.gradInput

    def field_kind(self, name: Any, kind: Kind) -> Kind | None:
        # The output is the caller's own table, which a cast must not reach into.
        return None if name == "output" else kind

    def __str__(self) -> str:
        return f"{self.typename()}({lua_text(self.index)})"


@register
class SplitTable(ViewLayer):
    """Lists the slices along `dimension`, as views."""

    optional_gradInput = True
    nInputDims: int | None = None

    def __init__(self, dimension: int, nInputDims: int | None = None) -> None:
        super().__init__()
        self.dimension, self.nInputDims = dimension, nInputDims

    def arrange(self, input: Tensor) -> list[Tensor]:
        axis = axis_of(self.dimension, input.dim(), self.nInputDims)
        return [input.select(axis + 1, index + 1) for index in range(input.shape[axis])]

    def gradient(self, x: Array, grad: list[Array]) -> Array:
        return ops.stack(grad, axis_of(self.dimension, x.ndim, self.nInputDims))


@register
class JoinTable(TableLayer):
    """Joins a list of tensors along `dimension`."""

    nInputDims: int | None = None

    def __init__(self, dimension: int, nInputDims: int | None = None) -> None:
        super().__init__()
        self.dimension, self.nInputDims = dimension, nInputDims
        self.size = LongStorage()

    def compute(self, x: list[Array]) -> Array:
        return ops.concat(x, axis_of(self.dimension, x[0].ndim, self.nInputDims))

    def gradient(self, x: list[Array], grad: Array) -> list[Array]:
        axis = axis_of(self.dimension, grad.ndim, self.nInputDims)
        lengths = [part.shape[axis] for part in x]
        return [ops.narrow(grad, axis, end - length, length) for end, length in zip(accumulate(lengths), lengths)]
