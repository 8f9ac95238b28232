"""Turns calls of ops into the nodes of a graph."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from inspect import signature
from typing import Any

import numpy as np

from nn.ops.backend import is_cupy
from nn.ops.dispatch import RECORDER, Op, Spec
from nn.torch import Storage, Tensor
from nn.trace.graph import Graph, Node, Scope, flattened, substituted
from nn.trace.placeholder import Constant, Placeholder
from nn.trace.size import Size

_signature = cache(signature)


@contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    """Makes the ops record to `recorder`, or compute if it is None."""
    token = RECORDER.set(recorder)
    try:
        yield
    finally:
        RECORDER.reset(token)


class Recorder:
    def __init__(self, scope: Scope | None = None) -> None:
        self.graph = Graph()
        self.scope = scope
        self.constants: dict[Any, Constant] = {}
        self.read: set[Tensor] = set()
        """The model's tensors that the graph depends on."""

    def constant(self, tensor: Tensor) -> Constant:
        """The placeholder for one of the model's tensors. Views of the same elements share one."""
        self.read.add(tensor)
        key: tuple[Storage, Any, Any, Any] = tensor.layout()
        if key not in self.constants:
            self.constants[key] = Constant(tensor, self.scope)
        return self.constants[key]

    def record(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not op.random and not any(isinstance(x, (Placeholder, Size)) for x in flattened((args, kwargs))):
            with recording(None):
                return op.kernel(*args, **kwargs)
        bound = _signature(op.kernel).bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = {
            name: np.ravel(value).tolist() if name == "axes" and hasattr(value, "shape") else value
            for name, value in bound.arguments.items()
        }
        arguments = substituted(arguments, self.operand)
        specs = _specs(op, arguments)
        like = next((x for x in flattened(arguments) if isinstance(x, Placeholder)), None)
        outputs = tuple(_placeholder(spec, like) for spec in (specs if isinstance(specs, list) else [specs]))
        self.graph.nodes.append(Node(op, arguments, outputs, self.scope))
        return outputs if isinstance(specs, list) else outputs[0]

    def operand(self, value: Any) -> Any:
        """An argument as a node holds it: an array becomes a constant."""
        if isinstance(value, np.ndarray) or is_cupy(value):
            return Constant(value, self.scope)
        return value.item() if isinstance(value, np.generic) else value


def _specs(op: Op, arguments: dict[str, Any]) -> Spec | list[Spec]:
    if op.rule:
        return op.rule(**arguments)
    with recording(Recorder()):  # a composite's parts say what it gives, and are then thrown away
        result = op.kernel(**arguments)
    specs = [Spec(x.shape, x.dtype, x.device) for x in flattened(result)]
    return specs if isinstance(result, tuple) else specs[0]


def _placeholder(spec: Spec, like: Any) -> Placeholder:
    return Placeholder(spec.shape, like.dtype if spec.dtype is None else spec.dtype, spec.device or like.device)
