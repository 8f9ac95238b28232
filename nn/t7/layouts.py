"""What each class writes after its name. Nearly all write one table; the others are described here."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, TypeAlias

from nn.errors import ArgumentError, FormatError
from nn.torch.types import KINDS, Kind

Item: TypeAlias = str | tuple[str, int]
Items: TypeAlias = Generator[Item, Any, None]
Layout: TypeAlias = Callable[[int], Items]

_LAYOUTS: dict[str, Layout] = {}
_RAW_KINDS = {name.lower(): kind for name, kind in KINDS.items() if kind.device == "cpu"}


def layout(*names: str) -> Callable[[Layout], Layout]:
    """A decorator that describes the records of classes with a `write` method of their own.

    The generator gets the class's version and yields what comes next: "object" for `writeObject`; "int", "long",
    "double" and so on for one raw number; or `("float", n)` for a storage of n. It is sent each value in turn.
    The values make up `record.payload`, and the same description writes them back.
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


@layout("tds.Hash", "tds_hash")
def _pairs(version: int) -> Items:
    return _counted(2)


@layout("tds.Vec", "tds_vec")
def _elements(version: int) -> Items:
    return _counted(1)
