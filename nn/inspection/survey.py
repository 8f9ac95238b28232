"""Makes the report on a file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from nn.core import Criterion, Module, TorchObject
from nn.inspection.layers import describe_network, obstacle_in
from nn.inspection.report import Entry, Obstacle, Report, Upgrade
from nn.io.loading import read
from nn.io.networks import find_networks, pick_network, typename
from nn.io.places import HOLDERS, Place, members, places
from nn.ops import describe
from nn.t7 import Record
from nn.t7.parser import Contents
from nn.t7.paths import excerpt, step
from nn.t7.source import Readable
from nn.torch import Storage, Tensor

# The tree of tables is a sketch. Networks and unknown classes are found at any depth.
_FEW_ENTRIES, _MOST_ENTRIES, _MOST_DEPTH, _MOST_LINES = 5, 60, 6, 500


def inspect(
    filename: Readable, *, key: str | None = None, input_shapes: Sequence[Sequence[int]] = (), **options: Any
) -> Report:
    """Surveys a file without reading its weights. The options are those of `nn.load`.

    `key` picks one network. `input_shapes`, one for each of its inputs, adds the shape of each layer's output.
    """
    loaded = read(filename, **{"mmap": True, **options})
    root, document = loaded.value, loaded.document
    found = {id(place.value): place for place in places(root)}
    networks = list(find_networks(root).values()) if key is None and not input_shapes else [pick_network(root, key)]
    objects = [place for place in found.values() if isinstance(place.value, (TorchObject, Record))]
    is_binary = document.encoding.mode == "binary"
    return Report(
        file=document.name,
        mode=document.encoding.mode,
        long_size=document.encoding.long_size if is_binary else None,
        byte_order=document.encoding.byte_order if is_binary else None,
        compression=document.compression,
        crlf=document.crlf,
        unread_bytes=document.unread,
        contents=list(_tree(Place(root), 0, {}, document.contents)),
        networks=[describe_network(found[id(network)], document.contents, input_shapes) for network in networks],
        unsupported=[_obstacle(place, reason) for place in objects if (reason := obstacle_in(place.value))],
        upgrades=[
            Upgrade(found[id(it)].path, typename(it), excerpt(note, 200))
            for it, note in loaded.notes
            if id(it) in found
        ],
    )


def _obstacle(place: Place, reason: str) -> Obstacle:
    fields = sorted(excerpt(key) for key, _ in members(place.value) if isinstance(key, str))
    return Obstacle(place.path, typename(place.value), reason, fields)


def _tree(place: Place, depth: int, shown: dict[int, str], contents: Contents) -> Iterator[Entry]:
    value, path = place.value, place.path
    key = step(place.key).removeprefix(".") if depth else ""
    if id(value) in shown:
        yield Entry(path, depth, key, f"the same as {shown[id(value)] or 'the whole'}")
        return
    yield Entry(path, depth, key, _words(value, contents))
    if not isinstance(value, HOLDERS):
        return
    shown[id(value)] = path
    if isinstance(value, (Module, Criterion)) or depth == _MOST_DEPTH or len(shown) > _MOST_LINES:
        return
    count = _count(value)
    is_record = count <= _MOST_ENTRIES and all(isinstance(key, str) for key, _ in members(value))
    pairs = (
        sorted(members(value), key=lambda pair: pair[0]) if is_record else list(islice(members(value), _FEW_ENTRIES))
    )
    for inner, item in pairs:
        yield from _tree(Place(item, inner, place), depth + 1, shown, contents)
    if count > len(pairs):
        yield Entry(path, depth + 1, "...", f"{count - len(pairs):,} more")


def _count(holder: Any) -> int:
    return len(holder if isinstance(holder, (list, dict)) else list(members(holder)))


def _words(value: Any, contents: Contents) -> str:
    if isinstance(value, Tensor):
        kind = contents.saved_on_gpu.get(value, value.kind)
        return f"{kind.tensor_name} of {describe(value.shape)}" if value.shape else f"empty {kind.tensor_name}"
    if isinstance(value, Storage):
        return f"{contents.saved_on_gpu.get(value, value.kind).storage_name} of {value.size()}"
    if isinstance(value, (TorchObject, Record)):
        return typename(value)
    if isinstance(value, (list, dict)):
        name = getattr(value, "lua_name", "table")
        return f"{name} of {len(value):,} {'entry' if len(value) == 1 else 'entries'}"
    if isinstance(value, str):
        return f'"{excerpt(value)}"'
    return "nil" if value is None else str(value).lower() if isinstance(value, bool) else repr(value)
