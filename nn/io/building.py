"""Plain values to modules and lists."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any

import numpy as np

from nn.core import TorchObject, UnknownModule
from nn.core.component import Component
from nn.core.objects import class_for
from nn.errors import Error, FormatError
from nn.io.networks import holders_in, path_of
from nn.ops import generator
from nn.t7 import Record, Table
from nn.t7.parser import Contents
from nn.t7.paths import excerpt
from nn.t7.traverse import replace_everywhere

Notes = list[tuple[TorchObject, str]]
_MODULE_FIELDS = ("output", "gradInput", "modules", "_type", "train", "weight")


def build(contents: Contents, name: str) -> tuple[Any, Notes]:
    """Turns plain values, which are used up, into modules and lists. Also gives the notes of `upgrade`.

    Everything is made empty first and filled afterwards, so that sharing and cycles survive.
    """
    if contents.records:
        import nn.catalogue  # noqa: F401 (it registers the classes)
    made: dict[int, Any] = _lists(contents)
    run = _run_by_modules(contents)
    # A field can hold anything at all, so whatever a class raises is the file's fault.
    try:
        for record in contents.records:
            cls = _class_of(record, id(record) in run)
            if cls:
                made[id(record)] = cls.__new__(cls)
    except Exception as error:
        raise _damaged(name, record, contents.value, record, error) from error

    root = _substitute(made, contents)
    objects = [(record, made[id(record)]) for record in contents.records if id(record) in made]
    notes: Notes = []
    misfits: dict[int, UnknownModule] = {}
    with np.errstate(all="ignore"):
        for stage in _restore, _upgrade:
            for record, item in objects:
                try:
                    notes += [(item, note) for note in stage(item, record)] if id(item) not in misfits else []
                except Exception as error:
                    if not _is_built_in(item):
                        raise _damaged(name, record, root, item, error) from error
                    unknown = misfits[id(item)] = UnknownModule.in_place_of(record, _cause(error))
                    notes.append((unknown, f"loads as an unknown class, since {_cause(error)}"))
    return _replaced(root, misfits), notes


def _restore(item: Any, record: Record) -> Iterable[str]:
    item.restore(record)
    return ()


def _upgrade(item: Any, record: Record) -> Iterable[str]:
    return item.upgrade() if isinstance(item, TorchObject) else ()


def _is_built_in(item: Any) -> bool:
    """Whether this is one of our modules or criteria, whose name a project may have used for a class of its own."""
    return isinstance(item, Component) and type(item).__module__.startswith("nn.")


def _replaced(root: Any, misfits: dict[int, UnknownModule]) -> Any:
    """Puts each stand-in wherever the object with that id is held."""
    if misfits:
        replace_everywhere([root, *misfits.values()], lambda value: misfits.get(id(value), value))
    return misfits.get(id(root), root)


def _substitute(made: dict[int, Any], contents: Contents) -> Any:
    """Puts what was made in the place of each value with that id, and gives the root."""

    def built(values: Collection[Any]) -> list[Any]:
        return list(map(made.get, map(id, values), values))

    for table in contents.holders:
        if id(table) in made:
            made[id(table)][:] = built(made[id(table)])
        else:
            pairs = zip(built(table), built(table.values()))
            table.clear()
            table.update(pairs)
    for function in contents.functions:
        [function.upvalues] = built([function.upvalues])
    for record in contents.records:
        record.payload = built(record.payload)
    return made.get(id(contents.value), contents.value)


def _lists(contents: Contents) -> dict[int, Any]:
    """The values of each table whose keys are 1..n, by its id. Keys and the fields of records stay mappings."""
    mappings = contents.table_keys | {record.payload[-1] for record in contents.records if _has_fields(record)}
    lists = {}
    for table in contents.tables:
        if table in mappings or type(next(iter(table), 1)) is not int:
            continue
        positions = [*range(1, len(table) + 1)]
        if [*table] == positions:  # the order in which Lua nearly always writes them
            lists[id(table)] = [*table.values()]
        elif table.keys() == set(positions):
            lists[id(table)] = [table[position] for position in positions]
    return lists


def _has_fields(record: Record) -> bool:
    return bool(record.payload) and isinstance(record.payload[-1], Table) and record.name not in _RAW_CLASSES


def _run_by_modules(contents: Contents) -> set[int]:
    """The ids of the records that stand where a module belongs: in a container, or in a graph's node."""
    found: set[int] = set()
    for table in contents.holders if contents.records else ():
        modules = dict.get(table, "modules")
        found.update(map(id, modules.values()) if isinstance(modules, Table) else ())
        found.add(id(dict.get(table, "module")))
    return found


def _class_of(record: Record, is_run: bool) -> Any:
    """The class to build, or None for the record to stay as it is."""
    if record.name in _RAW_CLASSES:
        return _RAW_CLASSES[record.name]
    cls = class_for(record.name, record.fields)
    if not _has_fields(record):
        if cls and cls.restore.__module__.startswith("nn."):  # only a user's own `restore` could make sense of it
            raise FormatError("it holds no table of fields")
        return cls
    return cls or (UnknownModule if is_run or any(name in record for name in _MODULE_FIELDS) else None)


def _cause(error: Exception) -> str:
    return excerpt(str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}", 300)


def _damaged(name: str, record: Record, root: Any, value: Any, error: Exception) -> FormatError:
    path = next((path_of(place) for place in holders_in(root) if place.value is value), "")
    return FormatError(
        f"{name}: the {excerpt(record.name)}{f' at {path}' if path else ''} has missing or damaged fields "
        f"({_cause(error)}). nn.t7.load reads the file's plain values without building modules"
    )


# Classes whose records are not a table of fields. The tds package's containers hold data outside Lua's memory limit.


class Hash(Table):
    """A `tds.Hash`: a mapping that saves under that name again."""

    lua_name = "tds.Hash"

    def restore(self, record: Record) -> None:
        for key, value in zip(record.payload[1::2], record.payload[2::2]):
            self[key] = value

    def to_record(self) -> Record:
        pairs = [pair for pair in self.items() if pair[1] is not None]
        return Record(self.lua_name, 0, [len(pairs), *chain.from_iterable(pairs)])


class Vec(list[Any]):
    """A `tds.Vec`: a list that saves under that name again."""

    lua_name = "tds.Vec"
    __hash__ = object.__hash__  # type: ignore[assignment]

    def restore(self, record: Record) -> None:
        self[:] = record.payload[1:]

    def to_record(self) -> Record:
        return Record(self.lua_name, 0, [len(self), *self])


class Generator(generator.Generator):
    """A random stream of its own, as in `torch.manualSeed(generator, 1)` and `torch.rand(generator, 3)`."""

    lua_name = "torch.Generator"

    def restore(self, record: Record) -> None:
        super().__init__()
        self.from_bytes(np.asarray(record.payload[0]).tobytes())

    def to_record(self) -> Record:
        return Record(self.lua_name, 1, [np.frombuffer(self.to_bytes(), np.uint8)])


_RAW_CLASSES: dict[str, type] = {
    "tds.Hash": Hash,
    "tds_hash": Hash,
    "tds.Vec": Vec,
    "tds_vec": Vec,
    "torch.Generator": Generator,
}
