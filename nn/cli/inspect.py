"""`t7 inspect` and `t7 diff`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from nn.cli.console import progress_bar, say, say_json
from nn.cli.options import PATH, Reading, input_shape_option, jobs_option, json_option, protect_inputs, reading_options
from nn.cli.workers import executor_for
from nn.errors import ArgumentError
from nn.inspection import as_table, as_text, diff, inspect_many
from nn.inspection.page import page_of
from nn.inspection.survey import surveyed
from nn.t7.files import replacing


@click.command(short_help="Show what a file or a folder holds, and whether it can run.")
@click.argument("paths", metavar="PATH...", type=PATH, nargs=-1, required=True)
@input_shape_option
@click.option("--html", "page", type=PATH, metavar="PAGE.html", help="Also write a page that draws the network.")
@json_option
@jobs_option
@reading_options
def inspect_command(
    paths: Sequence[Path], input_shapes: tuple[Any, ...], page: Path | None, as_json: bool, jobs: int, reading: Reading
) -> None:
    """Show what a file holds, and whether it can run.

    It lists the tables, each network with its key and layers, the upgrades that an old file needs, and every class
    that is not supported. With --input-shape it adds the shape of each layer's output.

    Several files, or a folder, give a row for each file.
    """
    if len(paths) > 1 or paths[0].is_dir():
        if input_shapes or page:
            raise ArgumentError(f"{'--html' if page else '--input-shape'} is for one file")
        _list_files(paths, as_json, jobs, reading)
        return
    protect_inputs(paths, [page] if page else [])
    options = asdict(reading)
    survey = surveyed(paths[0], options.pop("key"), input_shapes, options)
    report = survey.report
    if page:
        with replacing(page) as draft:
            draft.write_text(page_of(survey), "utf-8", "backslashreplace")
    if as_json:
        say_json(asdict(report))
    else:
        say(as_text(report))
    if input_shapes and report.networks[0].error:
        raise ArgumentError(report.networks[0].error)


def _list_files(paths: Sequence[Path], as_json: bool, jobs: int, reading: Reading) -> None:
    with executor_for(paths, jobs) as executor, progress_bar("Inspecting") as advance:
        rows = inspect_many(paths, executor=executor, progress=lambda row, total: advance(total), **asdict(reading))
    if as_json:
        say_json(list(map(asdict, rows)))
    else:
        say(as_table(rows))
    if any(row.kind == "unreadable" or (row.lacks_key and row.networks) for row in rows):
        raise SystemExit(2)


@click.command(short_help="Show how two files differ in structure, fields and weights.")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@click.option(
    "--tolerance",
    type=float,
    default=0,
    help="The error allowed, as a share of a tensor's largest element.  [default: 0]",
)
@click.option("--ignore-type", is_flag=True, help="Let element types, devices and cudnn's classes differ.")
@json_option
@reading_options
def diff_command(a: Path, b: Path, as_json: bool, reading: Reading, **options: Any) -> None:
    """Compare A with B, layer by layer. Gradients, activations and buffers do not count.

    The exit status is 0 if they are equal, 1 if they differ, and 2 if a file is unusable.
    """
    result = diff(a, b, **asdict(reading), **options)
    if as_json:
        say_json(result.to_dict())
    else:
        say(str(result))
    if not result.equal:
        raise SystemExit(1)
