"""The modules in a model, under the keys that a capture gives them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nn.core import Module, TorchObject, named_modules
from nn.torch.types import KINDS_BY_CLASS, Kind

Keys = tuple[int | str, ...]
"""The way to a module: 1-based positions in `modules`, and names of fields."""
Place = tuple[Keys, int]
"""One call of a module: its keys, and how many calls under those came before."""


def dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))


def slots(module: Any) -> list[tuple[int | str, Any]]:
    """The modules that a module holds, as capture.lua lists them: by position, then by the name of the field."""
    listed = getattr(module, "modules", None)
    named = [(key, value) for key, value in module.fields().items() if isinstance(key, str)]
    found: list[tuple[Any, Any]] = list(enumerate(listed if isinstance(listed, (list, tuple)) else (), 1))
    found += sorted(named, key=lambda pair: pair[0])
    return [(key, value) for key, value in found if isinstance(value, TorchObject)]


def held_modules(root: Any) -> Iterator[tuple[Keys, Any]]:
    """`root` and every module in it, each once, under the keys that a capture gives it."""
    return named_modules(root, slots)


def parameter_owners(model: Module) -> dict[int, tuple[Keys, Any]]:
    """The innermost module that holds each parameter and each gradient, by the tensor's id."""
    owners: dict[int, tuple[Keys, Any]] = {}
    for keys, module in held_modules(model):
        weights, gradients = (module.parameters() or ([], [])) if isinstance(module, Module) else ([], [])
        for tensor in *weights, *gradients:
            if id(tensor) not in owners or keys[: len(owners[id(tensor)][0])] == owners[id(tensor)][0]:
                owners[id(tensor)] = keys, module
    return owners


def kind_of_model(model: Any, expected: Kind) -> Kind:
    """The type that a model computes in: the expected one, on any device, if some part of the model has that."""
    modules = [module for _, module in named_modules(model)]
    weights = [w.kind for m in modules if isinstance(m, Module) for w in m.own_parameters().values()]
    stated = [KINDS_BY_CLASS[m._type] for m in modules if getattr(m, "_type", None) in KINDS_BY_CLASS]
    kinds = [kind for kind in weights or stated if kind.is_floating]
    return next((kind for kind in kinds if kind.dtype == expected.dtype), kinds[0] if kinds else expected)
