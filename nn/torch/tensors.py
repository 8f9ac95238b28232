"""The tensor classes: how one is made, how it changes type, and Lua's questions about the class of a value."""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast, overload

import numpy as np

from nn.ops.backend import Array, device_of, namespace_on, to_device
from nn.ops.sizes import describe
from nn.torch.layout import Layout, TensorLike, as_tensor, is_array, sizes_of
from nn.torch.methods import Methods
from nn.torch.printing import printed
from nn.torch.storage import LongStorage, Storage, numbers_in, with_arguments_of
from nn.torch.types import KINDS, TRACER, default_kind, is_number, kind_named, kind_of

__all__ = [
    "ByteTensor", "CharTensor", "CudaByteTensor", "CudaCharTensor", "CudaDoubleTensor", "CudaHalfTensor",
    "CudaIntTensor", "CudaLongTensor", "CudaShortTensor", "CudaTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "Tensor", "chunk", "expand", "expandAs", "fill", "isTensor", "isTypeOf",
    "numel", "permute", "split", "squeeze", "totable", "type", "typename", "view", "viewAs", "zero",
]  # fmt: skip

T = TypeVar("T", bound="Tensor")

_LUA_TYPES = {"nil": builtins.type(None), "boolean": bool, "string": (str, bytes), "table": (list, tuple, Mapping)}


class Tensor(Methods):
    """A typed view on a storage. `Tensor` itself makes one of the default type.

    Args:
        *arguments: Nothing, for an empty tensor. Sizes, as in `Tensor(2, 3)`, `Tensor((2, 3))` or
            `Tensor(LongStorage)`, for one of zeros. A list, which stands for Lua's table, as in
            `Tensor([[1, 2], [3, 4]])`. A tensor, or `storage, offset, sizes, strides`, for a view. An array, which is
            copied only if it has another type.
    """

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.kind = KINDS[cls.__name__.removesuffix("Tensor")]
            cls.kind.tensor = cls
            cls.__doc__ = with_arguments_of(Tensor, cls)

    def __new__(cls: builtins.type[T], *_: Any) -> T:
        made, tracer = default_kind().tensor if cls is Tensor else cls, TRACER.get()
        return cast(T, object.__new__(made if tracer is None else tracer.tensor_class(made.kind)))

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

    def _text(self, *, abridged: bool) -> str:
        sizes = f"of size {describe(self.shape)}" if self.shape else "with no dimension"
        return printed(f"{self.kind.tensor_name} {sizes}", self.nElement(), lambda: self.array, abridged=abridged)

    def __repr__(self) -> str:
        return self._text(abridged=True)

    def __str__(self) -> str:
        return self._text(abridged=False)

    def new(self, *arguments: Any) -> Tensor:
        """A tensor of this type, made from the constructor's `arguments`."""
        return self.kind.tensor(*arguments)

    @overload
    def type(self) -> str: ...
    @overload
    def type(self, name: str | builtins.type[Tensor]) -> Tensor: ...
    def type(self, name: str | builtins.type[Tensor] | None = None) -> str | Tensor:
        """The class name, or the tensor in the type `name`: itself if it has that type, or else a copy."""
        if name is None:
            return self.kind.tensor_name
        kind = kind_named(name)
        return self if kind is self.kind else kind.tensor(self.shape).copy(self)

    def typeAs(self, other: TensorLike) -> Tensor:
        """The tensor in the type of `other`: itself, or a copy."""
        return self.type(as_tensor(other).type())

    def real(self) -> Tensor:
        """The tensor in the default type: itself, or a copy."""
        return self.type(default_kind().tensor_name)

    def byte(self) -> Tensor:
        """The tensor as a ByteTensor: itself, or a copy."""
        return self.type(ByteTensor)

    def char(self) -> Tensor:
        """The tensor as a CharTensor: itself, or a copy."""
        return self.type(CharTensor)

    def short(self) -> Tensor:
        """The tensor as a ShortTensor: itself, or a copy."""
        return self.type(ShortTensor)

    def int(self) -> Tensor:
        """The tensor as a IntTensor: itself, or a copy."""
        return self.type(IntTensor)

    def long(self) -> Tensor:
        """The tensor as a LongTensor: itself, or a copy."""
        return self.type(LongTensor)

    def half(self) -> Tensor:
        """The tensor as a HalfTensor: itself, or a copy."""
        return self.type(HalfTensor)

    def float(self) -> Tensor:
        """The tensor as a FloatTensor: itself, or a copy."""
        return self.type(FloatTensor)

    def double(self) -> Tensor:
        """The tensor as a DoubleTensor: itself, or a copy."""
        return self.type(DoubleTensor)

    def cudaByte(self) -> Tensor:
        """The tensor as a CudaByteTensor: itself, or a copy."""
        return self.type(CudaByteTensor)

    def cudaChar(self) -> Tensor:
        """The tensor as a CudaCharTensor: itself, or a copy."""
        return self.type(CudaCharTensor)

    def cudaShort(self) -> Tensor:
        """The tensor as a CudaShortTensor: itself, or a copy."""
        return self.type(CudaShortTensor)

    def cudaInt(self) -> Tensor:
        """The tensor as a CudaIntTensor: itself, or a copy."""
        return self.type(CudaIntTensor)

    def cudaLong(self) -> Tensor:
        """The tensor as a CudaLongTensor: itself, or a copy."""
        return self.type(CudaLongTensor)

    def cudaHalf(self) -> Tensor:
        """The tensor as a CudaHalfTensor: itself, or a copy."""
        return self.type(CudaHalfTensor)

    def cuda(self) -> Tensor:
        """The tensor as a CudaTensor: itself, or a copy."""
        return self.type(CudaTensor)

    def cudaDouble(self) -> Tensor:
        """The tensor as a CudaDoubleTensor: itself, or a copy."""
        return self.type(CudaDoubleTensor)


if TYPE_CHECKING:

    class TensorOrNumber(Tensor, float):  # type: ignore[misc]
        """What is a tensor or a number according to the rank, such as `x[1]`. A union would allow neither use."""


class _PyTorchName:
    """An attribute that PyTorch has and Torch7 lacks. A `__getattr__` would slow down every other attribute."""

    def __init__(self, name: str, instead: str) -> None:
        self.message = f"a Torch7 tensor has no attribute {name!r}; write {instead}"

    def __get__(self, *_: object) -> NoReturn:
        raise AttributeError(self.message)


for _name, _instead in {
    "T": "x.t()",
    "ndim": "x.dim()",
    "item": "x.squeeze(), which gives a lone element as a number",
    "tolist": "x.totable()",
    "flatten": "x.contiguous().view(-1)",
    "argmax": "x.max(dim)[1], which counts from 1",
    "argmin": "x.min(dim)[1], which counts from 1",
    "matmul": "x @ y",
    "repeat": "x.repeatTensor(counts)",
    "to": "x.float(), x.cuda() or x.type(name)",
    "cpu": "x.float() or x.double()",
    "detach": "x itself, since nothing tracks gradients",
    "grad": "layer.gradWeight or model.gradInput, after model.backward(input, gradOutput)",
    "backward": "model.backward(input, gradOutput)",
    "sub_": "x.csub(y)",
    **{f"{name}_": f"x.{name}, which works in place" for name in ("add", "mul", "div", "fill", "zero", "copy")},
}.items():
    setattr(Tensor, _name, _PyTorchName(_name, _instead))


def _are_sizes(arguments: tuple[Any, ...]) -> bool:
    """A LongTensor views a lone LongStorage, but takes two for sizes and strides."""
    return len(arguments) == 2 and isinstance(arguments[1], LongStorage)


class ByteTensor(Tensor):
    """A tensor of unsigned 8-bit integers."""


class CharTensor(Tensor):
    """A tensor of 8-bit integers."""


class ShortTensor(Tensor):
    """A tensor of 16-bit integers."""


class IntTensor(Tensor):
    """A tensor of 32-bit integers."""


class LongTensor(Tensor):
    """A tensor of 64-bit integers."""


class HalfTensor(Tensor):
    """A tensor of 16-bit floats."""


class FloatTensor(Tensor):
    """A tensor of 32-bit floats."""


class DoubleTensor(Tensor):
    """A tensor of 64-bit floats."""


class CudaByteTensor(Tensor):
    """A tensor of unsigned 8-bit integers on the GPU."""


class CudaCharTensor(Tensor):
    """A tensor of 8-bit integers on the GPU."""


class CudaShortTensor(Tensor):
    """A tensor of 16-bit integers on the GPU."""


class CudaIntTensor(Tensor):
    """A tensor of 32-bit integers on the GPU."""


class CudaLongTensor(Tensor):
    """A tensor of 64-bit integers on the GPU."""


class CudaHalfTensor(Tensor):
    """A tensor of 16-bit floats on the GPU."""


class CudaTensor(Tensor):
    """A tensor of 32-bit floats on the GPU."""


class CudaDoubleTensor(Tensor):
    """A tensor of 64-bit floats on the GPU."""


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


def isTensor(value: object) -> bool:
    """Whether a value is a tensor.

    Args:
        value: Anything. An array is no tensor.
    """
    return isinstance(value, Tensor)


def typename(value: Any) -> str | None:
    """The name of a Torch7 class, such as "torch.FloatTensor" or "nn.Linear".

    Args:
        value: Anything. What is of no Torch7 class gives None.
    """
    if isinstance(value, (Tensor, Storage)):
        return str(value.type())
    return str(value.typename()) if hasattr(builtins.type(value), "typename") else None


def type(value: Any) -> str:
    """As `typename`, or else what Lua's own `type` says.

    Args:
        value: Anything.
    """
    if name := typename(value):
        return name
    if is_number(value):
        return "number"
    plain = (name for name, classes in _LUA_TYPES.items() if isinstance(value, classes))  # type: ignore[arg-type]
    return next(plain, "function" if callable(value) else "userdata")


def isTypeOf(value: Any, wanted: str | builtins.type[Any]) -> bool:
    """Whether a value is of a class or derives from it.

    Args:
        value: Anything.
        wanted: The class, or a regular expression for its name, such as "torch.*Tensor".
    """
    if not isinstance(wanted, str):
        return isinstance(value, wanted)
    names = [typename(value), *(vars(cls).get("lua_name") for cls in builtins.type(value).__mro__)]
    matches = (re.search(wanted, name) for name in names if name)
    # As in Lua, a plain name must match the whole: "nn.Max" is not a type of nn.Maxout.
    return any(match and (match[0] != wanted or match.string == wanted) for match in matches)
