"""The element types, and the classes and names that go with each."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from nn.errors import ArgumentError, TypeMismatchError, printable
from nn.ops.backend import Array, Device

__all__ = ["getdefaulttensortype", "setdefaulttensortype"]

if TYPE_CHECKING:
    from nn.torch.storage import Storage
    from nn.torch.tensors import Tensor

_DTYPES = {
    "Byte": np.uint8,
    "Char": np.int8,
    "Short": np.int16,
    "Int": np.int32,
    "Long": np.int64,
    "Half": np.float16,
    "Float": np.float32,
    "Double": np.float64,
}
BOOLEANS = (bool, np.bool_)
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_LARGEST_HALF = 65504


def is_number(value: object) -> bool:
    """As in Lua, a boolean is not a number."""
    return isinstance(value, _NUMBERS) and not isinstance(value, BOOLEANS)


@dataclass(eq=False)
class Kind:
    """An element type on a device. Its two classes enter themselves when they are defined."""

    name: str
    dtype: np.dtype[Any]
    device: Device
    tensor: type[Tensor] = field(init=False, repr=False)
    storage: type[Storage] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.tensor_name = f"torch.{self.name}Tensor"
        self.storage_name = f"torch.{self.name}Storage"
        self.is_floating = self.dtype.kind == "f"

    def on(self, device: Device) -> Kind:
        return _BY_DTYPE[self.dtype, device]

    def on_host(self) -> Kind:
        """The kind in which a file's tensors of this one load without a GPU. The CPU is slow at half precision."""
        return KINDS["Float"] if self.name == "CudaHalf" else self.on("cpu")

    def element(self, number: Any) -> Any:
        """A number in this type, cast as C casts it: an integer type drops the fraction and wraps around."""
        if not isinstance(number, _NUMBERS):
            raise TypeMismatchError(f"expected a number, got {type(number).__name__}")
        if self.is_floating:
            if abs(float(number)) <= _LARGEST_HALF:
                return self.dtype.type(number)
            with np.errstate(over="ignore"):
                return self.dtype.type(number)
        if not isinstance(number, int) and not np.isfinite(number):
            raise ArgumentError(f"a {self.tensor_name} cannot hold {number}")
        return np.uint64(int(number) % 2**64).astype(self.dtype)


KINDS = {name: Kind(name, np.dtype(dtype), "cpu") for name, dtype in _DTYPES.items()}
KINDS |= {
    name: Kind(name, kind.dtype, "cuda")
    for kind in KINDS.values()
    for name in ["Cuda" if kind.name == "Float" else f"Cuda{kind.name}"]
}
KINDS_BY_CLASS = {name: kind for kind in KINDS.values() for name in (kind.tensor_name, kind.storage_name)}
KINDS_BY_CLASS |= dict.fromkeys(("torch.ClTensor", "torch.ClStorage"), KINDS["Float"])  # cltorch's, as files name them
_BY_DTYPE = {(kind.dtype, kind.device): kind for kind in KINDS.values()}
_default = KINDS["Double"]


class Tracer(Protocol):
    """Stands by while a class that is written with tensor methods is recorded."""

    def tensor_class(self, kind: Kind) -> type[Tensor]:
        """The class of the stand-ins that are made in the place of new tensors."""

    def placeholder(self, array: Array) -> Array:
        """An array as a value of the graph. Anything else passes as it is."""

    def known(self, value: Array) -> Array | None:
        """The elements of a value of the graph, or None unless they are the same in every run and after training."""


TRACER: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


def kind_named(name: str | type[Any]) -> Kind:
    """The kind of a tensor or storage class, given as such or by a name such as "torch.FloatTensor"."""
    kind = KINDS_BY_CLASS.get(name) if isinstance(name, str) else getattr(name, "kind", None)
    if not isinstance(kind, Kind):
        raise ArgumentError(f"{printable(str(name))} is not a tensor type such as 'torch.FloatTensor'")
    return kind


def kind_of(dtype: Any, device: Device) -> Kind:
    """The kind that holds elements of `dtype` exactly. Booleans are bytes, as in Torch7."""
    if (dtype, device) not in _BY_DTYPE:
        dtype = np.dtype(dtype).newbyteorder("=")
        dtype = np.dtype({"bool": "uint8", "uint16": "int32", "uint32": "int64"}.get(dtype.name, dtype.str))
        if (dtype, device) not in _BY_DTYPE:
            raise TypeMismatchError(f"Torch7 has no tensor of {dtype}; cast the array to a float or signed type")
    return _BY_DTYPE[dtype, device]


def default_kind() -> Kind:
    return _default


def setdefaulttensortype(name: str | type[Any]) -> None:
    """Sets the type of `torch.Tensor()`, and so of every module made from now on.

    Args:
        name: A tensor class, or its name, such as "torch.FloatTensor".
    """
    global _default
    _default = kind_named(name)


def getdefaulttensortype() -> str:
    """The name of the type that `torch.Tensor()` has: "torch.DoubleTensor" until another is set."""
    return _default.tensor_name
