"""Lua's tables of tensors, which are lists or mappings here, at any depth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nn.errors import ArgumentError, ShapeError, TypeMismatchError, printable
from nn.ops import describe
from nn.torch import Tensor, as_tensor
from nn.torch.layout import is_array

TABLES = (list, tuple, dict)

InputShape: TypeAlias = "tuple[int | str, ...] | list[InputShape] | None"
"""A tuple of sizes for a tensor, a list for a table, and None for what is not known."""


def is_table(value: object) -> bool:
    return isinstance(value, TABLES)


def entries(table: Any) -> list[tuple[Any, Any]]:
    """The (Lua key, value) pairs that are not nil: integer keys first, then the others, each sorted."""
    if isinstance(table, dict):
        pairs = sorted(table.items(), key=lambda pair: _order(pair[0]))
    else:
        pairs = list(enumerate(table, 1))
    return [(key, value) for key, value in pairs if value is not None]


def _order(key: Any) -> tuple[int, Any]:
    return (0, key) if isinstance(key, (int, float)) else (1, key) if isinstance(key, str) else (2, 0)


def entry(table: Any, key: Any) -> Any:
    """Lua's `table[key]`: None if there is no such entry, or no table."""
    if isinstance(table, dict):
        return table.get(key)
    if isinstance(table, TABLES) and isinstance(key, int) and 1 <= key <= len(table):
        return table[key - 1]
    return None


def sequence(table: Any, least: int = 0) -> list[Any]:
    """The entries from 1 up to the first nil, as Lua's `ipairs` gives them. There must be at least `least`."""
    if not isinstance(table, TABLES):
        raise ShapeError(f"expected a table, such as a list of tensors, got {summary(table)}")
    items: list[Any] = []
    while (item := entry(table, len(items) + 1)) is not None:
        items.append(item)
    if len(items) < least:
        raise ShapeError(f"expected a table of at least {least} entries, got {len(items)}")
    return items


def exactly(table: Any, count: int) -> list[Any]:
    """The entries of a table that must have `count` of them."""
    items = sequence(table)
    if len(items) != count:
        raise ShapeError(f"expected a table of {count} {'entry' if count == 1 else 'entries'}, got {len(items)}")
    return items


def table_like(table: Any, pairs: Iterable[tuple[Any, Any]]) -> Any:
    """A new table of `pairs`: a dict if `table` is a mapping, and otherwise a list with None in any gaps."""
    found = dict(pairs)
    if isinstance(table, dict):
        return found
    return [found.get(key) for key in range(1, max(found, default=0) + 1)]


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """New tables of the same structure, with `function` applied to the leaves in the order of `leaves`."""
    if not isinstance(value, TABLES):
        return function(value)
    return table_like(value, [(key, mapped(function, item)) for key, item in entries(value)])


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    return mapped(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, value)


def leaves(value: Any) -> list[Any]:
    """Everything in nested tables that is not a table: under integer keys first, then under sorted strings."""
    if not isinstance(value, TABLES):
        return [value]
    return [leaf for _, item in entries(value) for leaf in leaves(item)]


def keyed_leaves(value: Any, keys: tuple[Any, ...] = ()) -> list[tuple[tuple[Any, ...], Any]]:
    """Each of `leaves`, after the keys that lead to it."""
    if not isinstance(value, TABLES):
        return [(keys, value)]
    return [found for key, item in entries(value) for found in keyed_leaves(item, (*keys, key))]


def tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def as_tensors(value: Any) -> Any:
    """`value` with every array in it wrapped as a tensor. A table that holds none is returned as it is."""
    if not isinstance(value, TABLES):
        return as_tensor(value) if is_array(value) else value
    items = value.values() if isinstance(value, dict) else value
    converted = [item if isinstance(item, Tensor) else as_tensors(item) for item in items]
    if all(new is old for new, old in zip(converted, items)):
        return value
    return dict(zip(value, converted)) if isinstance(value, dict) else converted


def input_shape_of(shapes: Any) -> InputShape:
    """What a user's list of shapes stands for: the one entry, or a table of several. An entry may be a table."""

    def checked(part: Any) -> InputShape:
        if not isinstance(part, Sequence) or isinstance(part, str) or not part:
            raise ArgumentError(f"input_shapes is a list of shapes, such as [(1, 3, 224, 224)], got {shapes!r}")
        is_shape = all(isinstance(size, (int, np.integer)) and size > 0 for size in part)
        return tuple(part) if is_shape else list(map(checked, part))

    parts = list(map(checked, shapes))
    return parts[0] if len(parts) == 1 else parts


def map_shapes(function: Callable[[Any], Any], shape: Any) -> Any:
    """New tables of the same structure, with `function` applied to each tuple of sizes, and to each None."""
    if isinstance(shape, dict):
        return {key: map_shapes(function, part) for key, part in shape.items()}
    return [map_shapes(function, part) for part in shape] if isinstance(shape, list) else function(shape)


def expect_tensor(value: Any) -> Tensor:
    """A value that must be a tensor with elements."""
    if not isinstance(value, Tensor):
        raise TypeMismatchError(f"expected a tensor or an array, got {summary(value)}")
    if not value.shape:
        raise ShapeError("expected a tensor with elements, got an empty one")
    return value


def summary(value: Any, depth: int = 3) -> str:
    """A short account of a value for a message, such as {8x3, 8}."""
    if isinstance(value, np.generic):
        return str(value)
    if hasattr(value, "shape"):
        return describe(value.shape)
    if not isinstance(value, TABLES):
        return "nil" if value is None else printable(repr(value))[:40]
    pairs = entries(value) if depth else []
    shown = [
        ("" if key == place else f"{printable(str(key))[:40]}=") + summary(item, depth - 1)
        for place, (key, item) in enumerate(pairs[:6], 1)
    ]
    return "{" + ", ".join(shown + ["..."] * (len(pairs) > 6 or not depth)) + "}"
