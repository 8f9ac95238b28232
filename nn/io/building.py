"""Plain values to modules and lists."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from typing import Any

import numpy as np

from nn.core import TorchObject, UnknownModule
from nn.core.registry import class_for
from nn.errors import Error, FormatError
from nn.io import tds
from nn.io.places import path_to
from nn.t7 import Record, Table
from nn.t7.parser import Contents
from nn.t7.paths import excerpt

Notes = list[tuple[TorchObject, str]]
_MODULE_FIELDS = ("output", "gradInput", "modules", "_type", "train", "weight")


def build(contents: Contents, name: str) -> tuple[Any, Notes]:
    """Turns plain values, which are used up, into modules and lists. Also gives the notes of `upgrade`.

    Everything is made empty first and filled afterwards, so that sharing and cycles survive.
    """
    made: dict[int, Any] = _lists(contents)
    run = _run_by_modules(contents)
    for record in contents.records:
        with _blaming(record.name, record, contents.value, name):
            cls = _class_of(record, id(record) in run)
            if cls:
                made[id(record)] = cls.__new__(cls)

    def built(values: Iterable[Any]) -> list[Any]:
        return [made.get(id(value), value) for value in values]

    for table in contents.tables:
        if id(table) in made:
            made[id(table)][:] = built(made[id(table)])
        elif not made.keys().isdisjoint(map(id, chain(table, table.values()))):
            pairs = list(zip(built(table), built(table.values())))
            table.clear()
            table.update(pairs)
    for function in contents.functions:
        [function.upvalues] = built([function.upvalues])
    for record in contents.records:
        record.payload = built(record.payload)

    [root] = built([contents.value])
    objects = [(record, made[id(record)]) for record in contents.records if id(record) in made]
    for record, item in objects:
        with _blaming(record.name, item, root, name):
            item.restore(record)
    notes: Notes = []
    for record, item in objects:
        if isinstance(item, TorchObject):
            with _blaming(record.name, item, root, name), np.errstate(all="ignore"):
                notes += [(item, note) for note in item.upgrade()]
    return root, notes


def _lists(contents: Contents) -> dict[int, Any]:
    """The values of each table whose keys are 1..n, by its id. Keys and the fields of records stay mappings."""
    mappings = set(map(id, contents.tables)).intersection(map(id, chain.from_iterable(contents.tables)))
    mappings.update(id(record.payload[-1]) for record in contents.records if _has_fields(record))
    lists = {}
    for table in contents.tables:
        keys = range(1, len(table) + 1)
        if table.keys() >= {*keys[:1]} and id(table) not in mappings and all(map(table.keys().__contains__, keys)):
            lists[id(table)] = list(map(dict.__getitem__, repeat(table), keys))
    return lists


def _has_fields(record: Record) -> bool:
    return bool(record.payload) and isinstance(record.payload[-1], Table) and record.name not in tds.CONTAINERS


def _run_by_modules(contents: Contents) -> set[int]:
    """The ids of the records that stand where a module belongs: in a container, or in a graph's node."""
    found: set[int] = set()
    for table in contents.tables if contents.records else ():
        modules = dict.get(table, "modules")
        found.update(map(id, modules.values()) if isinstance(modules, Table) else (), [id(dict.get(table, "module"))])
    return found


def _class_of(record: Record, is_run: bool) -> Any:
    """The class to build, or None for the record to stay as it is."""
    if record.name in tds.CONTAINERS:
        return tds.CONTAINERS[record.name]
    cls = class_for(record.name, record.fields)
    if not _has_fields(record):
        if cls and cls.restore.__module__.startswith("nn."):  # only a user's own `restore` could make sense of it
            raise FormatError("it holds no table of fields")
        return cls
    is_module = is_run or any(name in record for name in _MODULE_FIELDS)
    return cls or (UnknownModule if is_module else None)


@contextmanager
def _blaming(class_name: str, item: Any, root: Any, name: str) -> Iterator[None]:
    """A field can hold anything at all, so whatever a class then raises is the file's fault."""
    try:
        yield
    except Exception as error:
        path = path_to(root, item)
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise FormatError(
            f"{name}: the {excerpt(class_name)}{f' at {path}' * bool(path)} has missing or damaged fields "
            f"({excerpt(cause, 300)}). nn.t7.load reads the file's plain values without building modules"
        ) from error
