"""Models that load, but whose fields make no sense."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nn.errors import Error, FormatError
from nn.t7.paths import excerpt


@contextmanager
def refusing_damage() -> Iterator[None]:
    """For code that reads a model's fields, where a file may have put anything: Python's errors become ours."""
    try:
        yield
    except Error:
        raise
    except RecursionError:
        raise FormatError("modules or tables are nested too deeply, or contain themselves") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise FormatError(f"a field may be damaged ({type(error).__name__}: {excerpt(str(error), 200)})") from error
