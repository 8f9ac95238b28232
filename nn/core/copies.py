"""Copies and comparisons of whole models."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, TypeVar

from nn.t7.traverse import Composite, copy_graph, walk
from nn.torch import Storage, Tensor
from nn.torch.layout import is_array

T = TypeVar("T")


def borrowed_copy(root: T, memo: dict[int, Any] | None = None) -> T:
    """A deep copy whose storages read the original's memory until they are written to, or `detached`."""
    copies = {} if memo is None else memo

    def borrow(value: Any) -> Any:
        if isinstance(value, Tensor) and not value._is_recorded:
            storage, *geometry = value.layout()
            return value.over(borrow(storage), *geometry)  # type: ignore[arg-type]
        if isinstance(value, Storage):
            return copies[id(value)] if id(value) in copies else copies.setdefault(id(value), value.borrowed())
        try:
            return deepcopy(value, copies)
        except TypeError:  # such as a lock or an open file
            return value

    copy: T = copy_graph(root, borrow, copies)
    return copy


def detached(root: T) -> T:
    for value in walk(root):
        if isinstance(value, Storage) or (isinstance(value, Tensor) and not value._is_recorded):
            (value.layout()[0] if isinstance(value, Tensor) else value).detach()
    return root


def equal(first: Any, second: Any) -> bool:
    """Whether two graphs of values are the same, but for the fields that their objects call transient."""
    pending, seen = [(first, second)], set()
    for a, b in pending:
        if (id(a), id(b)) not in seen:
            seen.add((id(a), id(b)))
            pairs = _paired(a, b)
            if pairs is None:
                return False
            pending += pairs
    return True


def _paired(a: Any, b: Any) -> list[tuple[Any, Any]] | None:
    """The parts of two values that must be equal in turn, or None if the values differ already."""
    x, y = _elements(a), _elements(b)
    if x is not None or y is not None:
        if type(a) is not type(b):
            return None
        return [] if x.shape == y.shape and bool(((x == y) | ((x != x) & (y != y))).all()) else None
    if isinstance(a, Composite):
        return [(_settings(a, vars(a)), _settings(b, vars(b)))] if type(a) is type(b) else None
    if isinstance(a, dict) and isinstance(b, dict):
        a, b = _settings(a, a), _settings(b, b)
        named_a, named_b = ({k: v for k, v in d.items() if isinstance(k, (str, int, float))} for d in (a, b))
        same_keys = len(a) == len(b) and named_a.keys() == named_b.keys()
        return [(value, named_b[key]) for key, value in named_a.items()] if same_keys else None
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        return list(zip(a, b)) if len(a) == len(b) else None
    return [] if a == b or (a != a and b != b) else None


def _elements(value: Any) -> Any:
    if isinstance(value, (Tensor, Storage)):
        return value.array if isinstance(value, Tensor) else value.memory()
    return value if is_array(value) else None


def _settings(value: Any, content: dict[Any, Any]) -> dict[Any, Any]:
    transient = value.transient_fields() if hasattr(value, "transient_fields") else ()
    return {k: v for k, v in content.items() if k not in transient and v is not None}
