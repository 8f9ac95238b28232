"""Finds the values and the networks in a checkpoint, and refuses networks whose fields make no sense."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from nn.core import Criterion, Module, TorchObject
from nn.core.unknown import is_criterion
from nn.errors import ArgumentError, Error, FormatError
from nn.t7 import Record
from nn.t7.paths import excerpt, key_path, listed
from nn.t7.traverse import Place, places
from nn.torch import Storage, Tensor
from nn.torch.types import kind_named

_STEP = re.compile(r'\["(.*?)"\]|\[(-?\d{1,18})\]|\.?([^.\[\]]+)')
HOLDERS = (dict, list, tuple, TorchObject, Record)
_MOST_STEPS = 100  # or listing the paths of a deep file would take quadratic time
_MOST_CHOICES = 20
_MOST_CALLS = 1_000_000


def members(value: Any) -> Iterable[tuple[Any, Any]]:
    """The Lua keys and the values in a table or an object, in the file's order."""
    if isinstance(value, (list, tuple)):
        return enumerate(value, 1)
    if isinstance(value, Record):
        return value.fields.items() if value.fields or len(value.payload) < 2 else enumerate(value.payload, 1)
    if isinstance(value, TorchObject):  # `modules` leads, as the way that a user would name
        return sorted(value.fields().items(), key=lambda pair: pair[0] != "modules")
    return value.items() if isinstance(value, dict) else ()


def holders_in(root: Any, closed: tuple[type, ...] = ()) -> Iterator[Place]:
    """The root and each table and object in it, once, by a shortest path that enters none of the `closed` classes."""

    def inside(value: Any) -> list[tuple[Any, Any]]:
        return [] if isinstance(value, closed) else [pair for pair in members(value) if isinstance(pair[1], HOLDERS)]

    return places(root, inside, breadth_first=True)


def path_of(place: Place, start: Place | None = None) -> str:
    """Such as `protos.rnn.modules[3]`, and empty for the root. A key that is a tuple stands for several steps.

    `start` is where the root of the walk that gave `place` lies in turn.
    """
    way = (outer for outer in chain(place.ancestry(), start.ancestry() if start else ()) if outer.parent)
    keys = [outer.key for outer in islice(way, _MOST_STEPS)]
    steps = [step for key in reversed(keys) for step in (key if isinstance(key, tuple) else [key])]
    return ("... " if next(way, None) else "") + key_path(steps, _MOST_STEPS)


def find_networks(checkpoint: Any) -> dict[str, Module]:
    """The outermost modules, by the key that reaches each, such as "protos.rnn". A bare module has the key "".

    Args:
        checkpoint: What `load` gave.
    """
    found = (place for place in holders_in(checkpoint, (Module, Criterion)) if isinstance(place.value, Module))
    return {path_of(place): place.value for place in found if not is_criterion(place.value)}


def pick_network(checkpoint: Any, key: str | None = None) -> Module:
    """One network of a checkpoint. If the choice is not clear, the error lists the keys.

    Args:
        checkpoint: What `load` gave.
        key: A path such as `protos.rnn`, `nets[2]` or `model.modules[3]`. It may be left out if there is one network.
    """
    networks = find_networks(checkpoint)
    choices = listed([key or "the file itself" for key in networks], _MOST_CHOICES)
    if key is None and len(networks) > 1:
        raise ArgumentError(f"the file holds {len(networks)} networks; choose one with --key: {choices}")
    if key is None and not networks:
        raise ArgumentError(f"the file holds no network, only {kind_of_value(checkpoint)}; `t7 inspect` shows it")
    try:
        network = next(iter(networks.values())) if key is None else networks.get(key) or value_at(checkpoint, key)
        if not isinstance(network, Module):
            raise ArgumentError(f"{excerpt(key or 'the file')} is {kind_of_value(network)}, not a network")
    except ArgumentError as error:
        raise ArgumentError(f"{error}. The networks are: {choices or 'none'}") from None
    check_nesting(network)
    return network


def value_at(root: Any, key: str) -> Any:
    """The value at a path such as `protos.rnn`, `nets[2]` or `model.modules[3]`. Positions count from 1."""
    if _STEP.sub("", key):
        raise ArgumentError(f"{excerpt(key)} is not a key such as protos.rnn or nets[2]")
    value, walked = root, []
    for quoted, position, name in _STEP.findall(key):
        table = dict(members(value))
        step = int(position) if position else quoted or name
        if step not in table and re.fullmatch(r"\d{1,18}", name):
            step = int(name)
        walked.append(step)
        if step not in table:
            raise ArgumentError(f"there is no {key_path(walked)}" + (": Torch7 counts from 1" if step == 0 else ""))
        value = table[step]
    return value


def typename(value: TorchObject | Record) -> str:
    """The name of its Lua class, safe to print."""
    return excerpt(value.name if isinstance(value, Record) else value.typename(), 200)


def dtype_of(model: Module) -> Any:
    return kind_named(model.type()).dtype


def kind_of_value(value: Any) -> str:
    """Words for a value in a message, such as "a table"."""
    if isinstance(value, (TorchObject, Record)):
        return f"a {typename(value)}"
    if isinstance(value, (Tensor, Storage)):
        return f"a {value.type()}"
    words = {type(None): "nil", str: "a string", bool: "a boolean", int: "a number", float: "a number"}
    return "a table" if isinstance(value, (dict, list)) else words.get(type(value), "a function")


def check_nesting(network: Module) -> None:
    """Refuses containers that hold themselves or other things than modules, or that would run without end."""
    calls: dict[int, int | None] = {}  # None while a module's own children are being counted
    pending = [(network, False)]
    while pending:
        module, counted = pending.pop()
        children, name = module.modules, typename(module)
        if not isinstance(children, (list, tuple)) or not all(isinstance(child, TorchObject) for child in children):
            raise FormatError(f"the `modules` of a {name} are not a list of modules")
        if counted:
            total = calls[id(module)] = 1 + sum(calls.get(id(child)) or 1 for child in children)
            if total > _MOST_CALLS:
                raise FormatError(f"a {name} would run its modules more than {_MOST_CALLS:,} times")
        elif id(module) not in calls:
            calls[id(module)] = None
            pending += [(module, True), *((child, False) for child in children if isinstance(child, Module))]
        elif calls[id(module)] is None:
            raise FormatError(f"a {name} contains itself")


@contextmanager
def refusing_damage() -> Iterator[None]:
    """For code that reads a model's fields, where a file may have put anything: Python's errors become ours."""
    try:
        yield
    except Error:
        raise
    except RecursionError:
        raise FormatError("modules or tables are nested too deeply, or contain themselves") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise FormatError(f"a field may be damaged ({type(error).__name__}: {excerpt(str(error), 200)})") from error
