"""The way to a value inside a file, as Lua would write it: `protos.rnn.modules[3].weight`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nn.errors import printable
from nn.t7.values import BooleanKey


def excerpt(text: str, width: int = 60) -> str:
    """Text from a file, made short and safe to print."""
    return printable(text if len(text) <= width else f"{text[:width]}...")


def listed(items: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    shown = ", ".join(items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def step(key: Any) -> str:
    if isinstance(key, str):
        return f".{excerpt(key)}" if key.isidentifier() else f'["{excerpt(key)}"]'
    if isinstance(key, (bool, BooleanKey)):
        return "[true]" if key else "[false]"
    return f"[{key}]" if isinstance(key, (int, float)) else "[<object>]"


def key_path(keys: Sequence[Any], most: int = 24) -> str:
    """The keys as one path, without its middle if there are more than `most`. None stands for no key."""
    known = [key for key in keys if key is not None]
    if len(known) > most:
        return f"{key_path(known[: most // 2], most)} ... {key_path(known[-most // 2 :], most)}"
    return "".join(map(step, known)).removeprefix(".")
