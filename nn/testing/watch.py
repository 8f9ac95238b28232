"""Following a model's calls by path, and putting Torch7's results in the place of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nn.core import Module
from nn.core.calls import running
from nn.core.nested import entries, is_table, tensors
from nn.testing.modules import Keys, Place, slots
from nn.testing.values import host_array
from nn.torch import Tensor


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
    def place(self) -> Place:
        return self.keys, self.turn


Visitor = Callable[[Frame, Any, Callable[[], Any]], Any]


@contextmanager
def watching(visit: Visitor) -> Iterator[None]:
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
    keys = [key for key, child in slots(caller.module) if child is module] if caller else []
    if not (caller and keys):
        return None
    keys = [key for key in keys if isinstance(key, int)] or keys[:1]
    key = keys[caller.inner_calls[module] % len(keys)]  # a module at several positions takes them in turn
    caller.inner_calls[module] += 1
    return Frame(
        module, (*caller.keys, key), f"{caller.location}[{key}] > {module.label()}", (*caller.callers, caller.module)
    )


def force(module: Any, input: Any, output: Any, wanted: Any) -> Any:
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
