"""The format: its limits, the ways in which numbers are encoded, and what each class writes."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextvars import ContextVar
from dataclasses import dataclass
from math import copysign
from typing import Any, Literal, TypeAlias

import numpy as np

from nn.errors import ArgumentError, FormatError
from nn.torch.types import KINDS, Kind

UNINDEXED_FUNCTION = 6
"""The tag of the oldest form of function, which no index follows."""

MAX_DEPTH = 250_000
"""A graph of 400 nodes nests about 2,000 deep."""
MAX_EXACT = 2.0**53
"""Up to here, a double holds every whole number."""

Mode = Literal["binary", "ascii"]
ByteOrder = Literal["little", "big"]
LONG = np.dtype(np.int64)


def lua_number(number: float) -> int | float:
    """An int where that loses nothing: not for -0, nor past `MAX_EXACT`."""
    is_whole = number.is_integer() and abs(number) <= MAX_EXACT
    return int(number) if is_whole and (number or copysign(1, number) > 0) else number


@dataclass(frozen=True)
class Encoding:
    """How a file spells its numbers. `long_size` and `byte_order` matter only in binary mode."""

    mode: Mode = "binary"
    long_size: int = 8
    byte_order: ByteOrder = "little"

    def __post_init__(self) -> None:
        for name, allowed in ("mode", ("binary", "ascii")), ("long_size", (8, 4)), ("byte_order", ("little", "big")):
            if getattr(self, name) not in allowed:
                raise ArgumentError(f"{name} must be {allowed[0]!r} or {allowed[1]!r}, got {getattr(self, name)!r}")

    @property
    def prefix(self) -> Literal["<", ">"]:
        """The byte order as `struct` and NumPy write it."""
        return "<" if self.byte_order == "little" else ">"

    def stored(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The type in which a binary file holds elements of `dtype`."""
        return np.dtype(f"i{self.long_size}" if dtype == LONG else dtype).newbyteorder(self.prefix)


# What each class writes after its name. Nearly all write one table; the others are described here.

Item: TypeAlias = str | tuple[str, int]
Items: TypeAlias = Generator[Item, Any, None]
Layout: TypeAlias = Callable[[int], Items]

_LAYOUTS: dict[str, Layout] = {}
OWN_LAYOUTS: ContextVar[Callable[[str, int], Items | None] | None] = ContextVar("own_layouts", default=None)
"""Asked first, with a class's name and version, while a file is read with a project's Lua."""
_RAW_KINDS = {name.lower(): kind for name, kind in KINDS.items() if kind.device == "cpu"}


def layout(*names: str) -> Callable[[Layout], Layout]:
    """A decorator that describes the records of classes with a `write` method of their own.

    The generator gets the class's version and yields what comes next: "object" for `writeObject`; "int", "long",
    "double" and so on for one raw number; or `("float", n)` for a storage of n. It is sent each value in turn.
    The values make up `record.payload`, and the same description writes them back.

    Args:
        *names: The Lua names of the classes, such as "my.Samples".
    """

    def enter(items: Layout) -> Layout:
        _LAYOUTS.update(dict.fromkeys(names, items))
        return items

    return enter


def items_of(name: str, version: int) -> Items:
    return _LAYOUTS.get(name, _one_table)(version)


def raw_item(item: Item) -> tuple[Kind, int | None]:
    """The element type of an item other than "object", and its count unless it is a single number."""
    name, count = item if isinstance(item, tuple) else (item, None)
    if name not in _RAW_KINDS:
        raise ArgumentError(
            f"a layout yields 'object', one of {list(_RAW_KINDS)}, or such a name and a count: {item!r}"
        )
    return _RAW_KINDS[name], None if count is None else int(count)


def _one_table(version: int) -> Items:
    yield "object"


@layout("torch.Timer")
def _nothing(version: int) -> Items:
    yield from ()


@layout("torch.Generator")
def _twister(version: int) -> Items:
    yield "byte", 5048  # a THGenerator on a 64-bit machine


@layout("nn.GPU")
def _header_and_fields(version: int) -> Items:
    yield "object"
    yield "object"


@layout("nn.DataParallelTable")
def _gpus_and_fields(version: int) -> Items:
    if version >= 2:
        yield "object"
    yield "object"


def _counted(objects_each: int) -> Items:
    count = yield "long"
    if count < 0:
        raise FormatError(f"a container cannot hold {count} entries")
    for _ in range(count * objects_each):
        yield "object"


layout("tds.Hash", "tds_hash")(lambda version: _counted(2))
layout("tds.Vec", "tds_vec")(lambda version: _counted(1))
