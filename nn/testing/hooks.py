"""Follows a model's calls under the keys that a capture gives them, and puts Torch7's results in their place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nn.core import Module, TorchObject, named_modules
from nn.core.calls import running
from nn.core.nested import entries, is_table, tensors
from nn.testing.compare import host_array
from nn.torch import Tensor
from nn.torch.types import KINDS_BY_CLASS, Kind

Keys = tuple[int | str, ...]
"""The way to a module: 1-based positions in `modules`, and names of fields."""
CallKey = tuple[Keys, int]
"""One call of a module: its keys, and how many calls under those came before."""


def dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))


def submodules(module: Any) -> list[tuple[int | str, Any]]:
    """The modules that a module holds, as capture.lua lists them: by position, then by the name of the field."""
    listed = getattr(module, "modules", None)
    named = [(key, value) for key, value in module.fields().items() if isinstance(key, str)]
    found: list[tuple[Any, Any]] = list(enumerate(listed if isinstance(listed, (list, tuple)) else (), 1))
    found += sorted(named, key=lambda pair: pair[0])
    return [(key, value) for key, value in found if isinstance(value, TorchObject)]


def held_modules(root: Any) -> Iterator[tuple[Keys, Any]]:
    """`root` and every module in it, each once, under the keys that a capture gives it."""
    return named_modules(root, submodules)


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


# Forward hooks


@dataclass
class Frame:
    """A module that is running. `turn` counts the earlier calls under the same keys."""

    module: Any
    keys: Keys
    location: str
    callers: tuple[Any, ...] = ()
    turn: int = 0
    inner_calls: Counter[Any] = field(default_factory=Counter)

    @property
    def place(self) -> CallKey:
        return self.keys, self.turn


Visitor = Callable[[Frame, Any, Callable[[], Any]], Any]


@contextmanager
def forward_hook(visit: Visitor) -> Iterator[None]:
    """Hands `visit` every call of a module that its caller holds, with the input and a function that runs it."""
    stack: list[Frame | None] = []
    turns: Counter[Keys] = Counter()

    def observe(module: Any, input: Any, run: Callable[[], Any]) -> Any:
        frame = _entered(stack[-1], module) if stack else Frame(module, (), module.label())
        if frame:
            frame.turn = turns[frame.keys]
            turns[frame.keys] += 1
        if isinstance(module, Module):  # through the protocol's guard, so that any failure arrives as an nn.Error
            run = partial(module.updateOutput, input)
        stack.append(frame)
        try:
            return visit(frame, input, run) if frame else run()
        finally:
            stack.pop()

    with running(observe):
        yield


def _entered(caller: Frame | None, module: Any) -> Frame | None:
    keys = [key for key, child in submodules(caller.module) if child is module] if caller else []
    if not (caller and keys):
        return None
    keys = [key for key in keys if isinstance(key, int)] or keys[:1]
    key = keys[caller.inner_calls[module] % len(keys)]  # a module at several positions takes them in turn
    caller.inner_calls[module] += 1
    return Frame(
        module, (*caller.keys, key), f"{caller.location}[{key}] > {module.label()}", (*caller.callers, caller.module)
    )


def force_output(module: Any, input: Any, output: Any, wanted: Any) -> Any:
    """Makes `wanted`, which the caller gives up, the module's output, and returns that.

    It is written into the output's own memory where it fits, so that whatever shares that memory sees it, as in
    Lua. A view of the input is left alone, since only an in-place module may change what its siblings see.
    """
    if _layout(output) == _layout(wanted):
        pairs = zip(tensors(output), tensors(wanted))
        changes = [(a, b) for a, b in pairs if not np.array_equal(host_array(a), host_array(b), equal_nan=True)]
        protected = [] if getattr(module, "inplace", False) else tensors(input)
        if not any(ours.shares_storage(tensor) for ours, _ in changes for tensor in protected):
            for ours, theirs in changes:
                ours.copy(theirs)
            return output
    module.output = wanted
    return wanted


def _layout(value: Any) -> Any:
    if is_table(value):
        return [(key, _layout(item)) for key, item in entries(value)]
    return value.shape if isinstance(value, Tensor) else (type(value), value)
