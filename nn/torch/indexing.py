"""Reading and writing the elements that indices, a mask or square brackets select."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from nn import ops
from nn.errors import ArgumentError, RangeError, ShapeError, TypeMismatchError
from nn.ops.backend import Abstract, Array, to_device
from nn.ops.indexing import add_at, index_grid
from nn.ops.sizes import describe, example, replaced
from nn.torch.arguments import Dim, Elements, Indices, Mask, Real, is_scalar, is_tensor_like
from nn.torch.layout import TensorLike, as_tensor
from nn.torch.operation import fresh, in_place
from nn.torch.storage import LongStorage
from nn.torch.traced import namespace
from nn.torch.types import is_number
from nn.torch.views import Views

__all__ = [
    "gather", "index", "indexAdd", "indexCopy", "indexFill", "maskedCopy", "maskedFill", "maskedSelect", "nonzero",
    "scatter",
]  # fmt: skip

if TYPE_CHECKING:
    from nn.torch.tensors import TensorOrNumber

T = TypeVar("T", bound="Indexing")


def _along(x: Array, dim: int, indices: Array) -> Array:
    """The 0-based places of whole slices along `dim`."""
    if indices.ndim != 1:
        raise ShapeError(f"expected a vector of indices, got {describe(indices.shape)}")
    return ops.zero_based(indices, x.shape[dim])


def _as_slices(source: Array, x: Array, dim: int, indices: Array) -> Array:
    shape = replaced(x.shape, dim, indices.size)
    sizes = [source.shape[dim], source.size] if source.ndim > dim else []
    if not ops.same_shape(sizes, [indices.size, prod(shape)]):
        raise ShapeError(f"expected slices of {describe(shape)} for these indices, got {describe(source.shape)}")
    first = ops.transpose(source, (dim, *replaced(tuple(range(source.ndim)), dim)))
    moved = first.reshape(indices.size, *replaced(shape, dim))
    return ops.transpose(moved, (*range(1, dim + 1), 0, *range(dim + 1, x.ndim)))


def _places(x: Array, dim: int, indices: Array) -> Array:
    """The 0-based place along `dim` of one element for each of `indices`."""
    if indices.ndim != x.ndim or not ops.same_shape(replaced(indices.shape, dim), replaced(x.shape, dim)):
        raise ShapeError(
            f"indices of {describe(indices.shape)} must match {describe(x.shape)} in all but dimension {dim + 1}"
        )
    return ops.zero_based(indices, x.shape[dim])


def _scattered(x: Array, dim: int, places: Array, values: Any) -> Array:
    """`x` with a number, or with each element of an array, at its place along `dim`."""
    if not isinstance(x, Abstract):
        result = x.copy()
        result[index_grid(places, dim)] = values
        return result
    hit = ops.scatter(ops.full_like(places, 1), places, dim, x.shape[dim]) > 0
    if getattr(values, "ndim", 0):
        values = ops.scatter(values, places, dim, x.shape[dim])
    return namespace(x).where(hit, values, x)


def _with_slices(x: Array, dim: int, indices: Array, values: Any) -> Array:
    places = ops.reshape(_along(x, dim, indices), replaced((1,) * x.ndim, dim, indices.size))
    return _scattered(x, dim, ops.expand(places, replaced(x.shape, dim, indices.size)), values)


@fresh
def index(*, x: Elements, dim: Dim, indices: Indices) -> Array:
    """A copy of the slices of `x` along `dim` that the vector `indices` lists."""
    return ops.take(x, _along(x, dim, indices), dim)


@in_place
def indexCopy(*, x: Elements, dim: Dim, indices: Indices, source: Elements) -> Array:
    """Overwrites the slices of `x` at `indices` along `dim` with those of `source`, in order."""
    return _with_slices(x, dim, indices, _as_slices(source, x, dim, indices))


@in_place
def indexFill(*, x: Elements, dim: Dim, indices: Indices, value: Real) -> Array:
    """Sets the slices of `x` at `indices` along `dim` to `value`."""
    return _with_slices(x, dim, indices, value)


@in_place
def indexAdd(*, x: Elements, dim: Dim, indices: Indices, source: Elements) -> Array:
    """Adds the slices of `source` to those of `x` at `indices` along `dim`. An index that occurs twice adds twice."""
    result = x.copy()
    add_at(result, (*[slice(None)] * dim, _along(x, dim, indices)), _as_slices(source, x, dim, indices))
    return result


@fresh
def gather(*, x: Elements, dim: Dim, indices: Indices) -> Array:
    """result[i, j] = x[indices[i, j], j] if `dim` is 1, and likewise for the others."""
    return ops.gather(x, _places(x, dim, indices), dim)


@in_place
def scatter(*, x: Elements, dim: Dim, indices: Indices, source: Elements) -> Array:
    """x[indices[i, j], j] = source[i, j] if `dim` is 1, and likewise for the others. `source` may be a number."""
    places = _places(x, dim, indices)
    matching = source.ndim == x.ndim and ops.same_shape(replaced(source.shape, dim), replaced(x.shape, dim))
    if not matching or ops.example(source.shape[dim]) < ops.example(indices.shape[dim]):
        raise ShapeError(f"expected a source of {describe(indices.shape)}, got {describe(source.shape)}")
    return _scattered(x, dim, places, ops.narrow(source, dim, 0, indices.shape[dim]))


@scatter.overload
def _scatter_number(*, x: Elements, dim: Dim, indices: Indices, value: Real) -> Array:
    return _scattered(x, dim, _places(x, dim, indices), value)


@fresh
def maskedSelect(*, x: Elements, mask: Mask) -> Array:
    """A vector of the elements of `x` at which `mask`, a ByteTensor, is 1."""
    return x[mask]


@in_place
def maskedFill(*, x: Elements, mask: Mask, value: Real) -> Array:
    """Sets `x` to `value` where `mask`, a ByteTensor, is 1."""
    return namespace(x).where(mask, value, x)


@in_place
def maskedCopy(*, x: Elements, mask: Mask, source: Elements) -> Array:
    """Puts the leading elements of `source`, in order, into `x` where `mask`, a ByteTensor, is 1."""
    count = int(mask.sum())
    if source.size < count:
        raise ShapeError(f"the mask selects {count} elements, but the source has {source.size}")
    result = x.copy()
    result[mask] = source.ravel()[:count]
    return result


@fresh
def nonzero(*, x: Elements) -> Array:
    """A row of indices for each element of `x` that is not zero."""
    return namespace(x).stack(x.nonzero(), 1).astype(np.int64) + 1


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
            if is_scalar(part):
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

    def __getitem__(self, key: Any) -> TensorOrNumber:
        if type(key) is int and self.shape and 0 < key <= example(self.shape[0]):  # the step of every Lua loop
            if len(self.shape) > 1:
                return cast("TensorOrNumber", self._selected(0, key - 1))
            if not self._is_recorded:
                return cast("TensorOrNumber", self._storage[self._offset + (key - 1) * self._strides[0] + 1])
        if is_tensor_like(key):
            return cast("TensorOrNumber", maskedSelect(self, key))
        view, single = self._located(key)
        return cast("TensorOrNumber", view._number() if single else view)

    def __setitem__(self, key: Any, value: Any) -> None:
        is_element = type(key) is int and len(self.shape) == 1 and not self._is_recorded and 0 < key <= self.shape[0]
        if is_element and is_number(value):
            self._storage[self._offset + (key - 1) * self._strides[0] + 1] = value
        elif is_tensor_like(key):
            write = maskedCopy if is_tensor_like(value) else maskedFill
            write(self, self, key, value)
        elif is_tensor_like(value):
            self._located(key)[0].copy(value)
        else:
            self._located(key)[0].fill(value)

    def __len__(self) -> int:
        return int(self.shape[0]) if self.shape else 0

    def __iter__(self) -> Iterator[TensorOrNumber]:
        yield from self.totable() if len(self.shape) == 1 else (self[i + 1] for i in range(len(self)))

    def __reversed__(self) -> Iterator[TensorOrNumber]:
        yield from reversed(list(self))

    def __bool__(self) -> bool:
        """As in Lua, every tensor is true, even an empty one."""
        return True

    def totable(self) -> list[Any]:
        """The elements as nested lists."""
        values: list[Any] = self._elements().tolist()
        return values

    def squeeze(self, *arguments: Any) -> TensorOrNumber:
        """A view without the dimensions of size 1. A lone element comes as a number.

        Args:
            *arguments: Nothing, or the one dimension to drop. `result.squeeze(tensor, [dim])` sets `result`.
        """
        if arguments and is_tensor_like(arguments[0]):
            return cast("TensorOrNumber", self.set(as_tensor(arguments[0])._squeezed(*arguments[1:])))
        view = self._squeezed(*arguments)
        lone = view.shape == (1,) and (not arguments or len(self.shape) == 1)
        return cast("TensorOrNumber", view._number() if lone else view)

    def fill(self: T, value: float) -> T:
        """Sets every element to one number.

        Args:
            value: The number, which is cast to the tensor's type.
        """
        self.writable()[...] = self.kind.element(value)
        return self

    def zero(self: T) -> T:
        """Sets every element to 0."""
        return self.fill(0)

    def apply(self: T, function: Callable[[float], float | None]) -> T:
        """Replaces each element by what `function` gives for it, unless that is None."""
        return self._mapped(function)

    def map(self: T, other: TensorLike, function: Callable[[float, float], float | None]) -> T:
        """As `apply`: `function` also gets the matching element of `other`."""
        return self._mapped(function, other)

    def map2(
        self: T, second: TensorLike, third: TensorLike, function: Callable[[float, float, float], float | None]
    ) -> T:
        """As `apply`: `function` also gets the matching elements of `second` and `third`."""
        return self._mapped(function, second, third)

    def _mapped(self: T, function: Callable[..., Any], *others: Any) -> T:
        values, *rest = (to_device(as_tensor(tensor)._elements(), "cpu").flatten() for tensor in (self, *others))
        if any(other.size != values.size for other in rest):
            raise ShapeError(f"expected {values.size} elements in each tensor, got {[other.size for other in rest]}")
        for i, elements in enumerate(zip(values.tolist(), *[other.tolist() for other in rest])):
            if (result := function(*elements)) is not None:
                values[i] = self.kind.element(result)
        return self.copy(values)
