"""Walks, copies and pickles graphs of values without recursion: nngraph nests thousands deep."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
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


def tuple_like(original: Any, items: Iterable[Any]) -> Any:
    """A tuple of the items, with the original's names if it has any."""
    return original._make(items) if hasattr(original, "_make") else tuple(items)


def _form(container: Any) -> tuple[Any, ...]:
    """The arguments of `_blank` that give an empty container like this one."""
    return (type(container), container.default_factory) if isinstance(container, defaultdict) else (type(container),)


def _blank(cls: Any, *factory: Any) -> Any:
    blank = cls.__new__(cls)
    if factory:
        [blank.default_factory] = factory
    return blank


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
        if isinstance(value, tuple):
            return tuple_like(value, map(convert, value))
        if id(value) not in copies:
            if isinstance(value, CONTAINERS):
                copies[id(value)] = _blank(*_form(value))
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
        return tuple_like(value, map(link, value)) if isinstance(value, tuple) else links.get(id(value), value)

    for flat, container in zip(contents, containers):
        _refill(flat, parts(container), link)
    return _unpickled, (list(map(_form, containers)), contents)


def _unpickled(forms: list[tuple[Any, ...]], contents: list[Any]) -> Any:
    containers = [_blank(*form) for form in forms]

    def follow(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple_like(value, map(follow, value))
        return containers[value.number] if isinstance(value, _Link) else value

    for container, flat in zip(containers, contents):
        _refill(parts(container), flat, follow)
    return containers[0]
