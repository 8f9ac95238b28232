"""Lays a container's modules out in rows, from its input at the top to its output at the bottom.

Only the horizontal positions are settled here. They stay when a container folds, so the page has only to restack rows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

_SPACING, _LANE, _POINTS_PER_INCH = 18, 4, 72
_MOST_SLOTS = 2000  # Graphviz takes seconds for these, and minutes for ten times as many

Link = tuple[int | None, int | None]
"""From one box to another, by their numbers. None is the top, or the bottom."""


class Slot(NamedTuple):
    """A place in a row: for the box `source` itself, or for a lane that carries its output past that row."""

    row: int
    source: int | None
    is_lane: bool


class Layout(NamedTuple):
    centres: dict[Slot, float]
    """Measured from the middle. The top and the bottom have a lane each, in row 0 and in the last."""
    segments: list[tuple[Slot, Slot]]
    """The links, cut so that each piece joins neighbouring rows."""
    width: float
    rows: int


def laid_out(widths: Mapping[int, float], links: Sequence[Link]) -> Layout:
    """`widths` has each box's, with every box after those that feed it. Without links, the boxes are stacked."""
    feeders: dict[int | None, list[int | None]] = {}
    for source, target in links:
        feeders.setdefault(target, []).append(source)
    rows: dict[int | None, int] = {None: 0}
    for box in widths:
        above = [rows[source] for source in feeders[box]] if box in feeders else list(rows.values())
        rows[box] = max(above) + 1
    top, bottom = Slot(0, None, True), Slot(max(rows.values()) + 1, None, True)
    boxes = {box: Slot(rows[box], box, False) for box in widths}

    segments: dict[tuple[Slot, Slot], None] = {}
    for source, target in links:
        start, end = top if source is None else boxes[source], bottom if target is None else boxes[target]
        lanes = [Slot(row, source, True) for row in range(start.row + 1, end.row)]  # one for all who read the source
        segments.update(dict.fromkeys(pairwise([start, *lanes, end])))
    sizes: dict[Slot, float] = {slot: _LANE for segment in segments for slot in segment}
    sizes |= {boxes[box]: width for box, width in widths.items()}

    is_column = len({slot.row for slot in sizes}) == len(sizes)
    centres = _packed(sizes) if is_column or len(sizes) > _MOST_SLOTS else _arranged(sizes, list(segments))
    left = min(centres[slot] - size / 2 for slot, size in sizes.items())
    right = max(centres[slot] + size / 2 for slot, size in sizes.items())
    centres = {slot: x - (left + right) / 2 for slot, x in centres.items()} | {top: 0.0, bottom: 0.0}
    return Layout(centres, list(segments), right - left, bottom.row + 1)


def _packed(sizes: Mapping[Slot, float]) -> dict[Slot, float]:
    """Each row's boxes in the middle, and its lanes to their right, the oldest outermost."""
    rows: dict[int, list[Slot]] = {}
    for slot in sorted(sizes, key=lambda slot: (slot.is_lane, -1 - slot.source if slot.source is not None else 0)):
        rows.setdefault(slot.row, []).append(slot)
    centres = {}
    for row in rows.values():
        x = -sum(sizes[slot] + _SPACING for slot in [slot for slot in row if not slot.is_lane] or row) / 2
        for slot in row:
            centres[slot] = x + (sizes[slot] + _SPACING) / 2
            x += sizes[slot] + _SPACING
    return centres


def _arranged(sizes: Mapping[Slot, float], segments: Sequence[tuple[Slot, Slot]]) -> dict[Slot, float]:
    """Graphviz orders each row so that few edges cross. It is given numbers alone, and no text from the file."""
    from pygraphviz import AGraph

    numbers = {slot: number for number, slot in enumerate(sizes)}
    graph = AGraph(directed=True, nodesep=_SPACING / _POINTS_PER_INCH, splines="none")
    graph.node_attr.update(shape="box", label="", fixedsize=True)
    for slot, size in sizes.items():
        graph.add_node(numbers[slot], width=size / _POINTS_PER_INCH)
    for start, end in segments:
        graph.add_edge(numbers[start], numbers[end], weight=4 if start.is_lane and end.is_lane else 1)
    graph.layout("dot")
    return {slot: float(graph.get_node(number).attr["pos"].split(",")[0]) for slot, number in numbers.items()}
