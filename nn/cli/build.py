"""`t7 build`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nn import torch
from nn.cli.console import say
from nn.cli.options import PATH, protect_inputs
from nn.io import save
from nn.lua import build


@click.command(short_help="Run a project's model definition in Lua, and save the model.")
@click.argument("definition", metavar="FILE.lua", type=PATH)
@click.argument("output", metavar="OUT.t7", type=PATH)
@click.option("--function", metavar="NAME", help="The function that builds the model, unless the file returns it.")
@click.option("--arg", "arguments", metavar="VALUE", multiple=True, help="The function's next argument.")
@click.option("--option", "options", metavar="NAME=VALUE", multiple=True, help="An entry of the table of options.")
@click.option("--global", "name", metavar="NAME", help="Make the options this global, and not the last argument.")
@click.option("--seed", type=int, help="Call torch.manualSeed first.")
def build_command(
    definition: Path,
    output: Path,
    function: str | None,
    arguments: Sequence[str],
    options: Sequence[str],
    name: str | None,
    seed: int | None,
) -> None:
    """Run FILE.lua, and save the module that it builds.

    The module is what the file returns, or what the function that it returns gives, or else its global `model`.
    A VALUE is read as JSON, such as 20, true or [64,128], or else as a string. --arg and --option may be repeated.
    """
    if not all("=" in option for option in options):
        raise click.UsageError("an --option is NAME=VALUE, such as depth=20")
    protect_inputs([definition], [output])
    table = {key: _value(text) for key, _, text in (option.partition("=") for option in options)}
    values = [*map(_value, arguments), *([table] if table and not name else [])]
    if seed is not None:
        torch.manualSeed(seed)
    project = click.get_current_context().meta.get("lua")
    model = build(definition, *values, function=function, globals={name: table} if name else None, lua=project)
    save(output, model)
    say(f"Wrote {output}: {model.typename()}.")


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
