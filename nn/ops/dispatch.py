"""What makes a function an op: it computes on arrays, or adds a node to the graph being recorded."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Flag, auto
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

from nn.ops.backend import Array, Device
from nn.ops.sizes import Shape

P = ParamSpec("P")
R = TypeVar("R")


class Spec(NamedTuple):
    """An op's result, less its elements. The type and device default to those of the first array given."""

    shape: Shape
    dtype: Any = None
    device: Device | None = None


Rule = Callable[..., "Spec | list[Spec]"]


class Trait(Flag):
    """What rewrites may assume of an op, whatever its name."""

    NONE = 0
    ACTIVATION = auto()  # a function of each element of `x` alone, whose other arguments are numbers
    ARITHMETIC = auto()  # of `a` and `b`, which broadcast
    COMPARISON = auto()  # likewise, and gives booleans
    LOGICAL = auto()  # takes and gives booleans
    COMMUTATIVE = auto()  # `a` and `b` may change places
    REDUCTION = auto()  # of `x` over `axes`, which stay if `keepdims`
    REARRANGEMENT = auto()  # moves or picks elements, and repeats none


@dataclass(frozen=True, eq=False)
class Op:
    """An operation. One without a `rule` is a composite: its kernel only calls other ops."""

    name: str
    kernel: Callable[..., Any]
    rule: Rule | None
    random: bool = False
    traits: Trait = Trait.NONE


class Recorder(Protocol):
    def record(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


OPS: dict[str, Op] = {}
RECORDER: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def op(
    rule: Rule | None, traits: Trait = Trait.NONE, *, random: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Declares an op.

    Args:
        rule: The shape inference, which gets the kernel's arguments by name. None declares a composite.
        traits: What rewrites may assume of the op.
        random: Whether it draws from Torch7's random stream.
    """

    def declare(kernel: Callable[P, R]) -> Callable[P, R]:
        definition = OPS[kernel.__name__] = Op(kernel.__name__, kernel, rule, random, traits)
        current = RECORDER.get

        @wraps(kernel)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            recorder = current()
            if recorder is None:
                return kernel(*args, **kwargs)
            result: R = recorder.record(definition, args, kwargs)
            return result

        return call

    return declare


def composite(kernel: Callable[P, R]) -> Callable[P, R]:
    """Declares an op that is written in other ops, and draws no random numbers.

    It is recorded as one node, which an exporter either knows by name or replaces with its parts.

    Args:
        kernel: The function that computes it.
    """
    return op(None)(kernel)


def like_input(x: Array, **_: Any) -> Spec:
    """The rule of an op that keeps the shape and type of its argument `x`."""
    return Spec(x.shape)
