"""`t7 capture`."""

from __future__ import annotations

from pathlib import Path

import click

from nn.cli.console import say
from nn.cli.options import protect_inputs
from nn.errors import ArgumentError
from nn.t7.files import replacing
from nn.testing import capture_script


@click.command(short_help="Write the Lua script that records a reference in Torch7.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, allow_dash=True),
    default="capture.lua",
    show_default=True,
    help="A file, a folder, or - for the standard output.",
)
@click.option("--force", is_flag=True, help="Replace a file that holds something else.")
def command(output: Path, force: bool) -> None:
    """Write capture.lua, which needs only torch and nn.

    Run it where Torch7 still lives. It records an input, the output, the gradients and each layer's activation in
    one file, for `t7 verify`.
    """
    script = capture_script()
    if output == Path("-"):
        say(script.rstrip("\n"))
        return
    path = output / "capture.lua" if output.is_dir() else output
    protect_inputs([], [path])
    if path.is_file() and not force and path.read_bytes() != script.encode():
        raise ArgumentError(f"{path} holds something else: choose another name with -o, or pass --force")
    with replacing(path) as temporary:
        temporary.write_bytes(script.encode())
    say(f"Wrote {path}. Where Torch7 lives, run it with the size of your model's input:\n")
    say(f"  th {path.name} model.t7 --size 1x3x224x224\n")
    say(f"`th {path.name} --help` lists its options. Then, here:\n")
    say("  t7 verify model.t7 model.capture.t7")
