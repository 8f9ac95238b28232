"""An exporter's table of ops, and the lowering to simpler ops of whatever that table cannot write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any, TypeVar

import numpy as np

from nn import ops
from nn.errors import Error
from nn.export.names import refusal
from nn.export.sizes import is_static
from nn.ops import Array, Shape, Window
from nn.trace import Graph, Node
from nn.trace.rewrite import rewritten, rule
from nn.trace.simplify import SIMPLIFICATIONS
from nn.trace.size import identical

F = TypeVar("F", bound=Callable[..., Any])


class OpTable:
    """Each entry gets the exporter's writer, and then the op's arguments by name."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.entries: dict[str, Callable[..., Any]] = {}
        self._conditions: dict[str, Callable[..., Any]] = {}

    def writes(self, *names: str, when: Callable[..., Any] | None = None) -> Callable[[F], F]:
        """Adds an entry. `when` gets the op's arguments, and turns down the cases that the entry cannot write."""

        def add(entry: F) -> F:
            self.entries.update(dict.fromkeys(names, entry))
            self._conditions.update(dict.fromkeys(names, when) if when else {})
            return entry

        return add

    def lowered(self, graph: Graph) -> Graph:
        """The graph simplified, and in nothing but what this table writes."""
        return rewritten(graph, *SIMPLIFICATIONS, rule()(self._in_parts))

    def _in_parts(self, node: Node) -> Any:
        name = node.op.name
        if name in self.entries and (name not in self._conditions or self._conditions[name](**node.arguments)):
            return None
        parts = _LOWERINGS.get(name) if node.op.rule else node.op.kernel
        if parts is None:
            raise refusal(node.scope, f"the op {name} cannot be expressed in {self.target} with these arguments")
        try:
            return parts(**node.arguments)
        except Error as error:
            raise refusal(node.scope, f"the op {name} cannot be expressed in {self.target}: {error}") from error


def _unpadded(window: Window) -> Window:
    return replace(window, padding=(0,) * window.rank, rounding="floor")


def _padded(x: Array, window: Window, value: float) -> Array:
    return ops.pad(x, [(0, 0), (0, 0), *zip(window.padding, window.trailing)], "constant", value)


def _conv(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    return ops.conv(_padded(x, window, 0), weight, bias, _unpadded(window), groups)


def adds_within_stride(window: Window, extra: Shape, **_: Any) -> bool:
    """Whether a transposed convolution's extra size is one that both targets take as output padding."""
    return is_static(*extra) and all(0 <= more < stride for more, stride in zip(extra, window.stride))


def _conv_transpose(x: Array, weight: Array, bias: Array | None, window: Window, extra: Shape, groups: int) -> Array:
    """Spreads the input out in full, and then cuts the result to size."""
    y = ops.conv_transpose(x, weight, None, _unpadded(window), (0,) * window.rank, groups)
    y = ops.pad(y, [(0, 0), (0, 0), *[(0, more) for more in extra]])
    for axis, (start, length) in enumerate(zip(window.padding, window.input_size(x.shape[2:], extra)), 2):
        y = ops.narrow(y, axis, start, length)
    return y if bias is None else y + ops.along_channels(bias, y.ndim)


def _max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    """Pads beforehand, and takes each place in the padded map back to one in the input's."""
    padded = _padded(x, window, -inf)
    values, rest = ops.max_pool(padded, _unpadded(window))
    rest = ops.cast(rest, np.float64)
    places: Array = 0
    for axis in range(2, x.ndim):
        step = prod(padded.shape[axis + 1 :])
        position = ops.floor(rest / step)
        rest = rest - position * step
        places = (position - window.padding[axis - 2]) * prod(x.shape[axis + 1 :]) + places
    return values, ops.cast(places, np.int64)


def _avg_pool(x: Array, window: Window, divisor: str) -> Array:
    """Averages whole windows of the padded input, and then corrects each for its own divisor."""
    y = ops.avg_pool(_padded(x, window, 0), _unpadded(window))
    if divisor == "padded" and window.trailing == window.padding:
        return y
    y = y * prod(window.kernel)
    for axis in range(window.rank) if divisor != "none" else ():
        count, margin = y.shape[2 + axis], window.padding[axis] if divisor == "padded" else 0
        start = ops.arange(count, x.dtype, "cpu") * window.stride[axis] - window.padding[axis]
        length = ops.minimum(start + window.kernel[axis], x.shape[2 + axis] + margin) - ops.maximum(start, -margin)
        y = y / ops.reshape(length, (count, *[1] * (window.rank - 1 - axis)))
    return y


def _pad(x: Array, widths: Sequence[tuple[int, int]], mode: str, value: float) -> Array:
    """Joins pieces of the input to its sides, one axis at a time."""

    def piece(axis: int, width: int, at_end: bool) -> Array:
        size = x.shape[axis]
        if mode == "wrap":
            return ops.narrow(x, axis, 0 if at_end else size - width, width)
        if mode == "reflect":
            return ops.flip(ops.narrow(x, axis, size - 1 - width if at_end else 1, width), axis)
        return ops.expand(ops.narrow(x, axis, size - 1 if at_end else 0, 1), ops.replaced(x.shape, axis, width))

    for axis, pair in enumerate(widths):
        before, after = (
            [] if identical(width, 0) else [piece(axis, width, bool(end))] for end, width in enumerate(pair)
        )
        x = ops.concat([*before, x, *after], axis)
    return x


_LOWERINGS: dict[str, Callable[..., Any]] = {
    "avg_pool": _avg_pool,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "pad": _pad,
}
