"""How results find their way into a module's reused tensors, whether it is running or being recorded."""

from __future__ import annotations

from typing import Any

from nn.core.nested import TABLES, entries, entry, table_like
from nn.ops import device_of
from nn.ops.dispatch import RECORDER
from nn.torch import Tensor
from nn.trace import Cell


def stored(old: Any, value: Any, source: Any = None) -> Any:
    """`value`, an array or a table of them, as tensors: those of `old` wherever they can hold it.

    A tensor that shares memory with `source` cannot, since only an in-place module may write to its input.
    """
    if isinstance(value, TABLES):
        return refilled(old, table_like(value, [(k, stored(entry(old, k), v, source)) for k, v in entries(value)]))
    tensor_class = Tensor if RECORDER.get() is None else Cell
    if isinstance(old, tensor_class):
        kind = old.kind
        if kind.dtype == value.dtype and kind.device == device_of(value) and not _overlaps(old, source):
            return old.assign(value)
    return tensor_class.holding(value)


def _overlaps(tensor: Tensor, source: Any) -> bool:
    if isinstance(source, Tensor):
        return tensor.shares_storage(source)
    if isinstance(source, TABLES):
        for item in source.values() if isinstance(source, dict) else source:
            if _overlaps(tensor, item):
                return True
    return False


def aliased(old: Any, view: Any) -> Any:
    """Lua's `old:set(view)`, for a tensor or a table of them. Where `old` will not do, the tensor is new."""
    if isinstance(view, TABLES):
        return refilled(old, table_like(view, [(k, aliased(entry(old, k), v)) for k, v in entries(view)]))
    return (old if type(old) is type(view) and old.kind is view.kind else view.new()).set(view)


def refilled(old: Any, table: Any) -> Any:
    """The list `old` with the entries of `table`, so that whoever holds it sees them, as in Lua."""
    if isinstance(old, list) and isinstance(table, list):
        old[:] = table
        return old
    return table


def emptied(value: Any) -> Any:
    """A new empty tensor or table in place of one. Whoever else holds the old one keeps it."""
    if isinstance(value, Tensor):
        return value.new()
    return [] if isinstance(value, TABLES) else None
