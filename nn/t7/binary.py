"""Reads the numbers and strings of a binary file."""

from __future__ import annotations

import builtins
import os
import struct
from typing import Any

import numpy as np

from nn.t7.encoding import Encoding
from nn.t7.files import MappedFile
from nn.t7.source import BLOCK, CutOff, Source
from nn.torch.storage import Storage
from nn.torch.types import Kind

_SHORT = 1 << 16  # up to here, trying to read is the cheapest way to check a length


class BinaryInput:
    def __init__(self, source: Source, encoding: Encoding, mapped: MappedFile | None) -> None:
        source.file.seek(source.start)
        self._source, self._encoding, self._mapped = source, encoding, mapped
        self._read, self.offset = source.file.read, source.file.tell
        self._int, self._double = (struct.Struct(encoding.prefix + code).unpack for code in "id")
        self._long = "q" if encoding.long_size == 8 else "i"

    def _cut_off(self, what: str, size: builtins.int, got: builtins.int) -> CutOff:
        end = self.offset()
        return CutOff(what, end - got, end, size - got)

    def int(self) -> builtins.int:
        data = self._read(4)
        try:
            return self._int(data)[0]  # type: ignore[no-any-return]
        except struct.error:
            raise self._cut_off("an integer", 4, len(data)) from None

    def double(self) -> float:
        data = self._read(8)
        try:
            return self._double(data)[0]  # type: ignore[no-any-return]
        except struct.error:
            raise self._cut_off("a number", 8, len(data)) from None

    def longs(self, count: builtins.int) -> tuple[builtins.int, ...]:
        data = self.raw(count * self._encoding.long_size, "a list of sizes")
        return struct.unpack(f"{self._encoding.prefix}{count}{self._long}", data)

    def raw(self, size: builtins.int, what: str = "a string") -> bytes:
        if size > _SHORT:
            self._source.require(size, what)
        data = self._read(size)
        if len(data) < size:
            raise self._cut_off(what, size, len(data))
        return data

    def expect_values(self, count: builtins.int, what: str) -> None:
        self._source.require(4 * count, what)

    def storage(self, kind: Kind, count: builtins.int, dtype: np.dtype[Any]) -> Storage:
        """A storage of `kind`, from `count` elements of `dtype` in the file."""
        stored, what = self._encoding.stored(dtype), f"a storage of {count} elements"
        size = count * stored.itemsize
        if size <= _SHORT and not self._mapped:
            return Storage.of(np.frombuffer(self.raw(size, what), stored).astype(kind.dtype))
        self._source.require(size, what)
        if self._mapped:
            return self._mapped.storage(kind, count, self._source.file.seek(size, os.SEEK_CUR) - size, stored)
        elements = np.empty(count, kind.dtype)
        for start in range(0, count, BLOCK):
            part = elements[start : start + BLOCK]
            buffer = part if stored == kind.dtype else np.empty(part.size, stored)
            got = self._source.file.readinto(buffer.view(np.uint8).data)
            if got < buffer.nbytes:
                raise self._cut_off(what, size, start * stored.itemsize + got)
            if buffer is not part:
                part[:] = buffer
        return Storage.of(elements)

    def finish(self) -> builtins.int:
        """How many bytes are left. An uncompressed file stays just after the value."""
        if self._source.compression:  # its checksum is tested at its end
            return sum(map(len, self._source.rest()))
        return self._source.end - self.offset()
