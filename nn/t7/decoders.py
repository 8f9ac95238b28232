"""Reads the numbers, strings and storages of a file, in binary or in ASCII. The parser takes either decoder."""

from __future__ import annotations

import builtins
import re
import struct
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from nn.t7.encoding import MAX_EXACT, Encoding, lua_number
from nn.t7.files import MappedFile
from nn.t7.paths import excerpt
from nn.t7.source import BLOCK, ParseError, Source, Truncated
from nn.t7.values import NUMBER, STRING
from nn.torch.storage import Storage
from nn.torch.types import Kind

N = TypeVar("N", int, float)
Elements = np.ndarray[Any, Any]

_BUFFER_SIZE = 1 << 13
ASCII_START = re.compile(rb"(\xef\xbb\xbf)?\s*[0-8](\r?\n|\r?\Z)")
_WORD = re.compile(rb"\s*(\S*)(\r?\n)?")
_LINE_END = re.compile(rb"\r?\n")
_SPACE = re.compile(rb"\s*")
_LONGEST_LINE = 1 << 20
_FEW = 32
# How the C library of Windows spells what is not finite.
_NOT_FINITE = re.compile(rb"([-+]?)(?:(1\.#INF)|1\.#(?:IND|[QS]NAN)|nan\(\w*\))0*")


class BinaryDecoder:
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

    def _truncated(self, what: str, size: builtins.int, got: builtins.int) -> Truncated:
        self._data, self._at = b"", 0
        end = self.offset()
        return Truncated(what, end - got, end, size - got)

    def _take(self, size: builtins.int, what: str) -> builtins.int:
        """Passes `size` bytes, and gives their place in `_data`."""
        at = self._at
        if at + size > len(self._data):
            if size > _BUFFER_SIZE:
                self._source.require(self.offset(), size, what)
            self._data, at = self._data[at:] + self._source.file.read(max(size, _BUFFER_SIZE)), 0
            if size > len(self._data):
                raise self._truncated(what, size, len(self._data))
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

    def add_scalars(self, values: list[Any], total: builtins.int) -> None:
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
        if size <= _BUFFER_SIZE and not self._mapped:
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
                raise self._truncated(what, size, first * stored.itemsize + got)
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


class TextDecoder:
    """Holds the whole text, with a line for each item, and undoes CRLF line ends."""

    def __init__(self, source: Source) -> None:
        source.file.seek(source.start)
        self._source = source
        self._data = b"".join(source.rest()) if source.compression else source.file.read()
        beginning = ASCII_START.match(self._data)
        self._at = len(beginning[1] or b"") if beginning else 0
        self.crlf = bool(beginning and beginning[2] == b"\r\n")

    def offset(self) -> builtins.int:
        return self._source.start + self._at

    def _truncated(self, what: str, missing: builtins.int) -> Truncated:
        return Truncated(what, self.offset(), self._source.start + len(self._data), missing)

    def _require(self, size: builtins.int, what: str) -> None:
        if self._at + size > len(self._data):
            raise self._truncated(what, self._at + size - len(self._data))

    def _number(self, parse: Callable[[bytes], N]) -> N:
        match = _WORD.match(self._data, self._at)
        assert match
        if match.end() == len(self._data) and not match[2]:  # it may have lost digits
            raise self._truncated("a number and its line end", 1)
        try:
            number = parse(match[1])
        except ValueError:
            raise ParseError(
                f"expected a number, found '{excerpt(match[1].decode('latin1'), 20)}'", self.offset()
            ) from None
        self._at = match.end()
        return number

    def int(self) -> builtins.int:
        return self._number(_integer)

    def double(self) -> float:
        return self._number(_real)

    def add_scalars(self, values: list[Any], total: builtins.int) -> None:
        """Text has no shortcut for the numbers and strings in a table."""

    def longs(self, count: builtins.int) -> tuple[builtins.int, ...]:
        return tuple([self._number(_integer) for _ in range(count)])

    def raw(self, size: builtins.int, what: str = "a string") -> bytes:
        if size == 0:
            return b""
        self._require(size + 1 + self.crlf, what)
        readings = [(self._data[self._at : self._at + size], size)]
        if self.crlf:  # each newline in the data has gained a return too, unless it had one
            restored = self._data[self._at : self._at + 2 * size].replace(b"\r\n", b"\n")[:size]
            readings.insert(0, (restored, size + restored.count(b"\n")))
            self._require(readings[0][1] - size, what)
        for data, length in readings:
            end = _LINE_END.match(self._data, self._at + length)
            if end and (len(end[0]) == 2 or not self.crlf):
                self._at = end.end()
                return data
        advice = "A tool that changes line ends or white space may have rewritten the file; get it again, as binary"
        raise ParseError(f"{what} does not end after its stated {size} bytes", self.offset(), advice)

    def expect_values(self, count: builtins.int, what: str) -> None:
        self._require(2 * count, what)

    def storage(self, kind: Kind, count: builtins.int, dtype: np.dtype[Any]) -> Storage:
        """A storage of `kind`, from `count` elements of `dtype` in the file."""
        what = f"a storage of {count} elements"
        if dtype.itemsize == 1:
            return Storage.of(np.frombuffer(self.raw(count, what), dtype).copy())
        self.expect_values(count, what)
        elements, done = np.empty(count, kind.dtype), 0
        with np.errstate(all="ignore"):
            while done < count:
                part = self._in_bulk(count - done, dtype)
                elements[done : done + part.size] = part
                done += part.size
        return Storage.of(elements)

    def _in_bulk(self, most: builtins.int, dtype: np.dtype[Any]) -> Elements:
        """Some of the next numbers: a block of their line at once, or one by one where that fails."""
        end = self._data.find(b"\n", self._at, self._at + _LONGEST_LINE)
        if end < 0:
            end = self._data.rfind(b" ", self._at, self._at + _LONGEST_LINE)
        line = self._data[self._at : max(end, self._at)].removesuffix(b"\r")
        count = line.count(b" ") + 1
        numbers = _parsed(line, count, dtype) if _FEW < count <= most else None
        if numbers is not None:
            self._at = end + 1
            return numbers
        count = min(max(count, _FEW), most)
        if dtype.kind == "f":
            return np.array([self.double() for _ in range(count)]).astype(dtype)
        wide = np.array(self.longs(count), np.int64)
        if (wide.astype(dtype) != wide).any():
            raise ParseError(f"a number does not fit a storage of {dtype}", self.offset())
        return wide

    def finish(self) -> builtins.int:
        """How many bytes are left, other than white space."""
        return 0 if _SPACE.fullmatch(self._data, self._at) else len(self._data) - self._at


def _integer(word: bytes) -> int:
    number = int(word)
    if not -(2**63) <= number < 2**63:
        raise ValueError(word)
    return number


def _real(word: bytes) -> float:
    try:
        return float(word)
    except ValueError:
        match = _NOT_FINITE.fullmatch(word)
        if match is None:
            raise
        return float(match[1] + (b"inf" if match[2] else b"nan"))


def _parsed(line: bytes, count: int, dtype: np.dtype[Any]) -> Elements | None:
    """Exactly `count` numbers, or None if there is any doubt about them."""
    # NumPy leaves long doubles to the C library, which is twice as quick as Python's parser of doubles.
    wide_type = np.longdouble if dtype.kind == "f" else np.int64
    try:
        # NumPy 1 stops at a bad word with a mere warning, and then misses the added number.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            wide = np.fromstring(line + b" 0", wide_type, sep=" ")[:-1]
    except ValueError:
        return None
    if wide.size != count:
        return None
    if dtype.kind == "f" and dtype.itemsize < 8:
        wide = wide.astype(np.float64)  # which is quicker to compute with
    numbers = wide.astype(dtype)
    if dtype.kind == "f":  # rounding twice can go wrong only halfway between two floats
        beyond = 2 * wide - numbers
        doubtful = (numbers != wide) & (beyond.astype(dtype) == beyond) & np.isfinite(numbers)
    else:  # an overflow gives the largest or the smallest long; a bare sign gives 0
        doubtful = (numbers != wide) | (wide == 2**63 - 1) | (wide == -(2**63)) | bool(re.search(rb"[-+](?!\d)", line))
    return None if doubtful.any() else numbers
