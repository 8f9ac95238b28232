"""Reads plain values from a binary .t7 file."""

from __future__ import annotations

import struct
from collections.abc import Generator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nn.errors import FormatError
from nn.t7.values import Function, Record, Table
from nn.torch.storage import Storage
from nn.torch.types import KINDS_BY_CLASS


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0
        self.objects: dict[int, Any] = {}

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self.data) - self.at:
            raise FormatError(f"the file is cut off at byte {len(self.data)}")
        self.at += count
        return self.data[self.at - count : self.at]

    def scalar(self, code: str) -> Any:
        return struct.unpack(code, self.take(struct.calcsize(code)))[0]

    def text(self) -> str:
        return self.take(self.scalar("<i")).decode("utf-8", "surrogateescape")

    def value(self) -> Generator[None, Any, Any]:
        """Reads one value. It yields to have a nested value read, so that nesting needs no recursion."""
        tag = self.scalar("<i")
        if tag == 0:
            return None
        if tag == 1:
            number = self.scalar("<d")
            return int(number) if number.is_integer() and abs(number) <= 2**53 else number
        if tag == 2:
            return self.text()
        if tag == 5:
            return self.scalar("<i") == 1
        index = self.scalar("<i")
        if index in self.objects:
            return self.objects[index]
        if tag == 3:
            table = self.objects[index] = Table()
            for _ in range(self.scalar("<i")):
                key = yield
                table[key] = yield
            return table
        if tag in (7, 8):
            function = self.objects[index] = Function(self.take(self.scalar("<i")), None, tag)
            function.upvalues = yield
            return function
        if tag != 4:
            raise FormatError(f"unknown record type {tag} at byte {self.at - 8}")
        name, version = self.text(), 0
        if name.startswith("V "):
            name, version = self.text(), int(name[2:])
        kind = KINDS_BY_CLASS.get(name)
        if kind is None:
            record = self.objects[index] = Record(name, version, [])
            for _ in range(
                {"nn.GPU": 2, "torch.Timer": 0}.get(name, 1 + (name == "nn.DataParallelTable" and version >= 2))
            ):
                record.payload.append((yield))
            return record
        if name == kind.storage_name:
            memory = np.frombuffer(self.take(self.scalar("<q") * kind.dtype.itemsize), kind.dtype)
            self.objects[index] = Storage.of(memory.astype(np.float32 if kind.name == "CudaHalf" else kind.dtype))
        else:
            rank = self.scalar("<i")
            shape, strides = (tuple(self.scalar("<q") for _ in range(rank)) for _ in range(2))
            offset = self.scalar("<q")
            storage = yield
            tensor = KINDS_BY_CLASS["torch.FloatTensor" if kind.name == "CudaHalf" else name].on("cpu").tensor()
            self.objects[index] = tensor if storage is None else tensor.set(storage, offset, shape, strides)
        return self.objects[index]


def load(source: str | PathLike[str] | bytes) -> Any:
    """The plain value in a file, with its tensors on the CPU."""
    reader = _Reader(source if isinstance(source, bytes) else Path(source).read_bytes())
    stack, value = [reader.value()], None
    while stack:
        try:
            stack[-1].send(value)
        except StopIteration as done:
            stack.pop()
            value = done.value
        else:
            stack.append(reader.value())
            value = None
    return value
