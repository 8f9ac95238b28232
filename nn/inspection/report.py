"""The findings about a file, as plain data whose text is safe to print. `dataclasses.asdict` gives them as JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass
class Entry:
    """A line in the tree of tables."""

    path: str
    depth: int
    key: str
    value: str


@dataclass
class Layer:
    path: str
    depth: int
    key: str
    """Its position or field in the module around it, and its name if it has one."""
    typename: str
    description: str
    same_as: str | None
    """The path under which this very module was listed before."""
    parameters: int = 0
    """The number of elements in its own parameters, without those of the layers inside it."""
    output_shape: Any = None
    """A list of sizes, or a list or a mapping of those for a table. None unless it ran."""


@dataclass
class Network:
    key: str
    """What `--key` takes. It is empty if the file is the network."""
    typename: str
    parameters: int
    """What several layers share is counted once."""
    saved_mode: str | None
    """One of "training", "evaluate" and "mixed", or None if no layer says."""
    saved_type: str
    saved_device: str
    can_run: bool
    layers: list[Layer]
    error: str | None
    """Why it cannot run as a whole, or on the given shape of input."""


@dataclass
class Obstacle:
    """An object that would need Lua code to run."""

    path: str
    typename: str
    reason: str
    fields: list[str]


@dataclass
class Upgrade:
    """What was done to bring an object from an older nn up to date."""

    path: str
    typename: str
    note: str


@dataclass
class Report:
    file: str
    mode: str
    long_size: int | None
    """None in ASCII mode, as is `byte_order`."""
    byte_order: str | None
    compression: str | None
    crlf: bool
    unread_bytes: int
    contents: list[Entry]
    networks: list[Network]
    unsupported: list[Obstacle]
    upgrades: list[Upgrade]
