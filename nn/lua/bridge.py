"""Carries values, calls and errors between Python and an embedded Lua.

lupa is never given a Python object but the one dispatcher, since it can mistake one for another. A value crosses as:

- nil, a boolean or a number: itself.
- a string: a quote and its bytes.
- anything of Python's: a token such as `table#12`, for which Lua makes a proxy. A plain Lua table moves to Python.
- anything else of Lua's, such as a function: a closure that returns it.
"""

from __future__ import annotations

import re
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from itertools import count
from typing import Any, NoReturn

import numpy as np

from nn.core.calls import UNFORESEEN
from nn.core.copies import borrowed_copy, detached
from nn.core.objects import StoredMethod, TorchObject
from nn.errors import Error, ExportError, FormatError, UnsupportedError, missing_package, printable
from nn.lua import tables
from nn.ops.dispatch import RECORDER
from nn.ops.sizes import Symbolic
from nn.t7 import BooleanKey, Function, Record, Table
from nn.torch import Storage, Tensor, as_tensor
from nn.torch.layout import is_array
from nn.torch.types import TRACER
from nn.trace import Cell, Placeholder
from nn.trace.ported import Tracer

# Lua's collector cannot see what a proxy keeps alive, so it is run after this many bytes or values have crossed.
_BYTES_PER_COLLECTION = 32 << 20
_VALUES_PER_COLLECTION = 2000
_WHILE_DECODING = (b"describe_class", b"pause")  # services that may be called before a token has its proxy
_PLAIN = frozenset([int, float, bool, type(None)])
_QUOTE = ord("'")


class LuaError(Error):
    """A project's Lua code failed, or could not be found.

    Args:
        message: What went wrong, after the file and line.
    """


class Copying(partial[Any]):
    """A function that only reads the tables it is given, which therefore stay in Lua."""


class Array(list[Any]):
    """A list that reaches Lua as a table of its own, rather than as a proxy."""


class LuaValue:
    """A Lua function, or a table with a metatable, such as a class. Call it, or index it with brackets.

    Args:
        bridge: The Lua state that holds it. Only a `Project` makes these.
        closure: A Lua function that returns the value.
    """

    def __init__(self, bridge: Bridge, closure: Any) -> None:
        self._bridge, self._closure = bridge, closure

    def __call__(self, *arguments: Any) -> Any:
        """Gives None for no result, and a tuple for several."""
        results = self._bridge.call(self, *arguments)
        return tuple(results) if len(results) > 1 else next(iter(results), None)

    def __getitem__(self, key: Any) -> Any:
        return self._bridge.exports["index"](self, key)

    def __repr__(self) -> str:
        return f"<Lua {self._bridge.exports['type'](self)}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """As in Torch7, a copy of a closure refers to the copies of the modules and tensors that it captured."""

        def copied(value: Any) -> Any:
            return memo[id(value)] if id(value) in memo else detached(borrowed_copy(value, memo))

        return self._bridge.exports["rebound"](self, copied)

    def __reduce__(self) -> NoReturn:
        self.to_record()

    def to_record(self) -> NoReturn:
        raise FormatError(f"a {repr(self)[1:-1]} that was made by a project's code cannot be saved; remove the field")


class Bridge:
    """One Lua state.

    Args:
        services: The functions that the bridge's Lua calls by name.
        class_number: Gives the number by which Lua knows a value's class, or None if it has none.
    """

    def __init__(self, services: dict[str, Callable[..., Any]], class_number: Callable[[Any], int | None]) -> None:
        try:
            from lupa import lua52
        except ImportError as error:
            raise missing_package("lupa", "lua", "Running a project's Lua") from error
        self.lua = lua52.LuaRuntime(
            encoding=None, register_eval=False, register_builtins=False, unpack_returned_tuples=True
        )
        self.lock = threading.RLock()
        self.around: Callable[[Callable[[], Any]], Any] = lambda run: run()
        """Runs each outermost call into Lua."""
        self._lua_type, self._lupa_error, self._class_number = lua52.lua_type, lua52.LuaError, class_number
        self._values: dict[bytes, Any] = {}
        self._tokens: dict[int, bytes] = {}
        self._serial = count()
        self._bytes, self._most_values, self._depth = 0, _VALUES_PER_COLLECTION, 0
        self._failure: BaseException | None = None
        own: dict[str, Callable[..., Any]] = {
            "get": self._get,
            "set": tables.put,
            "keys": lambda holder: Array(tables.keys(holder)),
            "next_key": tables.next_key,
            "length": tables.length,
            "new_table": lambda is_sequence: [] if is_sequence else Table(),
            "make_mapping": self._make_mapping,
            "address": id,
            "describe": _describe,
            "is_recorded": lambda value: isinstance(value, Cell),
            "pause": lambda: None,
        }
        self._services = {name.encode(): service for name, service in (own | services).items()}
        self.exports: dict[str, LuaValue] = {}
        """The functions that the bridge's Lua offers."""

    def start(self) -> None:
        dispatch = weakref.WeakMethod(self._dispatch)  # Python's collector cannot see a cycle that passes through Lua
        self._host = lambda *arguments: dispatch()(*arguments)  # type: ignore[misc]
        shared, self._enter, self._collect = self._run_script("bridge", self._host)
        self.environment, torch = self.lua.table(), self.lua.table()
        for script in "classes", "globals", "methods":
            self._run_script(script, shared, self.environment, torch)
        enclose = self.lua.eval("function(value) return function() return value end end")
        self.exports = {
            name.decode(): LuaValue(self, enclose(function)) for name, function in shared[b"exports"].items()
        }

    def _run_script(self, name: str, *arguments: Any) -> Any:
        source = (files("nn.lua") / f"{name}.lua").read_bytes()
        return self.lua.globals()[b"load"](source, f"={name}.lua".encode())(*arguments)

    # Values

    def _encode(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, str):
            return b"'" + value.encode("utf-8", "surrogateescape")
        if isinstance(value, (Tensor, Storage)):
            if RECORDER.get() is None:
                self._bytes += _size_in_bytes(value)
        elif (token := self._tokens.get(id(value))) is not None:
            return token
        elif isinstance(value, LuaValue) and value._bridge is self:
            return value._closure
        elif isinstance(value, Array):
            return self.lua.table(*map(self._encode, value))
        elif isinstance(value, bytes):
            return b"'" + value
        elif (simpler := _simplified(value)) is not value:
            return self._encode(simpler)
        return self._tokens.get(id(value)) or self._new_token(value)

    def _new_token(self, value: Any) -> bytes:
        tag: object = self._class_number(value)
        if tag is None:
            if isinstance(value, (list, tuple, dict)):
                tag = "table"
            elif isinstance(value, Copying):
                tag = "copying"
            else:
                tag = "function" if callable(value) or isinstance(value, Function) else "inert"
        token = self._tokens[id(value)] = f"{tag}#{next(self._serial)}".encode()
        self._values[token] = value
        return token

    def _decode(self, value: Any) -> Any:
        if type(value) is bytes:
            return value[1:].decode("utf-8", "surrogateescape") if value[0] == _QUOTE else self._values[value]
        if type(value) in _PLAIN:
            return value
        if self._lua_type(value) == "function":
            return LuaValue(self, value)
        return tables.from_entries({self._decode(key): self._decode(item) for key, item in value.items()})

    def _get(self, holder: Any, key: Any) -> tuple[Any]:
        value = tables.get(holder, key)
        if type(value) is LuaValue and RECORDER.get() is not None:
            self.exports["rebound"](value, _refuse_captured)
        return (value,)

    def _make_mapping(self, name: str, holder: Any) -> None:
        """Puts a mapping in the place of a list, which Lua has given a key that no list can have."""
        token = name.encode()
        if isinstance(self._values[token], Table):
            return
        old, unheld = self._values.pop(token), [None]
        new = self._values[token] = Table((key, tables.get(old, key)) for key in tables.keys(old))
        self._tokens[id(new)] = self._tokens.pop(id(old))
        tables.replace(holder, old, new)
        if sys.getrefcount(old) > sys.getrefcount(unheld):
            tables.replace_everywhere(old, new)

    def held(self) -> list[Any]:
        """The values that Lua may still use."""
        return list(self._values.values())

    def _is_collection_due(self) -> bool:
        return self._bytes > _BYTES_PER_COLLECTION or len(self._values) > self._most_values

    def _free_unused(self) -> None:
        """Every token that has been given out must have its proxy by now."""
        live = set(self._collect().split())
        for token in self._values.keys() - live:
            del self._tokens[id(self._values.pop(token))]
        self._bytes, self._most_values = 0, 2 * len(live) + _VALUES_PER_COLLECTION

    # Calls

    def _dispatch(self, target: bytes, *encoded: Any) -> tuple[Any, ...]:
        """Lua's one way into Python. It gives true and the results, or false, a message and whether that is fatal."""
        try:
            function = self._services.get(target) or self._values[target]
            arguments = list(map(self._decode, encoded))
            if self._is_collection_due() and target not in _WHILE_DECODING:
                self._free_unused()
            if type(function) is Function:
                raise UnsupportedError("calls a function that the file holds as bytecode, which is never run")
            result = function(*arguments)
            if type(result) is tuple:
                return True, *map(self._encode, result)
            return True, self._encode(result)
        except BaseException as error:
            self._failure = error
            # While recording, an error may be the recording's own, and must not send the code down another path.
            is_fatal = not isinstance(error, (Error, *UNFORESEEN)) or RECORDER.get() is not None
            return False, str(error).encode("utf-8", "replace"), is_fatal or isinstance(error, UnsupportedError)

    def call(self, function: LuaValue, *arguments: Any) -> list[Any]:
        """The results of a Lua function."""
        with self.lock:
            self._depth += 1
            try:
                run = partial(self._call, function, arguments)
                results: list[Any] = self.around(run) if self._depth == 1 else run()
                return results
            finally:
                self._depth -= 1
                if not self._depth and RECORDER.get() is not None:
                    self._call(self.exports["drop_recorded"], ())

    def _call(self, function: LuaValue, arguments: tuple[Any, ...]) -> list[Any]:
        try:
            if self._is_collection_due():
                self._free_unused()
            returned = self._enter(function._closure, *map(self._encode, arguments))
        except self._lupa_error as error:  # Ctrl-C came, or the stack ran out, in the bridge's own Lua
            failure, self._failure = self._failure, None
            raise failure or LuaError(str(error).partition("\n")[0]) from None
        if returned is True:
            return []
        if not returned[0]:
            self._raise(*returned[1:])
        return list(map(self._decode, returned[1:]))

    def _raise(self, problem: bytes, is_pythons: bool, location: bytes | None) -> NoReturn:
        failure, self._failure = self._failure, None
        where = f"{printable(location.decode('utf-8', 'replace'))}: " if location else ""
        kind = LuaError if RECORDER.get() is None else ExportError
        if failure is None or not is_pythons:
            text = "\n".join(map(printable, problem.decode("utf-8", "replace").splitlines()))
            if re.search(r"global '(os|io|debug|ffi|load|loadstring|loadfile)'", text):
                text += ". A project's code is not given os, io, debug, ffi or load"
            raise kind(text if _is_located(text) else where + text)
        if isinstance(failure, Error):
            if not _is_located(failure.message):
                failure.message = where + failure.message
        elif isinstance(failure, UNFORESEEN) and not isinstance(failure, RecursionError):
            raise kind(f"{where}{type(failure).__name__}: {failure}") from failure
        raise failure


def _is_located(message: str) -> bool:
    file, found, _ = message.partition(".lua:")
    return bool(found) and file not in ("bridge", "classes", "globals", "methods")


def _size_in_bytes(value: Tensor | Storage) -> int:
    return (value.nElement() if isinstance(value, Tensor) else value.size()) * value.kind.dtype.itemsize


def _simplified(value: Any) -> Any:
    """What Lua sees in the place of a value that it has no notion of."""
    if isinstance(value, Placeholder):
        if isinstance(tracer := TRACER.get(), Tracer):
            return tracer.plain_number(value)
        raise ExportError("takes a number out of a tensor, so what follows depends on the data")
    if isinstance(value, Symbolic):  # Lua compares and counts with it, so the recording holds for this size alone
        return int(value)  # type: ignore[call-overload]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, BooleanKey):
        return bool(value)
    if isinstance(value, StoredMethod):
        return value.function
    return as_tensor(value) if is_array(value) else value


def _refuse_captured(value: Any) -> Any:
    """A recording runs on a stand-in of the model, and a closure would reach past that."""
    if isinstance(value, (TorchObject, Tensor)):
        raise ExportError("a field holds a function that has captured a module or a tensor; make it a method")
    return value


def _describe(value: Any) -> str:
    if isinstance(value, Record):
        return f"an object of the class {value.name}, which no named file defines"
    return f"a Python {type(value).__name__}"
