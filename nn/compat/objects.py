"""PyTorch 0.4's objects, and their exchange with this package's.

Programs edit those objects freely, so they are plain: attributes, lists and PyTorch tensors. To run a method, modules
of this package are set up on the same memory, and what the method changed is carried back.
"""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, ClassVar, TypeVar

from nn import core
from nn.compat.conventions import POSITIONS, RENAMED, count_from_zero, shifted
from nn.core.objects import TORCH7_METHODS, attribute_name, class_for
from nn.errors import Error, UnsupportedError, printable
from nn.graph.node import NodeData
from nn.io.extras import required
from nn.t7 import Record, Table
from nn.t7.traverse import tuple_like
from nn.torch import LongStorage, Storage, Tensor, as_tensor
from nn.torch.types import KINDS, is_number, kind_of

T = TypeVar("T", bound="LuaObject")

_PARAMETERS = ("weight", "bias", "gradWeight", "gradBias")
_RUNS = (
    "forward", "backward", "backwardUpdate", "updateOutput", "updateGradInput", "accGradParameters",
    "accUpdateGradParameters",
)  # fmt: skip
_LUA_TYPES = {
    f"torch.cuda.{kind.on('cpu').name}Tensor": kind.tensor_name for kind in KINDS.values() if kind.device == "cuda"
}
_PYTORCH_TYPES = {lua: name for name, lua in _LUA_TYPES.items()}


class T7ReaderException(Error):
    """A file holds an object of an unknown class.

    Args:
        message: Names the class.
    """


class hashable_uniq_dict(Table):
    """A Lua table. Its keys are also attributes, and an attribute that it lacks is None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class _NodeData(hashable_uniq_dict):
    """The table of an nngraph node, which has a class of its own among our values."""


class LuaObject:
    """An object of a Lua class. Its attributes are its fields, and it has the Torch7 methods of our class for it."""

    __slots__ = ("__dict__", "__weakref__", "_blank")
    _blank: Any
    """Our object without its fields, or the record of a class that we lack."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_blank":
            raise AttributeError(name)
        declared = getattr(type(self._blank), name, ())
        if callable(declared) and (name in TORCH7_METHODS or not name.islower()):
            return partial(self._call, name)
        if is_number(declared) or declared is None or isinstance(declared, bool):  # how a field reads when it is nil
            is_common = hasattr(core.Module, name)
            if not is_common or (name in _PARAMETERS and not vars(self).keys().isdisjoint(("weight", "running_mean"))):
                return declared
        return self._absent(name)

    def _absent(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _call(self, name: str, /, *arguments: Any, **named: Any) -> Any:
        exchange = Exchange()
        ours = exchange.to_ours(self)
        copies: dict[Any, Any] = {}
        if name in _RUNS:
            count_from_zero(ours)
            arguments = _lent(arguments, copies)
        result = getattr(ours, name)(*exchange.to_ours(arguments), **exchange.to_ours(named))
        for given, lent in copies.items():
            if not given.equal(lent) and not given.isnan().any():  # a layer worked in place
                given.detach().copy_(lent)
        return exchange.to_legacy((ours, result))[1]

    def get(self, index: int) -> Any:
        """The module at a position, counted from 0."""
        return self.modules[index]

    def insert(self, module: LuaObject, index: int) -> None:
        """Puts a module before a position, counted from 0."""
        self.modules.insert(index, module)

    def remove(self, index: int = -1) -> None:
        """Takes out the module at a position, counted from 0."""
        del self.modules[index]

    def parameters(self) -> tuple[list[Any], list[Any]] | None:
        """The parameters and their gradients, or None if there are none."""
        weights, gradients = self._call("parameters")
        return (weights, gradients) if weights else None

    def flattenParameters(self) -> Any:
        """Lua's `getParameters`."""
        return self._call("getParameters") if self.parameters() else None

    def listModules(self) -> list[Any]:
        """This module and each one inside it."""
        return [self, *(inner for module in vars(self).get("modules") or () for inner in module.listModules())]

    def findModules(self, cls: builtins.type[Any], container: Any = None) -> tuple[list[Any], list[Any]]:
        """The modules of a class of `nn.compat.legacy`, and the container of each."""
        found, containers = ([self], [container]) if isinstance(self, cls) else ([], [])
        for module in vars(self).get("modules") or ():
            inner, holders = module.findModules(cls, self)
            found, containers = found + inner, containers + holders
        return found, containers

    def apply(self, callback: Callable[[Any], Any]) -> None:
        """Calls a function on this module and on each one inside it."""
        callback(self)
        for module in vars(self).get("modules") or ():
            module.apply(callback)

    def replace(self, callback: Callable[[Any], Any]) -> Any:
        """Puts `callback(module)` in the place of every module inside, and returns it for this one."""
        if "forwardnodes" in vars(self):
            raise UnsupportedError("a graph's modules are held by its nodes; set node.data.module in forwardnodes")
        result = callback(self)
        for place, module in enumerate(vars(self).get("modules") or ()):
            self.modules[place] = module.replace(callback)
        return result

    def type(self, type: Any = None, tensorCache: Any = None) -> Any:
        """The tensor type's name, or with one of PyTorch's given, this object after a cast to it."""
        if type is None:
            name = self._call("type")
            return _PYTORCH_TYPES.get(name, name)
        name = type if isinstance(type, str) else f"{type.__module__}.{type.__name__}"
        return self._call("type", _LUA_TYPES.get(name, name))

    def __repr__(self) -> str:
        text = str(Exchange().to_ours(self))
        return re.sub(r"(?<=-> )\((\d+)\)(?= ->)|\((\d+)\)(?=: )", lambda at: f"({int(at[1] or at[2]) - 1})", text)


class TorchObject(LuaObject):
    """An object of a class that PyTorch 0.4 lacked. A field that it lacks is None. If this package can, it runs."""

    @property
    def _typename(self) -> str:
        return str(self._blank.name if isinstance(self._blank, Record) else self._blank.typename())

    @property
    def _obj(self) -> hashable_uniq_dict:
        if not isinstance(self.__dict__, hashable_uniq_dict):  # the table itself, so that writes reach the object
            self.__dict__ = hashable_uniq_dict(self.__dict__)
        return self.__dict__

    def torch_typename(self) -> str:
        """The Lua name of its class."""
        return self._typename

    def _absent(self, name: str) -> Any:
        return None

    def __getitem__(self, key: Any) -> Any:
        return vars(self).get(key)

    __iter__ = None  # or Python would ask for items without end


class _LegacyClass(type):
    def __repr__(cls) -> str:  # programs look for such text as "nn.Linear.Linear" in `str(type(module))`
        return f"<class 'torch.legacy.nn.{cls.__name__}.{cls.__name__}'>"


class Builtin(LuaObject, metaclass=_LegacyClass):
    """An object of a class of `torch.legacy.nn`."""

    classes: ClassVar[dict[str, builtins.type[Builtin]]] = {}
    """By Lua's name."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ != "nn.compat.legacy":
            raise UnsupportedError(f"{cls.__name__}: a legacy class cannot be subclassed; subclass nn.Module instead")
        Builtin.classes[f"nn.{cls.__name__}"] = cls

    def __init__(self, *arguments: Any, **named: Any) -> None:
        name, exchange = type(self).__name__, Exchange()
        ours: Any = class_for(f"nn.{name}", {})
        given, named = list(exchange.to_ours(arguments)), exchange.to_ours(named)
        count = len(given) if name == "Transpose" else len(POSITIONS.get(name, ()))
        is_led_by_positions = name not in ("LookupTable", "Padding", "Replicate")
        if count and (named or (not is_led_by_positions and (name != "LookupTable" or len(given) > 2))):
            raise UnsupportedError(f"{name} cannot be made with these arguments; make it with nn.{name}, and save it")
        if is_led_by_positions:
            given[:count] = shifted(given[:count], 1)
        made = ours(*given, **named).float()
        self._blank = _without_fields(made)
        exchange.pair(made, self)
        exchange.to_legacy(made)


def _lent(value: Any, copies: dict[Any, Any]) -> Any:
    """Arguments with copies for tensors, since one that NumPy has viewed cannot grow, and programs resize theirs."""
    if isinstance(value, (list, tuple)):
        return [_lent(item, copies) for item in value]
    return copies.setdefault(value, value.detach().clone()) if hasattr(type(value), "detach") else value


def _without_fields(ours: Any) -> Any:
    if isinstance(ours, Record):
        return ours
    blank = copy(ours)
    for name in ours.fields():
        vars(blank).pop(name if name in vars(blank) else attribute_name(type(ours), name))
    return blank


def _with_slots_of(source: Any, target: Any) -> Any:
    """Slots hold what a layer remembers of a forward pass beside its fields, and a copy leaves them out."""
    for name in {name for cls in type(source).__mro__ for name in vars(cls).get("__slots__", ())}:
        if hasattr(source, name):
            object.__setattr__(target, name, getattr(source, name))
    return target


class Exchange:
    """Converts values to ours and then back. Memory is shared, and what comes back is the object that went in."""

    def __init__(self, *, lists: bool = True, ints: bool = True) -> None:
        self._torch = required("torch", "nn.compat")
        self._lists, self._ints = lists, ints
        self._made: dict[int, tuple[Any, Any]] = {}  # by a value's id: the value, kept alive, and its conversion
        self._originals: dict[int, Any] = {}  # by the id of one of ours
        self._storages: dict[tuple[int, Any], Storage] = {}
        self._vectors: dict[Storage, tuple[Any, Any]] = {}  # its memory, and PyTorch's view of that
        self._unfilled: list[Callable[[], None]] = []  # a queue, since nngraph nests too deeply for recursion

    def pair(self, ours: Any, legacy: Any) -> None:
        self._originals[id(ours)] = legacy

    def to_ours(self, value: Any) -> Any:
        return self._filled(self._ours(value))

    def to_legacy(self, value: Any) -> Any:
        return self._filled(self._legacy(value, is_data=True))

    def _filled(self, result: Any) -> Any:
        while self._unfilled:
            self._unfilled.pop()()
        return result

    # To ours

    def _ours(self, value: Any) -> Any:
        if isinstance(value, self._torch.Size):
            return LongStorage(list(value))
        if isinstance(value, tuple):
            return tuple_like(value, map(self._ours, value))
        if not isinstance(value, (list, dict, LuaObject, self._torch.Tensor)):
            return value
        if id(value) not in self._made:
            ours: Any
            if isinstance(value, self._torch.Tensor):
                ours = self._our_tensor(value)
            else:
                ours = self._empty_ours(value)
                self._unfilled.append(partial(self._fill_ours, ours, value))
            self._made[id(value)] = value, ours
            self.pair(ours, value)
        return self._made[id(value)][1]

    def _empty_ours(self, legacy: Any) -> Any:
        if isinstance(legacy, dict):
            return NodeData() if isinstance(legacy, _NodeData) else Table()
        return [] if isinstance(legacy, list) else _with_slots_of(legacy._blank, copy(legacy._blank))

    def _fill_ours(self, ours: Any, legacy: Any) -> None:
        if isinstance(legacy, list):
            ours.extend(map(self._ours, legacy))
        elif isinstance(legacy, dict):
            ours.update({self._ours(key): self._ours(value) for key, value in legacy.items()})
        elif not isinstance(ours, Record):
            name = type(legacy).__name__
            lua_names = {theirs: lua for lua, theirs in RENAMED.get(name, {}).items()}
            for key, value in vars(legacy).items():
                if key in _RUNS and callable(value):
                    raise UnsupportedError(f"{printable(ours.typename())}: its {key} was replaced, and would not run")
                key = lua_names.get(key, key)
                ours[key] = self._ours(shifted(value, 1, key) if key in POSITIONS.get(name, ()) else value)

    def _our_tensor(self, tensor: Any) -> Tensor:
        if not tensor.numel():
            return kind_of(str(tensor.dtype).removeprefix("torch."), "cuda" if tensor.is_cuda else "cpu").tensor()
        key = tensor.untyped_storage().data_ptr(), tensor.dtype
        if key not in self._storages:
            vector = tensor.new_empty(0).set_(tensor.untyped_storage())
            storage = self._storages[key] = as_tensor(vector).layout()[0]
            self._vectors[storage] = storage.memory(), vector
        storage = self._storages[key]
        return storage.kind.tensor.over(
            storage, tensor.storage_offset(), tuple(tensor.shape) or (1,), tensor.stride() or (1,)
        )

    # To PyTorch's

    def _legacy(self, value: Any, *, is_data: bool = False) -> Any:
        """`is_data` holds outside every object, where the reader's heuristics can be switched off."""
        if isinstance(value, Storage):
            return self._torch.Size(value.totable()) if isinstance(value, LongStorage) else self._vector(value)
        if isinstance(value, tuple):
            return tuple_like(value, map(self._legacy, value))
        if not isinstance(value, (list, dict, Tensor, Record, core.TorchObject)):
            return float(value) if is_data and not self._ints and is_number(value) else value
        if id(value) not in self._made:
            legacy = self._originals.get(id(value))
            if isinstance(value, Tensor):
                legacy = self._legacy_tensor(value, legacy)
            else:
                legacy = self._empty_legacy(value, is_data) if legacy is None else legacy
                self._unfilled.append(partial(self._fill_legacy, legacy, value, is_data))
            self._made[id(value)] = value, legacy
        return self._made[id(value)][1]

    def _empty_legacy(self, ours: Any, is_data: bool) -> Any:
        if isinstance(ours, NodeData):
            return _NodeData()
        if isinstance(ours, (list, dict)):
            return [] if isinstance(ours, list) and (self._lists or not is_data) else hashable_uniq_dict()
        is_known = not isinstance(ours, (Record, core.UnknownModule))
        legacy = object.__new__(Builtin.classes.get(ours.typename(), TorchObject) if is_known else TorchObject)
        legacy._blank = _without_fields(ours)
        return legacy

    def _fill_legacy(self, legacy: Any, ours: Any, is_data: bool) -> None:
        convert = partial(self._legacy, is_data=is_data)
        if isinstance(legacy, list):
            legacy[:] = map(convert, ours)
            return
        if isinstance(legacy, dict):
            pairs = enumerate(ours, 1) if isinstance(ours, list) else ours.items()
            content, entries = legacy, {convert(key): convert(value) for key, value in pairs}
        else:
            name, fields = type(legacy).__name__, ours.fields if isinstance(ours, Record) else ours.fields()
            _with_slots_of(ours, legacy._blank)
            content, renamed = vars(legacy), RENAMED.get(name, {})
            entries = {key: None for key, value in content.items() if value is None}
            for key, value in fields.items():
                value = shifted(value, -1, key) if key in POSITIONS.get(name, ()) else value
                entries[renamed.get(key, key)] = self._legacy(value)
        content.clear()
        content.update(entries)

    def _vector(self, storage: Storage) -> Any:
        if storage not in self._vectors or self._vectors[storage][0] is not storage.memory():
            vector = self._torch.from_dlpack(storage.export())
            self._vectors[storage] = storage.memory(), vector
        return self._vectors[storage][1]

    def _legacy_tensor(self, tensor: Tensor, original: Any) -> Any:
        storage, offset, shape, strides = tensor.layout()
        if not shape:
            return self._torch.empty(0, dtype=getattr(self._torch, tensor.dtype.name), device=tensor.kind.device)
        view = self._vector(storage).as_strided(shape, strides, offset)
        return original if original is not None and original.is_set_to(view) else view
