"""The tensor classes: how one is made, and how it changes type."""

from __future__ import annotations

import builtins
from typing import Any, overload

import numpy as np

from nn.ops.backend import Array, device_of, namespace_on, to_device
from nn.torch.layout import Layout, as_tensor, is_array, sizes_of
from nn.torch.operators import Operators
from nn.torch.printing import tensor_text
from nn.torch.storage import LongStorage, Storage, numbers_in
from nn.torch.types import KINDS, default_kind, kind_named, kind_of


class Tensor(Operators):
    """A typed view on a storage. `Tensor` itself makes one of the default type.

    - `Tensor()` is empty.
    - `Tensor(2, 3)`, `Tensor((2, 3))` and `Tensor(LongStorage)` have those sizes, and hold zeros.
    - `Tensor([[1, 2], [3, 4]])` holds those numbers: a list stands for Lua's table.
    - `Tensor(tensor)` and `Tensor(storage, offset, sizes, strides)` are views. So is `Tensor(array)`, unless the
      array has another type and must be copied.
    """

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.kind = KINDS[cls.__name__.removesuffix("Tensor")]
            cls.kind.tensor = cls

    def __new__(cls, *_: Any) -> Any:
        return object.__new__(default_kind().tensor if cls is Tensor else cls)

    def __init__(self, *arguments: Any) -> None:
        namespace_on(self.kind.device)  # says what is missing if there is no GPU
        self._storage = object.__new__(self.kind.storage)
        if not arguments:
            return
        first = arguments[0]
        if isinstance(first, LongStorage) and (self.kind is not first.kind or _are_sizes(arguments)):
            self._resize(*[sizes_of([storage]) for storage in arguments])
        elif isinstance(first, (Storage, Layout)):
            self.set(*arguments)
        elif is_array(first):
            self.set(as_tensor(first).type(self.kind.tensor_name))
        elif isinstance(first, list):
            with np.errstate(all="ignore"):
                self.assign(to_device(numbers_in(first).astype(self.kind.dtype), self.kind.device))
        else:
            self.resize(*arguments)

    @staticmethod
    def holding(array: Array) -> Tensor:
        """A new tensor with the type, shape and elements of `array`, which the caller gives up."""
        return kind_of(array.dtype, device_of(array)).tensor().assign(array)

    def __repr__(self) -> str:
        return tensor_text(self, abridged=True).rstrip("\n")

    def __str__(self) -> str:
        return tensor_text(self)

    def new(self, *arguments: Any) -> Tensor:
        """A tensor of this type, made from the constructor's arguments."""
        return self.kind.tensor(*arguments)

    @overload
    def type(self) -> str: ...
    @overload
    def type(self, name: str | builtins.type[Tensor]) -> Tensor: ...
    def type(self, name: str | builtins.type[Tensor] | None = None) -> str | Tensor:
        """The class name, or the tensor in the type named: itself if it has that type, or else a copy."""
        if name is None:
            return self.kind.tensor_name
        kind = kind_named(name)
        return self if kind is self.kind else kind.tensor(self.shape).copy(self)

    def typeAs(self, other: Any) -> Tensor:
        return self.type(as_tensor(other).type())

    def real(self) -> Tensor:
        return self.type(default_kind().tensor_name)

    def byte(self) -> Tensor:
        return self.type(ByteTensor)

    def char(self) -> Tensor:
        return self.type(CharTensor)

    def short(self) -> Tensor:
        return self.type(ShortTensor)

    def int(self) -> Tensor:
        return self.type(IntTensor)

    def long(self) -> Tensor:
        return self.type(LongTensor)

    def half(self) -> Tensor:
        return self.type(HalfTensor)

    def float(self) -> Tensor:
        return self.type(FloatTensor)

    def double(self) -> Tensor:
        return self.type(DoubleTensor)

    def cudaByte(self) -> Tensor:
        return self.type(CudaByteTensor)

    def cudaChar(self) -> Tensor:
        return self.type(CudaCharTensor)

    def cudaShort(self) -> Tensor:
        return self.type(CudaShortTensor)

    def cudaInt(self) -> Tensor:
        return self.type(CudaIntTensor)

    def cudaLong(self) -> Tensor:
        return self.type(CudaLongTensor)

    def cudaHalf(self) -> Tensor:
        return self.type(CudaHalfTensor)

    def cuda(self) -> Tensor:
        return self.type(CudaTensor)

    def cudaDouble(self) -> Tensor:
        return self.type(CudaDoubleTensor)


def _are_sizes(arguments: tuple[Any, ...]) -> bool:
    """A LongTensor views a lone LongStorage, but takes two for sizes and strides."""
    return len(arguments) == 2 and isinstance(arguments[1], LongStorage)


def isTensor(value: object) -> bool:
    return isinstance(value, Tensor)


class ByteTensor(Tensor): ...


class CharTensor(Tensor): ...


class ShortTensor(Tensor): ...


class IntTensor(Tensor): ...


class LongTensor(Tensor): ...


class HalfTensor(Tensor): ...


class FloatTensor(Tensor): ...


class DoubleTensor(Tensor): ...


class CudaByteTensor(Tensor): ...


class CudaCharTensor(Tensor): ...


class CudaShortTensor(Tensor): ...


class CudaIntTensor(Tensor): ...


class CudaLongTensor(Tensor): ...


class CudaHalfTensor(Tensor): ...


class CudaTensor(Tensor): ...


class CudaDoubleTensor(Tensor): ...


# The methods that Torch7 also offers as functions.
chunk = Tensor.chunk
expand = Tensor.expand
expandAs = Tensor.expandAs
fill = Tensor.fill
numel = Tensor.numel
permute = Tensor.permute
split = Tensor.split
squeeze = Tensor.squeeze
totable = Tensor.totable
view = Tensor.view
viewAs = Tensor.viewAs
zero = Tensor.zero
