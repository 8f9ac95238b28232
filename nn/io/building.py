"""Plain values to modules and back."""

from __future__ import annotations

from os import PathLike
from typing import Any

from nn import t7
from nn.core import TorchObject, UnknownModule
from nn.core.registry import class_for
from nn.t7 import Function, Record, Table
from nn.t7.traverse import walk

__all__ = ["load"]

_MODULE_FIELDS = ("output", "gradInput", "modules", "_type", "train", "weight")


def load(source: str | PathLike[str] | bytes) -> Any:
    """The module, checkpoint table or data in a .t7 file."""
    return build(t7.load(source))[0]


def build(plain: Any) -> tuple[Any, list[tuple[TorchObject, str]]]:
    """Turns plain values, which are used up, into modules and lists. Also gives the notes of `upgrade`."""
    values = list(walk(plain))
    records = [value for value in values if isinstance(value, Record)]
    tables = [value for value in values if isinstance(value, Table)]
    mappings = {id(key) for table in tables for key in table} | {id(record.fields) for record in records}
    made: dict[int, Any] = {id(t): [] for t in tables if id(t) not in mappings and _is_list(t)}
    children = {id(child) for table in tables for child in _run_by(table)}
    for record in records:
        cls = class_for(record.name, record.fields) if isinstance(record.fields, Table) else None
        if cls is None and isinstance(record.fields, Table):
            is_module = id(record) in children or any(name in record for name in _MODULE_FIELDS)
            cls = UnknownModule if is_module else None
        if cls:
            made[id(record)] = cls.__new__(cls)

    def built(value: Any) -> Any:
        return made.get(id(value), value)

    for table in tables:
        if id(table) in made:
            made[id(table)].extend(built(table[i]) for i in range(1, len(table) + 1))
        else:
            pairs = {built(key): built(value) for key, value in table.items()}
            table.clear()
            table.update(pairs)
    for value in values:
        if isinstance(value, Function):
            value.upvalues = built(value.upvalues)
    objects = []
    for record in reversed(records):
        record.payload = list(map(built, record.payload))
        if id(record) in made:
            objects.append(built(record))
            objects[-1].restore(record)
    return built(plain), [(item, note) for item in objects for note in item.upgrade()]


def _is_list(table: Table) -> bool:
    return table.keys() == set(range(1, len(table) + 1))


def _run_by(table: Table) -> list[Any]:
    modules = table.get("modules")
    return [table.get("module"), *(modules.values() if isinstance(modules, Table) else ())]
