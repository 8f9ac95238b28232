"""A user's field that is named like one of this package's helpers, such as `layer.keep = 0.5`.

Torch7 has no such helper, so the name is free, and yet subclasses call the helper by it. Both keep the name: the field
is held as `keep_`, and the first one puts a `Namesake` on the class, which tells the two uses apart. A class without
such a field pays nothing.
"""

from __future__ import annotations

import sys
from dis import opname
from types import FrameType
from typing import Any

_ABSENT = object()


class Namesake:
    """Gives the helper to this package's own code and to a call, and the field to any other read."""

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name, self._own = cls, name, vars(cls).get(name, _ABSENT)

    def __get__(self, instance: Any, owner: type) -> Any:
        field = _ABSENT if instance is None else vars(instance).get(f"{self._name}_", _ABSENT)
        if field is not _ABSENT and not self._wants_helper(sys._getframe(1), field):
            return field
        if self._own is _ABSENT:
            return getattr(super(self._cls, owner if instance is None else instance), self._name)
        return self._own.__get__(instance, owner) if hasattr(self._own, "__get__") else self._own

    def _wants_helper(self, reader: FrameType, field: Any) -> bool:
        if reader.f_globals.get("__name__", "").startswith("nn."):
            return self._name in reader.f_code.co_names  # `getattr(self, name)` asks for a field
        return _is_calling(reader) and not callable(field)


def _is_calling(frame: FrameType) -> bool:
    """Whether the frame is looking up a method in order to call it."""
    code, place = frame.f_code.co_code, frame.f_lasti
    while opname[code[place]] == "EXTENDED_ARG":
        place += 2
    if sys.version_info >= (3, 12):
        return opname[code[place]] == "LOAD_ATTR" and code[place + 1] % 2 == 1
    return opname[code[place]] == "LOAD_METHOD"


def share_name(cls: type, name: str) -> None:
    """Lets the objects of a class have a field under the name of one of its helpers."""
    if not isinstance(vars(cls).get(name), Namesake):
        setattr(cls, name, Namesake(cls, name))
