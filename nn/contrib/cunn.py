"""cunn's container for several GPUs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from nn.core import Container, Module, register
from nn.core.conventions import default
from nn.errors import ArgumentError
from nn.modules.containers import Decorator
from nn.t7 import Record

_COPIES_ON_GPUS = ("inputGpu", "outputGpu", "gradInputGpu", "gradOutputGpu")


@register
class DataParallelTable(Decorator):
    """A container for one module, which Lua copies to several GPUs so as to split each batch among them.

    Here the one module runs all of the batch, so output = module(input), and the GPUs' numbers are only kept.

    Shape: that of the module.

    Args:
        dimension: The batch's dimension, along which Lua splits.
        flattenParams, usenccl: How Lua exchanges parameters between GPUs. They have no effect here.
    """

    lua_version = 3

    def __init__(self, dimension: int, flattenParams: bool | None = False, usenccl: bool | None = False) -> None:
        Container.__init__(self)
        self.dimension, self.flattenParams, self.usenccl = dimension, default(flattenParams, False), False
        self.gpuAssignments: Any = []

    def add(self, module: Module, gpus: int | Sequence[int] = 1) -> DataParallelTable:
        """Sets the module and its GPUs. As in Lua, later calls with one number only add that GPU."""
        if not self.modules:
            super().add(module)
        elif isinstance(gpus, Sequence):
            raise ArgumentError("DataParallelTable takes a list of GPUs only with its first module")
        self.gpuAssignments += gpus if isinstance(gpus, Sequence) else [gpus]
        return self

    def syncParameters(self) -> None:
        """Has nothing to do, since there are no replicas."""

    def restore(self, record: Record) -> None:
        super().restore(record)
        if record.version >= 2:
            self.gpuAssignments = record.payload[0]

    def upgrade(self) -> Iterator[str]:
        if len(self.modules) > 1:
            yield f"the first of {len(self.modules)} replicas runs the whole batch"
            del self.modules[1:]
        for name in *_COPIES_ON_GPUS, "flattenedParams":
            vars(self).pop(name, None)
        yield from super().upgrade()

    def to_record(self) -> Record:
        record = super().to_record()
        buffers: dict[str, Any] = {name: [] for name in _COPIES_ON_GPUS}
        record.fields.update(buffers)
        record.payload.insert(0, self.gpuAssignments)  # Lua picks the first GPU before it reads the fields
        return record

    def __str__(self) -> str:
        return f"DataParallelTable: {len(self.gpuAssignments)} x {self.modules[0] if self.modules else 'nil'}"
