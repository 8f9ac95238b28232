"""Lua's `nn.utils`. The recursive functions take a tensor or nested tables of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nn.core.buffers import emptied, refilled
from nn.core.component import TensorCache, TypeName, cast_in_place
from nn.core.nested import as_tensors, entries, entry, is_table, leaves, summary, table_like
from nn.errors import TypeMismatchError
from nn.torch import Tensor, as_tensor
from nn.torch.types import kind_named

__all__ = [
    "addSingletonDimension",
    "clear",
    "contiguousView",
    "recursiveAdd",
    "recursiveCopy",
    "recursiveFill",
    "recursiveResizeAs",
    "recursiveType",
]


def recursiveType(param: Any, type: TypeName, tensorCache: TensorCache | None = None) -> Any:
    """`param` with every tensor and module in it cast. Tables and modules change in place.

    Args:
        param: A tensor, a module, or nested tables of them.
        type: The tensor type, such as "torch.FloatTensor".
        tensorCache: A dict. Values that share storages go on sharing if they are cast with the same one.
    """
    holder = [as_tensors(param)]
    cast_in_place(holder, kind_named(type), tensorCache)
    return holder[0]


def _tensor(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeMismatchError(f"expected nested tensors or tables, got {summary(value)}")
    return value


def _paired(t1: Any, t2: Any, update: Callable[[Any, Tensor], Tensor], *, prune: bool = False) -> Any:
    """`t1` after an update of each entry by that of `t2`. Entries that only `t1` has stay, unless pruned."""
    if not is_table(t2):
        return update(t1, _tensor(t2))
    t1 = t1 if is_table(t1) else [t1]
    pairs = {} if prune else dict(entries(t1))
    pairs.update({key: _paired(entry(t1, key), item, update, prune=prune) for key, item in entries(t2)})
    if isinstance(t1, dict):
        t1.clear()
        t1.update(pairs)
        return t1
    return refilled(t1, table_like(t2, pairs.items()))


def _resized(t1: Any, t2: Tensor) -> Tensor:
    return (t1 if isinstance(t1, Tensor) else t2.new()).resizeAs(t2)


def recursiveResizeAs(t1: Any, t2: Any) -> tuple[Any, Any]:
    """Gives `t1` the structure and sizes of `t2`. Returns both.

    Args:
        t1: The tensor or nested tables to resize, or None for new ones.
        t2: Those to take the sizes from.
    """
    return _paired(as_tensors(t1), as_tensors(t2), _resized, prune=True), t2


def recursiveCopy(t1: Any, t2: Any, async_: bool | None = None) -> tuple[Any, Any]:
    """Copies `t2` into `t1`, which is resized to fit. Returns both.

    Args:
        t1: The tensor or nested tables to fill, or None for new ones.
        t2: Those to copy.
        async_: Accepted, and changes nothing.
    """
    return _paired(as_tensors(t1), as_tensors(t2), lambda a, b: _resized(a, b).copy(b)), t2


def recursiveAdd(t1: Any, val: Any, t2: Any = None) -> tuple[Any, Any]:
    """Adds `val` times `t2` to `t1`. Returns `t1` and `t2`.

    Args:
        t1: The tensor or nested tables that change.
        val: The factor. `recursiveAdd(t1, t2)` leaves it out, for 1.
        t2: What is added, in the same structure.
    """
    if t2 is None:
        val, t2 = 1, val
    scale = 1 if val is None else val
    return _paired(as_tensors(t1), as_tensors(t2), lambda a, b: _tensor(a).add(scale, b)), t2


def recursiveFill(t2: Any, val: float) -> Any:
    """Sets every element to one value. Returns `t2`.

    Args:
        t2: A tensor, or nested tables of them.
        val: The value.
    """
    t2 = as_tensors(t2)
    for leaf in leaves(t2):
        _tensor(leaf).fill(val)
    return t2


def addSingletonDimension(*arguments: Any) -> Tensor:
    """A view of a tensor with one more dimension, of size 1.

    Args:
        *arguments: `(tensor, dim=1)`, where `dim` is the new dimension's position, or `(view, tensor, dim)` to set
            `view`.
    """
    view, tensor, dim = arguments if len(arguments) == 3 else (None, *arguments, None)[:3]
    result = as_tensor(tensor).unsqueeze(1 if dim is None else dim)
    return result if view is None else _tensor(view).set(result)


def contiguousView(output: Tensor | None, input: Any, *sizes: Any) -> Tensor:
    """A view of a tensor in other sizes, or of a copy if it is not contiguous.

    Args:
        output: The tensor that is set to the view, or None for a new one.
        input: The tensor to view.
        *sizes: The view's sizes.
    """
    view = as_tensor(input).contiguous().view(*sizes)
    return view if output is None else output.set(view)


def clear(module: Any, *names: Any) -> Any:
    """Empties fields of a module, and returns the module.

    Args:
        module: The module or criterion.
        *names: The fields' names, one by one or as a list.
    """
    for name in names[0] if names and is_table(names[0]) else names:
        if name in module:
            value = module[name]
            module[name] = value.set() if isinstance(value, Tensor) else emptied(value)
    return module
