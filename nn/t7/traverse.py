"""Walks, copies and pickles graphs of values without recursion: nngraph nests thousands deep."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from nn.errors import Error, printable


class Composite:
    """An object whose whole state is its `__dict__`, and that hashes by identity."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return pickled(self)


CONTAINERS = (list, dict, Composite)
_HOLDERS = (*CONTAINERS, tuple)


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


class Place(NamedTuple):
    """A value, under a key of the value at `parent`."""

    value: Any
    key: Any = None
    parent: Place | None = None
    depth: int = 0

    def ancestry(self) -> Iterator[Place]:
        """This place and those around it, up to the root's."""
        place: Place | None = self
        while place:
            yield place
            place = place.parent

    @property
    def keys(self) -> tuple[Any, ...]:
        """The keys that lead from the root to here."""
        return tuple(place.key for place in self.ancestry() if place.parent)[::-1]


Members = Callable[[Any], Iterable[tuple[Any, Any]]]
"""Gives the keys and the values that a walk goes on to from a value."""


def places(root: Any, members: Members, *, breadth_first: bool = False, repeats: bool = False) -> Iterator[Place]:
    """The one walk over values and modules: `root`, and all that `members` leads to, each before what is inside it.

    Args:
        root: Where to start.
        members: Asked about each table and object, once its place has been given.
        breadth_first: Whether the nearest come first, so that each is reached by a shortest path.
        repeats: Whether a table or an object comes as often as it is held. Then one that contains itself is an error.
    """
    pending = deque([Place(root)])
    entered: dict[int, Any] = {}
    while pending:
        place = pending.popleft()
        value = place.value
        if not isinstance(value, _HOLDERS):
            yield place
        elif repeats or id(value) not in entered:
            yield place
            inside = [Place(item, key, place, place.depth + 1) for key, item in members(value)]
            if inside and id(value) in entered and sum(outer.value is value for outer in place.ancestry()) > 1:
                raise Error(f"a {printable(type(value).__name__)} contains itself")
            entered[id(value)] = value
            if breadth_first:
                pending.extend(inside)
            else:
                pending.extendleft(reversed(inside))


def walk(root: Any) -> Iterator[Any]:
    """`root` and every value and key inside it, nearest first, with each container once."""
    return (place.value for place in places(root, _everything, breadth_first=True))


def _everything(holder: Any) -> Iterable[tuple[Any, Any]]:
    content = parts(holder)
    return enumerate([*content, *content.values()] if isinstance(content, dict) else content)


def replace_everywhere(root: Any, function: Callable[[Any], Any]) -> None:
    """Puts `function(value)` in the place of each value and key in the lists, dicts and objects under `root`."""
    for content in [parts(holder) for holder in walk(root) if isinstance(holder, CONTAINERS)]:
        if isinstance(content, list):
            content[:] = map(function, content)
        else:
            pairs = [(function(key), function(item)) for key, item in content.items()]
            content.clear()
            content.update(pairs)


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
