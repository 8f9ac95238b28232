"""Lua's table operations on Python's lists, dicts and objects, in which all of a module's state lives."""

from __future__ import annotations

import gc
from collections.abc import Hashable
from typing import Any

from nn.core.objects import TORCH7_METHODS, StoredMethod, TorchObject, attribute_name
from nn.t7 import Table
from nn.t7.traverse import CONTAINERS, parts

_LARGEST_GAP = 1000  # a list may be filled from its end, as the steps of a backward pass are


class InstanceMethod(StoredMethod):
    """A Lua function that a project's code put in the place of one object's method."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        function: Any = self.function
        return function(self.owner, *arguments, *named.values())


def from_entries(entries: dict[Any, Any]) -> Any:
    """A list if the keys are 1..n, and otherwise a mapping."""
    places = range(1, len(entries) + 1)
    return [entries[place] for place in places] if all(place in entries for place in places) else Table(entries)


def get(holder: Any, key: Any) -> Any:
    if isinstance(holder, (list, tuple)):
        return holder[key - 1] if type(key) is int and 1 <= key <= len(holder) else None
    if not isinstance(key, Hashable):
        return None
    if isinstance(holder, dict):
        return holder.get(key)
    fields = vars(holder)
    method = fields.get(key)
    return method if isinstance(method, StoredMethod) else fields.get(attribute_name(type(holder), key))


def put(holder: Any, key: Any, value: Any) -> bool:
    """Sets an entry, or removes it for None. Gives False if the holder must first become a mapping."""
    if isinstance(holder, TorchObject):
        _put_field(holder, key, value)
    elif value is None and get(holder, key) is None:
        pass
    elif isinstance(holder, dict):
        if value is None:
            del holder[key]
        else:
            holder[key] = value
    elif isinstance(holder, list) and type(key) is int and 1 <= key <= len(holder) + _LARGEST_GAP:
        holder += [None] * (key - len(holder))
        holder[key - 1] = value
        while holder and holder[-1] is None:
            holder.pop()
    else:
        return False
    return True


def _put_field(holder: TorchObject, key: Any, value: Any) -> None:
    fields, name = vars(holder), attribute_name(type(holder), key)
    if isinstance(fields.get(key), StoredMethod):
        del fields[key]
    if value is None:
        fields.pop(name, None)
    elif name != key and callable(value) and not isinstance(value, TorchObject) and is_method(type(holder), key):
        fields[key] = InstanceMethod(key, value, holder)
    else:
        holder[key] = value


def keys(holder: Any) -> list[Any]:
    if isinstance(holder, TorchObject):
        return list(holder.fields())
    entries = holder.items() if isinstance(holder, dict) else enumerate(holder, 1)
    return [key for key, value in entries if value is not None]


def next_key(holder: Any, key: Any) -> Any:
    listed = keys(holder)
    if key is not None and key not in listed:  # a loop may remove the entry that it is at
        listed = [other for other in listed if isinstance(holder, dict) or other > key]
    elif key is not None:
        listed = listed[listed.index(key) + 1 :]
    return next(iter(listed), None)


def length(holder: Any) -> int:
    """Lua's `#`: the entries before the first nil."""
    if isinstance(holder, (list, tuple)):
        return next((place for place, value in enumerate(holder) if value is None), len(holder))
    count = 0
    while get(holder, count + 1) is not None:
        count += 1
    return count


def replace(holder: Any, old: Any, new: Any) -> None:
    if isinstance(holder, CONTAINERS):
        content = parts(holder)
        for key, value in list(content.items() if isinstance(content, dict) else enumerate(content)):
            if value is old:
                content[key] = new


def replace_everywhere(old: Any, new: Any) -> None:
    """Searches the whole heap, so that a table which several fields share stays one."""
    for holder in gc.get_referrers(old):
        replace(holder, old, new)


# Our helpers are single words or snake_case. These words, and every name in camel case, are Torch7's.
_TORCH7_WORDS = {*TORCH7_METHODS, "annotate", "fastest", "map", "reverse", "setp", "split", "topsort", "train"}


def is_method(cls: type, name: str) -> bool:
    """Whether a class has a method that Torch7 has too. Lua neither sees nor replaces any other."""
    is_torch7s = name in _TORCH7_WORDS or (name.isalnum() and not name.islower())
    return is_torch7s and callable(getattr(cls, name, None))
