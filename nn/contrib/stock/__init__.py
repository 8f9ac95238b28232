"""A copy of a model in the classes of stock torch/nn."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from nn.contrib.stock.equivalents import EQUIVALENTS, Wiring
from nn.core import TorchObject, UnknownModule
from nn.core.component import Component, TensorCache, cast_tensor
from nn.core.copies import borrowed_copy, detached
from nn.t7 import Record
from nn.t7.traverse import replace_everywhere, walk
from nn.torch import Storage, Tensor
from nn.torch.types import kind_named

__all__ = ["StockCopy", "to_stock"]

_STOCK_PACKAGES = ("nn.core.", "nn.modules.", "nn.criteria.", "nn.graph.", "nn.training.")
_OLD_BEHAVIOURS = ("scales_gaps", "averages_over_samples")  # set by `upgrade`, and unknown to the last nn


class StockCopy(NamedTuple):
    """The copy, and how many objects of each Lua class were replaced and were kept as they are."""

    value: Any
    replaced: dict[str, int]
    kept: dict[str, int]


def to_stock(value: Any) -> StockCopy:
    """A CPU copy of a model or a whole checkpoint, with the same outputs, in stock nn classes where they exist.

    Torch7 needs only nn and nngraph to run it, and the packages of the classes in `kept`.

    Args:
        value: A module, a criterion, or any table that holds some. It is left as it is.
    """
    root = [borrowed_copy(value)]
    _move_to_host(root)
    wiring, replacements, replaced = Wiring(root), {}, Counter[str]()
    for item in list(walk(root)):
        for name in item.index_fields if isinstance(item, TorchObject) else ():
            if isinstance(vars(item).get(name), Tensor):
                item[name] = item[name].long()  # before 2017 a GPU kept indices as floats
        equivalent = EQUIVALENTS.get(type(item))
        if equivalent and (stock := equivalent(item, wiring)) is not None:
            replacements[id(item)] = stock
            replaced[item.typename()] += 1

    def final(item: Any) -> Any:
        while id(item) in replacements:  # an unwrapped module may be replaced in turn
            item = replacements[id(item)]
        return item

    replace_everywhere([root, *replacements.values()], final)
    kept = Counter(name for name in map(_foreign_name, walk(root)) if name)
    return StockCopy(detached(root)[0], dict(replaced), dict(kept))


def _move_to_host(root: Any) -> None:
    cache: TensorCache = {}

    def on_host(item: Any) -> Any:
        if not isinstance(item, (Tensor, Storage)) or item.kind.device == "cpu":
            return item
        kind = item.kind.on("cpu")
        kind = kind_named("torch.FloatTensor") if kind.name == "Half" else kind
        return cast_tensor(item, kind, cache) if isinstance(item, Tensor) else item.type(kind.storage_name)

    replace_everywhere(root, on_host)
    for item in reversed(list(walk(root))) if cache else ():
        if isinstance(item, Component):
            list(item.upgrade())  # as after loading a GPU's file, this corrects the fields that name a type


def _foreign_name(item: Any) -> str | None:
    """The Lua class of an object, unless stock Torch7 has it."""
    if isinstance(item, Record):
        return None if item.name.startswith("torch.") else item.name
    if not isinstance(item, TorchObject):
        return None
    if any(name in item for name in _OLD_BEHAVIOURS):
        return f"{item.typename()} of an older nn"
    is_stock = type(item).__module__.startswith(_STOCK_PACKAGES) and not isinstance(item, UnknownModule)
    return None if is_stock else item.typename()
