"""The errors that this package raises."""

from __future__ import annotations


class Error(Exception):
    """The base of every error raised here. Inside a model, `path` leads to the layer at fault."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
        self.path: list[str] = []
        self.advice = ""
        """Further paragraphs on what to do."""

    def leaves(self, module: object) -> None:
        """Called for each module that the error passes on its way out, the whole model last."""

    def __str__(self) -> str:
        text = f"{' > '.join(self.path)}: {self.message}" if self.path else self.message
        return f"{text}\n\n{self.advice}" if self.advice else text


class ArgumentError(Error, ValueError):
    """An argument or a field holds a value that makes no sense."""


class ShapeError(Error, ValueError):
    """A tensor has the wrong rank or size, or a table the wrong structure."""


class RangeError(Error, IndexError):
    """An index, a dimension or a label is out of range."""


class TypeMismatchError(Error, TypeError):
    """A value has the wrong element type, or is not a tensor where one is needed."""


class DeviceError(Error):
    """The GPU is missing or full, or host and GPU data were mixed."""


class MissingPackageError(Error):
    """An optional package is needed and not installed."""


class FormatError(Error):
    """A file is not a sound Torch7 file, or a value cannot be written to one."""


class UnsupportedError(Error):
    """Running would need Lua code: an unknown class, or a function stored in the file."""


class ExportError(Error):
    """A model cannot be expressed as a graph of ops."""


def missing_package(package: str, extra: str, purpose: str) -> MissingPackageError:
    return MissingPackageError(
        f'{purpose} needs {package}. Install it with `pip install ".[{extra}]"` in the torch7-nn checkout, '
        f"or with `pip install {package}`."
    )


def printable(text: str) -> str:
    """Text from a file with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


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
