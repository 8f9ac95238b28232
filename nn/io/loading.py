"""Files to modules and data."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from nn.errors import ArgumentError
from nn.io.building import Notes, build
from nn.io.devices import on_gpu
from nn.ops.backend import Device, namespace_on
from nn.t7 import reader
from nn.t7.encoding import ByteOrder
from nn.t7.source import Readable


@dataclass
class Loaded:
    """What `load` gives, with what was learned on the way: how the file was written, and each upgrade made."""

    value: Any
    document: reader.Document
    notes: Notes


def load(
    filename: Readable,
    mode: str | None = None,
    referenced: bool | None = None,
    *,
    device: Device = "cpu",
    mmap: bool = False,
    long_size: int | None = None,
    byte_order: ByteOrder | None = None,
    allow_trailing: bool = False,
    max_decompressed: int | None = None,
) -> Any:
    """The module, checkpoint table or data in a .t7 file, given as a path, as bytes or as a binary file object.

    How the file is encoded and compressed is found out. `mode` ("ascii", "binary", "b32" or "b64"), `long_size` and
    `byte_order` override that; Lua's `referenced` is never needed. Nothing in the file is executed.

    - `device="cuda"` puts every tensor on the GPU. Otherwise all are on the CPU, with CudaHalf as Float.
    - `mmap` leaves each storage of an uncompressed binary file on disk until it is first used.
    - `allow_trailing` accepts bytes after the value, and leaves a file object at the first of them.
    - `max_decompressed` replaces the limit in bytes: 1 GiB or 100 times the compressed size, whichever is more.
    """
    return read(
        filename,
        mode,
        device=device,
        mmap=mmap,
        long_size=long_size,
        byte_order=byte_order,
        allow_trailing=allow_trailing,
        max_decompressed=max_decompressed,
    ).value


def read(filename: Readable, mode: str | None = None, *, device: Device = "cpu", **options: Any) -> Loaded:
    """As `load`, with the facts about the file."""
    if device not in ("cpu", "cuda"):
        raise ArgumentError(f"device must be 'cpu' or 'cuda', got {device!r}")
    namespace_on(device)  # fails before a long read
    with _without_collection():
        document = reader.read(filename, mode, keep_half=device == "cuda", **options)
        value, notes = build(document.contents, document.name)
    if device == "cuda":
        copies: dict[int, Any] = {}
        value = on_gpu(value, document.contents.saved_on_gpu, copies)
        notes = [(copies.get(id(item), item), note) for item, note in notes]
    return Loaded(value, document, notes)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Python's collector would search the growing heap again and again, though loading leaves it no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def deserialize(data: bytes, mode: str | None = None, **options: Any) -> Any:
    """The value that `serialize` turned into these bytes. The options are those of `load`."""
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise ArgumentError(f"deserialize takes bytes, got a {type(data).__name__}; load takes a path")
    return load(data, mode, **options)
