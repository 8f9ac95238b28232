"""The Python classes that stand for a project's Lua classes, and for the built-in classes that it patches."""

from __future__ import annotations

import copyreg
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from nn import torch
from nn.core import Criterion, Module, TorchObject
from nn.core.calls import guard_protocol
from nn.core.copies import borrowed_copy
from nn.errors import Error, FormatError
from nn.lua import library
from nn.lua.bridge import Array, Bridge, LuaValue
from nn.lua.tables import is_method
from nn.ops.backend import namespace_on
from nn.t7 import Record
from nn.t7.encoding import Item, Items
from nn.t7.traverse import walk
from nn.torch import Storage, Tensor
from nn.torch.types import kind_named

_SPECIAL = {"__init": "__init__", "__tostring__": "__str__", "__tostring": "__str__", "__call__": "__call__"}
_FILE_METHODS = {"read": "restore", "__read": "restore", "write": "to_record", "__write": "to_record"}
_GIVE_SELF = ("training", "evaluate", "type", "reset", "share", "clearState", "forget", "remember", "add")


class LuaClass(type):
    """The class of the classes that run Lua. Each pickles as its project and its name."""

    lua_classes: Classes
    lua_number: int
    lua_name: str


def _pickled(cls: LuaClass) -> tuple[Any, ...]:
    is_patched = cls.lua_classes.is_built_in(cls.lua_number)
    built_in = cls.lua_classes.numbered(cls.lua_number) if is_patched else None
    return _unpickled, (cls.lua_classes.project, cls.lua_name, built_in)


def _unpickled(project: Any, name: str, built_in: type | None) -> Any:
    found = project.class_for(name, built_in)
    if found is None:
        raise FormatError(f"the pickle holds a {name}, which the project's files no longer define")
    return found


copyreg.pickle(LuaClass, _pickled)


def _lua_member(self: Any, name: str) -> Any:
    """`__getattr__`: the methods and constants that only the Lua class has."""
    member = None if name.startswith("__") else self.lua_classes.member(type(self), name)
    if member is None:
        raise AttributeError(f"{self.typename()} has no field or method {name!r}")
    return (lambda *arguments: member(self, *arguments)) if isinstance(member, LuaValue) else member


class Classes:
    """The classes of one project, under the numbers by which its Lua knows them."""

    bridge: Bridge

    def __init__(self, project: Any) -> None:
        self.project = project
        self.defined: dict[str, LuaClass] = {}
        self._classes: list[type] = []
        self._numbers: dict[type, int] = {}
        self._patched: dict[int, LuaClass] = {}
        self._own_names: dict[int, str] = {}

    def services(self) -> dict[str, Callable[..., Any]]:
        return {
            "define": self._define,
            "describe_class": self._describe,
            "blank": self._blank,
            "change_class": _change_class,
            "refresh": self.refresh,
        }

    # Numbers

    def number(self, cls: type) -> int:
        if cls not in self._numbers:
            self._numbers[cls] = len(self._classes)
            self._classes.append(cls)
        return self._numbers[cls]

    def numbered(self, number: int) -> type:
        return self._classes[number]

    def is_built_in(self, number: int) -> bool:
        return not isinstance(self._classes[number], LuaClass)

    def number_of(self, value: Any) -> int | None:
        if isinstance(value, (Tensor, Storage)):
            return self.number(value.kind.tensor if isinstance(value, Tensor) else value.kind.storage)
        cls = type(value)
        has_class = isinstance(value, TorchObject) or getattr(torch, cls.__name__, None) is cls
        return self.number(cls) if has_class else None

    def _describe(self, number: int) -> tuple[Any, ...]:
        cls = self._classes[number]
        parent, methods = library.parent_of(cls), library.methods_of(cls)
        kind = "object" if issubclass(cls, TorchObject) else "userdata"
        return library.name_of(cls), parent and self.number(parent), kind, Array(methods), Array(methods.values())

    # Making classes

    def _derive(self, name: str, base: type, number: int) -> LuaClass:
        members = {"__module__": "lua", "__getattr__": _lua_member, "lua_classes": self, "lua_number": number}
        cls = LuaClass(name.rpartition(".")[2], (base,), members)
        cls.lua_name, self._numbers[cls] = name, number
        return cls

    def _define(self, name: str, parent: int | None) -> int:
        number = len(self._classes)
        self.defined[name] = self._derive(name, TorchObject if parent is None else self._classes[parent], number)
        self._classes.append(self.defined[name])
        return number

    def current(self, cls: type, own_names: str | None = None) -> type:
        """The class to make an instance of, with every method that Lua has by now given it."""
        number = self.number(cls)
        cls = self._classes[number]
        if own_names is None:
            own_names = self.bridge.exports["own_names"](number)
        if own_names != self._own_names.get(number, ""):
            self._own_names[number] = own_names
            self._override(cls, number, own_names.split())
        return self._patched.get(number, cls)

    def refresh(self) -> None:
        """Gives the objects that exist already the methods that later code has defined or replaced."""
        current: Callable[[type], type] = cache(self.current)
        for cls in list(self.defined.values()):
            current(cls)
        for value in walk(self.bridge.held()):
            is_foreign = isinstance(type(value), LuaClass) and type(value) not in self._numbers
            if isinstance(value, TorchObject) and not is_foreign:
                object.__setattr__(value, "__class__", current(type(value)))

    def _override(self, cls: type, number: int, names: list[str]) -> None:
        members = {}
        for name in names:
            if name in _FILE_METHODS:
                members[_FILE_METHODS[name]] = _restore if name.endswith("read") else _to_record
            elif name in _SPECIAL or is_method(cls, name):
                members[_SPECIAL.get(name, name)] = _override(cls, name)
            elif name in ("__version", "nDim"):
                members[name.replace("__", "lua_")] = self.member(cls, name)
        if members and self.is_built_in(number):
            cls = self._patched[number] = self._patched.get(number) or self._derive(library.name_of(cls), cls, number)
        for name, member in members.items():
            setattr(cls, name, member)
        if members and issubclass(cls, (Module, Criterion)):
            guard_protocol(cls)

    def _blank(self, number: int, own_names: str | None = None) -> Any:
        cls: Any = self.current(self._classes[number], own_names)
        return cls.__new__(cls)

    def member(self, cls: type, name: str) -> Any:
        return self.bridge.exports["member"](self.number(cls), name)

    # Files

    def layout(self, cls: type, version: int) -> Items:
        """What a class with a `read` of its own holds: found by running that on copies, as the values are parsed."""
        advance, value = self.bridge.exports["rehearsal"](self._blank(self.number(cls)), version), None
        while True:
            try:
                asked = advance(borrowed_copy(value))
            except Error:  # it used a module, which is not built yet. If more was to come, the real `read` says so
                return
            if asked is None:
                return
            value = yield _item(*(asked if isinstance(asked, tuple) else [asked]))


def _change_class(instance: Any, model: Any) -> None:
    object.__setattr__(instance, "__class__", type(model))


def _override(cls: type, name: str) -> Callable[..., Any]:
    """A Python method that calls the Lua one, and keeps the promises of the method that it replaces."""
    inherited: Any = getattr(next(base for base in cls.__mro__ if not isinstance(base, LuaClass)), name, None)

    def method(self: Any, *arguments: Any, **named: Any) -> Any:
        if named and inherited:
            bound = inspect.signature(inherited).bind_partial(self, *arguments, **named)
            bound.apply_defaults()
            arguments = bound.args[1:]
        elif named:
            raise TypeError(f"{self.typename()}'s {name} is written in Lua, and takes no argument by name")
        if name == "type":
            if not arguments or arguments[0] is None:  # few overrides expect the question
                return inherited(self)
            kind = kind_named(arguments[0])
            namespace_on(kind.device)
            arguments = kind.tensor_name, *arguments[1:]
        results = self.lua_classes.bridge.call(self.lua_classes.bridge.exports["send"], self, name, *arguments)
        first, second = [*results, None, None][:2]
        if name == "type":
            self._type = arguments[0]
        if name in ("parameters", "getParameters", "findModules"):
            return first or [], second or []
        if name in ("forward", "backward") and second is not None:
            return tuple(results)
        if name == "__init":
            return None
        return self if first is None and name in _GIVE_SELF else first

    method.__module__, method.__name__ = "lua", name  # `predict` records no method from outside this package
    return method


def _item(name: str, count: int | None = None) -> Item:
    return name if count is None else (name, count)


def _restore(self: Any, record: Record) -> None:
    values = list(record.payload)

    def take(*_: Any) -> Any:
        if not values:
            raise FormatError("its `read` asks for more than the file holds")
        return (values.pop(0),)

    self.lua_classes.bridge.exports["read"](self, take, record.version)


def _to_record(self: Any) -> Record:
    items: list[Item] = []
    record = Record(self.lua_name, self.lua_version, [])

    def put(name: str, value: Any) -> None:
        items.append(_item(name, value.size() if name != "object" and isinstance(value, Storage) else None))
        record.payload.append(value)

    self.lua_classes.bridge.exports["write"](self, put)
    record.layout = items
    return record


_restore.__module__ = "lua"  # so that it is given records of any layout
