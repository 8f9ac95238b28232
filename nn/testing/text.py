"""A report in words, and as a table for a terminal."""

from __future__ import annotations

from collections import Counter
from itertools import groupby
from textwrap import wrap
from typing import Any

from rich.text import Text

from nn.errors import printable
from nn.testing.compare import Difference
from nn.testing.report import Report, Row

_STYLES = {"ok": "green", "differs": "bold red", "inherited": "yellow", "rounding": "yellow", "unchecked": "dim"}
_GROUPS = {"layer": "Forward", "output": "Forward", "gradient": "Backward", "state": "Afterwards"}
_WIDTH, _SHAPE_WIDTH = 100, 26
WORD_COLUMNS = 3  # the leading columns that hold words, and not numbers


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.1e}" if value else "0"


def title(report: Report) -> str:
    return printable(f"{report.model} against {report.reference}")


def conditions(report: Report) -> str:
    return printable(", ".join([*report.conditions, f"tolerance {report.tolerance.relative:g}"]))


def groups(report: Report) -> list[tuple[str, list[Row]]]:
    return [(name, list(rows)) for name, rows in groupby(report.rows, lambda row: _GROUPS[row.section])]


def headings(report: Report) -> list[str]:
    alone = ["alone"] if any(row.alone for row in report.rows) else []
    return ["path", "class", "shape", "abs error", "rel error", *alone]


def cells(row: Row) -> list[str]:
    error, alone = row.error or Difference(), row.alone or Difference()
    label = f'{row.label} "{row.name}"' if row.name else row.label
    shape = row.shape if len(row.shape) <= _SHAPE_WIDTH else row.shape[: _SHAPE_WIDTH - 3] + "..."
    words = [printable(word) for word in (row.place, label, shape)]
    return [*words, number(error.absolute), number(error.relative), number(alone.relative) if row.alone else ""]


def status(row: Row) -> str:
    return "not checked" if row.status == "unchecked" else row.status


def details(row: Row) -> str:
    return printable("; ".join(filter(None, [row.problem if row.status != "inherited" else None, row.note])))


def verdict(report: Report) -> tuple[str, list[str]]:
    """A headline, and the sentences that follow it."""
    first = report.first_divergence
    checked = [row for row in report.rows if row.status != "unchecked"]
    if first is None:
        headline = f"Matches {report.authority}{'' if checked == report.rows else ', in what could be checked'}."
        worst = max((row.worst for row in checked), default=0.0)
        lines = [f"Compared {_inventory(checked)}; largest relative error {number(worst)}."]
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
    finding = own.problem or f"relative error {number(own.relative)}, allowed {report.tolerance.relative:g}"
    basis = ", on Torch7's own input" if own is row.alone and not own.problem else ""
    return f"First divergence: {subject[row.section]}{place}: {finding}{basis}."


def legend(report: Report) -> str | None:
    has_alone = any(row.alone for row in report.rows)
    return "alone: the relative error of a layer that is given Torch7's own input." if has_alone else None


def styled(report: Report) -> Text:
    """The table and the verdict. A remark that does not fit beside its row goes beneath it."""
    names, first = headings(report), report.first_divergence
    widths = [max(map(len, column)) for column in zip(names, *map(cells, report.rows))]

    def aligned(texts: list[str]) -> str:
        columns = enumerate(zip(texts, widths))
        return "  ".join(text.ljust(width) if i < WORD_COLUMNS else text.rjust(width) for i, (text, width) in columns)

    header = f"  {aligned(names)}"
    lines = [Text(title(report), "bold"), Text(conditions(report), "dim"), Text(), Text(header, "dim")]
    for group, rows in groups(report):
        lines.append(Text.assemble((group, "bold"), (" ".ljust(len(header) - len(group), "-"), "dim")))
        for row in rows:
            body = Text(f"> {aligned(cells(row))}", "bold red") if row is first else Text(f"  {aligned(cells(row))}")
            word, more = status(row), details(row)
            remarks = [f"{word}: {more}" if more else word]
            if more and len(header) + len(remarks[0]) + 2 > _WIDTH:
                remarks = [word, *_wrapped(more, " " * (widths[0] + 6))]
            lines.append(Text.assemble(body, "  ", ("\n".join(remarks), _STYLES[row.status])))
    if explanation := legend(report):
        lines += [Text(), Text(explanation, "dim")]
    headline, sentences = verdict(report)
    lines += [Text(), Text(headline, "bold green" if report.ok else "bold red")]
    return Text("\n").join([*lines, *[Text(line) for sentence in sentences for line in _wrapped(sentence)]])


def _wrapped(text: str, indent: str = "") -> list[str]:
    return wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=indent or "  ", break_on_hyphens=False)
