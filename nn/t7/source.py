"""Where the bytes come from: a path, bytes or a file object, compressed or not."""

from __future__ import annotations

import io
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import IO, Any, TypeAlias

from nn.errors import ArgumentError, FormatError, printable
from nn.t7.files import FilePath
from nn.t7.foreign import HEAD_SIZE

Readable: TypeAlias = FilePath | bytes | bytearray | memoryview | IO[bytes]

BLOCK = 1 << 22
_COMPRESSIONS = {b"\x1f\x8b": ("gzip", "gzip"), b"BZh": ("bzip2", "bz2"), b"\xfd7zXZ\x00": ("xz", "lzma")}
# Weights hardly compress, and their zeroed gradients only double the ratio.
_LEAST_LIMIT, _MOST_RATIO = 1 << 30, 100
_PAST_LIMIT = "the decompressed size past the limit of {} bytes"
_RAISE_LIMIT = "If you trust the file, decompress it first, or raise max_decompressed"


class Damage(Exception):
    """A fault at a byte offset. The reader adds the path to the value, and raises a FormatError."""

    def __init__(self, cause: str, offset: int, mend: str | None = None) -> None:
        super().__init__(cause)
        self.cause, self.offset, self.mend = cause, offset, mend


class CutOff(Damage):
    def __init__(self, what: str, offset: int, end: int, missing: int) -> None:
        amount = "1 byte is" if missing == 1 else f"{missing} bytes are"
        super().__init__(
            f"the file is cut off at byte {end}: at least {amount} missing from {what}",
            offset,
            "The download or the save did not finish, or a count in the file is damaged; get the file again",
        )


@dataclass
class Source:
    """A seekable stream from `start` on. If it is compressed, `end` is only the most that it may hold."""

    file: io.BufferedIOBase
    name: str
    start: int
    end: int
    compression: str | None = None

    def head(self) -> bytes:
        self.file.seek(self.start)
        return self.file.read(HEAD_SIZE)

    def require(self, at: int, size: int, what: str) -> None:
        """Checks that `size` bytes can follow the offset `at`."""
        if at + size <= self.end:
            return
        if self.compression is None:
            raise CutOff(what, at, self.end, at + size - self.end)
        raise Damage(f"{what} would take {_PAST_LIMIT.format(self.end)}", at, _RAISE_LIMIT)

    def rest(self) -> Iterator[bytes]:
        """The remaining bytes, in blocks."""
        while block := self.file.read(BLOCK):
            yield block


class _Limited(io.RawIOBase):
    """A decompressor's stream, which fails once it has given more than `limit` bytes."""

    def __init__(self, stream: io.BufferedIOBase, name: str, limit: int) -> None:
        self._stream, self._name, self._limit = stream, name, limit

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        if self._stream.tell() > self._limit:
            raise FormatError(f"{self._name}: its data takes {_PAST_LIMIT.format(self._limit)}. {_RAISE_LIMIT}")
        return count


@contextmanager
def opened(readable: Readable, max_decompressed: int | None = None) -> Iterator[Source]:
    with ExitStack() as stack:
        source = _seekable(readable, stack)
        head = source.head()
        found = next((names for magic, names in _COMPRESSIONS.items() if head.startswith(magic)), None)
        if found is None:
            yield source
            return
        compression, module = found[0], import_module(found[1])
        source.file.seek(source.start)
        # A decompressor rewinds to the very start of its file.
        packed = io.BytesIO(source.file.read()) if source.start else source.file
        if max_decompressed is None:
            max_decompressed = max(_LEAST_LIMIT, _MOST_RATIO * (source.end - source.start))
        stream = io.BufferedReader(_Limited(stack.enter_context(module.open(packed)), source.name, max_decompressed))
        try:
            yield Source(stream, source.name, 0, max_decompressed, compression)
        except (EOFError, OSError, zlib.error, getattr(module, "LZMAError", EOFError)) as error:
            state = f"cut off at byte {source.end}" if isinstance(error, EOFError) else "damaged"
            detail = printable(str(error))
            raise FormatError(f"{source.name}: the {compression} data is {state} ({detail}); get it again") from None


def _seekable(readable: Readable, stack: ExitStack) -> Source:
    file: object
    if isinstance(readable, (bytes, bytearray, memoryview)):
        file, name = io.BytesIO(readable), None
    elif isinstance(readable, (str, os.PathLike)):
        file, name = stack.enter_context(open(readable, "rb")), os.fspath(readable)  # noqa: SIM115
    else:
        file, name = readable, getattr(readable, "name", None)
    if isinstance(file, io.TextIOBase) or not hasattr(file, "read"):
        raise ArgumentError(f"expected a path, bytes or a file opened with 'rb', got a {type(file).__name__}")
    if not (isinstance(file, (io.BufferedReader, io.BufferedRandom, io.BytesIO)) and file.seekable()):
        file = io.BytesIO(file.read())
    start = file.tell()
    return Source(file, printable(name) if isinstance(name, str) else "the data", start, file.seek(0, os.SEEK_END))
