"""Following a model's calls by path, and putting Torch7's results in the place of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nn.core import Module, TorchObject
from nn.core.calls import running
from nn.core.nested import entries, is_table, map_tensors, tensors
from nn.ops import to_device
from nn.ops.generator import GENERATOR
from nn.testing.compare import host_array
from nn.testing.reference import Keys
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
    def place(self) -> tuple[Keys, int]:
        return self.keys, self.turn


Visitor = Callable[[Frame, Any, Callable[[], Any]], Any]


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
    pending: list[tuple[Keys, Any]] = [((), root)]
    seen = set()
    while pending:
        keys, module = pending.pop()
        if module not in seen:
            seen.add(module)
            yield keys, module
            pending += [((*keys, key), child) for key, child in reversed(slots(module))]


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


def converted(value: Any, device: Any, dtype: Any = None) -> Any:
    """Copies of the tensors on a device, the floating-point ones in `dtype` if that is given."""

    def convert(tensor: Tensor) -> Tensor:
        array = host_array(tensor)
        wanted = dtype if dtype is not None and tensor.kind.is_floating else array.dtype
        return Tensor.holding(to_device(array.astype(wanted), device))

    return map_tensors(convert, value)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draws from Torch7's stream at `seed`, and then puts the caller's stream back."""
    state = GENERATOR.state
    GENERATOR.seed(seed)
    try:
        yield
    finally:
        GENERATOR.state = state


def stream_position() -> Any:
    """A value that changes whenever a random number is drawn."""
    bits, spare, _ = GENERATOR.state
    return bits["state"]["pos"], int(bits["state"]["key"][1]), spare
