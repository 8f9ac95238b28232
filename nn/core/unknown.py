"""Modules of classes that have no port."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

from nn.core.container import Container
from nn.core.module import Module, named_modules
from nn.core.porting import porting_advice
from nn.errors import UnsupportedError, printable
from nn.t7 import Record, Table
from nn.torch import Tensor


class UnknownClassError(UnsupportedError):
    """An unknown class had to run. The text goes on to list all those in the model, and how to port them."""

    def leaves(self, module: Any) -> None:
        classes: dict[str, list[Any]] = {}
        for keys, inner in named_modules(module):
            if isinstance(inner, UnknownModule):
                classes.setdefault(inner.typename(), []).append((keys, inner))
        if classes:
            self.advice = porting_advice(classes)


def expect_known_classes(model: Module) -> None:
    error = UnknownClassError("the model needs Lua code that has no port")
    error.leaves(model)
    if error.advice:
        raise error


class UnknownModule(Container):
    """Keeps the fields of an unknown class and saves them back. Only running it is an error."""

    def restore(self, record: Record) -> None:
        super().restore(record)
        vars(self)["__record__"] = record.name, record.version, record.payload[:-1]

    def upgrade(self) -> Iterator[str]:
        return iter(())

    def to_record(self) -> Record:
        name, version, header = vars(self)["__record__"]
        return Record(name, version, [*header, Table(self.fields())])

    def typename(self) -> str:
        name: str = vars(self)["__record__"][0]
        return name

    def parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        return super().parameters() if self.modules else Module.parameters(self)

    def updateOutput(self, *_: Any, **__: Any) -> NoReturn:
        raise UnknownClassError(f"{printable(self.typename())} is not a class that this package knows")

    updateGradInput = accGradParameters = updateOutput
