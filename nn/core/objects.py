"""Objects of Torch7 classes: their fields, their Lua names, and how they are copied, saved and restored."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from inspect import get_annotations, getattr_static, isdatadescriptor
from typing import Any, ClassVar, NoReturn, TypeVar, overload

import numpy as np

from nn.core.copies import borrowed_copy, detached, equal
from nn.core.namesakes import share_name
from nn.errors import FormatError, UnsupportedError, printable
from nn.t7 import Function, Record, Table
from nn.t7.traverse import Composite, pickled, walk
from nn.torch import Tensor, as_tensor
from nn.torch.layout import is_array
from nn.torch.types import Kind, kind_of

T = TypeVar("T", bound="TorchObject")

# Torch7's methods, other than those in camel case. A field of such a name hides the method in Lua too.
TORCH7_METHODS = {
    "add", "apply", "backward", "ceil", "clone", "cuda", "double", "empty", "evaluate", "flatten", "float", "floor",
    "forget", "forward", "get", "insert", "parameters", "remember", "remove", "renorm", "replace", "reset", "resize",
    "sample", "share", "size", "training", "type",
}  # fmt: skip
# What a class declares about itself. An object may override it, and that is no field.
_DECLARATIONS = {
    "arity", "index_fields", "kept_fields", "lua_name", "lua_version", "mode_group", "optional_gradInput",
    "parameter_names", "remembers_input", "scratch_fields", "shaped_gradOutput",
}  # fmt: skip


class StoredMethod(Composite):
    """A Lua function that a file holds in place of a method. It is kept, and calling it is an error."""

    def __init__(self, name: str, function: Function, owner: TorchObject) -> None:
        self.name, self.function, self.owner = name, function, owner

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        error = UnsupportedError(
            f"the file replaces {self.name} with a Lua function, which cannot run here. "
            f"`del layer.{self.name}` restores the class's own method"
        )
        raise self.owner.locate(error)


class TorchObject(Composite):
    """An object whose attributes are its Lua fields, also reachable as `object["name"]`.

    A field that is absent, or None, is Lua's nil. One whose name is a Python keyword or a Torch7 method's
    takes a trailing underscore as an attribute: `lambda_`, or a container's `size_`.
    """

    lua_name: ClassVar[str | None] = None
    """Set by `register`."""
    lua_version: ClassVar[int] = 1
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Fields that older files lack, with the values that their versions of nn implied."""
    kept_fields: ClassVar[tuple[str, ...]] = ()
    """Buffers that a forward pass fills for the backward pass."""
    scratch_fields: ClassVar[tuple[str, ...]] = ()
    """Buffers that only Lua uses. They are emptied by a cast and by `clearState`."""
    index_fields: ClassVar[tuple[str, ...]] = ()
    """Tensors that stay Long across a cast."""

    def __init_subclass__(cls) -> None:
        cls.lua_name = None  # a subclass is not its parent's Lua class

    def typename(self) -> str:
        """Lua's `torch.type(object)`."""
        return self.lua_name or type(self).__name__

    # Fields

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_helper(type(self), name) and not _is_code(value):
            vars(self).pop(name, None)
            self[name] = value
        else:
            object.__setattr__(self, name, value if isinstance(value, Tensor) else _as_field(value))

    def __delattr__(self, name: str) -> None:
        is_field = _is_helper(type(self), name) and name not in vars(self)
        object.__delattr__(self, f"{name}_" if is_field else name)

    def __getitem__(self, key: Any) -> Any:
        name = attribute_name(type(self), key)
        if name in vars(self):
            return vars(self)[name]
        if isinstance(name, str) and hasattr(self, name):
            return getattr(self, name)
        if isinstance(key, int) and hasattr(self, "get"):
            raise KeyError(f"{key}: brackets give a field. The first module is .get(1), or .modules[0]")
        raise KeyError(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, Function) and isinstance(key, str) and _is_method(type(self), key):
            vars(self)[key] = StoredMethod(key, value, self)
        else:
            vars(self)[attribute_name(type(self), key)] = _as_field(value)
            if _is_helper(type(self), key):
                share_name(type(self), key)

    def __contains__(self, key: Any) -> bool:
        return vars(self).get(attribute_name(type(self), key)) is not None

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(f"{self.typename()} is not iterable; fields() gives its fields")

    def fields(self) -> dict[Any, Any]:
        """The fields that are not nil, under Lua's names."""
        found = {}
        for name, value in vars(self).items():
            if isinstance(value, StoredMethod):
                found[name] = value.function
            elif isinstance(name, str) and name.endswith("_") and _is_taken(type(self), name[:-1]):
                found[name[:-1]] = value
            elif not (isinstance(name, str) and _is_taken(type(self), name)):
                found[name] = value
            elif not (_is_code(value) or name in _DECLARATIONS or name.startswith("__")):
                found[name] = value  # it hides a method, as it would in Lua
        return {name: value for name, value in found.items() if value is not None}

    def transient_fields(self) -> tuple[str, ...]:
        """The fields that are neither settings nor parameters."""
        return ("output", "gradInput", "shared", *self.kept_fields, *self.scratch_fields)

    def field_kind(self, name: Any, kind: Kind) -> Kind | None:
        """The type that a cast to `kind` gives the tensors in a field, or None to leave the field alone."""
        return kind_of("int64", kind.device) if name in self.index_fields else kind

    # Errors

    def label(self) -> str:
        return self.typename().removeprefix("nn.")

    def children(self) -> list[tuple[Any, Any]]:
        """The objects that this one runs, each with the key that names it in a path."""
        return [(name, value) for name, value in vars(self).items() if isinstance(value, TorchObject)]

    def locate(self, error: Any) -> Any:
        """Puts this object at the head of the error's path, unless it is there already."""
        inner = getattr(error, "_head", None)
        if inner != id(self):
            key = next((key for key, child in self.children() if id(child) == inner), None)
            error.path.insert(0, printable(self.label() + ("" if key is None else f"[{key}]")))
            error._head = id(self)
            error.leaves(self)
        return error

    # Files

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        """Whether saved fields are this class's, where several classes share one Lua name."""
        return True

    def restore(self, record: Record) -> None:
        """Takes the fields of a record. The objects in them may not have theirs yet."""
        for key, value in record.fields.items():
            self[key] = value

    def upgrade(self) -> Iterator[str]:
        """Brings restored fields up to date, and yields a note on each change that bears on the numbers."""
        for name, value in self.defaults.items():
            if name not in self:
                self[name] = value
                yield f"{name} is missing, so it is {str(value).lower()}"

    def to_record(self) -> Record:
        if self.lua_name is None:
            name = type(self).__name__
            raise FormatError(f'{name} has no Lua name to be saved under; decorate it with @nn.register("nn.{name}")')
        return Record(self.lua_name, self.lua_version, [Table(self.fields())])

    # Copies

    def clone(self: T) -> T:
        """A deep copy, in which whatever shared memory still does."""
        return self.__deepcopy__({})

    def __deepcopy__(self: T, memo: dict[int, Any]) -> T:
        return detached(borrowed_copy(self, memo))

    def __copy__(self: T) -> T:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _unpickled, pickled(self)

    def equals(self, other: object) -> bool:
        """Whether class, settings and parameters are the same, at every depth. `==` stays identity."""
        return equal(self, other)

    def __str__(self) -> str:
        return printable(self.typename())

    def __repr__(self) -> str:
        return str(self)


def _as_field(value: Any) -> Any:
    """An array as a tensor, and a NumPy scalar as Python's: it would widen a float tensor, and not be `False`."""
    if isinstance(value, np.generic):
        return value.item()
    return as_tensor(value) if is_array(value) else value


def _is_code(value: Any) -> bool:
    """Whether a value that is set in a method's place replaces the method. A module is callable, and a field."""
    return callable(value) and not isinstance(value, TorchObject)


def _unpickled(build: Any, arguments: tuple[Any, ...]) -> Any:
    """Another process has not yet seen the fields that are named like helpers."""
    root = build(*arguments)
    for value in walk(root):
        if isinstance(value, TorchObject):
            for name in value.fields():
                if _is_helper(type(value), name):
                    share_name(type(value), name)
    return root


def _is_method(cls: type, name: str) -> bool:
    return not name.startswith("__") and callable(getattr(cls, name, None))


def _kept_on_class(find: Callable[[type], frozenset[str]]) -> Callable[[type], frozenset[str]]:
    """As `functools.cache`, which would keep a Lua project's classes alive, and with them its models."""
    key = f"_{find.__name__}__"

    def names(cls: type) -> frozenset[str]:
        if key not in cls.__dict__:
            setattr(cls, key, find(cls))
        found: frozenset[str] = cls.__dict__[key]
        return found

    return names


@_kept_on_class
def _taken_names(cls: type) -> frozenset[str]:
    declared = [name for base in cls.__mro__ for name, hint in get_annotations(base).items() if "ClassVar" in str(hint)]
    bound = [name for name in dir(cls) if hasattr(type(getattr_static(cls, name)), "__get__")]
    return frozenset([*keyword.kwlist, *declared, *bound])


@_kept_on_class
def _helper_names(cls: type) -> frozenset[str]:
    """The taken names of a module or criterion that are not Torch7's, and so are free for a user's fields."""
    if not hasattr(cls, "forward"):
        return frozenset()
    names = _taken_names(cls) - TORCH7_METHODS - _DECLARATIONS
    return frozenset(
        name
        for name in names
        if name.islower() and not name.startswith("_") and hasattr(cls, name)
        if not isdatadescriptor(getattr_static(cls, name))
    )


def _is_helper(cls: type, name: Any) -> bool:
    return name in _helper_names(cls)


def _is_taken(cls: type, name: str) -> bool:
    """Whether a field of this name would hide part of the class, or clash with one that was renamed for that."""
    if name.startswith("__"):
        return name.endswith("__")
    return name.rstrip("_") in _taken_names(cls)


def attribute_name(cls: type, key: Any) -> Any:
    """The attribute under which an object of the class holds a Lua field."""
    return f"{key}_" if isinstance(key, str) and _is_taken(cls, key) else key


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

    Of several classes with one name, the latest that `claims` a file's fields is built.

    Args:
        name: Such as "pkg.Name". A bare `@register` means "nn." and the class's own name.
        *aliases: Further names, under which it is only loaded.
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
