"""Which of a container's modules feeds which, read from its structure: nothing has to run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from nn.core import Container, TorchObject, UnknownModule
from nn.core.nested import sequence
from nn.graph import gModule
from nn.modules.containers import ParallelTable, Sequential
from nn.modules.containers.branches import Branches


class Wire(NamedTuple):
    """From one 1-based position in `modules` to another. None is the container's own input, or its output."""

    source: int | None
    target: int | None
    part: int | None = None
    """The entry that it carries, of the table that the source gives."""


def wires(module: TorchObject) -> list[Wire]:
    """Each module's wires in the order of its inputs. There are none if only the class's code could tell."""
    if not isinstance(module, Container) or isinstance(module, UnknownModule) or not isinstance(module.modules, list):
        return []
    positions = range(1, len(module.modules) + 1)
    if isinstance(module, gModule):
        try:
            return list(_graph_wires(module))
        except (AttributeError, LookupError, TypeError, ValueError):  # damaged nodes must not stop the report
            return []
    if isinstance(module, Branches):
        splits = isinstance(module, ParallelTable)
        return [Wire(None, n, n if splits else None) for n in positions] + [Wire(n, None) for n in positions]
    if positions and (isinstance(module, Sequential) or len(positions) == 1):
        return list(map(Wire, [None, *positions], [*positions, None]))
    return []


def _graph_wires(graph: gModule) -> Iterator[Wire]:
    unused = dict(enumerate(graph.modules, 1))
    origins: dict[Any, list[tuple[int | None, int | None]]] = {graph.innode.data: [(None, None)]}
    for node in graph.forwardnodes[1:]:
        data = node.data
        sources = [origin for source in sequence(data.mapindex) for origin in origins[source]]
        if data.module is None:  # a split, or the node that gathers the outputs
            origins[data] = [(source, data.selectindex or part) for source, part in sources]
            continue
        position = min(n for n, module in unused.items() if module is data.module)
        del unused[position]
        origins[data] = [(position, None)]
        yield from (Wire(source, position, part) for source, part in sources)
    yield from (Wire(source, None, part) for source, part in origins[graph.outnode.data])
