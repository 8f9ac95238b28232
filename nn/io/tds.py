"""The containers of the tds package, which hold data outside Lua's memory limit."""

from __future__ import annotations

from itertools import chain
from typing import Any

from nn.t7 import Record, Table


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


CONTAINERS: dict[str, type[Hash | Vec]] = {"tds.Hash": Hash, "tds_hash": Hash, "tds.Vec": Vec, "tds_vec": Vec}
