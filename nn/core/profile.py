"""Where the time of `predict` goes, by layer."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nn.core.calls import running
from nn.core.nested import as_tensors
from nn.core.predict import forward_on_copy, predicted
from nn.engine import Explanation, Timing
from nn.errors import ArgumentError, printable
from nn.trace import Scope

if TYPE_CHECKING:
    from nn.core.module import Module


@dataclass
class LayerTime:
    """One layer's part in a call of `predict`.

    Args:
        layer: Its path, as an error would give it.
        seconds: Its time, with that of the layers that are fused into it.
        on_kernels: Whether all of it ran on the compiled kernels.
        is_fused: Whether it has no time of its own, being part of another layer's pass or only a change of view.
    """

    layer: str
    seconds: float = 0.0
    on_kernels: bool = True
    is_fused: bool = True


@dataclass
class Profile:
    """The time of `predict`, by layer. Printing it gives a table.

    Args:
        explanation: Which path ran, and why.
        layers: In the order in which they ran. Those that do nothing in evaluate mode are left out.
    """

    explanation: Explanation
    layers: list[LayerTime]

    @property
    def seconds(self) -> float:
        """The sum over the layers."""
        return sum(layer.seconds for layer in self.layers)

    def __str__(self) -> str:
        total, lines = self.seconds, [f"{'ms':>9} {'share':>6}  kernels  layer"]
        for row in self.layers:
            spent = f"{'fused':>16}" if row.is_fused else f"{1e3 * row.seconds:9.3f} {row.seconds / total:6.1%}"
            lines.append(f"{spent}  {'yes' if row.on_kernels else 'no':7}  {row.layer}")
        return "\n".join([*lines, f"{1e3 * total:9.3f} in all; {self.explanation}"])


def profiled(model: Module, input: Any, keep_training: Collection[str], runs: int) -> Profile:
    if not isinstance(runs, int) or runs < 1:
        raise ArgumentError(f"runs must be a whole number from 1 up, got {runs!r}")
    best: dict[str, LayerTime] = {}
    for _ in range(runs):
        explanation = Explanation(timings=[])
        predicted(model, input, keep_training, explanation)
        timings = _time_forward(model, input, keep_training) if explanation.path == "forward" else explanation.timings
        for row in _by_layer(timings or [], model):
            if row.layer not in best or row.seconds < best[row.layer].seconds:
                best[row.layer] = row
    return Profile(explanation, list(best.values()))


def _by_layer(timings: list[Timing], model: Module) -> list[LayerTime]:
    rows: dict[str, LayerTime] = {}
    for scope, seconds, on_kernels in timings:
        chain = scope.chain() if scope else [Scope(model)]
        keys = [f"[{inner.key}]" if inner.key is not None else "" for inner in chain[1:]]
        path = printable(" > ".join(part.module.label() + key for part, key in zip(chain, [*keys, ""])))
        row = rows.setdefault(path, LayerTime(path))
        row.seconds += seconds
        row.on_kernels &= on_kernels
        row.is_fused &= not seconds
    return list(rows.values())


def _time_forward(model: Module, input: Any, keep_training: Collection[str]) -> list[Timing]:
    """The time of each module in `forward`, less that of the modules that it calls."""
    timings: list[Timing] = []
    callers: list[Scope] = []

    def observe(module: Any, _: Any, run: Callable[[], Any]) -> Any:
        parent = callers[-1] if callers else None
        siblings = parent.module.children() if parent else ()
        key = next((key for key, child in siblings if child is module), None)
        callers.append(Scope(module, key, parent))
        first, start = len(timings), time.perf_counter()
        output = run()
        seconds = time.perf_counter() - start - sum(inner.seconds for inner in timings[first:])
        timings.append(Timing(callers.pop(), seconds, False))
        return output

    with running(observe, casts_input=True):
        forward_on_copy(model, as_tensors(input), keep_training)
    return timings
