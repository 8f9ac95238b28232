"""Which Python class stands for which Lua class."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar, overload

from nn.core.objects import TorchObject

C = TypeVar("C", bound=type[TorchObject])

CLASSES: dict[str, list[type[TorchObject]]] = {}
OWN_CLASSES: ContextVar[Callable[[str, Any], Any] | None] = ContextVar("own_classes", default=None)
"""Has the last word while a file is read with a project's Lua. It is given the name and the registered class."""


@overload
def register(name: C, /) -> C: ...
@overload
def register(name: str, /, *aliases: str) -> Callable[[C], C]: ...
def register(name: Any, /, *aliases: str) -> Any:
    """A class decorator that makes `nn.load` build the class, and `nn.save` write it under its Lua name.

    `@register("pkg.Name")` gives that name, and any further ones under which it is only loaded. A bare
    `@register` means "nn." and the class's own name. Of several classes with one name, the latest that `claims`
    a file's fields is built.
    """
    if not isinstance(name, str):
        return register(f"nn.{name.__name__}")(name)

    def enter(cls: C) -> C:
        cls.lua_name = name
        for known_as in (name, *aliases):
            CLASSES.setdefault(known_as, []).insert(0, cls)
        return cls

    return enter


def class_for(name: str, fields: Mapping[Any, Any]) -> type[TorchObject] | None:
    # The built-in classes are registered on first use, which may be after a user's own.
    candidates = sorted(CLASSES.get(name, []), key=lambda cls: cls.__module__.startswith("nn."))
    registered = next((cls for cls in candidates if cls.claims(fields)), None)
    own = OWN_CLASSES.get()
    return own(name, registered) if own else registered
