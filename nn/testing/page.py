"""A report as one HTML page, which has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from math import ceil, floor, log10

from nn.errors import printable
from nn.testing import text
from nn.testing.compare import Difference
from nn.testing.report import Report, Row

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

_WIDTH, _HEIGHT = 960, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 950, 14, 262
_MOST_LABELS, _MOST_DECADES = 14, 8


def page(report: Report) -> str:
    headline, sentences = text.verdict(report)
    title = escape(text.title(report))
    lines = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        f"<title>{title}</title><style>{_STYLE}</style></head><body><header>",
        f'<h1 class="{"ok" if report.ok else "differs"}">{escape(headline)}</h1>',
        f'<p class="faint">{title}<br>{escape(text.conditions(report))}</p></header>',
        *[f"<p>{escape(sentence)}</p>" for sentence in sentences],
        *_chart(report),
        *_table(report),
        "</body></html>\n",
    ]
    return "\n".join(lines)


def _table(report: Report) -> Iterator[str]:
    names, first = text.headings(report), report.first_divergence

    def cells(tag: str, texts: list[str]) -> str:
        kinds = ["word"] * text.WORD_COLUMNS + ["number"] * (len(names) - text.WORD_COLUMNS)
        return "".join(f'<{tag} class="{kind}">{escape(cell)}</{tag}>' for kind, cell in zip(kinds, texts))

    yield f'<h2>Every comparison</h2><div class="scroll"><table><thead><tr>{cells("th", names)}<th></th></tr></thead>'
    for group, rows in text.groups(report):
        yield f'<tbody><tr><th colspan="{len(names) + 1}">{group}</th></tr>'
        for row in rows:
            remark = escape(": ".join(filter(None, [text.status(row), text.details(row)])))
            start = '<tr class="first">' if row is first else "<tr>"
            yield f'{start}{cells("td", text.cells(row))}<td class="{row.status}">{remark}</td></tr>'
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
    exact, unlike = low - stride, high + stride * has_problems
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
    yield f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Relative error by depth">'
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
            label = escape(text.cells(row)[0] or "output")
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
    if text.legend(report):
        yield "<p class=\"faint\">Dots: the whole model's run. Rings: each layer alone, on Torch7's own input.</p>"


def _tip(row: Row, part: Difference) -> str:
    path, label, *_ = text.cells(row)
    return escape(printable(f"{path} {label}: {part.problem or text.number(part.relative)}"))
