"""The result of a verification, and how it reads in a terminal and as a page."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from html import escape
from itertools import groupby
from math import ceil, floor, log10
from textwrap import wrap
from typing import Any, Literal

from rich.text import Text

from nn.errors import printable
from nn.testing.compare import Difference, Tolerance

Status = Literal["ok", "differs", "inherited", "rounding", "unchecked"]
Section = Literal["layer", "output", "gradient", "state"]


@dataclass
class Row:
    """One comparison.

    Args:
        section: What was compared: a "layer", the "output", a "gradient", or a field of the model's "state".
        path: Positions and field names, as in "2.1.3". It is empty for the model as a whole.
        label: The class, or the field that was compared.
        shape: That of the expected value, such as "8x10".
        status: "ok", "differs" or "unchecked". A layer that is right alone and wrong in the whole model has
            "inherited" its error from one that differs, or else it is "rounding".
        error: From a run of the whole model.
        alone: From a run of this layer on Torch7's own input for it.
        note: Why it was not checked, or what else to know.
        name: A graph node's or a layer's own name.
        location: The path as errors give it: "Sequential[3] > Linear".
        call: Which call at this path it is, for a layer that runs once in each time step.
    """

    section: Section
    path: str
    label: str
    shape: str
    status: Status = "ok"
    error: Difference | None = None
    alone: Difference | None = None
    note: str | None = None
    name: str | None = None
    location: str | None = None
    call: int = 1

    @property
    def place(self) -> str:
        """The path, with any call after the first as in "2.1#3"."""
        return self.path if self.call == 1 else f"{self.path}#{self.call}"

    @property
    def failed(self) -> bool:
        return self.status not in ("ok", "unchecked")

    @property
    def problem(self) -> str | None:
        """What is wrong with it, where that is not the size of an error."""
        own = self.alone if self.status == "differs" and self.alone else self.error
        return own.problem if own else None

    @property
    def worst(self) -> float:
        return max([part.relative or 0.0 for part in (self.error, self.alone) if part], default=0.0)


@dataclass
class Report:
    """The result of `verify`. It is true if all rows match, and `str` gives the table that `t7 verify` prints.

    Args:
        model, reference: The names of what was compared.
        tolerance: The error that was allowed.
        conditions: How the model was run: its type, its mode, its input.
        rows: The comparisons, in the order of computing.
        causes: What may explain a failure.
        notes: What limits the worth of the result.
        authority: Where the expected values came from.
    """

    model: str
    reference: str
    tolerance: Tolerance
    conditions: list[str]
    rows: list[Row]
    causes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    authority: str = "Torch7"

    @property
    def ok(self) -> bool:
        return not any(row.failed for row in self.rows)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def first_divergence(self) -> Row | None:
        """The first row that is wrong in itself, or else the first where rounding has outgrown the tolerance."""
        failed = [row for row in self.rows if row.failed]
        return next((row for row in failed if row.status == "differs"), next(iter(failed), None))

    def to_dict(self) -> dict[str, Any]:
        first = self.first_divergence
        return {"ok": self.ok, "first_divergence": first and asdict(first), **asdict(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_html(self) -> str:
        """One self-contained page, with a chart of error by depth."""
        return _page(self)

    def __str__(self) -> str:
        return styled(self).plain

    def __repr__(self) -> str:
        return f"<Report: {len(self.rows)} rows, {sum(row.failed for row in self.rows)} failed>"


def assign_status(rows: list[Row], tolerance: Tolerance) -> list[Row]:
    """Gives each row that was checked its status."""
    fault_seen = False
    for row in rows:
        own = row.alone or row.error
        if row.status == "unchecked" or own is None:
            row.status = "unchecked"
        elif not tolerance.allows(own):
            row.status, fault_seen = "differs", True
        elif row.error and not tolerance.allows(row.error):
            row.status = "inherited" if fault_seen else "rounding"
        else:
            row.status = "ok"
    return rows


# As text

_STYLES = {"ok": "green", "differs": "bold red", "inherited": "yellow", "rounding": "yellow", "unchecked": "dim"}
_GROUPS = {"layer": "Forward", "output": "Forward", "gradient": "Backward", "state": "Afterwards"}
_WIDTH, _SHAPE_WIDTH = 100, 26
_WORD_COLUMNS = 3  # the leading columns that hold words, and not numbers


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.1e}" if value else "0"


def _title(report: Report) -> str:
    return printable(f"{report.model} against {report.reference}")


def _conditions(report: Report) -> str:
    return printable(", ".join([*report.conditions, f"tolerance {report.tolerance.relative:g}"]))


def _groups(report: Report) -> list[tuple[str, list[Row]]]:
    return [(name, list(rows)) for name, rows in groupby(report.rows, lambda row: _GROUPS[row.section])]


def _headings(report: Report) -> list[str]:
    alone = ["alone"] if any(row.alone for row in report.rows) else []
    return ["path", "class", "shape", "abs error", "rel error", *alone]


def _cells(row: Row) -> list[str]:
    error, alone = row.error or Difference(), row.alone or Difference()
    label = f'{row.label} "{row.name}"' if row.name else row.label
    shape = row.shape if len(row.shape) <= _SHAPE_WIDTH else row.shape[: _SHAPE_WIDTH - 3] + "..."
    words = [printable(word) for word in (row.place, label, shape)]
    return [*words, _number(error.absolute), _number(error.relative), _number(alone.relative) if row.alone else ""]


def _status(row: Row) -> str:
    return "not checked" if row.status == "unchecked" else row.status


def _details(row: Row) -> str:
    return printable("; ".join(filter(None, [row.problem if row.status != "inherited" else None, row.note])))


def _verdict(report: Report) -> tuple[str, list[str]]:
    """A headline, and the sentences that follow it."""
    first = report.first_divergence
    checked = [row for row in report.rows if row.status != "unchecked"]
    if first is None:
        headline = f"Matches {report.authority}{'' if checked == report.rows else ', in what could be checked'}."
        worst = max((row.worst for row in checked), default=0.0)
        lines = [f"Compared {_inventory(checked)}; largest relative error {_number(worst)}."]
    else:
        headline = f"Differs from {report.authority}."
        lines = [_divergence(first, report)]
        others = sum(row.status == "differs" for row in checked) - 1
        if others > 0:
            lines.append(f"{_counted(others, 'other row')} marked 'differs' may be wrong too.")
    lines += [f"Likely cause: {cause}" for cause in report.causes] + omissions(report) + report.notes
    return headline, list(map(printable, lines))


def omissions(report: Report) -> list[str]:
    alike: dict[Any, list[Row]] = {}
    for row in report.rows:
        if row.status == "unchecked":
            alike.setdefault((row.section, row.note), []).append(row)
    return [f"Not checked ({_subject(rows)}): {note}." for (_, note), rows in alike.items()]


def _subject(rows: list[Row]) -> str:
    return _inventory(rows) if any(row.path for row in rows) else ", ".join(row.label for row in rows)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _inventory(rows: list[Row]) -> str:
    counts = Counter(row.section for row in rows)
    names = {
        "layer": _counted(counts["layer"], "layer"),
        "output": "the output",
        "gradient": _counted(counts["gradient"], "gradient"),
        "state": _counted(counts["state"], "field"),
    }
    *most, last = [names[section] for section in counts] or ["nothing"]
    return f"{', '.join(most)} and {last}" if most else last


def _divergence(row: Row, report: Report) -> str:
    place = f"{row.place} ({row.location or row.label})" if row.path else row.label
    subject = {"layer": "layer ", "gradient": "the gradient at " if row.path else "", "output": "the ", "state": ""}
    own = (row.alone if row.status == "differs" else None) or row.error or Difference()
    finding = own.problem or f"relative error {_number(own.relative)}, allowed {report.tolerance.relative:g}"
    basis = ", on Torch7's own input" if own is row.alone and not own.problem else ""
    return f"First divergence: {subject[row.section]}{place}: {finding}{basis}."


def _legend(report: Report) -> str | None:
    has_alone = any(row.alone for row in report.rows)
    return "alone: the relative error of a layer that is given Torch7's own input." if has_alone else None


def styled(report: Report) -> Text:
    """The table and the verdict. A remark that does not fit beside its row goes beneath it."""
    names, first = _headings(report), report.first_divergence
    widths = [max(map(len, column)) for column in zip(names, *map(_cells, report.rows))]

    def aligned(texts: list[str]) -> str:
        columns = enumerate(zip(texts, widths))
        return "  ".join(text.ljust(width) if i < _WORD_COLUMNS else text.rjust(width) for i, (text, width) in columns)

    header = f"  {aligned(names)}"
    lines = [Text(_title(report), "bold"), Text(_conditions(report), "dim"), Text(), Text(header, "dim")]
    for group, rows in _groups(report):
        lines.append(Text.assemble((group, "bold"), (" ".ljust(len(header) - len(group), "-"), "dim")))
        for row in rows:
            body = Text(f"> {aligned(_cells(row))}", "bold red") if row is first else Text(f"  {aligned(_cells(row))}")
            word, more = _status(row), _details(row)
            remarks = [f"{word}: {more}" if more else word]
            if more and len(header) + len(remarks[0]) + 2 > _WIDTH:
                remarks = [word, *_wrapped(more, " " * (widths[0] + 6))]
            lines.append(Text.assemble(body, "  ", ("\n".join(remarks), _STYLES[row.status])))
    if explanation := _legend(report):
        lines += [Text(), Text(explanation, "dim")]
    headline, sentences = _verdict(report)
    lines += [Text(), Text(headline, "bold green" if report.ok else "bold red")]
    return Text("\n").join([*lines, *[Text(line) for sentence in sentences for line in _wrapped(sentence)]])


def _wrapped(text: str, indent: str = "") -> list[str]:
    return wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=indent or "  ", break_on_hyphens=False)


# As one HTML page, which has no script and loads nothing

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --faint: #636c76; --rule: #d8dee4; --paper: #fff;
  --line: #2563c9; --ok: #1a7f37; --bad: #cf222e; --warn: #9a6700; --tint: #cf222e14; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --faint: #9198a1; --rule: #30363d; --paper: #0d1117;
  --line: #6cb6ff; --ok: #3fb950; --bad: #ff7b72; --warn: #d29922; --tint: #ff7b7220; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 960px;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 1.7rem; } h2 { margin: 2rem 0 .4rem; font-size: 1.1rem; } p { margin: .3rem 0; }
header { margin-bottom: 1rem; } .faint, .unchecked, thead th { color: var(--faint); }
.ok { color: var(--ok); } .differs { color: var(--bad); } .inherited, .rounding { color: var(--warn); }
.scroll { overflow-x: auto; } table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .6rem; text-align: left; white-space: nowrap; border-bottom: 1px solid var(--rule); }
td:last-child { white-space: normal; min-width: 7rem; } tbody th { padding-top: 1rem; } .number { text-align: right; }
tr.first { background: var(--tint); font-weight: 600; }
svg { width: 100%; min-width: 640px; } svg text { fill: var(--faint); font-size: 12px; }
.grid { stroke: var(--rule); } .limit { stroke: var(--warn); stroke-dasharray: 6 4; } rect.first { fill: var(--tint); }
polyline { fill: none; stroke: var(--line); stroke-width: 1.5; } .whole { fill: var(--line); }
.alone { fill: none; stroke: var(--ink); } .alone.differs { stroke: var(--bad); stroke-width: 2; }
.whole.differs { fill: var(--bad); }
"""

_CHART_WIDTH, _CHART_HEIGHT = 960, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 950, 14, 262
_MOST_LABELS, _MOST_DECADES = 14, 8


def _page(report: Report) -> str:
    headline, sentences = _verdict(report)
    heading = escape(_title(report))
    lines = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f"<title>{heading}</title><style>{_STYLE}</style></head><body><header>",
        f'<h1 class="{"ok" if report.ok else "differs"}">{escape(headline)}</h1>',
        f'<p class="faint">{heading}<br>{escape(_conditions(report))}</p></header>',
        *[f"<p>{escape(sentence)}</p>" for sentence in sentences],
        *_chart(report),
        *_table(report),
        "</body></html>\n",
    ]
    return "\n".join(lines)


def _table(report: Report) -> Iterator[str]:
    names, first = _headings(report), report.first_divergence

    def tags(tag: str, texts: list[str]) -> str:
        kinds = ["word"] * _WORD_COLUMNS + ["number"] * (len(names) - _WORD_COLUMNS)
        return "".join(f'<{tag} class="{kind}">{escape(cell)}</{tag}>' for kind, cell in zip(kinds, texts))

    yield f'<h2>Every comparison</h2><div class="scroll"><table><thead><tr>{tags("th", names)}<th></th></tr></thead>'
    for group, rows in _groups(report):
        yield f'<tbody><tr><th colspan="{len(names) + 1}">{group}</th></tr>'
        for row in rows:
            remark = escape(": ".join(filter(None, [_status(row), _details(row)])))
            start = '<tr class="first">' if row is first else "<tr>"
            yield f'{start}{tags("td", _cells(row))}<td class="{row.status}">{remark}</td></tr>'
        yield "</tbody>"
    yield "</table></div>"


def _chart(report: Report) -> Iterator[str]:
    """Relative error by depth on a log scale, with a line below it for exact results and one above for the rest."""
    rows = [row for row in report.rows if row.section in ("layer", "output")]
    if len(rows) < 2:
        return
    limit = report.tolerance.relative
    sizes = [part.relative for row in rows for part in (row.error, row.alone) if part and part.relative]
    powers = [log10(size) for size in [*sizes, limit or 1e-16]]
    low, high = floor(min(powers) - 0.01), ceil(max(powers) + 0.01)
    stride = ceil((high - low) / _MOST_DECADES)
    has_problems = any(part and part.problem for row in rows for part in (row.error, row.alone))
    exact, unlike = low - stride, high + stride if has_problems else high
    step = (_RIGHT - _LEFT) / len(rows)

    def x(depth: float) -> float:
        return round(_LEFT + step * (depth + 0.5), 1)

    def y(power: float) -> float:
        return round(_BOTTOM - (power - exact) / (unlike - exact) * (_BOTTOM - _TOP), 1)

    def height(part: Difference) -> float:
        return y(unlike if part.problem else log10(part.relative) if part.relative else exact)

    def level(kind: str, power: float) -> str:
        return f'<line class="{kind}" x1="{_LEFT}" x2="{_RIGHT}" y1="{y(power)}" y2="{y(power)}"/>'

    yield '<h2>Relative error by depth</h2><div class="scroll">'
    yield f'<svg viewBox="0 0 {_CHART_WIDTH} {_CHART_HEIGHT}" role="img" aria-label="Relative error by depth">'
    ticks = {exact: "exact", **{power: f"1e{power}" for power in range(low, high + 1, stride)}}
    for power, label in (ticks | {unlike: "unlike"} if has_problems else ticks).items():
        yield f'{level("grid", power)}<text x="{_LEFT - 8}" y="{y(power) + 4}" text-anchor="end">{label}</text>'
    if limit:
        yield f'{level("limit", log10(limit))}<text x="{_LEFT + 4}" y="{y(log10(limit)) - 5}">tolerance</text>'
    first = report.first_divergence
    for depth, row in enumerate(rows):
        if row is first:
            yield f'<rect class="first" x="{x(depth - 0.5)}" y="0" width="{max(step, 3):.1f}" height="{_BOTTOM + 8}"/>'
        if depth % ceil(len(rows) / _MOST_LABELS) == 0:
            label = escape(_cells(row)[0] or "output")
            yield f'<text x="{x(depth)}" y="{_BOTTOM + 24}" text-anchor="middle">{label}</text>'
    checked = [(depth, row) for depth, row in enumerate(rows) if row.status != "unchecked"]
    points = " ".join(f"{x(depth)},{height(row.error)}" for depth, row in checked if row.error)
    yield f'<polyline points="{points}"/>'
    radius = min(5.5, max(step / 2, 2))
    for depth, row in checked:
        for kind, part, size in ("whole", row.error, radius / 2), ("alone", row.alone, radius):
            if part:
                where = f'cx="{x(depth)}" cy="{height(part)}" r="{size:.1f}"'
                yield f'<circle class="{kind} {row.status}" {where}><title>{_tip(row, part)}</title></circle>'
    yield "</svg></div>"
    if _legend(report):
        yield "<p class=\"faint\">Dots: the whole model's run. Rings: each layer alone, on Torch7's own input.</p>"


def _tip(row: Row, part: Difference) -> str:
    path, label, *_ = _cells(row)
    return escape(printable(f"{path} {label}: {part.problem or _number(part.relative)}"))
