"""Python expressions whose variables and layers have no names yet, and their layout as `ruff format` has it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from nn.errors import ExportError
from nn.trace import Constant, Placeholder

WIDTH = 88
INDENT = "    "

_LEVELS = {">": 1, ">=": 1, "<": 1, "<=": 1, "==": 1, "|": 2, "&": 3, "+": 4, "-": 4, "*": 5, "/": 5, "//": 5, "@": 5}
_PREFIX, _ATOM = 6, 7


class Keyword(NamedTuple):
    """An argument that is passed by name, and left out where it has the default.

    The default must not depend on the other arguments: a class may give those other values.
    """

    value: Any
    default: Any = ...


@dataclass(frozen=True)
class Layer:
    """A module that `__init__` makes. Equal layers hold the same tensors, and are made once.

    `members` are the tensors and layers inside, by attribute. A class of the export's own has the lines of its
    `forward`. `frozen` names the parameters that Torch7 does not have.
    """

    kind: str
    stem: str
    arguments: tuple[tuple[str, Any], ...] = ()
    members: tuple[tuple[str, Layer | Constant], ...] = ()
    forward: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()

    def walk(self) -> Iterator[tuple[tuple[str, ...], Layer | Constant]]:
        """This layer and all that is in it, each with the attributes that lead there."""
        yield (), self
        for name, member in self.members:
            inside = member.walk() if isinstance(member, Layer) else [((), member)]
            yield from (((name, *path), found) for path, found in inside)

    def tensors(self) -> dict[tuple[str, ...], Constant]:
        return {path: member for path, member in self.walk() if isinstance(member, Constant)}


class Slot(NamedTuple):
    """An operand, which needs parentheses if it binds less tightly than `level`."""

    operand: Code | Placeholder | Layer
    level: int = 0


@dataclass(frozen=True)
class Code:
    parts: tuple[str | Slot, ...]
    level: int = _ATOM

    def references(self) -> Iterator[Placeholder | Layer]:
        for part in self.parts:
            if isinstance(part, Slot):
                yield from part.operand.references() if isinstance(part.operand, Code) else [part.operand]

    def text(self, resolve: Callable[[Any], Code | str] = str) -> str:
        """The source, with the name or the expression that `resolve` gives for each reference."""

        def spelled(slot: Slot) -> str:
            operand = slot.operand if isinstance(slot.operand, Code) else resolve(slot.operand)
            if isinstance(operand, str):
                return operand
            return operand.text(resolve) if operand.level >= slot.level else f"({operand.text(resolve)})"

        return "".join(part if isinstance(part, str) else spelled(part) for part in self.parts)


def code(template: str, *operands: Any) -> Code:
    """Fills each {} of one of our own templates. Only templates become source: an operand is never text."""
    first, *rest = template.split("{}")
    parts: list[str | Slot] = [first]
    for operand, after in zip(operands, rest, strict=True):
        parts += [Slot(_operand(operand), _ATOM if after.startswith((".", "[")) else 0), after]
    return Code(tuple(parts))


def call(function: str, *arguments: Any, **keywords: Any) -> Code:
    """A call. If `function` has a {}, the first argument goes there."""
    given = [value if isinstance(value, Keyword) else Keyword(value) for value in keywords.values()]
    named = {name: value for name, (value, default) in zip(keywords, given) if default is ... or value != default}
    slots = ["{}"] * (len(arguments) - function.count("{}")) + [f"{name}={{}}" for name in named]
    return code(f"{function}({', '.join(slots)})", *arguments, *named.values())


def call_with(function: str, first: list[Any], arguments: dict[str, Any]) -> Code:
    """A call with those of `arguments` that are keywords passed by name, and the others by position."""
    keywords = {name: value for name, value in arguments.items() if isinstance(value, Keyword)}
    return call(function, *first, *[value for name, value in arguments.items() if name not in keywords], **keywords)


def joined(operands: Any) -> Code:
    return code(", ".join(["{}"] * len(operands)), *operands)


def binary(a: Any, operator: str, b: Any) -> Code:
    level = _LEVELS[operator]
    return Code((Slot(_operand(a), level + (level == 1)), f" {operator} ", Slot(_operand(b), level + 1)), level)


def prefixed(operator: str, x: Any) -> Code:
    return Code((operator, Slot(_operand(x), _ATOM)), _PREFIX)


def _operand(value: Any) -> Code | Placeholder | Layer:
    if isinstance(value, (Code, Placeholder, Layer)):
        return value
    if isinstance(value, list):
        return code("[{}]", joined(value))
    if isinstance(value, tuple):
        return code("({},)" if len(value) == 1 else "({})", joined(value))
    if isinstance(value, np.dtype):
        return code(f"torch.{value.name}")
    if value is None or isinstance(value, bool):
        return code(str(value))
    if not isinstance(value, (int, float)):
        raise ExportError(f"expected a number among the layer's fields, got a {type(value).__name__}")
    if value < 0:
        return prefixed("-", -value)
    if isinstance(value, int):
        return code(str(int(value)))
    return code(re.sub(r"e\+?(-?)0?", r"e\1", repr(float(value))) if isfinite(value) else f"torch.{float(value)}")


def wrapped(line: str, depth: int) -> list[str]:
    """An indented line. One too long gets a line for each item in its last brackets, which holds at any width."""
    body = line.removesuffix(",")
    levels = list(accumulate((char in "([") - (char in ")]") for char in body))
    if len(INDENT * depth + line) <= WIDTH or not (body.endswith(")") or re.fullmatch(r"\[.*\]", body)):
        return [INDENT * depth + line]
    start = max(place for place, char in enumerate(body) if char in "([" and levels[place] == 1)
    commas = [place for place in range(start, len(body)) if body[place] == "," and levels[place] == 1]
    items = [body[a + 1 : b].strip() for a, b in pairwise([start, *commas, len(body) - 1])]
    inner = [part for item in items if item for part in wrapped(f"{item},", depth + 1)]
    return [INDENT * depth + line[: start + 1], *inner, INDENT * depth + line[len(body) - 1 :]]


def header(method: str, parameters: list[str], result: str) -> list[str]:
    """The lines that begin a method."""
    start, items, end = f"{INDENT}def {method}(", ["self", *parameters], f") -> {result}:" if result else "):"
    line = start + ", ".join(items) + end
    return [line] if len(line) <= WIDTH else [start, *[f"{INDENT * 2}{item}," for item in items], INDENT + end]
