"""The terminal. Whatever is printed stays text, on a console of any encoding."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from nn.errors import Error, printable

if TYPE_CHECKING:
    from rich.text import Text

T = TypeVar("T")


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


def progress(items: Sequence[T], description: str) -> Iterator[T]:
    """The items, with a progress bar on the standard error if that is a terminal."""
    from rich import progress as bars
    from rich.console import Console

    screen = Console(stderr=True, markup=False, emoji=False, highlight=False)  # lines printed meanwhile pass through it
    columns = bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
    with bars.Progress(description, *columns, console=screen, disable=not screen.is_terminal, transient=True) as bar:
        yield from bar.track(items)


def error_message(error: Exception) -> str:
    """Any failure in words."""
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, BrokenPipeError):
        return "the output was closed before all of it was written"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename and error.strerror else str(error)
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    if isinstance(error, RecursionError):
        return "modules or tables are nested too deeply for this command, or contain themselves"
    return (
        f"unexpected {type(error).__name__}: {error}. A field in the file may be damaged; "
        "set T7_TRACEBACK=1 to see where this arose"
    )
