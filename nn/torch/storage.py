"""Storage: the flat memory that tensors view."""

from __future__ import annotations

import builtins
import threading
import weakref
from collections.abc import Callable, Iterator
from operator import index as as_integer
from typing import Any, ClassVar, TypeVar, cast, overload

import numpy as np

from nn.errors import ArgumentError, DeviceError, RangeError, ShapeError, TypeMismatchError
from nn.ops.backend import Array, device_of, gpu_errors, is_cupy, namespace, to_device, zeros_on
from nn.ops.sizes import Symbolic
from nn.torch.printing import printed
from nn.torch.types import KINDS, Kind, default_kind, is_number, kind_named, kind_of

__all__ = [
    "ByteStorage", "CharStorage", "CudaByteStorage", "CudaCharStorage", "CudaDoubleStorage", "CudaHalfStorage",
    "CudaIntStorage", "CudaLongStorage", "CudaShortStorage", "CudaStorage", "DoubleStorage", "FloatStorage",
    "HalfStorage", "IntStorage", "LongStorage", "ShortStorage", "Storage", "isStorage",
]  # fmt: skip

S = TypeVar("S", bound="Storage")
_FIRST_READ = threading.RLock()


def whole(number: Any) -> int:
    """An integer. Lua has only floats, and Torch7 cuts off the fraction of `5 / 2`. A symbol passes as it is."""
    if isinstance(number, (int, Symbolic)):
        return number  # type: ignore[return-value]
    if isinstance(number, (float, np.floating)) and np.isfinite(number):
        return int(number)
    try:
        return as_integer(number)
    except TypeError:
        raise ArgumentError(f"expected a finite number, got {number!r}") from None


def position(index: int, size: int, what: str = "index") -> int:
    """A 1-based index as a 0-based one."""
    index = whole(index)
    if not 1 <= index <= size:
        hint = ": Torch7 counts from 1" if index == 0 else ""
        raise RangeError(f"{what} {index} is outside 1..{size}{hint}")
    return index - 1


def numbers_in(table: Any) -> Array:
    """Nested lists of numbers as an array."""
    try:
        array = np.asarray(table)
    except ValueError:
        raise ArgumentError("the rows of a tensor must all have the same length") from None
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"a tensor or a storage holds numbers, got {array.dtype}")
    return array


def copy_into(target: Array, values: Array) -> None:
    """`target[...] = values`. NumPy reads overlapping values before it writes; on a GPU the order is undefined."""
    if not isinstance(target, np.ndarray) and namespace(target).may_share_memory(target, values):
        values = values.copy()
    target[...] = values


def with_arguments_of(parent: type, cls: type) -> str:
    """The docstring of a class, followed by the last paragraph of its parent's."""
    return "\n\n".join([str(cls.__doc__), str(parent.__doc__).split("\n\n")[-1]])


def _length(size: Any) -> int:
    if whole(size) < 0:
        raise ArgumentError(f"a storage cannot have {size} elements")
    return int(size)


class Storage:
    """A flat run of elements of one type, counted from 1. `Storage` itself makes one of the default type.

    `version` changes with every write and writable export. While `exported`, writes may also come from outside.

    Args:
        content: The number of elements, which are zeros, or a list or an array of them.
        offset, size: With these, `content` is a storage, of which this one views `size` elements from `offset` on.
    """

    kind: ClassVar[Kind]

    # Tensors compare `_memory` with what their cached views were made of. None means that it is not read yet.
    _memory: Array | None = None
    _source: Callable[[], Array] | None = None
    _borrowed = False
    _export: Callable[[], Any] | None = None
    _count = 0
    version = 0

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.kind = KINDS[cls.__name__.removesuffix("Storage")]
            cls.kind.storage = cls
            cls.__doc__ = with_arguments_of(Storage, cls)

    def __new__(cls: builtins.type[S], *_: Any) -> S:
        return cast(S, object.__new__(default_kind().storage if cls is Storage else cls))

    def __init__(self, content: Any = 0, offset: int | None = None, size: int | None = None) -> None:
        if offset is not None:
            self._view(content, offset, size)
        elif is_number(content):
            self._hold(zeros_on(self.kind.device, _length(content), self.kind.dtype))
        else:
            values = content if is_cupy(content) else numbers_in(content)
            self._hold(to_device(values.astype(self.kind.dtype).reshape(-1), self.kind.device))

    def _view(self, other: Any, offset: int, size: int | None) -> None:
        if not isinstance(other, Storage) or other.kind is not self.kind:
            raise TypeMismatchError(f"a {self.kind.storage_name} can only view another, got {type(other).__name__}")
        start = position(offset, other.size(), "offset")
        count = other.size() - start if size is None else position(size, other.size() - start, "size") + 1
        self._hold(other.export()[start : start + count])
        self._export = lambda: True

    @staticmethod
    def of(memory: Array, *, exported: bool = False) -> Storage:
        """A storage around the flat array `memory`, which someone else may write to only if it is `exported`."""
        storage: Storage = object.__new__(kind_of(memory.dtype, device_of(memory)).storage)
        storage._hold(memory)
        if exported:
            storage._export = lambda: True
        return storage

    @classmethod
    def deferred(cls: builtins.type[S], count: int, source: Callable[[], Array]) -> S:
        """A storage whose `count` elements `source` gives on first use."""
        storage = object.__new__(cls)
        storage._count, storage._source = count, source
        return storage

    def borrowed(self: S) -> S:
        """A copy that reads this storage's memory until it is first written to, or `detach`ed."""
        storage = self.deferred(self._count, self.memory)
        storage._borrowed = True
        return storage

    def snapshot(self) -> Storage:
        """The elements as they are now, for reading. This storage moves to a copy when it is next written to."""
        self._borrowed = True
        return Storage.of(self.memory())

    def detach(self) -> None:
        """Ends the borrowing of another storage's memory, by copying it."""
        if self._borrowed:
            self._hold(self.memory().copy())

    def _hold(self, memory: Array) -> None:
        self._memory, self._count = memory, memory.size
        self._source, self._borrowed, self._export = None, False, None
        self.version += 1

    def memory(self) -> Array:
        """The elements, for reading."""
        if self._memory is None:
            with _FIRST_READ:  # `predict` may come here on several threads at once
                if self._source:
                    self._memory, self._source = self._source(), None
                elif self._memory is None:
                    self._memory = zeros_on(self.kind.device, 0, self.kind.dtype)
        return self._memory

    def writable(self) -> Array:
        """The elements, for a write that follows at once."""
        self.detach()
        self.version += 1
        return self.memory()

    def export(self) -> Array:
        """The elements, for someone who may keep them and write at any time."""
        memory = self.writable()
        if self.kind.device == "cuda":
            self._export = lambda: True
            return memory
        alive = self._export() if self._export else None
        if alive is None:
            # NumPy makes this array the base of every view of it, so it lives as long as any of them.
            alive = np.asarray(memoryview(memory))
            self._export = weakref.ref(alive)
        return memory if alive is True else alive

    @property
    def exported(self) -> bool:
        """Whether an array that can write to the elements is still alive."""
        return self._export is not None and self._export() is not None

    # Torch7's methods

    def size(self) -> int:
        """The number of elements."""
        return self._count

    def elementSize(self) -> int:
        """The bytes in one element."""
        return self.kind.dtype.itemsize

    def resize(self: S, size: float) -> S:
        """Takes `size` elements, keeping the leading ones. Tensors follow to the new memory; exports keep the old."""
        size = _length(size)
        if size != self._count:
            memory = zeros_on(self.kind.device, size, self.kind.dtype)
            kept = min(size, self._count)
            if kept:
                memory[:kept] = self.memory()[:kept]
            self._hold(memory)
        return self

    def fill(self: S, value: float) -> S:
        """Sets every element to `value`."""
        self.writable()[...] = self.kind.element(value)
        return self

    def copy(self: S, source: Storage) -> S:
        """Overwrites the elements with those of `source`, which has as many, of any type."""
        if source.size() != self._count:
            raise ShapeError(f"cannot copy a storage of {source.size()} elements into one of {self._count}")
        with np.errstate(all="ignore"):
            copy_into(self.writable(), to_device(source.memory(), self.kind.device))
        return self

    def clone(self) -> Storage:
        """A copy."""
        return Storage.of(self.memory().copy())

    @overload
    def type(self) -> str: ...
    @overload
    def type(self, name: str) -> Storage: ...
    def type(self, name: str | None = None) -> str | Storage:
        """The class name, or the storage in the type `name`: itself if it has that type, or else a copy."""
        if name is None:
            return self.kind.storage_name
        kind = kind_named(name)
        if kind is self.kind:
            return self
        # The host does the casting if it takes part, so that a model can leave a GPU that is full.
        memory = to_device(self.memory(), "cpu") if kind.device == "cpu" else self.memory()
        with np.errstate(all="ignore"), gpu_errors():
            return Storage.of(to_device(memory.astype(kind.dtype, copy=False), kind.device))

    def string(self, text: str | bytes | None = None) -> Any:
        """The bytes of a Byte or Char storage as a string. Given `text`, it takes the bytes of that instead."""
        if self.elementSize() != 1:
            raise TypeMismatchError(f"a {self.kind.storage_name} holds no string")
        if text is None:
            return to_device(self.memory(), "cpu").tobytes().decode("utf-8", "surrogateescape")
        data = text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")
        return self.resize(len(data)).copy(Storage.of(np.frombuffer(data, self.kind.dtype)))

    def totable(self) -> list[Any]:
        """The elements as a list."""
        values: list[Any] = self.memory().tolist()
        return values

    # Python's protocols

    def _text(self, *, abridged: bool) -> str:
        return printed(f"{self.kind.storage_name} of size {self._count}", self._count, self.memory, abridged=abridged)

    def __repr__(self) -> str:
        return self._text(abridged=True)

    def __str__(self) -> str:
        return self._text(abridged=False)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return iter(self.totable())

    def __getitem__(self, index: int) -> float:
        return cast(float, self.memory()[position(index, self._count)].item())

    def __setitem__(self, index: int, value: float) -> None:
        self.writable()[position(index, self._count)] = self.kind.element(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self.kind.device != "cpu":
            raise DeviceError("this storage is on the GPU; copy it to the host first, as with its `type` method")
        array = np.array(self.memory()) if copy else self.export()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (to_device(self.memory(), "cpu"),)


def isStorage(value: object) -> bool:
    """Whether a value is a storage.

    Args:
        value: Anything.
    """
    return isinstance(value, Storage)


class ByteStorage(Storage):
    """A storage of unsigned 8-bit integers."""


class CharStorage(Storage):
    """A storage of 8-bit integers."""


class ShortStorage(Storage):
    """A storage of 16-bit integers."""


class IntStorage(Storage):
    """A storage of 32-bit integers."""


class LongStorage(Storage):
    """A storage of 64-bit integers, which also holds sizes."""

    def __getitem__(self, index: int) -> int:
        return int(super().__getitem__(index))


class HalfStorage(Storage):
    """A storage of 16-bit floats."""


class FloatStorage(Storage):
    """A storage of 32-bit floats."""


class DoubleStorage(Storage):
    """A storage of 64-bit floats."""


class CudaByteStorage(Storage):
    """A storage of unsigned 8-bit integers on the GPU."""


class CudaCharStorage(Storage):
    """A storage of 8-bit integers on the GPU."""


class CudaShortStorage(Storage):
    """A storage of 16-bit integers on the GPU."""


class CudaIntStorage(Storage):
    """A storage of 32-bit integers on the GPU."""


class CudaLongStorage(Storage):
    """A storage of 64-bit integers on the GPU."""


class CudaHalfStorage(Storage):
    """A storage of 16-bit floats on the GPU."""


class CudaStorage(Storage):
    """A storage of 32-bit floats on the GPU."""


class CudaDoubleStorage(Storage):
    """A storage of 64-bit floats on the GPU."""
