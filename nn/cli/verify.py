"""`t7 verify`, and `t7 capture`, whose script records what to verify against."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from nn.cli.console import say, say_json, say_styled
from nn.cli.options import PATH, Reading, device_option, json_option, protect_inputs, reading_options
from nn.errors import ArgumentError
from nn.ops.backend import Device
from nn.t7.files import replacing
from nn.testing import capture_script, verify
from nn.testing.compare import FLOOR
from nn.testing.ports import is_port
from nn.testing.reference import MODES
from nn.testing.report import styled


def _mapped_layers(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    layers: dict[str, str] = {}
    for pair in pairs:
        path, _, name = pair.partition("=")
        if not (path and name) or path in layers:
            raise click.BadParameter(f"{pair!r} is not a new PATH=NAME, such as 2.1=conv3")
        layers[path] = name
    return layers


@click.command(short_help="Compare a model with what Torch7 computed, layer by layer.")
@click.argument("model", type=PATH)
@click.argument("reference", type=PATH, required=False)
@click.option(
    "--tolerance",
    type=float,
    help="The error allowed, as a share of a tensor's largest element.  [default: 1e-4 in float, 1e-8 in double]",
)
@click.option("--floor", type=float, default=FLOOR, show_default=True, help="Count a smaller tensor as this large.")
@click.option("--mode", type=click.Choice(MODES), help="The mode to run in.  [default: the reference's]")
@click.option(
    "--batch-of-one/--no-batch-of-one",
    "single_sample_uses_running_stats",
    default=None,
    help="Have batch norm in training use its running statistics on one sample, as nn has since August 2017.",
)
@click.option(
    "--map",
    "layers",
    metavar="PATH=NAME",
    multiple=True,
    callback=_mapped_layers,
    help="Compare a layer of the capture with this one of a port, and not with its equal. May be repeated.",
)
@json_option
@click.option("--html", type=PATH, metavar="PAGE.html", help="Also write one page, with a chart of error by depth.")
@device_option
@reading_options
def verify_command(
    model: Path,
    reference: Path | None,
    as_json: bool,
    html: Path | None,
    device: Device,
    reading: Reading,
    **options: Any,
) -> None:
    """Run MODEL as Torch7 ran it for REFERENCE, and mark the first layer that differs.

    MODEL is a .t7 file, or a port of one: an .onnx file, or a .py file whose load() returns a PyTorch module, which
    is run. REFERENCE is made by the script that `t7 capture` writes. Without one, the activations that were saved
    inside MODEL are replayed.

    \b
    t7 verify model.t7 model.capture.t7
    t7 verify port.py model.capture.t7
    t7 verify model.t7

    The exit status is 0 if they match, 1 if they differ, and 2 if they cannot be compared.
    """
    if html and html.suffix.lower() not in (".html", ".htm"):  # or a slip could overwrite the model
        raise ArgumentError(f"--html needs a name that ends in .html, got {html}")
    protect_inputs(filter(None, [model, reference]), filter(None, [html]))
    if is_port(model) and device != "cpu":
        raise ArgumentError("a port is verified on the CPU: leave out --device")
    content = model if is_port(model) else reading.file(model, device=device).value
    if isinstance(content, str):  # `verify` would take it for a path
        raise ArgumentError(f"{model} holds no network, only a string")
    with redirect_stdout(sys.stderr):  # some layers print
        report = verify(content, reference, key=reading.key, **options)
    report.model = str(model)
    if html:
        with replacing(html) as temporary:
            temporary.write_text(report.to_html(), encoding="utf-8")
    if as_json:
        say_json(report.to_dict())
    else:
        say_styled(styled(report))
    if not report:
        raise SystemExit(1)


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
def capture_command(output: Path, force: bool) -> None:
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
