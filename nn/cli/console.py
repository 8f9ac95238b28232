"""The terminal. Whatever is printed stays text, on a console of any encoding."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from nn.errors import printable

if TYPE_CHECKING:
    from rich.text import Text


def tolerate_any_text() -> None:
    """Makes the standard streams spell out the characters that their encoding lacks."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _escaped(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def say(text: str = "") -> None:
    """Prints results, with every control character but the line end spelled out."""
    print(_escaped(text), flush=True)


def warn(text: str) -> None:
    """As `say`, on the standard error."""
    with suppress(OSError):  # there is nowhere else to say so
        print(_escaped(text), file=sys.stderr, flush=True)


def show_warning(message: Warning | str, *origin: Any, **where: Any) -> None:
    """Stands in for `warnings.showwarning`: one line, without the source code that raised it."""
    warn(f"Warning: {' '.join(str(message).split())}")


def drop_unwritable_streams() -> None:
    """Python would try them again as it exits, and then change the exit status."""
    for name in "stdout", "stderr":
        try:
            getattr(sys, name).flush()
        except OSError:
            setattr(sys, name, None)


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False), flush=True)


def say_styled(text: Text) -> None:
    """Rich only renders it: on a closed pipe, its own printing exits with 1."""
    from rich.console import Console

    screen = Console()
    with screen.capture() as rendered:
        screen.print(text, soft_wrap=True)
    print(rendered.get(), end="", flush=True)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int], None]]:
    """A bar on the standard error, if that is a terminal. It gives a function that counts one more of a total."""
    from rich import progress as bars
    from rich.console import Console

    screen = Console(stderr=True, markup=False, emoji=False, highlight=False)  # lines printed meanwhile pass through it
    columns = description, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
    is_shown, shares_screen = screen.is_terminal, sys.stdout.isatty()
    with bars.Progress(
        *columns, console=screen, disable=not is_shown, transient=True, redirect_stdout=shares_screen
    ) as bar:
        task = bar.add_task(description, total=None)
        yield lambda total: bar.update(task, total=total, advance=1)
