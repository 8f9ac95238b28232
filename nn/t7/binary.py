"""Reads the numbers and strings of a binary file."""

from __future__ import annotations

import builtins
import struct
from functools import cache
from typing import Any

import numpy as np

from nn.t7.encoding import MAX_EXACT, NUMBER, STRING, Encoding, lua_number
from nn.t7.files import MappedFile
from nn.t7.source import BLOCK, CutOff, Source
from nn.torch.storage import Storage
from nn.torch.types import Kind

_AHEAD = 1 << 13


class BinaryInput:
    """Takes small items from a buffer of its own, and reads a large storage straight into its memory."""

    def __init__(self, source: Source, encoding: Encoding, mapped: MappedFile | None) -> None:
        source.file.seek(source.start)
        self._source, self._mapped, self._long_size = source, mapped, encoding.long_size
        self._data, self._at = b"", 0
        self._int, self._double, self._tagged = (
            struct.Struct(encoding.prefix + code).unpack_from for code in ("i", "d", "id")
        )
        self._longs = encoding.prefix + ("%dq" if encoding.long_size == 8 else "%di")
        self._stored = cache(encoding.stored)

    def offset(self) -> builtins.int:
        return self._source.file.tell() - len(self._data) + self._at

    def _cut_off(self, what: str, size: builtins.int, got: builtins.int) -> CutOff:
        self._data, self._at = b"", 0
        end = self.offset()
        return CutOff(what, end - got, end, size - got)

    def _take(self, size: builtins.int, what: str) -> builtins.int:
        """Passes `size` bytes, and gives their place in `_data`."""
        at = self._at
        if at + size > len(self._data):
            if size > _AHEAD:
                self._source.require(self.offset(), size, what)
            self._data, at = self._data[at:] + self._source.file.read(max(size, _AHEAD)), 0
            if size > len(self._data):
                raise self._cut_off(what, size, len(self._data))
        self._at = at + size
        return at

    def int(self) -> builtins.int:
        at = self._at
        if at + 4 <= len(self._data):  # the commonest item is spared a call
            self._at = at + 4
        else:
            at = self._take(4, "an integer")
        return self._int(self._data, at)[0]  # type: ignore[no-any-return]

    def double(self) -> float:
        at = self._take(8, "a number")
        return self._double(self._data, at)[0]  # type: ignore[no-any-return]

    def longs(self, count: builtins.int) -> tuple[builtins.int, ...]:
        at = self._take(count * self._long_size, "a list of sizes")
        return struct.unpack_from(self._longs % count, self._data, at)

    def raw(self, size: builtins.int, what: str = "a string") -> bytes:
        at = self._take(size, what)
        return self._data[at : at + size]

    def add_atoms(self, values: list[Any], total: builtins.int) -> None:
        """Adds the numbers and strings that come next in the buffer, up to `total` values: a shortcut for tables."""
        data, at, tagged = self._data, self._at, self._tagged
        last = len(data) - 12
        while at <= last and len(values) < total:
            tag, number = tagged(data, at)
            if tag == NUMBER:
                at += 12
                if number.is_integer():
                    number = int(number) if 0.0 < number < MAX_EXACT else lua_number(number)
                values.append(number)
            elif tag == STRING and at + 8 <= (end := at + 8 + self._int(data, at + 4)[0]) <= last:
                values.append(data[at + 8 : end].decode("utf-8", "surrogateescape"))
                at = end
            else:
                break
        self._at = at

    def expect_values(self, count: builtins.int, what: str) -> None:
        self._source.require(self.offset(), 4 * count, what)

    def storage(self, kind: Kind, count: builtins.int, dtype: np.dtype[Any]) -> Storage:
        """A storage of `kind`, from `count` elements of `dtype` in the file."""
        stored, what = self._stored(dtype), f"a storage of {count} elements"
        size = count * stored.itemsize
        if size <= _AHEAD and not self._mapped:
            return Storage.of(np.frombuffer(self.raw(size, what), stored).astype(kind.dtype))
        start = self.offset()
        self._source.require(start, size, what)
        if self._mapped:
            self._source.file.seek(start + size)
            self._data, self._at = b"", 0
            return self._mapped.storage(kind, count, start, stored)
        elements = np.empty(count, kind.dtype)
        for first in range(0, count, BLOCK):
            part = elements[first : first + BLOCK]
            buffer = part if stored == kind.dtype else np.empty(part.size, stored)
            got = self._read_into(buffer.view(np.uint8).data)
            if got < buffer.nbytes:
                raise self._cut_off(what, size, first * stored.itemsize + got)
            if buffer is not part:
                part[:] = buffer
        return Storage.of(elements)

    def _read_into(self, target: memoryview) -> builtins.int:
        ahead = self._data[self._at : self._at + len(target)]
        target[: len(ahead)] = ahead
        self._at += len(ahead)
        return len(ahead) + self._source.file.readinto(target[len(ahead) :])

    def finish(self) -> builtins.int:
        """How many bytes are left."""
        if self._source.compression:  # its checksum is tested at its end
            return len(self._data) - self._at + sum(map(len, self._source.rest()))
        return self._source.end - self.offset()
