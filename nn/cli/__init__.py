"""The `t7` command. A subcommand's module is imported only when it is used."""

from __future__ import annotations

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import click

from nn._version import __version__
from nn.cli.console import drop_unwritable_streams, show_warning, tolerate_any_text, warn
from nn.cli.options import LUA, PLUGIN
from nn.errors import error_message

__all__ = ["main"]

_MODULES = {
    "inspect": "inspect",
    "diff": "inspect",
    "run": "run",
    "verify": "verify",
    "convert": "convert",
    "capture": "verify",
    "build": "build",
}
_UNUSABLE, _INTERRUPTED = 2, 130


@contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP unwind the stack, so that temporary files are removed. `nohup` still holds."""
    with ExitStack() as handlers:
        for number in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda number, frame: sys.exit(128 + number))
                handlers.callback(signal.signal, number, signal.SIG_DFL)
        yield


@contextmanager
def _reporting_failure() -> Iterator[None]:
    """Left to themselves, Python and click would exit with 1, which here means that results differ."""
    try:
        yield
    except (click.ClickException, click.exceptions.Exit):
        raise
    except KeyboardInterrupt:
        warn("Interrupted.")
        raise SystemExit(_INTERRUPTED) from None
    except Exception as error:
        if os.environ.get("T7_TRACEBACK"):
            raise
        warn(f"Error: {error_message(error)}")
        drop_unwritable_streams()
        raise SystemExit(_UNUSABLE) from None


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f"nn.cli.{_MODULES[cmd_name]}"), f"{cmd_name}_command")
        command.name = cmd_name
        if PLUGIN not in command.params:
            command.params += [PLUGIN, LUA]
        return command

    def main(self, *arguments: Any, **options: Any) -> Any:
        tolerate_any_text()
        with warnings.catch_warnings(), _cleaning_up_on_signals():
            warnings.showwarning = show_warning
            return super().main(*arguments, **options)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _reporting_failure():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting_failure():
            return super().invoke(ctx)


@click.group(cls=_Commands, name="t7", params=[PLUGIN], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="t7 (torch7-nn) %(version)s")
def main() -> None:
    """Inspect, compare, run, verify and convert Lua Torch7 models.

    Start with `t7 inspect model.t7`. `t7 COMMAND --help` lists a command's options.

    The exit status is 0 if all is well, 1 if results differ, and 2 if the input is unusable.
    """
