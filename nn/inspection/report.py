"""The findings about a file, as plain data whose text is safe to print. `dataclasses.asdict` gives them as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nn.ops import describe
from nn.t7.paths import listed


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
class Edge:
    """A value that passes between two layers of a container. All three are given by their paths."""

    container: str
    source: str | None
    """None for the container's own input."""
    target: str | None
    """None for the container's own output."""
    part: int | None
    """The entry that passes, of the table that the source gives."""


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
    edges: list[Edge] = field(default_factory=list)
    """Each layer's are in the order of its inputs. A container whose code alone could tell has none."""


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
    """What `inspect` found in one file.

    Args:
        file: Its name.
        mode: "binary" or "ascii".
        long_size, byte_order: How a binary file holds numbers. None in ASCII mode.
        compression: "gzip", "bzip2", "xz" or None.
        crlf: Whether an ASCII file has had its line ends rewritten for Windows.
        unread_bytes: How many follow the first value.
        contents: A sketch of the tree of tables.
        networks: Each outermost module, with its layers.
        unsupported: The objects that would need Lua code to run.
        upgrades: What was done to objects from an older nn.
    """

    file: str
    mode: str
    long_size: int | None
    byte_order: str | None
    compression: str | None
    crlf: bool
    unread_bytes: int
    contents: list[Entry]
    networks: list[Network]
    unsupported: list[Obstacle]
    upgrades: list[Upgrade]


# As text

_MOST_INDENT, _MOST_WIDTH = 24, 90


def as_text(report: Report) -> str:
    """A report as `t7 inspect` prints it.

    Args:
        report: What `inspect` gave.
    """

    sections = [
        [f"{report.file}: {_format(report)}"],
        [] if [network.key for network in report.networks] == [""] else list(_contents(report)),
        *[list(_network(network)) for network in report.networks],
        [] if report.networks else ["The file holds no network."],
        list(_upgrades(report.upgrades)),
        list(_obstacles(report.unsupported)),
        [verdict(network) for network in report.networks],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _format(report: Report) -> str:
    facts = [
        "ASCII" if report.mode == "ascii" else f"binary, {report.byte_order}-endian, {report.long_size}-byte longs",
        "CRLF line ends" if report.crlf else None,
        f"{report.compression}-compressed" if report.compression else None,
        f"{report.unread_bytes} bytes left unread" if report.unread_bytes else None,
    ]
    return ", ".join(filter(None, facts))


def _indent(depth: int) -> str:
    return "  " * min(depth, _MOST_INDENT)


def _contents(report: Report) -> Iterator[str]:
    for entry in report.contents:
        yield _indent(entry.depth) + (f"{entry.key}: {entry.value}" if entry.key else entry.value)


def _name(network: Network) -> str:
    return f"Network {network.key}" if network.key else "The network"


def network_heading(network: Network) -> str:
    mode = f" in {network.saved_mode} mode" if network.saved_mode else ""
    device = "GPU" if network.saved_device == "cuda" else "CPU"
    return f"{_name(network)}: {network.parameters:,} parameters, saved{mode} as {network.saved_type} on the {device}"


def _network(network: Network) -> Iterator[str]:
    yield network_heading(network)
    has_shapes = any(layer.output_shape is not None for layer in network.layers)
    rows = [("Layer", "Parameters", "Output" if has_shapes else ""), *map(_row, network.layers)]
    width = min(max(len(name) for name, _, _ in rows), _MOST_WIDTH)
    for name, count, shape in rows:
        yield f"  {name:<{width}}  {count:>11}  {shape}".rstrip()
    yield from _edges(network)


def _edges(network: Network) -> Iterator[str]:
    """Those of each gModule. In any other container, its class and the order of the layers tell them."""
    layers = {layer.path: layer for layer in network.layers}
    graphs: dict[str, dict[str, list[str]]] = {}
    for edge in network.edges:
        if layers[edge.container].typename == "nn.gModule":
            source = "input" if edge.source is None else f"({layers[edge.source].key})"
            target = "output" if edge.target is None else f"({layers[edge.target].key}) {layers[edge.target].typename}"
            sources = graphs.setdefault(edge.container, {}).setdefault(target, [])
            sources.append(f"{source}[{edge.part}]" if edge.part else source)
    for path, targets in graphs.items():
        yield f"  Edges of the gModule{f' at {path}' if path else ''}:"
        yield from (f"    {', '.join(sources)} -> {target}" for target, sources in targets.items())


def _row(layer: Layer) -> tuple[str, str, str]:
    name = _indent(layer.depth) + (f"({layer.key}) {layer.description}" if layer.key else layer.description)
    if layer.same_as is not None:
        name += f" = {layer.same_as or 'the network'}"
    shape = "" if layer.output_shape is None else shape_text(layer.output_shape)
    return name, f"{layer.parameters:,}" if layer.parameters else "", shape


def shape_text(shape: Any) -> str:
    if isinstance(shape, dict):
        return "{" + ", ".join(f"{key}={shape_text(item)}" for key, item in shape.items()) + "}"
    if shape is None:
        return "no tensor"
    is_tensor = all(isinstance(size, int) for size in shape)
    return describe(shape) if is_tensor else "{" + ", ".join(map(shape_text, shape)) + "}"


def _upgrades(upgrades: list[Upgrade]) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for upgrade in upgrades:
        groups.setdefault(f"{upgrade.typename}: {upgrade.note}", []).append(upgrade.path or "the top")
    if groups:
        yield "Upgrades from an older nn:"
    for what, paths in groups.items():
        yield f"  {what} (at {listed(paths, 1)})"


def _obstacles(obstacles: list[Obstacle]) -> Iterator[str]:
    groups: dict[str, list[Obstacle]] = {}
    for obstacle in obstacles:
        groups.setdefault(f"{obstacle.typename}: {obstacle.reason}", []).append(obstacle)
    if groups:
        yield "Not supported (--lua FOLDER runs a class from its project's source, and --plugin loads your own port):"
    for what, group in groups.items():
        yield f"  {what}"
        yield f"    fields: {', '.join(group[0].fields) or 'none'}"
        yield from (f"    at {obstacle.path or 'the top'}" for obstacle in group)


def verdict(network: Network, obstacles: str = "what is not supported, above") -> str:
    if not network.can_run:
        return f"{_name(network)} cannot run: {network.error or 'it needs ' + obstacles}."
    return f"{_name(network)} can run" + (f", but not on that input: {network.error}" if network.error else ".")
