"""PyTorch 0.4's `torch.utils.serialization.load_lua` and `torch.legacy.nn`, for programs that were written for them.

Unlike the rest of this package, it counts from 0, and its tensors are PyTorch's.
As importing the old `load_lua` did, importing this makes `torch.legacy.nn` available.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from nn.compat import legacy
from nn.compat.objects import Builtin, Exchange, T7ReaderException, TorchObject, hashable_uniq_dict
from nn.core import UnknownModule
from nn.errors import printable
from nn.io import load
from nn.t7 import Record
from nn.t7.source import Readable
from nn.t7.traverse import places, walk

__all__ = ["T7ReaderException", "TorchObject", "hashable_uniq_dict", "legacy", "load_lua"]


def load_lua(
    filename: Readable,
    *,
    unknown_classes: bool = False,
    long_size: int | None = None,
    list_heuristic: bool = True,
    int_heuristic: bool = True,
) -> Any:
    """The value in a .t7 file, as PyTorch 0.4 gave it. Tensors are on the CPU, wherever they were saved.

    Args:
        filename: A path.
        unknown_classes: Whether an object of a class that this package cannot run loads, as a `TorchObject`.
        long_size: The bytes in a long, 4 or 8. By default it is detected.
        list_heuristic: Whether a table whose keys are 1 to n becomes a list. Inside an object it always does.
        int_heuristic: Whether a whole number becomes an int. Inside an object it always does.
    """
    value = load(filename, long_size=long_size)
    if not unknown_classes and (name := next(_unknown_classes(value), None)):
        raise T7ReaderException(f"{printable(name)} is not a known class. With unknown_classes=True, its fields load")
    return Exchange(lists=list_heuristic, ints=int_heuristic).to_legacy(value)


def _unknown_classes(value: Any) -> Iterator[str]:
    """Those of modules, and of objects outside any module. A known module may hold others, such as a timer."""
    yield from (part.typename() for part in walk(value) if isinstance(part, UnknownModule))
    yield from (place.value.name for place in places(value, _entries) if isinstance(place.value, Record))


def _entries(value: Any) -> Iterable[tuple[Any, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()


def _provide_torch_legacy() -> None:
    try:
        torch = import_module("torch")
    except ImportError:  # `load_lua` says how to install it
        return
    package = module_from_spec(ModuleSpec("torch.legacy", None, is_package=True))
    vars(package)["nn"] = legacy
    if vars(torch).setdefault("legacy", package) is package:
        sys.modules["torch.legacy"] = package
        # Each class had a file of its own, as in `from torch.legacy.nn.Linear import Linear`.
        sys.modules.update({f"torch.legacy.{name}": legacy for name in ("nn", *Builtin.classes)})


_provide_torch_legacy()
