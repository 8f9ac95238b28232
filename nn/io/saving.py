"""Modules and data to files that Torch7 can load."""

from __future__ import annotations

import os
from io import BytesIO
from typing import IO, Any

from nn.errors import ArgumentError
from nn.t7 import writer
from nn.t7.encoding import ByteOrder, Encoding, Mode
from nn.t7.files import FilePath


def save(
    filename: FilePath | IO[bytes],
    object: Any,
    mode: Mode | None = None,
    referenced: bool | None = None,
    *,
    long_size: int = 8,
    byte_order: ByteOrder = "little",
) -> None:
    """Writes a module, a table or data to a path or a binary file object, as Lua's `torch.save` does.

    `mode` is "binary" or "ascii". With `referenced=False`, what is shared is written once for each holder.
    Torch7 on Windows and on 32-bit machines needs `long_size=4`. A failed save leaves the old file as it was.
    """
    if not (isinstance(filename, (str, os.PathLike)) or hasattr(filename, "write")):
        raise ArgumentError(f"save takes the file first and then the object, got a {type(filename).__name__} first")
    encoding = Encoding("binary" if mode is None else mode, long_size, byte_order)
    writer.save(filename, object, encoding, referenced=referenced is not False)


def serialize(object: Any, mode: Mode | None = None, *, long_size: int = 8, byte_order: ByteOrder = "little") -> bytes:
    """The bytes that `save` would write."""
    file = BytesIO()
    save(file, object, mode, long_size=long_size, byte_order=byte_order)
    return file.getvalue()
