"""The table of kernels, by device and op. An op that has no entry, or that its entry turns down, runs on NumPy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nn.ops import Device
from nn.trace import Node, Placeholder

F = TypeVar("F", bound=Callable[..., Any])


def is_single(value: Placeholder) -> bool:
    return value.dtype == np.float32


def all_single(node: Node) -> bool:
    return all(map(is_single, [*node.inputs, *node.outputs]))


@dataclass(frozen=True)
class Entry:
    """How an op runs on kernels.

    Args:
        lower: Gets the builder of a program and the node, and adds the node's steps. It is None for an elementwise
            op, which becomes part of an expression.
        accepts: Whether it takes a node's settings and types.
        inner: For a node, the axis of its `x` along which it wants neighbours to be adjacent.
        has_epilogue: Whether it can pass its results through the elementwise ops that follow.
        has_prologue: For a node, whether it can compute its `x` from elementwise ops as it reads it.
        run: On the GPU, where there is no program to build: the function that a plan calls in place of the op's own.
    """

    lower: Callable[[Any, Node], None] | None
    accepts: Callable[[Node], bool] = all_single
    inner: Callable[[Node], int | None] = lambda node: None
    has_epilogue: bool = False
    has_prologue: Callable[[Node], bool] = lambda node: False
    run: Callable[..., Any] | None = None


KERNELS: dict[tuple[Device, str], Entry] = {}


def entry(*ops: str, device: Device = "cpu", **properties: Any) -> Callable[[F], F]:
    """Declares a function as the `lower` of an entry."""

    def declare(lower: F) -> F:
        KERNELS.update({(device, op): Entry(lower, **properties) for op in ops})
        return lower

    return declare


def has_elements(node: Node) -> bool:
    return all(value.ndim and value.size for value in [*node.inputs, *node.outputs])


def entry_for(node: Node) -> Entry | None:
    found = KERNELS.get((node.outputs[0].device, node.op.name))
    return found if found and has_elements(node) and found.accepts(node) else None
