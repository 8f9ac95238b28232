"""The `t7` command. Each subcommand is the `command` of a module here, imported only when it is used."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

import click

from nn._version import __version__
from nn.cli.console import explain, tolerate_any_text, warn
from nn.io.plugins import load_plugin

__all__ = ["main"]

_COMMANDS = ["inspect", "run", "verify", "convert", "capture"]
_UNUSABLE, _INTERRUPTED = 2, 130


def _load_plugins(context: click.Context, option: click.Parameter, paths: tuple[str, ...]) -> None:
    for path in paths:
        load_plugin(path)


_PLUGIN = click.Option(
    ["--plugin"],
    metavar="FILE.py",
    multiple=True,
    expose_value=False,
    callback=_load_plugins,
    help="Run a Python file of yours that registers classes. May be repeated.",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"nn.cli.{cmd_name}").command
        command.name = cmd_name
        if _PLUGIN not in command.params:
            command.params.append(_PLUGIN)
        return command

    def main(self, *arguments: Any, **options: Any) -> Any:
        """Left to themselves, Python and click would exit with 1, which here means that results differ."""
        tolerate_any_text()
        try:
            return super().main(*arguments, **options)
        except Exception as error:
            if os.environ.get("T7_TRACEBACK"):
                raise
            warn(f"Error: {explain(error)}")
            raise SystemExit(_UNUSABLE) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            warn("Interrupted.")
            ctx.exit(_INTERRUPTED)


@click.group(cls=_Commands, name="t7", params=[_PLUGIN], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="t7 (torch7-nn) %(version)s")
def main() -> None:
    """Inspect, run, verify and convert Lua Torch7 models.

    Start with `t7 inspect model.t7`. `t7 COMMAND --help` lists a command's options.

    The exit status is 0 if all is well, 1 if results differ, and 2 if the input is unusable.
    """
