"""The plain values that a .t7 file holds besides numbers, strings, booleans, tensors and storages."""

from __future__ import annotations

from enum import Enum
from typing import Any

from nn.errors import printable
from nn.t7.traverse import Composite, pickled

# Every value begins with one of these tags.
NIL, NUMBER, STRING, TABLE, OBJECT, BOOLEAN = range(6)
FUNCTIONS = (6, 7, 8)


class BooleanKey(Enum):
    """How a table holds the keys `true` and `false`, which Python would take for 1 and 0."""

    FALSE = False
    TRUE = True

    def __bool__(self) -> bool:
        return self is BooleanKey.TRUE


def _key(key: Any) -> Any:
    return BooleanKey(key) if key is True or key is False else key


class Table(dict[Any, Any]):
    """A Lua table: a dict with Lua's keys that hashes by identity, so that it can be a key itself."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(_key(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(_key(key), value)

    def __delitem__(self, key: Any) -> None:
        super().__delitem__(_key(key))

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(_key(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(_key(key), default)

    def pop(self, key: Any, *default: Any) -> Any:
        return super().pop(_key(key), *default)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return pickled(self)


class Record(Composite):
    """An object of a Torch7 class, as the file holds it. `record["weight"]` is one of its fields.

    Args:
        name: The Lua name of its class.
        version: The class's `__version`.
        payload: The values that its class wrote. Nearly always that is one table, of its fields.
    """

    layout: list[Any] | None = None
    """What each value is written as, in the terms of `nn.t7.layout`, where the class's name does not tell."""

    def __init__(self, name: str, version: int = 1, payload: list[Any] | None = None) -> None:
        self.name = name
        self.version = version
        self.payload = [Table()] if payload is None else payload

    @property
    def fields(self) -> Any:
        """The table that the class wrote last, or an empty one if it wrote something else."""
        return self.payload[-1] if self.payload and isinstance(self.payload[-1], dict) else Table()

    def __getitem__(self, key: Any) -> Any:
        return self.fields[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.fields[key] = value

    def __contains__(self, key: Any) -> bool:
        return key in self.fields

    def __repr__(self) -> str:
        return f"<record {printable(self.name)}>"


class Function(Composite):
    """A Lua function, which is kept and saved again, but never run.

    Args:
        bytecode: What Lua's `string.dump` gave.
        upvalues: The table of the variables that it captured.
        record_type: Its tag in the file: 6, 7 or 8, the three forms that Torch7 has written.
    """

    def __init__(self, bytecode: bytes, upvalues: Any, record_type: int = 8) -> None:
        self.bytecode = bytecode
        self.upvalues = upvalues
        self.record_type = record_type

    def __repr__(self) -> str:
        return f"<Lua function of {len(self.bytecode)} bytes>"
