"""Checks on the arguments of constructors and setters. Each error names the module."""

from __future__ import annotations

from collections.abc import Callable
from math import isfinite
from numbers import Integral, Real
from typing import Any, TypeVar

from nn.core import TorchObject
from nn.core.conventions import default
from nn.core.nested import summary
from nn.errors import ArgumentError
from nn.torch.types import BOOLEANS

T = TypeVar("T")


def number(owner: TorchObject, name: str, value: Any, fallback: float | None = None) -> float:
    value = default(value, fallback)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ArgumentError(f"{owner.label()}: expected a number for {name}, got {summary(value)}")
    return int(value) if isinstance(value, Integral) else float(value)


def integer(owner: TorchObject, name: str, value: Any, fallback: int | None = None) -> int:
    """A size, an index or a count. As in Lua, the fraction of `5 / 2` stays in the field, and its use cuts it off."""
    value = number(owner, name, value, fallback)
    if not isfinite(value):
        raise ArgumentError(f"{owner.label()}: expected a finite number for {name}, got {value}")
    return int(value) if value % 1 == 0 else value


def expect_whole(owner: TorchObject, *names: str) -> None:
    """Refuses a fraction in fields with which Lua computes before it cuts, and so gives an accidental result."""
    for name in names:
        if name in owner and owner[name] % 1:
            raise ArgumentError(f"expected a whole number for {name}, got {owner[name]}")


def flag(owner: TorchObject, name: str, value: Any, fallback: bool = False) -> bool:
    """True or False. A number is refused, since 0 is true in Lua and false in Python."""
    if value is not None and not isinstance(value, BOOLEANS):
        raise ArgumentError(f"{owner.label()}: expected True or False for {name}, got {summary(value)}")
    return fallback if value is None else bool(value)


def optional(check: Callable[[TorchObject, str, Any], T], owner: TorchObject, name: str, value: Any) -> T | None:
    """One of the checks above, for an argument that stays nil if it is not given."""
    return None if value is None or (value is False and check is not flag) else check(owner, name, value)
