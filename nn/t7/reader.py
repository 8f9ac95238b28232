"""Bytes to plain values: finds how a file is encoded, parses it, and words the refusal if that fails."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from typing import Any

from nn.errors import ArgumentError, FormatError
from nn.t7.decoders import ASCII_START, BinaryDecoder, TextDecoder
from nn.t7.encoding import ByteOrder, Encoding
from nn.t7.files import MappedFile
from nn.t7.parser import Contents, Parser
from nn.t7.paths import excerpt, key_path
from nn.t7.source import ParseError, Readable, Source, Truncated, identify, opened
from nn.t7.values import FUNCTIONS, NIL, NUMBER

_LONG_SIZES = {"b32": 4, "b64": 8}
_STOCK_PACKAGES = ("nn.", "cudnn.", "nngraph.", "graph.", "tds.")


@dataclass
class Document:
    """A file's contents, and how it was written."""

    contents: Contents
    name: str
    encoding: Encoding
    compression: str | None
    crlf: bool
    unread: int
    """The number of bytes after the value."""


def load(source: Readable, mode: str | None = None, **options: Any) -> Any:
    """The plain value in a file: tables, records, functions and CPU tensors. No module is built.

    Args:
        source: A path, the bytes of a file, or a file opened with "rb".
        mode, **options: As for `nn.load`, without `device` and `referenced`.
    """
    return read(source, mode, **options).contents.value


def read(
    source: Readable,
    mode: str | None = None,
    *,
    long_size: int | None = None,
    byte_order: ByteOrder | None = None,
    allow_trailing: bool = False,
    mmap: bool = False,
    max_decompressed: int | None = None,
    keep_half: bool = False,
) -> Document:
    """Parses a path, bytes or a binary file object. `nn.load` describes the options.

    Cuda tensors become CPU tensors, and CudaHalf ones Float unless `keep_half` is set.
    """
    if mode not in (None, "binary", "ascii", *_LONG_SIZES):
        raise ArgumentError(f"mode must be 'binary', 'b32', 'b64' or 'ascii', got {mode!r}")
    if mode in _LONG_SIZES:
        mode, long_size = "binary", _LONG_SIZES[mode]
    try:
        with opened(source, max_decompressed) as stream:
            encodings = _candidates(stream, mode, long_size, byte_order)
            mapped = _mapped(stream) if mmap and encodings[0].mode == "binary" else None
            best = _best_reading(stream, encodings, mapped, keep_half)
            if best.document is None or (best.damage and not allow_trailing):
                raise _refusal(stream, best)
            if not stream.compression:
                stream.file.seek(best.reached)
            return best.document
    except MemoryError:
        raise FormatError("the file's contents do not fit in memory; mmap=True leaves the weights on disk") from None


def _mapped(source: Source) -> MappedFile | None:
    if source.compression or isinstance(source.file, io.BytesIO):
        return None
    try:
        return MappedFile(source.file.fileno(), source.name)
    except (OSError, AttributeError):  # not every file can be mapped, and reading gives the same values
        return None


def _candidates(source: Source, mode: Any, long_size: int | None, byte_order: ByteOrder | None) -> list[Encoding]:
    """The encodings that the first tag and the overrides leave possible."""
    head = source.head()
    orders: list[ByteOrder] = ["little", "big"]
    least_tag = NUMBER if len(head) > 4 else NIL  # nil is a whole file only by itself
    orders = [order for order in orders if least_tag <= int.from_bytes(head[:4], order) <= FUNCTIONS[-1]]
    found = "ascii" if ASCII_START.match(head) else "binary" if head and orders else None
    if found is None:
        raise FormatError(f"{source.name} is not a Torch7 file: it is {identify(head)}")
    if mode not in (None, found):
        raise FormatError(f"{source.name} was saved in {found} mode, not {mode}; leave the mode out")
    if found == "ascii":
        return [Encoding("ascii")]
    return [
        Encoding("binary", size, byte_order or orders[0]) for size in ((8, 4) if long_size is None else [long_size])
    ]


@dataclass
class _Attempt:
    """A reading in one encoding. It has a document if the value was whole, and damage if anything was amiss."""

    encoding: Encoding
    document: Document | None = None
    damage: ParseError | None = None
    reached: int = 0
    """The offset at which the parser stopped."""
    where: str = ""
    last_class: str | None = None
    storage_sizes: list[int] = field(default_factory=list)


def _best_reading(source: Source, encodings: list[Encoding], mapped: MappedFile | None, keep_half: bool) -> _Attempt:
    attempts: list[_Attempt] = []
    for encoding in encodings:
        attempt = _attempt(source, encoding, mapped, keep_half)
        if not attempt.damage:
            if attempts:
                _check_unambiguous(source, attempts[0], attempt)
            return attempt
        attempts.append(attempt)
    # A wrong width of longs fails at the first tensor, so the reading that got further had the right one.
    best = max(attempts, key=lambda attempt: (attempt.reached, isinstance(attempt.damage, Truncated)))
    first = attempts[0]  # unless both saw the same storages, as `_check_unambiguous` explains
    return first if isinstance(first.damage, Truncated) and first.storage_sizes == best.storage_sizes != [] else best


def _check_unambiguous(source: Source, wide: _Attempt, narrow: _Attempt) -> None:
    """A lone storage that has lost its end can be, byte for byte, a sound one with 4-byte longs."""
    if isinstance(wide.damage, Truncated) and any(wide.storage_sizes) and wide.storage_sizes == narrow.storage_sizes:
        wide.damage.advice = "If it is whole, it has 4-byte longs: say so with long_size=4 (--long-size 4)"
        raise _refusal(source, wide)


def _attempt(source: Source, encoding: Encoding, mapped: MappedFile | None, keep_half: bool) -> _Attempt:
    input = TextDecoder(source) if encoding.mode == "ascii" else BinaryDecoder(source, encoding, mapped)
    attempt, parser = _Attempt(encoding), Parser(input, keep_half)
    try:
        contents, attempt.reached = parser.parse(), input.offset()
        unread, crlf = input.finish(), isinstance(input, TextDecoder) and input.crlf
        attempt.document = Document(contents, source.name, encoding, source.compression, crlf, unread)
        if unread:
            attempt.damage = ParseError(
                f"{unread} trailing bytes are left unread after the first value",
                attempt.reached,
                "The file holds several objects, a class with its own `write` method (see --lua or nn.t7.layout), "
                "or the format of a Torch7 before its release. "
                "allow_trailing=True (--allow-trailing) accepts the first value",
            )
    except ParseError as damage:
        attempt.damage = damage.with_traceback(None)  # which would keep the partial contents in memory
        attempt.reached, attempt.where = input.offset(), key_path(parser.keys)
    attempt.last_class, attempt.storage_sizes = parser.last_class, parser.storage_sizes
    return attempt


def _refusal(source: Source, attempt: _Attempt) -> FormatError:
    damage = attempt.damage
    assert damage
    advice = damage.advice or "The file is damaged; get it again"
    is_stock = (attempt.last_class or "").startswith(_STOCK_PACKAGES)
    may_have_own_layout = not damage.advice or (isinstance(damage, Truncated) and not is_stock)
    if attempt.last_class and may_have_own_layout:
        name = excerpt(attempt.last_class)
        advice += f". Or a class, such as the last one read ({name}), has its own `write` method: "
        advice += "name its project with lua= (--lua), or see nn.t7.layout"
    if attempt.encoding.mode == "ascii" and damage.offset - source.start < 16:
        advice += ". It may also be plain text that merely begins like an ASCII .t7"
    place = f"byte {damage.offset}, in {attempt.where}" if attempt.where else f"byte {damage.offset}"
    return FormatError(f"{source.name}: {damage.cause} (at {place}). {advice}")
