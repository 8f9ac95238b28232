"""Where the bytes come from: a path, bytes or a file object, compressed or not, and perhaps no .t7 at all."""

from __future__ import annotations

import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import IO, Any, TypeAlias

from nn.errors import ArgumentError, FormatError, printable
from nn.t7.files import FilePath

Readable: TypeAlias = FilePath | bytes | bytearray | memoryview | IO[bytes]

BLOCK = 1 << 22
_HEAD_SIZE = 4096
_COMPRESSIONS = {b"\x1f\x8b": ("gzip", "gzip"), b"BZh": ("bzip2", "bz2"), b"\xfd7zXZ\x00": ("xz", "lzma")}
# Weights hardly compress, and their zeroed gradients only double the ratio.
_LEAST_LIMIT, _MOST_RATIO = 1 << 30, 100
_PAST_LIMIT = "the decompressed size past the limit of {} bytes"
_RAISE_LIMIT = "If you trust the file, decompress it first, or raise max_decompressed"


class ParseError(Exception):
    """A fault at a byte offset. The reader adds the path to the value, and raises a FormatError."""

    def __init__(self, cause: str, offset: int, advice: str | None = None) -> None:
        super().__init__(cause)
        self.cause, self.offset, self.advice = cause, offset, advice


class Truncated(ParseError):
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
        return self.file.read(_HEAD_SIZE)

    def require(self, at: int, size: int, what: str) -> None:
        """Checks that `size` bytes can follow the offset `at`."""
        if at + size <= self.end:
            return
        if self.compression is None:
            raise Truncated(what, at, self.end, at + size - self.end)
        raise ParseError(f"{what} would take {_PAST_LIMIT.format(self.end)}", at, _RAISE_LIMIT)

    def rest(self) -> Iterator[bytes]:
        """The remaining bytes, in blocks."""
        while block := self.file.read(BLOCK):
            yield block


class _LimitedStream(io.RawIOBase):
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
        stream = io.BufferedReader(
            _LimitedStream(stack.enter_context(module.open(packed)), source.name, max_decompressed)
        )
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


# Files of other kinds

_PYTORCH = "which PyTorch's own torch.load opens. PyTorch users often name such files .t7"
_ARCHIVE = "Unpack it, and open the .t7 file inside"
_AGAIN = "Download the file again, from a direct (raw) link"
_TEXT = rb"[^\x00-\x08\x0e-\x19\x1c-\x1f]"

# The first pattern that matches the start of the file decides.
_SIGNATURES = [
    (rb"\Z", "empty. The download or the save that made it failed; get it again"),
    (rb"\x00+\Z", "all zeros at its start. The download or the save that made it did not finish; get it again"),
    (
        rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.",
        "a Git LFS pointer to the real file. Run `git lfs pull` in its repository, or download the file itself",
    ),
    (rb"[./]*(git/)?annex/objects/", "a git-annex pointer to the real file. Run `git annex get` on it"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|script|title)", f"an HTML page. {_AGAIN}"),
    (rb"\s*<\?xml", f"an XML or HTML page, perhaps a server's error. {_AGAIN}"),
    (rb"PK\x03\x04.{26,300}(\.pkl|/version|/byteorder|/\.format_version)", f"a PyTorch zip archive, {_PYTORCH}"),
    (rb"PK\x03\x04.{26,300}\.npy", "a NumPy .npz (zip) archive, which numpy.load opens"),
    (rb"PK(\x03\x04|\x05\x06)", f"a zip archive. {_ARCHIVE}. If PyTorch saved it, its own torch.load opens it"),
    (rb".{257}ustar.*sys_info|sys_info.{249}ustar", f"an early PyTorch tar archive, {_PYTORCH}"),
    (rb".{257}ustar", f"a tar archive. {_ARCHIVE}. If PyTorch saved it, its own torch.load opens it"),
    (rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9cF", f"a PyTorch pickle, {_PYTORCH}"),
    (
        rb"\x80[\x02-\x05]|\([dl]p\d\n|c[\w.]+\n\w+\n[p(q]|[}\]]q[\x00\x01]",
        "a Python pickle, which is never opened here because it can run code. "
        "If you trust it, try PyTorch's torch.load or pickle.load",
    ),
    (rb"\x93NUMPY", "a NumPy .npy array, which numpy.load opens"),
    (rb"(.{512})?\x89HDF\r\n", "an HDF5 file, which h5py opens"),
    (rb"MATLAB \d", "a MATLAB file, which scipy.io.loadmat opens"),
    (rb'.{4}\x00{4}\{"', "a safetensors file, which the safetensors package opens"),
    (rb"\x08[\x01-\x0f][\x12\x3a]", "probably an ONNX model, which ONNX Runtime runs"),
    (rb"7z\xbc\xaf", f"a 7z archive. {_ARCHIVE}"),
    (rb"Rar!\x1a", f"a RAR archive. {_ARCHIVE}"),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd. Decompress it first; only gzip, bzip2 and xz are read directly"),
    (rb"\x1f\x8b|BZh\d|\xfd7zXZ", "compressed twice. Decompress it once"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image. Check the order of the arguments"),
    (rb"\x1bL(ua|J)", "compiled Lua code. Only files written by torch.save can be read"),
    (rb"\xff\xfe|\xfe\xff", "plain text in UTF-16. If it was an ASCII .t7, a text tool rewrote it; get the original"),
    (
        rb"[\w./-]+\.(t7|net|th)\Z",
        "plain text that holds only a path, as a symbolic link does after a download or a Windows checkout. "
        "Open the file that it names",
    ),
    (_TEXT + rb"+\Z", f"plain text. Look at it in an editor: it may be a server's error or a script. {_AGAIN}"),
]


def identify(head: bytes) -> str:
    """What a file with these first bytes is, to follow the words "it is"."""
    found = (verdict for pattern, verdict in _SIGNATURES if re.match(pattern, head, re.DOTALL))
    return next(found, f"of an unknown kind, beginning with the bytes {head[:8].hex(' ')}. Check where it came from")
