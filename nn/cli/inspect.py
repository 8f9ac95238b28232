"""`t7 inspect`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from nn.cli.console import say, say_json
from nn.cli.options import PATH, Reading, input_shape_option, json_option, reading_options
from nn.errors import ArgumentError
from nn.inspection import as_text, inspect


@click.command(short_help="Show what a file holds, and whether it can run.")
@click.argument("file", type=PATH)
@input_shape_option
@json_option
@reading_options
def inspect_command(file: Path, input_shapes: tuple[tuple[int, ...], ...], as_json: bool, reading: Reading) -> None:
    """Show what FILE holds, and whether it can run.

    It lists the tables, each network with its key and layers, the upgrades that an old file needs, and every class
    that is not supported. With --input-shape it adds the shape of each layer's output.
    """
    report = inspect(file, input_shapes=input_shapes, **asdict(reading))
    if as_json:
        say_json(asdict(report))
    else:
        say(as_text(report))
    if input_shapes and report.networks[0].error:
        raise ArgumentError(report.networks[0].error)
