"""Other views of a tensor's storage."""

from __future__ import annotations

from math import ceil, prod
from typing import TYPE_CHECKING, TypeVar, cast

from nn.errors import ArgumentError, RangeError, ShapeError
from nn.ops.shape import completed
from nn.ops.sizes import Shape, describe, example, replaced, same_size
from nn.torch.layout import Layout, SizeLike, TensorLike, as_tensor, packed_strides, sizes_of
from nn.torch.storage import Storage, position, whole

if TYPE_CHECKING:
    from nn.torch.tensors import TensorOrNumber

T = TypeVar("T", bound="Views")


class Views(Layout):
    """Torch7's methods check their 1-based arguments, and leave the rest to six 0-based primitives.

    A tensor that is being recorded replaces only the primitives.
    """

    def _narrowed(self: T, axis: int, start: int, length: int) -> T:
        offset = self._offset + start * self._strides[axis]
        return self.over(self._storage, offset, replaced(self.shape, axis, length), self._strides)

    def _reshaped(self: T, shape: Shape) -> T:
        return self.over(self._storage, self._offset, shape, packed_strides(shape))

    def _selected(self: T, axis: int, index: int) -> T:
        offset = self._offset + index * self._strides[axis]
        return self.over(self._storage, offset, replaced(self.shape, axis), replaced(self._strides, axis))

    def _permuted(self: T, axes: tuple[int, ...]) -> T:
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self._strides))
        return self.over(self._storage, self._offset, shape, strides)

    def _expanded(self: T, shape: Shape, added: int | None = None) -> T:
        """Repeats axes of size 1 to give `shape`, after inserting a new one at `added`."""
        old, strides = list(self.shape), list(self._strides)
        if added is not None:
            old.insert(added, 1)
            strides.insert(added, 1)
        steps = tuple(stride if size == was else 0 for size, was, stride in zip(shape, old, strides))
        return self.over(self._storage, self._offset, shape, steps)

    def _unfolded(self: T, axis: int, count: int, size: int, step: int) -> T:
        shape, stride = (*replaced(self.shape, axis, count), size), self._strides[axis]
        return self.over(self._storage, self._offset, shape, (*replaced(self._strides, axis, step * stride), stride))

    def narrow(self: T, dim: int, index: float, size: float) -> T:
        """A view of `size` slices along dimension `dim`, from `index` on."""
        axis, index, size = self.axis(dim), whole(index), whole(size)
        length = example(self.shape[axis])
        if example(size) < 1 or position(example(index), length) + example(size) > length:
            raise RangeError(f"cannot take {size} slices from index {index} of a dimension of {length}")
        return self._narrowed(axis, index - 1, size)

    def select(self, dim: int, index: float) -> TensorOrNumber:
        """A view of the slice at `index`, without dimension `dim`. A vector's slice is a number."""
        view = self._slice(1 if len(self.shape) == 1 else dim, index)  # Lua ignores the dimension of a vector
        return cast("TensorOrNumber", view if len(self.shape) > 1 else view._number())

    def _slice(self: T, dim: int, index: float) -> T:
        """As `select`, but always a view: a vector's slice is a vector of one element."""
        axis, index = self.axis(dim), whole(index)
        position(example(index), example(self.shape[axis]))
        return self._selected(axis, index - 1) if len(self.shape) > 1 else self._narrowed(0, index - 1, 1)

    def _number(self) -> float:
        """The only element."""
        return cast(float, self._elements().item())

    def transpose(self: T, dim1: int, dim2: int) -> T:
        """A view with dimensions `dim1` and `dim2` swapped."""
        axes, first, second = list(range(len(self.shape))), self.axis(dim1), self.axis(dim2)
        axes[first], axes[second] = second, first
        return self._permuted(tuple(axes))

    def t(self: T) -> T:
        """A matrix's transpose, as a view."""
        if len(self.shape) != 2:
            raise ShapeError(f"t() needs a matrix, got {describe(self.shape)}")
        return self._permuted((1, 0))

    def permute(self: T, *dims: SizeLike) -> T:
        """A view with the dimensions in another order.

        Args:
            *dims: Which of this tensor's dimensions comes first, which second, and so on.
        """
        axes = tuple(self.axis(dim) for dim in sizes_of(dims))
        if sorted(axes) != list(range(len(self.shape))):
            raise ShapeError(f"{sizes_of(dims)} is not a permutation of {len(self.shape)} dimensions")
        return self._permuted(axes)

    def view(self: T, *sizes: SizeLike | TensorLike) -> T:
        """A view of a contiguous tensor in other sizes.

        Args:
            *sizes: One may be -1, for whatever fits. `result.view(tensor, sizes)` sets `result`.
        """
        if len(sizes) > 1 and hasattr(sizes[0], "__dlpack__"):
            return self.set(as_tensor(sizes[0]).view(*sizes[1:]))
        shape = completed(sizes_of(sizes), self.nElement())
        if min(map(example, shape), default=0) < 1 or not same_size(prod(shape), self.nElement()):
            raise ShapeError(f"cannot view {describe(self.shape)} as {describe(sizes_of(sizes))}")
        if not self.isContiguous():
            raise ShapeError("only a contiguous tensor can be viewed in other sizes; call contiguous() first")
        return self._reshaped(shape)

    def viewAs(self: T, *tensors: TensorLike) -> T:
        """A view of a contiguous tensor in another's sizes.

        Args:
            *tensors: The other, or as in `result.viewAs(x, other)`, which sets `result`.
        """
        return self.view(*tensors[:-1], as_tensor(tensors[-1]).shape)

    def expand(self: T, *sizes: SizeLike | TensorLike) -> T:
        """A view that repeats dimensions of size 1 without copying.

        Args:
            *sizes: The new sizes. `result.expand(tensor, sizes)` sets `result`.
        """
        if len(sizes) > 1 and hasattr(sizes[0], "__dlpack__"):
            return self.set(as_tensor(sizes[0]).expand(*sizes[1:]))
        shape = sizes_of(sizes)
        fits = len(shape) == len(self.shape) and min(map(example, shape), default=0) >= 1
        if not fits or not all(same_size(old, new) or old == 1 for old, new in zip(self.shape, shape)):
            raise ShapeError(f"cannot expand {describe(self.shape)} to {describe(shape)}")
        return self._expanded(shape)

    def expandAs(self: T, *tensors: TensorLike) -> T:
        """A view that repeats dimensions of size 1 up to another tensor's sizes.

        Args:
            *tensors: The other, or as in `result.expandAs(x, other)`, which sets `result`.
        """
        return self.expand(*tensors[:-1], as_tensor(tensors[-1]).shape)

    def unsqueeze(self: T, dim: int, size: int = 1) -> T:
        """A view with a new dimension `dim`, along which the tensor repeats `size` times."""
        axis, size = position(dim, len(self.shape) + 1, "dimension"), whole(size)
        if not self.shape or example(size) < 1:
            raise ShapeError(f"cannot add a dimension of {example(size)} to a tensor of {describe(self.shape)}")
        return self._expanded((*self.shape[:axis], size, *self.shape[axis:]), axis)

    def unfold(self: T, dim: int, size: float, step: float) -> T:
        """Every run of `size` slices along `dim`, `step` apart, as a new last dimension."""
        axis, size, step = self.axis(dim), whole(size), whole(step)
        length = int(self.shape[axis])
        if not 1 <= size <= length or step < 1:
            raise RangeError(f"cannot unfold runs of {size} with step {step} from a dimension of {length}")
        return self._unfolded(axis, (length - size) // step + 1, size, step)

    def sub(self: T, *bounds: int) -> T:
        """A view of a range of each leading dimension. (`csub` subtracts.)

        Args:
            *bounds: The first and the last index for each, both included. -1 is the last slice.
        """
        if not bounds or len(bounds) % 2:
            raise ArgumentError(
                f"sub takes a first and a last index for each dimension, got {len(bounds)} arguments; csub subtracts"
            )
        view = self
        for dim, (first, last) in enumerate(zip(bounds[::2], bounds[1::2]), 1):
            view = view._between(dim, first, last)
        return view

    def _between(self: T, dim: int, first: int, last: int) -> T:
        first, last = self._counted(dim, first), self._counted(dim, last)
        return self.narrow(dim, first, last - first + 1)

    def _counted(self, dim: int, index: int) -> int:
        """A 1-based index along `dim`, from one that may be negative and count from the end."""
        index, size = whole(index), self.size(dim)
        if example(index) < -example(size):
            raise RangeError(f"index {index} is outside a dimension of {example(size)}")
        counted: int = index + size + 1 if example(index) < 0 else index
        return counted

    def split(self: T, size: float, dim: int = 1) -> list[T]:
        """A list of views of consecutive slices.

        Args:
            size: How many slices each has; the last may have fewer.
            dim: The dimension to cut along.
        """
        length = int(self.size(dim))
        if whole(size) < 1:
            raise ArgumentError(f"cannot split into parts of {size} slices")
        # Lua steps by `size` with its fraction, and only `narrow` cuts that off.
        starts = [part * size for part in range(int((length - 1) // size) + 1)]
        return [self.narrow(dim, start + 1, min(size, length - start)) for start in starts]

    def chunk(self: T, count: int, dim: int = 1) -> list[T]:
        """A list of views of nearly equal size; the last may be smaller.

        Args:
            count: How many there are at most.
            dim: The dimension to cut along.
        """
        if count < 1:
            raise ArgumentError(f"cannot split into {count} parts")
        return self.split(ceil(int(self.size(dim)) / count), dim)

    def _squeezed(self: T, dim: int | None = None) -> T:
        view = self._permuted(tuple(range(len(self.shape))))
        for axis in reversed(range(len(self.shape))) if dim is None else [self.axis(dim)]:
            if view.shape[axis] == 1 and len(view.shape) > 1:
                view = view._selected(axis, 0)
        return view

    def clone(self: T) -> T:
        """A contiguous copy."""
        return self.over(Storage.of(self.array.copy().reshape(-1)), 0, self.shape, packed_strides(self.shape))

    def contiguous(self: T) -> T:
        """The tensor itself if it is contiguous, or else a copy that is."""
        return self if self.isContiguous() else self.clone()
