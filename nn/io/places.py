"""Where each value lies in what a file holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from nn.core import TorchObject
from nn.t7 import Record
from nn.t7.paths import key_path

HOLDERS = (dict, list, tuple, TorchObject, Record)
_MOST_STEPS = 100  # or listing the paths of a deep file would take quadratic time


@dataclass(eq=False, repr=False)
class Place:
    """A value, under a key of the value at `parent`."""

    value: Any
    key: Any = None
    parent: Place | None = None

    @property
    def path(self) -> str:
        """Such as `protos.rnn.modules[3]`, and empty for the file's own value."""
        keys: list[Any] = []
        place = self
        while place.parent and len(keys) < _MOST_STEPS:
            keys.append(place.key)
            place = place.parent
        return "... " * bool(place.parent) + key_path(keys[::-1], _MOST_STEPS)


def members(value: Any) -> Iterable[tuple[Any, Any]]:
    """The Lua keys and the values in a table or an object, in the file's order."""
    if isinstance(value, (list, tuple)):
        return enumerate(value, 1)
    if isinstance(value, Record):
        return value.fields.items() if value.fields or len(value.payload) < 2 else enumerate(value.payload, 1)
    if isinstance(value, TorchObject):  # `modules` leads, as the way that a user would name
        return sorted(value.fields().items(), key=lambda pair: pair[0] != "modules")
    return value.items() if isinstance(value, dict) else ()


def places(root: Any, enters: Callable[[Any], bool] = lambda value: True) -> Iterator[Place]:
    """The root and each table and object in it, once, by a shortest path through values that `enters` accepts."""
    queue, seen = [Place(root)], {id(root)}
    for place in queue:
        yield place
        for key, value in members(place.value) if enters(place.value) else ():
            if isinstance(value, HOLDERS) and id(value) not in seen:
                seen.add(id(value))
                queue.append(Place(value, key, place))


def path_to(root: Any, target: Any) -> str:
    return next((place.path for place in places(root) if place.value is target), "")
