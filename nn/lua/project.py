"""One project's Lua: its files, run on demand in a state of their own."""

from __future__ import annotations

import logging
import operator
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from nn import torch
from nn.core import Criterion, Module
from nn.core.objects import OWN_CLASSES
from nn.errors import Error, printable
from nn.lua import library
from nn.lua.bridge import Bridge, LuaError, LuaValue
from nn.lua.classes import Classes
from nn.lua.sources import Sources, read_source
from nn.t7.encoding import OWN_LAYOUTS, Items

FilePath: TypeAlias = "str | os.PathLike[str]"
Paths: TypeAlias = "FilePath | Iterable[FilePath]"

_LOG = logging.getLogger("nn.lua")
_LIVE: WeakValueDictionary[str, Project] = WeakValueDictionary()


class Project:
    """An embedded Lua whose `torch`, `nn` and `nngraph` are this package, with a project's files to run in it.

    Its classes, globals, patches and default tensor type are its own. `project["name"]` reads or sets a global, and
    takes a dotted name such as "nn.MyLayer". `nn.load(path, lua=project)` builds a file's modules from its classes.

    Args:
        paths: Folders, in which classes are looked for and `require` searches, and files, which run now, in order.
    """

    def __init__(self, paths: Paths = ()) -> None:
        self.files: list[Path] = []
        """The files that have run, in the order in which they began."""
        self._sources = Sources([paths] if isinstance(paths, (str, os.PathLike)) else paths)
        self._classes = Classes(self)
        self._by_name: dict[str, Path] = {}
        self._running: list[Path] = []
        self._unusable: set[str] = set()
        self._default_type: str | None = None
        self._key = uuid.uuid4().hex
        _LIVE[self._key] = self
        services: dict[str, Callable[..., Any]] = {
            "find_class": self._find_class,
            "find_member": self._find_member,
            "require": self._require,
            "run_file": self._run_named,
            "get_item": operator.getitem,
            "set_item": operator.setitem,
            "print": _print,
        }
        self._bridge = self._classes.bridge = Bridge(services | self._classes.services(), self._classes.number_of)
        self._bridge.around = self._in_scope
        self._bridge.start()
        for file in list(self._sources.files):
            self._run_once(file)

    def __getitem__(self, name: str) -> Any:
        value = self._bridge.exports["get_global"](name)
        if value is None:
            raise KeyError(f"the project's Lua has no global {name}")
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        self._bridge.exports["set_global"](name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._key, [str(path) for path in (*self._sources.folders, *self._sources.files)])

    def run(self, file: FilePath, *arguments: Any) -> Any:
        """Runs a file, and gives what it returns: None for nothing, and a tuple for several values.

        Args:
            file: The path of a Lua source file.
            *arguments: What the file sees as `...`.
        """
        return self._run(self._sources.add(file), *arguments)

    # Running files

    def _run(self, path: Path, *arguments: Any) -> Any:
        name, source = self._name_of(path), read_source(path)
        if path not in self.files:
            _LOG.info("running %s", path)
            self.files.append(path)
        self._running.append(path)
        try:
            result = self._bridge.exports["run"](name, source, *arguments)
        except BaseException:
            self.files = [file for file in self.files if file != path]
            raise
        finally:
            self._running.pop()
        self._classes.refresh()
        return result

    def _name_of(self, path: Path) -> str:
        name = self._sources.name_of(path)
        if self._by_name.setdefault(name, path) != path:  # two folders of one name
            name = str(path)
            self._by_name[name] = path
        return name

    def _run_once(self, path: Path | None, *arguments: Any) -> None:
        if path and path not in self.files:
            self._run(path, *arguments)

    def _caller(self, name: str | None) -> Path | None:
        """The file that made a call. A tail call leaves no trace, and then it is the one being run."""
        return self._by_name[name] if name else next(reversed(self._running), None)

    def _require(self, name: str, caller: str | None) -> tuple[str | None, bool, bool]:
        """The file that has run, or else whether the package is built in, and whether Torch7 could load it here."""
        is_stock = name in ("torch", "nn", "nngraph")
        is_built_in = name in library.PACKAGES  # then models/rnn.lua does not hide it from its neighbours
        path = None if is_stock else self._sources.module(name, None if is_built_in else self._caller(caller))
        self._run_once(path, name)
        is_usable = is_built_in and (name not in ("cunn", "cudnn") or library.has_gpu())
        return self._name_of(path) if path else None, is_built_in, is_usable

    def _run_named(self, relative: str, caller: str | None) -> str:
        for near in self._caller(caller), self._caller(None):
            if path := self._sources.find(relative, near, near_first=True):
                self._run(path)
                return self._name_of(path)
        raise LuaError(f"{printable(relative)} is not a file inside the named folders")

    # What Lua's names stand for

    def _class(self, name: str, built_in: type | None) -> type | None:
        """The project's class, after running its file if need be, or else the built-in one."""
        if name in self._classes.defined:
            return self._classes.defined[name]
        outlines = self._sources.classes.get(name)
        if not outlines or (built_in and self._sources.is_ported(name)):
            return built_in
        if any(outline.path in self._running for outline in outlines):
            return None  # it may be asking whether it still has to define the class
        self._run_once(self._sources.class_file(name))
        return self._classes.defined.get(name, built_in)

    def _find_class(self, name: str) -> int | None:
        cls = self._class(name, library.find_class(name))
        return None if cls is None else self._classes.number(cls)

    def _find_member(self, name: str) -> Any:
        """A function or a table, True for a namespace, or the name to require."""
        if name == "torch.load":
            return self._load
        if name == "torch.setdefaulttensortype":
            return self._set_default_type
        if name in library.NAMESPACES or any(known.startswith(f"{name}.") for known in self._sources.classes):
            return True
        if "." not in name:
            self._run_once(self._sources.function_file(name))
        elif name.partition(".")[0] not in library.PACKAGES:
            return self._sources.member(name, self._running)
        return library.find_member(name)

    def _load(self, relative: str, *options: Any) -> Any:
        path = self._sources.find(relative) or self._sources.find(os.path.abspath(relative))
        if path is None:
            raise LuaError(f"torch.load reads only files inside the named folders, and {printable(relative)} is none")
        return torch.load(path, *options)

    def _set_default_type(self, name: str) -> None:
        torch.setdefaulttensortype(library.available_type(name))
        self._default_type = torch.getdefaulttensortype()

    # Files of models

    def class_for(self, name: str, built_in: type | None) -> type | None:
        """The class to build for a name in a file: the project's own, or else the built-in one with its patches.

        Args:
            name: The Lua class's name.
            built_in: The class that would be built without the project.
        """
        if name in self._unusable:
            return built_in
        with self._bridge.lock:
            try:
                cls = self._class(name, built_in)
            except Error:
                if any(outline.classes[name] for outline in self._sources.classes[name]):
                    raise
                self._unusable.add(name)  # without a parent it is no module, but the like of a data loader
                return built_in
            return cls and self._classes.current(cls)

    def _layout(self, name: str, version: int) -> Items | None:
        cls: Any = self.class_for(name, library.find_class(name))
        return self._classes.layout(cls, version) if cls and cls.restore.__module__ == "lua" else None

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Files that are read meanwhile are built from this project's classes."""
        classes, layouts = OWN_CLASSES.set(self.class_for), OWN_LAYOUTS.set(self._layout)
        try:
            yield
        finally:
            OWN_CLASSES.reset(classes)
            OWN_LAYOUTS.reset(layouts)

    def _in_scope(self, run: Callable[[], Any]) -> Any:
        outside = torch.getdefaulttensortype()
        try:
            if self._default_type:
                torch.setdefaulttensortype(self._default_type)
            with self.reading():
                return run()
        finally:
            if self._default_type:
                torch.setdefaulttensortype(outside)


def _unpickled(key: str, paths: list[str]) -> Project:
    project = _LIVE.get(key) or Project(paths)
    return _LIVE.setdefault(key, project)


def _print(text: str) -> None:
    """To standard error, which leaves a command's own output as it was."""
    print(*(printable(line.expandtabs()) for line in text.split("\n")), sep="\n", file=sys.stderr)


def as_project(lua: Project | Paths) -> Project:
    return lua if isinstance(lua, Project) else Project(lua)


def build(
    file: FilePath,
    *arguments: Any,
    function: str | None = None,
    globals: Mapping[str, Any] | None = None,
    lua: Project | Paths | None = None,
) -> Module | Criterion:
    """Runs a model definition, and gives its module. After `nn.torch.manualSeed` the weights are Torch7's.

    The module is what the file returns, or what the function that it returns gives, or else its global `model`.

    Args:
        file: The path of the Lua file.
        *arguments: The function's arguments. A dict stands for a table of options.
        function: The function to call: a member of the table that the file returns, or a global.
        globals: Globals to set first, such as `{"opt": {"depth": 20}}`.
        lua: The project, as for `nn.load`. By default it is the file's folder.
    """
    project = as_project(Path(file).parent if lua is None else lua)
    for name, value in (globals or {}).items():
        project[name] = value
    made = _first(project.run(file, *arguments))
    if function is not None:
        made = _member(made, function) or project._bridge.exports["get_global"](function)
        if not isinstance(made, LuaValue):
            raise LuaError(f"{file} defines no function {function}")
    if isinstance(made, LuaValue):
        made = _first(made(*arguments))
    for found in made, _member(made, "model"), project._bridge.exports["get_global"]("model"):
        if isinstance(found, (Module, Criterion)):
            return found
    listed = ", ".join(printable(str(name)) for name in made) if isinstance(made, dict) else ""
    raise LuaError(f"{file} gives no module. Name the function that builds it{f', among: {listed}' if listed else ''}")


def _first(results: Any) -> Any:
    return results[0] if isinstance(results, tuple) else results


def _member(table: Any, name: str) -> Any:
    return table.get(name) if isinstance(table, dict) else None
