"""One self-contained page on a file, with each network as a graph in inline SVG."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from html import escape
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from nn.core import Module, TorchObject
from nn.inspection.layout import Layout, laid_out
from nn.inspection.report import Layer, Network, network_heading, shape_text, verdict
from nn.inspection.survey import Survey, in_words, shape_of, surveyed
from nn.ops import to_device
from nn.t7.paths import excerpt
from nn.t7.source import Readable
from nn.torch import Storage, Tensor

# In pixels. The fonts are monospaced, so that a text's width is known here.
_BOX, _HEADER, _GAP, _MARGIN, _LETTER, _SMALL_LETTER = 40, 24, 34, 12, 7.3, 6.1
_MOST_DEPTH = 60  # a browser flattens elements that are nested much deeper
_MOST_LETTERS, _MOST_ITEMS = 44, 8
_FAMILIES = {
    "weighted": ("Convolution", "Linear", "LookupTable", "LSTM", "GRU", "RNN"),
    "pooling": ("Pool", "Sampling"),
    "norm": ("Norm", "LRN"),
    "activation": ("LU", "Tanh", "Sigmoid", "Soft", "Threshold"),
}


def as_html(filename: Readable, *, key: str | None = None, input_shapes: Sequence[Any] = (), **options: Any) -> str:
    """A page that draws each network in a file, and needs no other file and no network connection.

    Args:
        filename, key, **options: As for `inspect`.
        input_shapes: As for `inspect`. Without them, the edges show the shapes of the outputs that the file holds.
    """
    return page_of(surveyed(filename, key, input_shapes, options))


def page_of(survey: Survey) -> str:
    artist = _Artist(survey)
    sections = [artist.section(network, modules) for network, modules in zip(survey.report.networks, survey.modules)]
    style, script = (files("nn.inspection").joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest = b64encode(sha256(script.encode()).digest()).decode()
    details = json.dumps(artist.details).replace("<", r"\u003c")
    title = escape(survey.report.file)
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<title>{title}</title><style>{style}</style></head><body>
<header><h1>{title}</h1>
<input id="search" type="search" placeholder="Search layers" aria-label="Search layers"><output id="matches"></output>
<button id="fold">Fold all</button><button id="unfold">Unfold all</button>
<button id="smaller" aria-label="Zoom out">&minus;</button><button id="larger" aria-label="Zoom in">+</button></header>
<main>{"".join(sections) or "<p>The file holds no network.</p>"}</main>
<aside id="details" aria-live="polite"><p>Click a layer for its fields and weights, and a container to fold it.</p>
</aside>
<script id="layers" type="application/json">{details}</script><script>{script}</script></body></html>
"""


@dataclass
class _Node:
    layer: Layer
    module: TorchObject
    children: list[_Node] = field(default_factory=list)


class _Drawing(NamedTuple):
    """SVG whose origin is the middle of its top edge."""

    svg: str
    width: float
    height: float
    output: str
    """The shape that it gives, for the edge that leaves it."""
    is_blocked: bool


class _Artist:
    def __init__(self, survey: Survey) -> None:
        self.details: list[dict[str, Any]] = []
        """What a click shows, by each box's `data-layer`."""
        self._contents = survey.contents
        self._obstacles = survey.obstacles
        self._feeders: dict[str, list[tuple[str | None, int | None]]] = {}
        self._links: dict[str, list[tuple[str | None, str | None]]] = {}
        self._has_run = False

    def section(self, network: Network, modules: Sequence[TorchObject]) -> str:
        self._has_run = any(layer.output_shape is not None for layer in network.layers)
        for edge in network.edges:
            self._links.setdefault(edge.container, []).append((edge.source, edge.target))
            if edge.target is not None:
                self._feeders.setdefault(edge.target, []).append((edge.source, edge.part))
        around: list[_Node] = []
        for layer, module in zip(network.layers, modules):
            around[layer.depth :] = [_Node(layer, module)]
            if layer.depth:
                around[-2].children.append(around[-1])
        drawing = self._drawn(around[0])
        width, height = drawing.width + 4, drawing.height + 4
        shapes = "" if self._has_run else " Any shapes are of outputs that the file holds; --input-shape gives all."
        return (
            f"<section><h2>{escape(network_heading(network))}</h2>"
            f"<p>{escape(verdict(network, 'the layers that are marked in red'))}{shapes}</p>"
            f'<svg width="{width:.0f}" height="{height:.0f}" viewBox="{-width / 2:.0f} -2 {width:.0f} {height:.0f}">'
            f"{drawing.svg}</svg></section>"
        )

    def _drawn(self, node: _Node) -> _Drawing:
        layer, number = node.layer, len(self.details)
        self.details.append(self._details(node))
        name = layer.typename.removeprefix("nn.")
        settings = re.sub(r"[()]", "", layer.description.removeprefix(layer.typename)).strip()
        note = excerpt(" ".join(filter(None, [f"({layer.key})" if layer.key else "", settings])), _MOST_LETTERS)
        output = self._output(node)
        width = max(len(name) * _LETTER + 24, len(note) * _SMALL_LETTER, len(output) * _SMALL_LETTER) + 2 * _MARGIN
        is_blocked = node.module in self._obstacles
        family = next((family for family, words in _FAMILIES.items() if any(word in name for word in words)), "plain")
        kinds, height, opened = ["layer", family, *["cannot-run"] * is_blocked], float(_BOX), ""
        box = (
            f'<g class="box"><rect x="{-width / 2:.0f}" width="{width:.0f}" height="{_BOX}" rx="6"/>'
            f'<text y="17">{"&#9656; " if node.children else ""}{escape(name)}</text>'
            f'<text y="32" class="note">{escape(note)}</text></g>'
        )
        if node.children and layer.depth < _MOST_DEPTH:
            inside, title = self._inside(node), f"{name} ({layer.key})" if layer.key else name
            width = max(width, inside.width + 2 * _MARGIN, len(title) * _LETTER + 40)
            height = _HEADER + inside.height
            kinds += ["container", *["holds-blocked"] * inside.is_blocked]
            is_blocked |= inside.is_blocked
            opened = (
                f'<g class="open"><rect class="frame" x="{-width / 2:.0f}" width="{width:.0f}" height="{height:.0f}"'
                f' rx="8"/><g class="title"><rect x="{-width / 2:.0f}" width="{width:.0f}" height="{_HEADER}" rx="8"/>'
                f'<text y="16">&#9662; {escape(title)}</text></g>{inside.svg}</g>'
            )
        svg = f'<g class="{" ".join(kinds)}" data-layer="{number}" tabindex="0">{box}{opened}</g>'
        return _Drawing(svg, width, height, output, is_blocked)

    def _inside(self, node: _Node) -> _Drawing:
        drawings = dict(enumerate(map(self._drawn, node.children)))
        numbers: dict[str | None, int] = {child.layer.path: number for number, child in enumerate(node.children)}
        links = [(numbers.get(a), numbers.get(b)) for a, b in self._links.get(node.layer.path, ())]
        layout = laid_out({number: drawing.width for number, drawing in drawings.items()}, links)
        bands, y = [], float(_HEADER)
        for svg, height, kind in _bands(layout, drawings):
            bands.append(f'<g class="{kind}" transform="translate(0 {y:.0f})" data-height="{height:.0f}">{svg}</g>')
            y += height
        is_blocked = any(drawing.is_blocked for drawing in drawings.values())
        return _Drawing("".join(bands), layout.width, y - _HEADER, "", is_blocked)

    def _output(self, node: _Node) -> str:
        shape = node.layer.output_shape if self._has_run else shape_of(vars(node.module).get("output"))
        text = shape_text(shape) if shape else ""
        return excerpt(text, _MOST_LETTERS) if any(map(str.isdigit, text)) else ""

    def _details(self, node: _Node) -> dict[str, Any]:
        layer, module = node.layer, node.module
        feeders = [
            (source or "the container's input") + (f", entry {part}" if part else "")
            for source, part in self._feeders.get(layer.path, ())
        ]
        about = {
            "Cannot run": self._obstacles.get(module),
            "Path": layer.path,
            "Key": layer.key,
            "The same as": layer.same_as,
            "Inputs": "\n".join(feeders),
            "Output": self._output(node),
            "Parameters": f"{layer.parameters:,}" if layer.parameters else None,
        }
        hidden = ("modules", *module.transient_fields())
        fields = {excerpt(str(name)): value for name, value in module.fields().items() if name not in hidden}
        tensors = {name: value for name, value in fields.items() if isinstance(value, Tensor) and value.shape}
        order = list(module.own_parameters()) if isinstance(module, Module) else []
        tables = {
            "": {name: text for name, text in about.items() if text},
            **{name: _statistics(tensors[name]) for name in dict.fromkeys([*order, *tensors]) if name in tensors},
            "Fields": {name: self._text(fields[name]) for name in sorted(fields) if name not in tensors},
        }
        return {"title": layer.description, "tables": [[title, list(rows.items())] for title, rows in tables.items()]}

    def _text(self, value: Any) -> str:
        items = list(value) if isinstance(value, (list, Storage)) and len(value) <= _MOST_ITEMS else None
        if items and all(isinstance(item, (int, float)) for item in items):
            return "{" + ", ".join(map(str, items)) + "}"
        return in_words(value, self._contents)


def _bands(layout: Layout, drawings: dict[int, _Drawing]) -> Iterator[tuple[str, float, str]]:
    """From the top down: the curves between two rows, then a row's boxes and the lines that pass behind them."""
    starts = {start for start, _ in layout.segments}
    gaps: dict[int, list[str]] = defaultdict(list)
    rows: dict[int, list[str]] = defaultdict(list)
    heights = [0.0] * layout.rows
    for slot in layout.centres:
        if not slot.is_lane and slot.source is not None:
            heights[slot.row] = max(heights[slot.row], drawings[slot.source].height)
    for start, end in layout.segments:
        a, b, middle = layout.centres[start], layout.centres[end], _GAP // 2
        arrow = "" if end.is_lane else "m-3 -6l3 6l3 -6"
        gaps[start.row].append(f'<path d="M{a:.0f} 0C{a:.0f} {middle} {b:.0f} {middle} {b:.0f} {_GAP}{arrow}"/>')
    for slot, x in layout.centres.items():
        if slot in starts and slot.row:
            rows[slot.row].append(f'<line x1="{x:.0f}" x2="{x:.0f}" y2="{heights[slot.row]:.0f}"/>')
        if not slot.is_lane and slot.source is not None:
            drawing = drawings[slot.source]
            rows[slot.row].append(f'<g transform="translate({x:.0f} 0)">{drawing.svg}</g>')
            gaps[slot.row].append(f'<text class="shape" x="{x:.0f}" y="15">{escape(drawing.output)}</text>')
    for row in range(layout.rows - 1):
        if row:
            yield "".join(rows[row]), heights[row], "row"
        yield "".join(gaps[row]), _GAP if layout.segments else _MARGIN, "gap"


def _statistics(tensor: Tensor) -> dict[str, str]:
    facts = {"shape": f"{shape_text(list(tensor.shape))} {tensor.dtype}"}
    storage = tensor.layout()[0]
    if tensor.nElement() > storage.size():  # a few elements that repeat may stand for any number
        return facts
    array = to_device(tensor.array, "cpu")
    finite = np.isfinite(array)
    values = array if finite.all() else array[finite]
    if values.size:
        with np.errstate(all="ignore"):
            numbers = values.min(), values.max(), values.mean(dtype=np.float64), values.std(dtype=np.float64)
        facts |= {name: f"{number:.4g}" for name, number in zip(("min", "max", "mean", "std"), numbers)}
        facts["zeros"] = f"{1 - np.count_nonzero(array) / array.size:.1%}"
    if values.size < array.size:
        facts["NaN or infinite"] = f"{array.size - values.size:,}"
    return facts
