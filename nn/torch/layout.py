"""The heart of a tensor: an offset, sizes and strides on a storage, and the arrays that view them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar, overload

import numpy as np

from nn.errors import ArgumentError, DeviceError, RangeError, ShapeError, TypeMismatchError
from nn.ops.backend import Array, Device, cupy, device_of, is_cupy, namespace, strided, to_device
from nn.ops.sizes import Shape, assume_same_shape, describe, example
from nn.torch.storage import LongStorage, Storage, copy_into, position, whole
from nn.torch.types import Kind, kind_of

__all__ = ["as_tensor"]

if TYPE_CHECKING:
    from nn.torch.tensors import Tensor

T = TypeVar("T", bound="Layout")
SizeLike = float | Iterable[float]
"""One of several sizes, or a sequence of them all."""

# Below this many elements, making a view costs more than copying, so views are cached and results copied in.
# Above it a storage adopts a result's memory, and no cached view may keep the old memory alive.
_SMALL = 8192
_NOTHING = object()


class TensorLike(Protocol):
    """A tensor, or an array of NumPy, CuPy or PyTorch."""

    def __dlpack_device__(self) -> Any: ...


def sizes_of(arguments: Sequence[Any]) -> Shape:
    """Sizes that were given one by one, or as a LongStorage or any other sequence."""
    if len(arguments) == 1 and hasattr(arguments[0], "__iter__"):
        arguments = list(arguments[0])
    return tuple([whole(size) for size in arguments])


def leading_sizes(shape: Shape) -> Shape:
    """As in TH, the first size that is not positive ends the list."""
    return shape[: next((i for i, size in enumerate(shape) if example(size) <= 0), None)]


def packed_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def span(shape: Shape, strides: Shape) -> int:
    """How many elements of its storage lie from a view's first to its last."""
    return 1 + sum([(size - 1) * stride for size, stride in zip(shape, strides)]) if shape else 0


class Layout:
    """Where a tensor's elements are. `shape` holds the sizes as a tuple, and is () for an empty tensor."""

    kind: ClassVar[Kind]
    _is_recorded: ClassVar[bool] = False
    shape: Shape = ()
    _strides: Shape = ()
    _offset = 0
    _storage: Storage
    _viewed: Any = _NOTHING
    _readable: Array
    _writable: Array

    # Above NumPy's scalars and below its arrays: np.float32(2) * tensor is a tensor, array * tensor an array.
    __array_priority__ = -1.0

    @classmethod
    def over(cls: type[T], storage: Storage, offset: int, shape: Shape, strides: Shape) -> T:
        """A tensor of `shape` and `strides` on `storage`, from the 0-based `offset`, which is known to fit."""
        tensor = object.__new__(cls)
        tensor._storage, tensor._offset, tensor.shape, tensor._strides = storage, offset, shape, strides
        return tensor

    def _point(self, storage: Storage, offset: int, shape: Shape, strides: Shape) -> None:
        self._storage.version += 1  # whoever watches this tensor watches the storage that it leaves
        self._storage, self._offset, self.shape, self._strides = storage, offset, shape, strides
        self._viewed, self._readable, self._writable = _NOTHING, None, None

    def layout(self) -> tuple[Storage, int, Shape, Shape]:
        """The arguments of `over` that give this view."""
        return self._storage, self._offset, self.shape, self._strides

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the elements."""
        return self.kind.dtype

    @property
    def device(self) -> Device:
        """ "cpu" or "cuda"."""
        return self.kind.device

    # Arrays

    def _view(self, memory: Array) -> Array:
        if not self.shape:
            return memory[:0]
        if self._offset + span(self.shape, self._strides) > memory.size:
            raise RangeError(f"a view of {describe(self.shape)} reaches past the end of its shrunken storage")
        return strided(memory, self._offset, self.shape, self._strides)

    @property
    def array(self) -> Array:
        """The elements as a read-only NumPy or CuPy array: what a forward pass hands to the ops."""
        if self._viewed is self._storage._memory:
            return self._readable
        memory = self._storage.memory()
        readable = self._view(memory)
        writable = readable.view()
        if self.kind.device == "cpu":
            readable.setflags(write=False)
        if memory.size <= _SMALL:
            self._viewed, self._readable, self._writable = memory, readable, writable
        return readable

    @property
    def constant(self) -> Array:
        """As `array`, but with its elements even while recording: for a table of settings, such as a mask."""
        return self.array

    def _elements(self) -> Array:
        """As `array`, for code that looks at the elements. While recording, it refuses those that can vary."""
        return self.array

    def writable(self) -> Array:
        """The elements as an array, for a write that follows at once. `numpy()` gives one to keep."""
        memory = self._storage.writable()
        return self._writable if self._viewed is memory else self._view(memory)

    def assign(self: T, array: Array) -> T:
        """Takes the shape and the elements of `array`, which the caller must not use afterwards."""
        storage = self._storage
        if array.shape == self.shape and self._viewed is storage._memory and not storage._borrowed:
            storage.version += 1
            copy_into(self._writable, array)
            return self
        shape = (array.shape or (1,)) if array.size else ()
        if array.size > _SMALL and self._can_adopt(array):
            storage._hold(array.reshape(-1))
            self._point(storage, 0, shape, packed_strides(shape))
            array.setflags(write=False)  # so that no second tensor adopts it
        else:
            self._resize(shape)
            if shape:
                copy_into(self.writable(), array)
            self.array  # noqa: B018 (caches the views for the next call)
        return self

    def _can_adopt(self, array: Array) -> bool:
        """Whether the storage may take the array's memory for its own, with nobody the wiser."""
        return bool(
            self.kind.device == "cpu"  # nothing tells a fresh CuPy array from a view of the input
            and array.flags.writeable
            and array.flags.c_contiguous
            and array.dtype == self.kind.dtype
            and self._offset == 0
            and self._storage.size() <= array.size
            and not self._storage.exported
            and (array.shape != self.shape or self.isContiguous())
        )

    def snapshot(self: T) -> T:
        """A tensor, for reading, that later writes to this one do not reach."""
        storage = self._storage
        if _SMALL < storage.size() <= self.nElement() and not storage.exported:
            return self.over(storage.snapshot(), *self.layout()[1:])
        return self.over(Storage.of(self.array.flatten()), 0, self.shape, packed_strides(self.shape))

    def numpy(self) -> np.ndarray[Any, Any]:
        """The elements as a writable NumPy array that shares the tensor's memory."""
        if self.kind.device != "cpu":
            raise DeviceError("this tensor is on the GPU; copy it to the host first, as with tensor.float()")
        array: np.ndarray[Any, Any] = self._view(self._storage.export())
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False and dtype is not None and dtype != self.kind.dtype:
            raise ArgumentError(f"a {self.kind.tensor_name} cannot be seen as {dtype} without a copy")
        if copy and self.kind.device == "cpu":
            return np.array(self.array, dtype)
        return self.numpy().astype(dtype or self.kind.dtype, copy=False)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        # Otherwise np.sum(tensor, 0) would call Torch7's method of that name, whose dimensions count from 1.
        return function(*_arrays_in(arguments), **{name: _arrays_in(value) for name, value in options.items()})

    def __dlpack__(self, **options: Any) -> Any:
        return self._view(self._storage.export()).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def __cupy_get_ndarray__(self) -> Array:
        """What `cupy.asarray` takes. The array keeps its memory alive, which `__cuda_array_interface__` would not."""
        return to_device(self._view(self._storage.export()), "cuda")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.over, self.layout()

    # Torch7's questions

    def dim(self) -> int:
        """The number of dimensions, which is 0 for an empty tensor."""
        return len(self.shape)

    nDimension = dim

    def nElement(self) -> int:
        """The number of elements."""
        return prod(self.shape) if self.shape else 0

    numel = nElement

    def axis(self, dim: int) -> int:
        """The 1-based dimension `dim` of this tensor as a 0-based axis."""
        return position(dim, len(self.shape), "dimension")

    @overload
    def size(self) -> LongStorage: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> LongStorage | int:
        """The size of dimension `dim`, or all the sizes."""
        return LongStorage([int(size) for size in self.shape]) if dim is None else self.shape[self.axis(dim)]

    @overload
    def stride(self) -> LongStorage: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> LongStorage | int:
        """How many elements of the storage lie between neighbours along dimension `dim`, or along each."""
        return LongStorage(self._strides) if dim is None else self._strides[self.axis(dim)]

    def storage(self) -> Storage | None:
        """The storage, or None for a tensor that has never held anything."""
        return self._storage if self._storage.size() else None

    def storageOffset(self) -> int:
        """Where in its storage the first element is, counted from 1."""
        return self._offset + 1

    def elementSize(self) -> int:
        """The bytes in one element."""
        return self.kind.dtype.itemsize

    def isContiguous(self) -> bool:
        """Whether the elements follow each other in the storage, the last dimension running fastest."""
        packed = packed_strides(self.shape)
        return self._strides == packed or all(
            size == 1 or stride == step for size, stride, step in zip(self.shape, self._strides, packed)
        )

    def isSize(self, *sizes: SizeLike) -> bool:
        """Whether the tensor has these `sizes`."""
        return assume_same_shape(self.shape, sizes_of(sizes))

    def isSameSizeAs(self, other: TensorLike) -> bool:
        """Whether the tensor has the sizes of `other`."""
        return assume_same_shape(self.shape, as_tensor(other).shape)

    def isSetTo(self, other: Layout) -> bool:
        """Whether the tensor has the storage, offset, sizes and strides of `other`."""
        return bool(self.shape) and self.layout() == other.layout()

    def shares_storage(self, other: Layout) -> bool:
        """Whether the tensor views the same storage as `other`."""
        return self._storage is other._storage

    # Torch7's changes of layout

    def set(self: T, source: TensorLike | Storage | None = None, offset: int = 1, *geometry: Any) -> T:
        """Makes this tensor another view, or with no arguments an empty one.

        Args:
            source: A tensor, whose view it becomes, or a storage.
            offset: Where in the storage it starts, counted from 1.
            *geometry: `sizes, strides`, or `size, stride, size, stride, ...`. By default, the rest of the storage.
        """
        if source is None:
            self._point(object.__new__(self.kind.storage), 0, (), ())
            return self
        source = source if isinstance(source, Storage) else as_tensor(source)
        if source.kind is not self.kind:
            raise TypeMismatchError(f"cannot set a {self.kind.tensor_name} to a {source.type()}")
        if not isinstance(source, Storage):
            self._point(*source.layout())
            return self
        start = position(offset, max(offset, 1), "offset")
        if geometry and not hasattr(geometry[0], "__iter__"):  # size, stride, size, stride, ...
            geometry = geometry[::2], geometry[1::2]
        shape = sizes_of(geometry[:1]) if geometry else (source.size() - start,)
        self._point(source, start, (), ())
        self._resize(shape, sizes_of(geometry[1:]) if len(geometry) > 1 and geometry[1] is not None else ())
        return self

    def _resize(self, shape: Shape, strides: Shape = ()) -> None:
        shape = tuple(map(int, leading_sizes(shape)))
        if shape == self.shape:
            return
        # As in TH, a negative stride means packed.
        steps = list(strides[: len(shape)]) + [-1] * (len(shape) - len(strides))
        for axis in reversed(range(len(shape))):
            if steps[axis] < 0:
                steps[axis] = shape[axis + 1] * steps[axis + 1] if axis + 1 < len(shape) else 1
        needed = self._offset + span(shape, tuple(steps))
        if shape and needed > self._storage.size():
            self._storage.resize(needed)
        self._point(self._storage, self._offset, shape, tuple(steps))

    def resize(self: T, *sizes: SizeLike) -> T:
        """Gives the tensor new `sizes`, packed from its offset. The storage grows if it must, and never shrinks."""
        self._resize(sizes_of(sizes))
        return self

    def resizeAs(self: T, other: TensorLike) -> T:
        """Resizes the tensor to the sizes of `other`."""
        return self.resize(as_tensor(other).shape)

    def copy(self: T, source: TensorLike) -> T:
        """Overwrites the elements with those of `source`, which has as many, in any shape, type and device."""
        source = as_tensor(source)
        if source.nElement() != self.nElement():
            raise ShapeError(f"cannot copy {describe(source.shape)} into {describe(self.shape)}")
        values, target = to_device(source._elements(), self.kind.device), self.writable()
        with np.errstate(all="ignore"):
            copy_into(target, values.reshape(target.shape))
        return self


def _arrays_in(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(_arrays_in, value))
    return value.numpy() if isinstance(value, Layout) else value


def is_array(value: object) -> bool:
    """Whether `value` is a NumPy, CuPy or PyTorch array, or another library's that speaks DLPack."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, Layout)


def as_tensor(value: Any) -> Tensor:
    """A tensor as it is, or one around an array.

    Args:
        value: A tensor, or an array of NumPy, CuPy or PyTorch. Its memory is shared if it is writable, aligned and
            without negative strides, and otherwise copied.
    """
    if isinstance(value, Layout):
        return value  # type: ignore[return-value]
    if not is_array(value):
        raise TypeMismatchError(f"expected a tensor or an array, got {type(value).__name__}")
    array = value if isinstance(value, np.ndarray) or is_cupy(value) else _imported(value)
    kind = kind_of(array.dtype, device_of(array))
    if array.size == 0:
        return kind.tensor()
    array = namespace(array).atleast_1d(np.asarray(array) if kind.device == "cpu" else array)
    shared = array.dtype == kind.dtype and all(step >= 0 and step % array.itemsize == 0 for step in array.strides)
    if not shared or (kind.device == "cpu" and not (array.flags.writeable and array.flags.aligned)):
        array, shared = array.astype(kind.dtype, order="C"), False
    if array.flags.c_contiguous:
        memory, strides = array.reshape(-1), packed_strides(array.shape)
    else:
        strides = tuple(step // array.itemsize for step in array.strides)
        memory = namespace(array).lib.stride_tricks.as_strided(array, (span(array.shape, strides),), (array.itemsize,))
    return kind.tensor.over(Storage.of(memory, exported=shared), 0, array.shape, strides)


def _imported(foreign: Any) -> Array:
    if hasattr(foreign, "detach"):  # PyTorch exports nothing that is part of an autograd graph
        foreign = foreign.detach()
    if foreign.__dlpack_device__()[0] == 2:  # DLPack's code for CUDA
        return cupy().from_dlpack(foreign)
    return np.asarray(foreign) if hasattr(foreign, "__array__") else np.from_dlpack(foreign)
