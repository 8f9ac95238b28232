"""The grammar of a file: values, from the numbers and strings that an input gives."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass, field
from math import prod
from types import GeneratorType
from typing import Any

import numpy as np

from nn.errors import Error
from nn.ops.sizes import describe
from nn.t7.decoders import BinaryDecoder, TextDecoder
from nn.t7.encoding import MAX_DEPTH, OWN_LAYOUTS, UNINDEXED_FUNCTION, Item, items_of, lua_number, raw_item
from nn.t7.paths import excerpt, step
from nn.t7.source import ParseError
from nn.t7.values import BOOLEAN, FUNCTIONS, NIL, NUMBER, OBJECT, STRING, TABLE, BooleanKey, Function, Record, Table
from nn.torch import Storage, Tensor
from nn.torch.layout import span
from nn.torch.types import KINDS, KINDS_BY_CLASS, Kind

_VERSION = re.compile(r"V ([0-9]{1,9})")
_MAX_DIMENSIONS = 32  # the most that NumPy 1 allows
_MAX_EXPANDED = 2**32  # elements of a view that repeats those of a smaller storage
_MANY = 256
_SCALARS = {int, str, float, bool}
_Nested = Generator[Any, Any, Any]
"""Reads a value that holds others. It yields the generator of each such value inside it, and is sent the result."""


@dataclass
class Contents:
    """A file's value, and everything in it by kind, inner values first."""

    value: Any = None
    tables: list[Table] = field(default_factory=list)
    holders: list[Table] = field(default_factory=list)
    """The tables that hold more than numbers, strings and booleans."""
    table_keys: set[Table] = field(default_factory=set)
    """The tables that serve as keys."""
    records: list[Record] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)
    storages: list[Storage] = field(default_factory=list)
    saved_on_gpu: dict[Tensor | Storage, Kind] = field(default_factory=dict)
    """The tensors and storages that had a Cuda type in the file, with that type."""


class Parser:
    """Reads one value without recursion. After a `ParseError`, `keys` leads to where it was."""

    def __init__(self, input: BinaryDecoder | TextDecoder, keep_half: bool) -> None:
        self.contents = Contents()
        self.keys: list[Any] = [None]
        self.last_class: str | None = None
        self.storage_sizes: list[int] = []
        self._in, self._keep_half = input, keep_half
        self._int = input.int
        self._objects: dict[int, Any] = {}

    def parse(self) -> Contents:
        stack: list[_Nested] = []
        value = self._value()
        while stack or type(value) is GeneratorType:
            if type(value) is GeneratorType:
                if len(stack) == MAX_DEPTH:
                    raise self._damage(f"values are nested past the limit of {MAX_DEPTH:,} levels")
                stack.append(value)
                self.keys.append(None)
                value = None
            try:
                value = stack[-1].send(value)
            except StopIteration as done:
                value = done.value
                stack.pop()
                self.keys.pop()
        self.contents.value = value
        return self.contents

    def _damage(self, cause: str) -> ParseError:
        return ParseError(cause, self._in.offset())

    def _value(self) -> Any:
        """The next value, or if it holds others, the generator that reads it."""
        tag = self._int()
        if tag == NUMBER:
            return lua_number(self._in.double())
        if tag == STRING:
            return self._string()
        if tag == BOOLEAN:
            return self._int() == 1
        if tag == NIL:
            return None
        if tag == UNINDEXED_FUNCTION:
            return self._function(tag, None)
        if not NIL < tag <= FUNCTIONS[-1]:
            raise self._damage(f"{tag} is not one of the format's types of value")
        index = self._int()
        if index in self._objects:
            return self._objects[index]
        if tag == TABLE:
            return self._table(index)
        return self._object(index) if tag == OBJECT else self._function(tag, index)

    def _bytes(self) -> bytes:
        size = self._int()
        if size < 0:
            raise self._damage(f"a string cannot have the negative length {size}")
        return self._in.raw(size)

    def _string(self) -> str:
        return self._bytes().decode("utf-8", "surrogateescape")

    def _table(self, index: int) -> Table | _Nested:
        table = self._objects[index] = Table()
        count = self._int()
        if count < 0:
            raise self._damage(f"a table cannot have the negative count {count}")
        if count > _MANY:
            self._in.expect_values(2 * count, f"a table of {count} entries")
        items: list[Any] = []  # keys and values in turn
        self._in.add_scalars(items, 2 * count)
        return self._filled(table, items) if len(items) == 2 * count else self._rest_of(table, items, 2 * count)

    def _rest_of(self, table: Table, items: list[Any], total: int) -> _Nested:
        keys, read, add_scalars = self.keys, self._value, self._in.add_scalars
        while len(items) < total:
            keys[-1] = items[-1] if len(items) % 2 else None
            item = read()
            items.append((yield item) if type(item) is GeneratorType else item)
            add_scalars(items, total)
        self.keys[-1] = None
        if not _SCALARS.issuperset(map(type, items)):
            self.contents.holders.append(table)
        return self._filled(table, items)

    def _filled(self, table: Table, items: list[Any]) -> Table:
        put, turns = table.setdefault, iter(items)
        for key in turns:
            put(key if type(key) is int or type(key) is str else self._key(key), next(turns))
        if 2 * len(table) < len(items):
            [(key, _)] = Counter(map(self._key, items[::2])).most_common(1)
            raise self._damage(f"a table has the key {step(key).lstrip('.')} twice")
        self.contents.tables.append(table)
        return table

    def _key(self, key: Any) -> Any:
        if key is None or (type(key) is float and key != key):
            raise self._damage(f"a table cannot have the key {'nil' if key is None else key}")
        if type(key) is Table:
            self.contents.table_keys.add(key)
        return BooleanKey(key) if type(key) is bool else key

    def _function(self, tag: int, index: int | None) -> _Nested:
        function = Function(self._bytes(), None, tag)
        if index is not None:
            self._objects[index] = function
        self.keys[-1] = "upvalues"
        upvalues = self._value()
        function.upvalues = (yield upvalues) if type(upvalues) is GeneratorType else upvalues
        self.contents.functions.append(function)
        return function

    def _class(self) -> tuple[str, int]:
        first = self._string()
        if first == "V 1":
            return self._string(), 1
        version = _VERSION.fullmatch(first)
        return (self._string(), int(version[1])) if version else (first, 0)

    def _object(self, index: int) -> Any:
        name, version = self._class()
        saved = KINDS_BY_CLASS.get(name)
        if saved is None:
            return self._record(index, name, version)
        return self._storage(index, saved) if name.endswith("Storage") else self._tensor(index, saved)

    def _record(self, index: int, name: str, version: int) -> _Nested:
        record = self._objects[index] = Record(name, version, [])
        if name and name.isprintable():  # otherwise the class before it was misread, and this is its data
            self.last_class = name
        own = OWN_LAYOUTS.get()
        items, value = (own and own(name, version)) or items_of(name, version), None
        while True:
            try:
                item = items.send(value)
            except StopIteration:
                break
            except (Error, ArithmeticError, LookupError, TypeError, ValueError) as error:
                raise self._damage(f"{excerpt(name)} does not fit its layout: {excerpt(str(error), 200)}") from error
            value = self._value() if item == "object" else self._raw(item)
            if type(value) is GeneratorType:
                value = yield value
            record.payload.append(value)
        self.contents.records.append(record)
        return record

    def _raw(self, item: Item) -> Any:
        kind, count = raw_item(item)
        storage = self._elements(kind, 1 if count is None else count)
        return storage[1] if count is None else storage

    # Tensors

    def _on_host(self, saved: Kind) -> Kind:
        if saved.device == "cpu":
            return saved
        return KINDS["Float"] if saved.name == "CudaHalf" and not self._keep_half else saved.on("cpu")

    def _remember(self, index: int, value: Tensor | Storage, saved: Kind) -> None:
        self._objects[index] = value
        if saved.device == "cuda":
            self.contents.saved_on_gpu[value] = saved

    def _elements(self, saved: Kind, count: int) -> Storage:
        if count < 0:
            raise self._damage(f"a storage cannot have the negative size {count}")
        kind = self._on_host(saved)
        return self._in.storage(kind, count, saved.dtype) if count else Storage.of(np.empty(0, kind.dtype))

    def _storage(self, index: int, saved: Kind) -> Storage:
        self.storage_sizes += self._in.longs(1)
        storage = self._elements(saved, self.storage_sizes[-1])
        self._remember(index, storage, saved)
        self.contents.storages.append(storage)
        return storage

    def _storage_of(self, saved: Kind) -> Storage | None:
        tag = self._int()
        if tag == NIL:
            return None
        if tag == OBJECT:
            index = self._int()
            if index not in self._objects and _storage_kind(self._class()[0]) is saved:
                return self._storage(index, saved)
            known = self._objects.get(index)
            if isinstance(known, Storage) and known.kind is self._on_host(saved):
                return known
        raise self._damage(f"a {saved.tensor_name} is not followed by its {saved.storage_name}")

    def _tensor(self, index: int, saved: Kind) -> Tensor:
        rank = self._int()
        if not 0 <= rank <= _MAX_DIMENSIONS:
            raise self._damage(f"a tensor has {rank} dimensions, and the limit is {_MAX_DIMENSIONS}")
        numbers = self._in.longs(2 * rank + 1)
        shape, strides, offset = numbers[:rank], numbers[rank:-1], numbers[-1] - 1
        storage, kind = self._storage_of(saved), self._on_host(saved)
        if not shape or min(shape) == 0:
            inside = storage is not None and 0 <= offset <= storage.size()
            tensor = kind.tensor.over(storage or self._elements(saved, 0), offset if inside else 0, (), ())
        else:
            size = storage.size() if storage else 0
            if 1 in shape:  # such a dimension is never stepped along, so its stride may be anything
                strides = tuple([1 if n == 1 and not 0 <= s <= size else s for n, s in zip(shape, strides)])
            if storage is None or min(offset, *shape, *strides) < 0 or offset + span(shape, strides) > size:
                raise self._damage(
                    f"a view of {describe(shape)}, with strides {list(strides)} from element {offset + 1}, "
                    f"lies outside its storage of {size} elements"
                )
            if prod(shape) > max(size, _MAX_EXPANDED):
                raise self._damage(
                    f"a view of {describe(shape)} is past the limit of {_MAX_EXPANDED} repeated elements"
                )
            tensor = kind.tensor.over(storage, offset, shape, strides)
        self._remember(index, tensor, saved)
        return tensor


def _storage_kind(name: str) -> Kind | None:
    return KINDS_BY_CLASS.get(name) if name.endswith("Storage") else None
