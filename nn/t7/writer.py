"""Plain values to bytes."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import IO, Any

import numpy as np

from nn.errors import Error, FormatError
from nn.ops.backend import Array, to_device
from nn.t7.encoding import LONG, MAX_DEPTH, UNINDEXED_FUNCTION, Encoding, items_of, raw_item
from nn.t7.files import FilePath, replacing
from nn.t7.paths import excerpt, key_path
from nn.t7.values import BOOLEAN, NIL, NUMBER, OBJECT, STRING, TABLE, BooleanKey, Function, Record
from nn.torch import Storage, Tensor, as_tensor
from nn.torch.layout import is_array, span

_BLOCK = 1 << 18  # elements converted at a time
_Nested = Iterator[tuple[Any, Any]]
"""Writes a value, and yields each value inside it, with its key, at the point where that belongs."""


def save(
    target: FilePath | IO[bytes], value: Any, encoding: Encoding | None = None, *, referenced: bool = True
) -> None:
    """Writes a value to a binary file object, or to a path, whose old file survives any failure.

    Besides plain values, it writes arrays, and any object whose `to_record()` gives a `Record`.
    """
    if hasattr(target, "write"):
        _Writer(target.write, encoding or Encoding(), referenced).write(value)
    else:
        with replacing(target) as temporary, temporary.open("wb") as file:
            save(file, value, encoding, referenced=referenced)


class _BinaryEncoder:
    def __init__(self, write: Callable[[Any], Any], encoding: Encoding) -> None:
        self.raw, self._encoding = write, encoding
        self._int, self._double = (struct.Struct(encoding.prefix + code).pack for code in "id")

    def int(self, number: int) -> None:
        self.raw(self._int(number))

    def double(self, number: float) -> None:
        self.raw(self._double(number))

    def array(self, elements: Array) -> None:
        stored = self._encoding.stored(elements.dtype)
        for block in _blocks(elements):
            converted = np.ascontiguousarray(block, stored)
            if stored.itemsize < block.itemsize and (converted != block).any():
                raise FormatError(f"{block[converted != block][0]} does not fit a 4-byte long")
            self.raw(converted.view(np.uint8).data)


class _TextEncoder:
    def __init__(self, write: Callable[[Any], Any]) -> None:
        self._write = write

    def int(self, number: int) -> None:
        self._write(b"%d\n" % number)

    def double(self, number: float) -> None:
        self._write(b"%.17g\n" % number)

    def raw(self, data: bytes) -> None:
        if data:
            self._write(data + b"\n")

    def array(self, elements: Array) -> None:
        form = b"%d" if elements.dtype.kind != "f" else b"%.17g" if elements.itemsize == 8 else b"%.9g"
        for number, block in enumerate(_blocks(elements)):
            if block.itemsize == 1:
                self._write(block.tobytes())
            else:
                self._write((b" " if number else b"") + b" ".join([form] * block.size) % tuple(block.tolist()))
        if elements.size:
            self._write(b"\n")


def _blocks(elements: Array) -> Iterator[np.ndarray[Any, Any]]:
    return (to_device(elements[start : start + _BLOCK], "cpu") for start in range(0, elements.size, _BLOCK))


class _Writer:
    def __init__(self, write: Callable[[Any], Any], encoding: Encoding, referenced: bool) -> None:
        self._out = _TextEncoder(write) if encoding.mode == "ascii" else _BinaryEncoder(write, encoding)
        self._referenced = referenced
        self._count = 0
        self._written: dict[int, tuple[int, int, Any]] = {}  # holds each value, so that its id is not used again

    def write(self, root: Any) -> None:
        stack: list[_Nested] = [iter([(None, root)])]
        keys: list[Any] = [None]
        try:
            while stack:
                for keys[-1], value in stack[-1]:
                    nested = self._value(value)
                    if nested is not None:
                        stack.append(nested)
                        keys.append(None)
                        break
                else:
                    stack.pop()
                    keys.pop()
                if len(stack) > MAX_DEPTH:
                    cause = "" if self._referenced else ", or contain themselves, which needs referenced=True"
                    raise FormatError(f"values are nested more than {MAX_DEPTH:,} deep{cause}")
        except (Error, AttributeError, LookupError, TypeError, ValueError) as error:  # as from a damaged field
            raise FormatError(f"cannot save {key_path(keys) or 'the value'}: {error}") from error

    def _value(self, value: Any) -> _Nested | None:
        """Writes a value that holds no others, or gives what will write one that does."""
        out = self._out
        if value is None:
            out.int(NIL)
        elif isinstance(value, (str, bytes, bytearray)):
            out.int(STRING)
            self._string(value)
        elif isinstance(value, (bool, np.bool_, BooleanKey)):
            out.int(BOOLEAN)
            out.int(1 if value else 0)
        elif id(value) in self._written:
            tag, index, _ = self._written[id(value)]
            out.int(tag)
            out.int(index)
        elif isinstance(value, (int, float, Real)):
            out.int(NUMBER)
            out.double(_as_double(value))
        else:
            return self._composite(value)
        return None

    def _composite(self, value: Any) -> _Nested | None:
        if isinstance(value, Storage):
            self._header(value, value.kind.storage_name)
            self._longs(value.size())
            self._out.array(value.memory())
            return None
        if isinstance(value, Tensor):
            return self._tensor(value, value)
        if is_array(value):  # a slice of an array is saved without the elements that it skips
            return self._tensor(value, as_tensor(value).contiguous())
        if isinstance(value, Function):
            return self._function(value)
        if isinstance(value, Record):
            return self._record(value, value)
        if hasattr(type(value), "to_record"):
            return self._record(value, value.to_record())
        if isinstance(value, Mapping):
            return self._table(value, value.items())
        if isinstance(value, (list, tuple)):
            return self._table(value, enumerate(value, 1))
        raise FormatError(
            f"Torch7 has nothing like Python's {type(value).__name__}. It holds numbers, strings, booleans, "
            "lists, dicts, tensors, arrays and modules"
        )

    def _begin(self, tag: int, value: Any) -> None:
        self._count += 1
        if self._referenced and not isinstance(value, tuple):  # equal tuples may be one object by accident
            self._written[id(value)] = tag, self._count, value
        self._out.int(tag)
        self._out.int(self._count)

    def _header(self, value: Any, name: str, version: int = 1) -> None:
        self._begin(OBJECT, value)
        self._string(f"V {version}")
        self._string(name)

    def _string(self, text: str | bytes | bytearray) -> None:
        try:
            data = text.encode("utf-8", "surrogateescape") if isinstance(text, str) else bytes(text)
        except UnicodeEncodeError as error:
            raise FormatError(f"the string {excerpt(error.object)} is not valid Unicode") from None
        if len(data) >= 2**31:
            raise FormatError("a string must be shorter than 2 GiB; use a ByteTensor")
        self._out.int(len(data))
        self._out.raw(data)

    def _longs(self, *numbers: int) -> None:
        self._out.array(np.array(numbers, LONG))

    def _table(self, table: Any, entries: Iterable[tuple[Any, Any]]) -> _Nested:
        pairs = [(key, value) for key, value in entries if value is not None]
        self._begin(TABLE, table)
        self._out.int(len(pairs))
        for key, value in pairs:
            if key is None or (isinstance(key, (float, np.floating)) and key != key):
                raise FormatError(f"a Lua table cannot have the key {key}")
            yield None, key
            yield key, value

    def _tensor(self, original: Any, tensor: Tensor) -> _Nested:
        storage, offset, shape, strides = tensor.layout()
        if shape and offset + span(shape, strides) > storage.size():
            raise FormatError("the tensor reaches past the end of its shrunken storage")
        self._header(original, tensor.kind.tensor_name)
        self._out.int(len(shape))
        self._longs(*shape)
        self._longs(*strides)
        self._longs(offset + 1)
        yield None, tensor.storage()

    def _function(self, function: Function) -> _Nested:
        if function.record_type == UNINDEXED_FUNCTION:
            self._out.int(function.record_type)
        else:
            self._begin(function.record_type, function)
        self._string(function.bytecode)
        yield "upvalues", function.upvalues

    def _record(self, original: Any, record: Record) -> _Nested:
        self._header(original, record.name, record.version)
        misfit = FormatError(f"the {len(record.payload)} values of {excerpt(record.name)} do not fit its nn.t7.layout")
        items: Any = (
            items_of(record.name, record.version) if record.layout is None else (item for item in record.layout)
        )
        item = next(items, None)
        for value in record.payload:
            if item is None:
                raise misfit
            if item == "object":
                yield None, value
            else:
                kind, count = raw_item(item)
                elements = np.array([value], kind.dtype) if count is None else kind.storage(value).memory()
                if count is not None and count != elements.size:
                    raise misfit
                self._out.array(elements)
            try:
                item = items.send(value)
            except StopIteration:
                item = None
        if item is not None:
            raise misfit


def _as_double(number: Any) -> float:
    if isinstance(number, float) or not isinstance(number, (int, Integral)):
        return float(number)
    whole = int(number)
    if whole.bit_length() > 1023 or float(whole) != whole:
        raise FormatError(f"a Lua number cannot hold this {whole.bit_length()}-bit integer exactly; use a LongTensor")
    return float(whole)
