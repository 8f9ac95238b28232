"""Walks, copies and pickles graphs of values without recursion: nngraph nests thousands deep."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


class Composite:
    """An object whose whole state is its `__dict__`, and that hashes by identity."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return pickled(self)


CONTAINERS = (list, dict, Composite)


def parts(container: Any) -> Any:
    """The list or dict that holds a container's contents."""
    return vars(container) if isinstance(container, Composite) else container


def _blank(cls: Any) -> Any:
    return cls.__new__(cls)


def _refill(target: Any, source: Any, convert: Callable[[Any], Any]) -> None:
    if isinstance(source, list):
        target.extend([convert(value) for value in source])
    else:
        target.update({convert(key): convert(value) for key, value in source.items()})


def walk(root: Any) -> Iterator[Any]:
    """`root` and every value and key inside it, nearest first, with each container once."""
    queue, seen = [root], set()
    for value in queue:
        if isinstance(value, (*CONTAINERS, tuple)):
            if id(value) in seen:
                continue
            seen.add(id(value))
            content = parts(value)
            queue.extend(content)
            if isinstance(content, dict):
                queue.extend(content.values())
        yield value


def copy_graph(root: Any, copy_leaf: Callable[[Any], Any], memo: dict[int, Any] | None = None) -> Any:
    """A copy of every container, with sharing and cycles kept, around what `copy_leaf` makes of the rest.

    `memo` maps the id of each original to its copy.
    """
    copies = {} if memo is None else memo
    unfilled: list[Any] = []

    def convert(value: Any) -> Any:
        if isinstance(value, (str, int, float)):
            return value
        if type(value) is tuple:
            return tuple(map(convert, value))
        if id(value) not in copies:
            if isinstance(value, CONTAINERS):
                copies[id(value)] = _blank(type(value))
                unfilled.append(value)
            else:
                copies[id(value)] = copy_leaf(value)
        return copies[id(value)]

    result = convert(root)
    for original in unfilled:
        _refill(parts(copies[id(original)]), parts(original), convert)
    return result


@dataclass(frozen=True)
class _Link:
    """Stands for a container in a flattened graph."""

    number: int


def pickled(root: Any) -> tuple[Any, ...]:
    """What `__reduce_ex__` returns: the graph as a flat list, in which containers refer to each other by number."""
    containers = [value for value in walk(root) if isinstance(value, CONTAINERS)]
    links = {id(container): _Link(number) for number, container in enumerate(containers)}
    contents: list[Any] = [[] if isinstance(container, list) else {} for container in containers]

    def link(value: Any) -> Any:
        return tuple(map(link, value)) if type(value) is tuple else links.get(id(value), value)

    for flat, container in zip(contents, containers):
        _refill(flat, parts(container), link)
    return _unpickled, ([type(container) for container in containers], contents)


def _unpickled(classes: list[type[Any]], contents: list[Any]) -> Any:
    containers = [_blank(cls) for cls in classes]

    def follow(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(follow, value))
        return containers[value.number] if isinstance(value, _Link) else value

    for container, flat in zip(containers, contents):
        _refill(parts(container), flat, follow)
    return containers[0]
