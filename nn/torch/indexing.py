"""A tensor as a Python container: square brackets, iteration and length, all counted from 1."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from nn.errors import ArgumentError, RangeError, ShapeError, TypeMismatchError
from nn.ops.backend import to_device
from nn.ops.sizes import Symbolic, describe
from nn.torch import selection
from nn.torch.arguments import concrete, is_tensor_like
from nn.torch.layout import as_tensor
from nn.torch.storage import LongStorage
from nn.torch.types import is_number
from nn.torch.views import Views

T = TypeVar("T", bound="Indexing")


class Indexing(Views):
    """`t[i, j]` and `t[[i, j]]` are Lua's `t[{i, j}]`.

    In place of a number, `[first, last]` takes a range with both ends, `[i]` a range of one and `[]` everything.
    Negative numbers count from the end. A ByteTensor selects the elements where it is 1.
    """

    def _located(self: T, key: Any) -> tuple[T, bool]:
        """The view that `key` names, and whether it stands for a single number."""
        keys = list(key) if isinstance(key, (tuple, list, LongStorage)) else [key]
        if len(keys) > len(self.shape):
            raise RangeError(f"too many indices for a tensor of size {describe(self.shape)}: got {len(keys)}")
        if isinstance(key, LongStorage) and len(keys) < len(self.shape):
            raise RangeError(f"a LongStorage must index every dimension of {describe(self.shape)}: got {len(keys)}")
        view, dim, single = self._permuted(tuple(range(len(self.shape)))), 1, False
        for part in keys:
            if is_number(part) or isinstance(part, Symbolic):
                single = len(view.shape) == 1
                view = view._slice(dim, view._counted(dim, part))
            elif isinstance(part, (list, tuple)) and len(part) <= 2:
                view = view._between(dim, part[0], part[-1]) if part else view
                dim += 1
            elif isinstance(part, slice) or part is Ellipsis:
                raise TypeMismatchError(
                    "a tensor counts from 1 and takes no Python slice; use narrow(dim, first, size), "
                    "a range such as t[[[first, last]]], or slice the 0-based array that numpy() gives"
                )
            else:
                raise ArgumentError(f"an index is a number, [first, last], [index] or [], got {type(part).__name__}")
        return view, single

    def __getitem__(self, key: Any) -> Any:
        if is_tensor_like(key):
            return selection.maskedSelect(self, key)
        view, single = self._located(key)
        return concrete(view).array.item() if single else view

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_tensor_like(key):
            write = selection.maskedCopy if is_tensor_like(value) else selection.maskedFill
            write(self, self, key, value)
        elif is_tensor_like(value):
            self._located(key)[0].copy(value)
        else:
            self._located(key)[0].fill(value)

    def __len__(self) -> int:
        return int(self.shape[0]) if self.shape else 0

    def __iter__(self) -> Iterator[Any]:
        yield from self.totable() if len(self.shape) == 1 else (self[i + 1] for i in range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        yield from reversed(list(self))

    def __bool__(self) -> bool:
        """As in Lua, every tensor is true, even an empty one."""
        return True

    def totable(self) -> list[Any]:
        values: list[Any] = concrete(self).array.tolist()
        return values

    def squeeze(self, *arguments: Any) -> Any:
        """A view without the dimensions of size 1, or without the one given. A lone element comes as a number."""
        if arguments and is_tensor_like(arguments[0]):
            return self.set(as_tensor(arguments[0])._squeezed(*arguments[1:]))
        view = self._squeezed(*arguments)
        return view[1] if view.shape == (1,) and (not arguments or len(self.shape) == 1) else view

    def fill(self: T, value: float) -> T:
        self.writable()[...] = self.kind.element(value)
        return self

    def zero(self: T) -> T:
        return self.fill(0)

    def apply(self: T, function: Callable[[Any], Any]) -> T:
        """Replaces each element by what `function` gives for it, unless that is None."""
        return self._mapped(function)

    def map(self: T, other: Any, function: Callable[[Any, Any], Any]) -> T:
        """As `apply`, with the matching element of `other` as a second argument."""
        return self._mapped(function, other)

    def map2(self: T, second: Any, third: Any, function: Callable[[Any, Any, Any], Any]) -> T:
        return self._mapped(function, second, third)

    def _mapped(self: T, function: Callable[..., Any], *others: Any) -> T:
        values, *rest = (to_device(concrete(tensor).array, "cpu").flatten() for tensor in (self, *others))
        if any(other.size != values.size for other in rest):
            raise ShapeError(f"expected {values.size} elements in each tensor, got {[other.size for other in rest]}")
        for i, elements in enumerate(zip(values.tolist(), *[other.tolist() for other in rest])):
            if (result := function(*elements)) is not None:
                values[i] = self.kind.element(result)
        return self.copy(values)
