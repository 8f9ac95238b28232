"""Keeps old pickles loading: a pickle names the module that its class lived in, and some of those have moved."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# A module of an earlier release, and the one that offers its classes now.
MOVED: dict[str, str] = {
}  # fmt: skip


class _Finder:
    """The import system asks this for the modules that it has not found."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = import_module(MOVED[module.__name__])
        vars(module)["__getattr__"] = lambda name: getattr(home, name)


sys.meta_path.append(_Finder())
