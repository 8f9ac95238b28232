"""`t7 verify`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from nn.cli.console import say_json, say_styled
from nn.cli.options import PATH, Reading, device_option, json_option, protect_inputs, reading_options
from nn.errors import ArgumentError
from nn.ops.backend import Device
from nn.t7.files import replacing
from nn.testing import verify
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
    help="Compare a layer of the capture with a value in the ONNX graph. May be repeated.",
)
@json_option
@click.option("--html", type=PATH, metavar="PAGE.html", help="Also write one page, with a chart of error by depth.")
@device_option
@reading_options
def command(
    model: Path,
    reference: Path | None,
    as_json: bool,
    html: Path | None,
    device: Device,
    reading: Reading,
    **options: Any,
) -> None:
    """Run MODEL as Torch7 ran it for REFERENCE, and mark the first layer that differs.

    MODEL is a .t7 file, or an .onnx port of one. REFERENCE is made by the script that `t7 capture` writes. Without
    one, the activations that were saved inside MODEL are replayed.

    \b
    t7 verify model.t7 model.capture.t7
    t7 verify model.t7

    The exit status is 0 if they match, 1 if they differ, and 2 if they cannot be compared.
    """
    if html and html.suffix.lower() not in (".html", ".htm"):  # or a slip could overwrite the model
        raise ArgumentError(f"--html needs a name that ends in .html, got {html}")
    protect_inputs(filter(None, [model, reference]), filter(None, [html]))
    if is_port(model) and device != "cpu":
        raise ArgumentError("an ONNX model is verified on the CPU: leave out --device")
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
