"""A row for each file of an archive."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nn.errors import ArgumentError, printable
from nn.inspection.report import Report
from nn.inspection.survey import inspect
from nn.io.archives import Paths, Progress, as_paths, files_in, is_checkpoint, run_each
from nn.t7.paths import listed

_MOST_NAMES = 3
_MOST_WIDTH = 60
_STATES = ("can run", "cannot run", "without the key", "data", "unreadable", "other")


@dataclass
class Summary:
    """One file, in brief.

    Args:
        file: Its path.
        size: Its size in bytes, or None if it cannot be reached.
        kind: "network"; "checkpoint", for a table that holds networks; "data"; "unreadable"; or "other", for a file
            in a folder that neither is named like a Torch7 file nor begins like one.
        description: Such as "nn.Sequential of 12 layers".
        networks: The key of each network.
        parameters: Those of its networks, summed.
        can_run: Whether all of them can. None if it has none.
        missing_classes: The classes that have no port.
        error: Why it cannot be read, or cannot run, or why `key` picks no network.
        lacks_key: Whether a `key` was given that picks no network. The rest then describes the whole file.
    """

    file: str
    size: int | None
    kind: Literal["network", "checkpoint", "data", "unreadable", "other"]
    description: str = ""
    networks: list[str] = field(default_factory=list)
    parameters: int = 0
    can_run: bool | None = None
    missing_classes: list[str] = field(default_factory=list)
    error: str | None = None
    lacks_key: bool = False


class _File(NamedTuple):
    path: Path
    is_named: bool


def inspect_many(
    paths: Paths, *, executor: Executor | None = None, progress: Progress[Summary] | None = None, **options: Any
) -> list[Summary]:
    """A summary of each file, in order. A file that cannot be read gets one too, and stops no other.

    Args:
        paths: Files, and folders to search at any depth. Hidden files and folders are left out.
        executor: Any `concurrent.futures.Executor` whose workers can reach the files. Without one, they are read here.
        progress: Called with each summary as it is done, and the number of files.
        **options: Those of `inspect`.
    """
    files = []
    for path in as_paths(paths):
        files += [_File(found, False) for found in files_in(path)] if path.is_dir() else [_File(path, True)]
    return run_each(partial(_summary, options), _unreadable, files, executor, progress)


def _summary(options: dict[str, Any], file: _File) -> Summary:
    try:
        report = inspect(file.path, **options)
    except ArgumentError as error:
        if options.get("key") is None:
            raise
        return replace(_summary(options | {"key": None}, file), error=str(error), lacks_key=True)
    networks, keys = report.networks, [network.key for network in report.networks]
    missing = sorted({found.typename for found in report.unsupported if found.reason.startswith("unknown class")})
    summary = Summary(str(file.path), _size(file.path), "data", _description(report), keys, missing_classes=missing)
    if networks:
        summary.kind = "network" if keys == [""] else "checkpoint"
        summary.parameters = sum(network.parameters for network in networks)
        summary.can_run = all(network.can_run for network in networks)
        summary.error = next((network.error for network in networks if network.error), None)
        if not (summary.can_run or summary.error or missing):
            summary.error = next((found.reason for found in report.unsupported), None)
    return summary


def _description(report: Report) -> str:
    if not report.networks:
        return report.contents[0].value
    names = []
    for network in report.networks:
        inner = len(network.layers) - 1
        name = f"{network.typename} of {inner:,} {'layer' if inner == 1 else 'layers'}" if inner else network.typename
        names.append(f"{network.key}: {name}" if network.key else name)
    return listed(names, _MOST_NAMES)


def _unreadable(file: _File, error: str) -> Summary:
    kind: Literal["unreadable", "other"] = "unreadable" if file.is_named or is_checkpoint(file.path) else "other"
    cause = error.removeprefix(printable(str(file.path))).lstrip(": ").removeprefix("is ")
    return Summary(str(file.path), _size(file.path), kind, error=cause)


def _size(path: Path) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None


def as_table(summaries: Sequence[Summary]) -> str:
    """The summaries as `t7 inspect` prints them: a line for each, and the totals.

    Args:
        summaries: What `inspect_many` gave.
    """
    rows = [("File", "Kind", "Size", "Parameters", "Runs", "Contents"), *map(_cells, summaries)]
    width = min(max(len(row[0]) for row in rows), _MOST_WIDTH)
    lines = [
        f"{file:<{width}}  {kind:<10}  {size:>8}  {parameters:>13}  {runs:<4}  {contents}".rstrip()
        for file, kind, size, parameters, runs, contents in rows
    ]
    states = Counter(map(_state, summaries))
    totals = [f"{states[state]:,} {state}" for state in _STATES]
    lines += ["", f"Files: {', '.join(total for total in totals if not total.startswith('0'))}."]
    missing = Counter(name for row in summaries for name in row.missing_classes)
    if missing:
        counts = ", ".join(f"{name} ({count:,})" for name, count in missing.most_common())
        lines.append(f"Missing classes, with the number of files: {counts}.")
    return "\n".join(lines)


def _state(row: Summary) -> str:
    if row.lacks_key and row.networks:
        return "without the key"
    return {True: "can run", False: "cannot run", None: row.kind}[row.can_run]


def _cells(row: Summary) -> tuple[str, ...]:
    missing = row.missing_classes and f"missing {', '.join(row.missing_classes)}"
    cause = "not a Torch7 file" if row.kind == "other" else row.error and row.error.partition("\n")[0]
    return (
        printable(row.file),
        row.kind,
        "" if row.size is None else _in_units(row.size),
        f"{row.parameters:,}" if row.networks else "",
        {True: "yes", False: "no", None: ""}[row.can_run],
        printable("; ".join(part for part in (row.description, missing, cause) if isinstance(part, str) and part)),
    )


def _in_units(size: int) -> str:
    for unit, scale in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
