"""Decorators that say in which type, or on which device, their module runs."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Real
from typing import Any, TypeVar

from nn.core import Module, register
from nn.core.buffers import refilled, stored
from nn.core.conventions import as_kind, default, lua_text
from nn.core.nested import entries, entry, is_table, table_like, tensors
from nn.errors import ArgumentError
from nn.modules.arguments import flag, optional
from nn.modules.containers.decorators import Decorator
from nn.t7 import Record
from nn.torch import Tensor
from nn.torch.types import Kind, kind_named

G = TypeVar("G", bound="GPU")


def _type_in(value: Any) -> str | None:
    return next((tensor.type() for tensor in tensors(value)), None)


def _copied(old: Any, value: Any, type_name: Any) -> Any:
    """A tensor or a table of them in another type, in the tensors of `old` where they will do."""
    if is_table(value):
        pairs = [(key, _copied(entry(old, key), item, type_name)) for key, item in entries(value)]
        return refilled(old, table_like(value, pairs))
    return stored(old, as_kind(value.array, kind_named(type_name)), value) if isinstance(value, Tensor) else value


@register
class DontCast(Decorator):
    """Keeps its module out of every cast.

    With `castin` the input is converted to `moduleType`, and `gradInput` back. `castout` does the same for the
    output and `gradOutput`.
    """

    kept_fields = ("_input", "_gradOutput")
    castin: bool | None = None
    castout: bool | None = None
    moduleType: str | None = None
    _input: Any = None
    _gradOutput: Any = None

    def __init__(
        self, module: Module, castin: bool | None = None, castout: bool | None = None, moduleType: str | None = None
    ) -> None:
        super().__init__(module)
        self.castin, self.moduleType = optional(flag, self, "castin", castin), moduleType
        self.castout = self.castin if castout is None else flag(self, "castout", castout)
        if (self.castin or self.castout) and moduleType is None:
            self.moduleType = _type_in([module.output, module.parameters()])
            if self.moduleType is None:
                raise ArgumentError(f"DontCast cannot tell the type of {module.typename()}: give moduleType")

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        if self.moduleType and kind_named(self.modules[0].type()).device == "cpu":  # a GPU file loaded on the host
            self.moduleType = kind_named(self.moduleType).on_host().tensor_name

    def field_kind(self, name: Any, kind: Kind) -> Kind | None:
        return kind if (name == "output" and self.castout) or (name == "gradInput" and self.castin) else None

    def _inward(self, field: str, value: Any, wanted: bool | None) -> Any:
        if not wanted or _type_in(value) == self.moduleType:
            return value
        self[field] = _copied(self[field], value, self.moduleType)
        return self[field]

    def _outward(self, old: Any, value: Any, wanted: bool | None) -> Any:
        return _copied(old, value, _type_in(old) or self.type()) if wanted else value

    def inner(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        return self._inward("_input", input, self.castin), self._inward("_gradOutput", gradOutput, self.castout)

    def updateOutput(self, input: Any) -> Any:
        output = self.modules[0].updateOutput(self._inward("_input", input, self.castin))
        self.output = self._outward(self.output, output, self.castout)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        gradient = self.modules[0].updateGradInput(*self.inner(input, gradOutput))
        self.gradInput = self._outward(self.gradInput, gradient, self.castin)
        return self.gradInput


@register
class GPU(Decorator):
    """Names the GPU on which Torch7 runs its module. Here the numbers are kept, and the current GPU does the work."""

    scratch_fields = ("_input", "_gradOutput")

    def __init__(self, module: Module, device: int, outdevice: int | None = None) -> None:
        super().__init__(module)
        if not isinstance(device, Real):
            raise ArgumentError(f"GPU: the device must be a number, got {device!r}")
        self.device: Any = device
        self.outdevice = default(outdevice, device)
        if kind_named(module.type()).device == "cuda":
            self.type(module.type())

    def setDevice(self: G, device: int | None = None) -> G:
        self.device = default(device, self.device)
        return self

    def to_record(self) -> Record:
        record = super().to_record()
        record["_type"] = self.type()
        record.payload.insert(0, [self.type(), self.device])  # Lua picks the device before it reads the fields
        return record

    def heading(self) -> str:
        return f"{self.typename()}({lua_text(self.device)})"
